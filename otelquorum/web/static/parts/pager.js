// The links between the pages of a list that is sorted newest first.
import { withQuery } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Icon } from "./icon.js";

const PAGES_REMEMBERED = 50;

/** The API's cursors only lead to older pages, so `newer` in the URL keeps those already passed. */
export function Pager({ query: { cursor, newer }, next }) {
  const passed = cursor && newer ? newer.split(",") : [];
  const link = (cursors) => withQuery({ cursor: cursors.at(-1), newer: cursors.slice(0, -1).slice(-PAGES_REMEMBERED).join() });
  return (cursor || next) && html`<nav class="row end" aria-label="Pages">
    ${cursor && html`<a class="button" href=${link([])}>Newest</a>`}
    ${passed.length > 0 && html`<a class="button" href=${link(passed)}><${Icon} name="left" /> Newer</a>`}
    ${next && html`<a class="button" href=${link([...passed, cursor, next].filter(Boolean))}>Older <${Icon} name="right" /></a>`}
  </nav>`;
}
