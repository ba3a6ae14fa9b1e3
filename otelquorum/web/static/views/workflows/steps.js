// Draws a workflow's steps by how many of its runs had them.
import { count, html, visibleId, percent, useMore } from "../../kit.js";

const IN_A_STRIP = 6;
const fill = (share) => ({ "--share": `${100 * share}%` });
const tone = ({ usual, share }) => (!usual ? "idle" : share < 1 ? "warn" : "good");

/** A row of small bars, for a table cell. */
export const StepStrip = ({ steps }) => html`<span class="step-strip">
  ${steps.slice(0, IN_A_STRIP).map((step) => html`<span class=${tone(step)} style=${fill(step.share)}>
    ${visibleId(step.id)} <span class="muted">${percent(step.share, 1)}</span></span>`)}
  ${steps.length > IN_A_STRIP && html`<i class="muted">and ${steps.length - IN_A_STRIP} more</i>`}
</span>`;

/** One bar for each step. `total` is the number of runs that the shares are of. */
export function StepBars({ steps, total }) {
  const [shown, more] = useMore(steps, 50);
  return html`<ol class="step-bars">${shown.map((step) => html`<li key=${step.id} class=${tone(step)}>
    <span>${visibleId(step.id)}${!step.usual && html` <span class="muted small">optional</span>`}</span>
    <span class="step-bar" style=${fill(step.share)} aria-hidden="true"></span>
    <span><b>${percent(step.runs, total)}</b> <span class="muted small">${count(step.runs)} of ${count(total)}</span></span>
  </li>`)}</ol>${more}`;
}
