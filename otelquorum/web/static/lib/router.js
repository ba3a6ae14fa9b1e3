// Client-side routing. The URL holds a view's whole state, so a reload and Back both keep it.
import { createStore } from "./ui.js";

const ROOT = new URL("../../..", import.meta.url).pathname; // from static/HASH/lib

/** Returns the URL of a path on the daemon, with any proxy prefix. Empty values are left out of the query. */
export function to(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return ROOT + path.slice(1) + (given.length ? `?${new URLSearchParams(given)}` : "");
}

/** Returns a run's URL. The ids `.` and `..` go in the query, because browsers remove them from a path. */
export const toRun = (id) =>
  /^\.\.?$/.test(id) ? to("/runs", { id }) : to(`/runs/${encodeURIComponent(id)}`);

/** Returns the current URL with some query parameters changed. */
export const withQuery = (changes) =>
  to(`/${location.pathname.slice(ROOT.length)}`, { ...read().query, ...changes });

function read() {
  const [view, ...rest] = location.pathname.slice(ROOT.length).split("/");
  const query = Object.fromEntries(new URLSearchParams(location.search));
  return { view, rest: decoded(rest.join("/")), query, scroll: history.state?.scroll };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export const route = createStore(read());

const keepScroll = () => history.replaceState({ scroll: scrollY }, "");

/** Restores the scroll position after a reload, once the data has made the page tall enough. User input cancels it. */
function restoreScroll(top) {
  const growth = new ResizeObserver(() => {
    if (document.documentElement.scrollHeight - innerHeight < top - 1) return;
    scrollTo(0, top);
    growth.disconnect();
  });
  growth.observe(document.body);
  for (const move of ["wheel", "pointerdown", "keydown", "popstate"]) addEventListener(move, () => growth.disconnect(), { once: true });
}

export function go(address, { replace = false } = {}) {
  keepScroll();
  const isSame = address === location.pathname + location.search;
  history[replace || isSame ? "replaceState" : "pushState"](null, "", address);
  route.set(read());
  keepScroll(); // a change of query leaves the page where it is
}

if (route.get().scroll) restoreScroll(route.get().scroll);
addEventListener("scrollend", keepScroll);
addEventListener("popstate", () => route.set(read()));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([target])");
  const isPlain = !(event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (link?.getAttribute("href").startsWith(ROOT) && isPlain && !event.defaultPrevented) {
    event.preventDefault();
    go(link.getAttribute("href"));
  }
});
