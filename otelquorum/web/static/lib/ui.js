// Preact with htm templates, and small helpers for state, stylesheets and the tab title.
import { h } from "../vendor/preact.js";
import { useLayoutEffect, useReducer } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";

export { Fragment } from "../vendor/preact.js";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";

/** Escapes Unicode bidirectional controls, which could make an id or a command read as another. */
export function escapeBidi(text) {
  if (typeof text !== "string") return Array.isArray(text) ? text.map(escapeBidi) : text;
  return text.replace(/\p{Bidi_Control}/gu, (control) => `\\u${control.charCodeAt().toString(16).padStart(4, "0")}`);
}

/** Every value in a template becomes text or an attribute, and never markup. */
export const html = htm.bind((type, props, ...children) =>
  h(type, props?.title ? { ...props, title: escapeBidi(props.title) } : props, ...escapeBidi(children)));

/** Creates a store: a value that re-renders each component that calls its `use()`. */
export function createStore(value) {
  const subscribers = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      subscribers.forEach((rerender) => rerender());
    },
    use() {
      const [, rerender] = useReducer((count) => count + 1, 0);
      useLayoutEffect(() => (subscribers.add(rerender), () => subscribers.delete(rerender)), []);
      return value;
    },
  };
}

/** `await stylesheet(import.meta.url)` loads the CSS file that has the module's name. */
export function stylesheet(moduleUrl) {
  const link = document.createElement("link");
  Object.assign(link, { rel: "stylesheet", href: moduleUrl.replace(/\.js$/, ".css") });
  return new Promise((onload, onerror) => document.head.append(Object.assign(link, { onload, onerror })));
}

export function useTitle(title) {
  useLayoutEffect(() => void (document.title = `${escapeBidi(title)} · otelquorum`), [title]);
}
