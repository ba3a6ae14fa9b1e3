// Formats numbers, durations and times. A time is RFC 3339 text or milliseconds, and is shown in the browser's zone.
import { now } from "./api.js";

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

// Intl is avoided, because its start-up delays the first paint.
export const count = (number) => String(number).replace(/(?<!\.\d*)\B(?=(\d{3})+(?!\d))/g, ",");
export const compact = (number) =>
  number < 1e4 ? count(number) : number < 999500 ? `${+(number / 1e3).toPrecision(3)}K` : `${count(+(number / 1e6).toPrecision(3))}M`;
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
/** Quotes an id that is only whitespace, so that its link can be clicked. */
export const visibleId = (id) => (id.trim() ? id : JSON.stringify(id));
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

/** Formats a share, and never rounds it to 0% or 100%. */
export function percent(part, whole) {
  const tenths = Math.round((1000 * part) / whole);
  if (tenths === 0 && part) return "<0.1%";
  return tenths === 1000 && part < whole ? ">99.9%" : `${tenths / 10}%`;
}

export function duration(ms) {
  if (ms < 999.5) return `${ms < 10 ? +ms.toPrecision(2) : Math.round(ms)} ms`;
  if (ms < 59950) return `${+(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[big, bigSize], [small, smallSize]] = UNITS.slice(index);
  const rest = Math.floor((seconds % bigSize) / smallSize);
  return `${Math.floor(seconds / bigSize)}${big}${rest ? ` ${rest}${small}` : ""}`;
}

export function relative(time) {
  const seconds = (now() - new Date(time)) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  const amount = `${Math.floor(Math.abs(seconds) / size)}${unit}`;
  return seconds > 0 ? `${amount} ago` : `in ${amount}`;
}

export const clock = (time, length = 8) => new Date(time).toTimeString().slice(0, length);
export const day = (time) => `${new Date(time).getDate()} ${MONTHS[new Date(time).getMonth()]}`;
export const dateTime = (time, length = 8) => `${day(time)} ${clock(time, length)}`;
/** The time of day, with the date unless it is the date of `beside`. */
export const shortTime = (time, beside = now()) => (day(time) === day(beside) ? clock(time) : dateTime(time));
/** The browser's zone at that time, such as UTC or UTC+5:30. */
export function timeZone(time = now()) {
  const ahead = -new Date(time).getTimezoneOffset(), hours = Math.floor(Math.abs(ahead) / 60), minutes = Math.abs(ahead) % 60;
  return ahead ? `UTC${ahead < 0 ? "-" : "+"}${hours}${minutes ? `:${minutes}` : ""}` : "UTC";
}
export const iso = (time) => new Date(time).toISOString().replace(".000", "");
