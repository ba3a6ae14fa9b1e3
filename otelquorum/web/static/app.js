// The web UI's entry point: sign-in, the navigation bar, the outage banner, and lazy loading of views.
import { render } from "./vendor/preact.js";
import { useErrorBoundary } from "./vendor/hooks.js";
import {
  Empty, Heading, Icon, LOGO, Notice, Pending, Problem, discardAllDrafts, html, openSession, outage, route,
  sentence, session, shortTime, signIn, signOut, to, useApi, useLayoutEffect, useMemo, useRef, useState,
} from "./kit.js";
import { SignIn } from "./parts/sign-in.js";

const views = new Map();
const load = (name) => import(`./views/${name || "overview"}.js`).then((module) => views.set(name, module.default));

function App() {
  const current = session.use();
  if (!current) return null;
  if (current.isLocked) return html`<${SignIn} problem=${current.problem} />`;
  if (current.error) {
    return html`<main class="alone"><div class="stack">
      <h1>otelquorum</h1><${Problem}>${sentence(current.error.message)}<//>
    </div></main>`;
  }
  return html`<${Frame} ...${current} />`;
}

function Frame({ views: names, name, is_protected, version, notice }) {
  const current = route.use(), currentOutage = outage.use(), main = useRef(), isFirst = useRef(true);
  const page = `${current.view}/${current.rest}`;
  const landing = useMemo(() => page, [notice]); // a notice shows only in the view where it arose
  useLayoutEffect(() => {
    if (!isFirst.current) {
      main.current.focus({ preventScroll: true });
      scrollTo(0, current.scroll ?? 0);
    }
    isFirst.current = false;
  }, [page, current.query.cursor]);

  const skip = (event) => (event.preventDefault(), main.current.focus());
  return html`<header class="top">
      <a class="skip" href="#main" onClick=${skip}>Skip to the content</a>
      <a class="brand" href=${to("/")} title="otelquorum ${version}">
        <img src=${LOGO} width="24" height="24" alt="" />otelquorum
      </a>
      <nav aria-label="Views">${["", ...names].map((view) => html`
        <a href=${to(`/${view}`)} aria-current=${view === current.view ? "page" : null}>${sentence(view || "overview")}</a>`)}
      </nav>
      <div class="row">
        <span class="live ${currentOutage ? "bad" : "good"}">${currentOutage ? "Offline" : "Live"}</span>
        <button class="ghost" aria-label="Switch between light and dark" title="Light or dark" onClick=${switchTheme}>
          <${Icon} name="theme" />
        </button>
        ${is_protected && html`<button class="ghost" title="Signed in as ${name}" onClick=${() => (discardAllDrafts(), signOut())}>Sign out</button>`}
      </div>
      ${currentOutage && html`<p class="outage bad" role="alert"><${Icon} name="alarm" /><span>
        ${sentence(currentOutage.cause.replace(/\.?$/, "."))}${currentOutage.asOf && ` What you see is as of ${shortTime(currentOutage.asOf)}.`} This page keeps trying.
      </span></p>`}
    </header>
    <main id="main" ref=${main} tabindex="-1">
      ${notice && page === landing && html`<${Notice}>${notice}<//>`}
      ${current.view && !names.includes(current.view)
        ? html`<${Heading} title="Not found" /><${Empty} title="This daemon has no such view" />`
        : html`<${View} key=${page} ...${current} />`}
    </main>`;
}

function View({ view, rest, query }) {
  const [renderError] = useErrorBoundary((error) => console.error(error));
  const [loading, setLoading] = useState();
  useLayoutEffect(() => void (views.has(view) || load(view).then(setLoading, setLoading)), []);
  if (renderError || loading instanceof Error || loading instanceof Event) return html`<${ViewLoadError} />`;
  return views.has(view) && html`<${views.get(view)} rest=${rest} query=${query} />`;
}

/** Shown when a view fails to load. Browsers never retry a failed import, so it reloads after an outage. */
function ViewLoadError() {
  const { error } = useApi("page"), wasOffline = useRef(false);
  useLayoutEffect(() => {
    if (error?.isOutage) wasOffline.current = true;
    else if (wasOffline.current) location.reload();
  }, [error]);
  return html`<${Heading} title="This view could not be shown" />${error?.isOutage
    ? html`<${Pending} error=${error} />`
    : html`<${Problem}>The daemon may have been upgraded. Reload the page.<//>`}`;
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

/** Signs in with `#token=`, which is never sent to a server, and removes it from the URL at once. */
function signInFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return false;
  history.replaceState(history.state, "", location.pathname + location.search);
  signIn(token);
  return true;
}

document.querySelector("link[rel=icon]").href = LOGO; // a relative URL would break on navigation
addEventListener("hashchange", signInFromAddress);
if (!signInFromAddress()) openSession();
load(route.get().view).catch(() => {}); // prefetch; View reports a failure
render(html`<${App} />`, document.getElementById("app"));
