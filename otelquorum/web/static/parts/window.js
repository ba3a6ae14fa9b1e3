// The time window picker.
import { iso } from "../lib/format.js";
import { go, withQuery } from "../lib/router.js";
import { html, useLayoutEffect, useRef } from "../lib/ui.js";

const local = (time) => {
  const date = new Date(time);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
};

function TimeInput({ label, time, onChange }) {
  // The input is uncontrolled, because each poll would otherwise reset a half-typed date.
  const input = useRef();
  useLayoutEffect(() => {
    if (input.current.value !== local(time)) input.current.value = local(time);
  }, [time]);
  const change = ({ target }) => target.validity.valid && onChange(target.value && iso(target.value));
  return html`<input ref=${input} type="datetime-local" aria-label=${label}
    min="2000-01-01T00:00" max="2200-01-01T00:00" onChange=${change} />`;
}

/** Returns the API's window parameters for a view's query. */
export const windowOf = ({ start, end, last }, usual) =>
  start || end ? { start, end, last: start ? null : last } : { last: last ?? usual };

/** `choices` maps values of `last` to their names; "" is for any time. */
export function WindowPicker({ query, choices, usual = "" }) {
  const { start, end, last } = windowOf(query, usual);
  const change = (changes) => go(withQuery({ cursor: null, newer: null, ...changes }));
  const isCustom = start || end;
  const choose = ({ target: { value } }) =>
    change(value === "custom"
      ? { last: null, start: iso(local(Date.now() - 3600000)) }
      : { last: value, start: null, end: null });
  return html`<select aria-label="Time" value=${isCustom ? "custom" : last} onChange=${choose}>
      ${Object.entries(choices).map(([value, name]) => html`<option value=${value}>${name}</option>`)}
      ${last && !Object.hasOwn(choices, last) && html`<option value=${last}>Last ${last}</option>`}
      <option value="custom">From, to…</option>
    </select>
    ${isCustom && html`<${TimeInput} label="From" time=${start} onChange=${(start) => change({ start })} />
      <${TimeInput} label="To" time=${end} onChange=${(end) => change({ end })} />`}`;
}

export const RUN_WINDOWS = {
  "1h": "Last hour", "6h": "Last 6 hours", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days",
};
