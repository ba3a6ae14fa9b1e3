// Small components that all views use.
import { session } from "../lib/api.js";
import { dateTime, relative, sentence } from "../lib/format.js";
import { html, useState, useTitle } from "../lib/ui.js";
import { STATES } from "../lib/labels.js";
import { Icon } from "./icon.js";

/** The tones are good, bad, warn, doubt, odd, info and idle. */
export const Badge = ({ label, tone = "idle", icon }) =>
  html`<span class="badge ${tone}">${icon && html`<${Icon} name=${icon} />`}${label}</span>`;

export const StateBadge = ({ state }) => html`<${Badge} ...${STATES[state]} />`;

export const Time = ({ at }) => html`<time datetime=${at} title=${dateTime(at)}>${relative(at)}</time>`;

/** A view's one h1, which also names the tab. The children are its controls. */
export function Heading({ title, note, children }) {
  useTitle(title);
  return html`<div class="heading">
    <div><h1>${title}</h1>${note && html`<p class="muted">${note}</p>`}</div>
    <div class="row">${children}</div>
  </div>`;
}

/** `flush` is for a table or list that reaches the card's edges. */
export const Card = ({ title, aside, flush, children }) => html`<section class="card">
  ${title && html`<header><h2>${title}</h2>${aside && html`<div class="row muted">${aside}</div>`}</header>`}
  <div class=${flush ? "flush" : "padded"}>${children}</div>
</section>`;

export const Empty = ({ title, icon = "search", children }) =>
  html`<div class="empty"><${Icon} name=${icon} /><strong>${title}</strong><p>${children}</p></div>`;

export const Problem = ({ children }) =>
  html`<p class="notice bad" role="alert"><${Icon} name="alarm" /><span>${children}</span></p>`;

export const Notice = ({ tone = "warn", icon = "flag", children }) =>
  html`<p class="notice ${tone}"><${Icon} name=${icon} /><span>${children}</span></p>`;

/** The placeholder for a `useApi` with no data yet: a loading message, or its error. */
export const Pending = ({ error }) =>
  error && !error.isOutage
    ? html`<${Problem}>${sentence(error.message)}<//>`
    : html`<p class="pending" aria-busy="true">${error ? "Waiting for the daemon…" : "Loading…"}</p>`;

/** `columns` maps each heading to a function of a row. On a phone the rows become blocks. */
export const Table = ({ label, columns, rows, rowKey = (_, index) => index }) => html`
  <table class="table" aria-label=${label}>
    <thead><tr>${Object.keys(columns).map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
    <tbody>${rows.map((row, index) => html`<tr key=${rowKey(row, index)}>
      ${Object.entries(columns).map(([name, cell]) => html`<td data-label=${name}>${cell(row)}</td>`)}
    </tr>`)}</tbody>
  </table>`;

/** Returns the first items of a long list, and a button that shows more. */
export function useMore(items, first, noun = "more") {
  const [most, setMost] = useState(first);
  const left = items.length - most;
  const button = left > 0 && html`<button type="button" class="more" onClick=${() => setMost(most + 200)}>
    Show ${left > 200 ? `200 of ${left}` : left} ${noun}
  </button>`;
  return [items.slice(0, most), button];
}

export function Copy({ text, label }) {
  const [isCopied, setCopied] = useState(false);
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(true));
  // A browser offers no clipboard over plain HTTP from another machine.
  return navigator.clipboard && html`<button class="ghost" aria-label=${isCopied ? "Copied" : label}
    title=${label} onClick=${copy} onBlur=${() => setCopied(false)}>
    <${Icon} name=${isCopied ? "check" : "copy"} />
  </button>`;
}

export function TraceLink({ id, length = 32 }) {
  const template = session.get().trace_url;
  const name = html`<code title=${id}>${id.slice(0, length)}</code>`;
  return template
    ? html`<a href=${template.replaceAll("{trace_id}", id)} target="_blank" rel="noreferrer">${name} <${Icon} name="out" /></a>`
    : name;
}
