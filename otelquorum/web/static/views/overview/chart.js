// Stacked bars of verdicts. Bad verdicts are next to the axis, where even one among thousands is visible.
import { STATES, clock, compact, count, day, html, iso, dateTime, plural, sum, to, useState } from "../../kit.js";

const LABELS = 6.5, MINUTE = 60000, DAY = 1440 * MINUTE;
const BETWEEN_LABELS = [5, 15, 30, 60, 120, 240, 360, 720].map((minutes) => minutes * MINUTE);

/** Returns the axis ticks, at round times in the browser's zone. */
function ticks(start, end) {
  const least = (end - start) / LABELS, ahead = -new Date(end).getTimezoneOffset() * MINUTE;
  const every = BETWEEN_LABELS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  const found = [];
  for (let at = Math.ceil((start + ahead) / every) * every - ahead; at < end - least / 5; at += every) {
    // The date is that of noon, which daylight saving time cannot shift.
    found.push({ share: (at - start) / (end - start), label: (at + ahead) % DAY ? clock(at, 5) : day(at + DAY / 2) });
  }
  return found;
}

/** Rounds the axis maximum up to 2, 4, 6, 8, 10, 12... so that its half is a whole number. */
function roundedUp(most) {
  const size = 10 ** Math.floor(Math.log10(Math.max(1, most - 1)));
  const factors = size > 1 ? [1.2, 1.6, 2, 3, 4, 5, 6, 8, 10] : [2, 4, 6, 8, 10];
  return Math.round(size * factors.find((factor) => factor * size >= most));
}

export function Chart({ overview, steps, workflow, isLarge }) {
  const [active, setActive] = useState(null);
  const [start, end, step] = [Date.parse(overview.start), Date.parse(overview.end), overview.step_seconds * 1000];
  const bars = steps.map((states, index) => {
    const at = (Math.floor(start / step) + index) * step;
    return { states, at, from: Math.max(at, start), until: Math.min(at + step, end), runs: sum(Object.values(states)) };
  });
  const top = roundedUp(Math.max(...bars.map((bar) => bar.runs)));
  const parts = (bar) => Object.entries(STATES).filter(([state]) => bar.states[state]);
  const period = (bar) => `${dateTime(bar.from, 5)} to ${step >= DAY ? dateTime(bar.until, 5) : clock(bar.until, 5)}`;
  const last = bars.findLastIndex((bar) => bar.runs), shown = bars[active];

  // A chart is one stop for Tab, and the arrow keys move within it.
  function move(event) {
    const links = [...event.currentTarget.querySelectorAll("a")];
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey) links[links.indexOf(event.target) + by]?.focus();
  }

  return html`<div class="chart ${isLarge ? "large" : ""}" role="group" aria-label="Verdicts over time${workflow ? ` of ${workflow}` : ""}">
    <div class="scale" aria-hidden="true">${(isLarge ? [top, top / 2, 0] : [top, 0]).map((value) => html`<span>${compact(value)}</span>`)}</div>
    <div class="bars" onKeyDown=${move} onPointerLeave=${() => setActive(null)} onFocusOut=${() => setActive(null)}>
      ${bars.map((bar, index) => bar.runs
        ? html`<a key=${bar.at} href=${to("/runs", { workflow, start: iso(bar.from), end: iso(bar.until) })}
            tabindex=${index === last ? 0 : -1} onPointerEnter=${() => setActive(index)} onFocus=${() => setActive(index)}
            aria-label="${period(bar)}: ${parts(bar).map(([state, { label }]) => `${bar.states[state]} ${label.toLowerCase()}`).join(", ")}">
            ${parts(bar).map(([state, { tone }]) => html`<i class=${tone} style=${{ height: `${(100 * bar.states[state]) / top}%` }} />`)}
          </a>`
        : html`<span key=${bar.at} onPointerEnter=${() => setActive(null)} />`)}
      ${shown && html`<div key="tip" class="tip" aria-hidden="true"
        style=${active < bars.length / 2 ? { left: `${(100 * (active + 1)) / bars.length}%` } : { right: `${100 - (100 * active) / bars.length}%` }}>
        <strong>${period(shown)}</strong><p class="muted">${plural(shown.runs, "run")}</p>
        ${parts(shown).map(([state, { label, tone }]) => html`<p class=${tone}><i />${label}<b>${count(shown.states[state])}</b></p>`)}
      </div>`}
    </div>
    <div class="times" aria-hidden="true">
      ${ticks(bars[0].at, bars.at(-1).at + step).map(({ share, label }) => html`<span style=${{ left: `${100 * share}%` }}>${label}</span>`)}
    </div>
  </div>`;
}
