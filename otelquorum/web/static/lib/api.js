// The API client: requests, polling, the response cache, and the session's token.
import { to } from "./router.js";
import { createStore, useLayoutEffect, useRef, useState } from "./ui.js";

const POLL_MS = 3000;
const READ_TIMEOUT_MS = 20000;
const MAX_CACHED_REPLIES = 30;

/** Once signed in: `name`, `scopes`, `is_protected`, `views`, `trace_url` and `version`. */
export const session = createStore(null);
/** During an outage: its `cause`, and `asOf`, when the oldest data on display was fetched. Otherwise null. */
export const outage = createStore(null);

export const can = (scope) => session.get().scopes.includes(scope);

const replies = new Map(); // `{data, fetchedAt}` by URL, so that Back restores a view and its scroll position at once
const polls = new Set();
const failing = new Map(); // the cause, for each poll that gets no answer
const unconfirmed = new Map(); // for each poll that shows cached data: when that was fetched
let clockOffset = 0;

/** The current time, corrected to the daemon's clock. */
export const now = () => Date.now() + clockOffset;

const storedToken = () => sessionStorage.token ?? localStorage.token;

class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
    this.isOutage = status === 0 || status > 501;
  }
}

/** Calls a route under /api/v1, with POST if there is a `body`. An error's message is the problem's `detail`. */
export async function api(path, { query, body, method = body ? "POST" : "GET", token = storedToken() } = {}) {
  const headers = { ...(token && { Authorization: `Bearer ${token}` }) };
  if (body) headers["Content-Type"] = "application/json";
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : undefined;
  let response, text;
  try {
    const request = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
    response = await fetch(to(`/api/v1/${path}`, query), request);
    text = await response.text();
  } catch {
    throw new ApiError(0, "The daemon is not answering.");
  }
  const ahead = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffset = Math.abs(ahead) > 5000 ? ahead : 0;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const reply = isJson && text ? JSON.parse(text) : null;
  if (response.status === 401 && token === storedToken()) forgetRejectedToken(token);
  if (response.status === 409) refresh(); // the view is out of date
  if (!response.ok) {
    throw new ApiError(response.status, reply?.detail ?? `The daemon is not answering (${response.status}).`);
  }
  if (method !== "GET") {
    replies.clear();
    refresh();
  }
  return reply;
}

/** A random key for a request, with which the daemon recognises a resend. */
export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Makes every `useApi` poll now. */
export const refresh = () => polls.forEach((poll) => poll());

/**
 * Polls a GET, unless `path` is null, and returns `{data, error}`. An outage keeps the last data.
 * `every` is in ms, or 0 for once. `pin(data)` may add to the query of a later poll. With `keep`,
 * the data of the previous query stays, marked `isStale`, until the new data arrives. Set
 * `cache` to false if a pinned reply is not the whole answer to the query.
 */
export function useApi(path, query = {}, { every = POLL_MS, pin, keep = false, cache = true } = {}) {
  const key = path && to(`/${path}`, query);
  const [state, setState] = useState({});
  const pinning = useRef();
  pinning.current = pin;

  useLayoutEffect(() => {
    if (!key) return;
    let timer, latestRequest = 0, { data, fetchedAt } = replies.get(key) ?? {};
    async function poll() {
      clearTimeout(timer);
      const thisRequest = ++latestRequest, started = performance.now();
      const pinned = latestRequest > 1 && data && pinning.current?.(data);
      const result = await api(path, { query: { ...query, ...pinned } }).then(
        (reply) => ({ data: reply }),
        (error) => ({ error }),
      );
      if (thisRequest !== latestRequest) return;
      const isOutage = result.error?.isOutage;
      if (isOutage) {
        failing.set(poll, result.error.message);
        if (data) unconfirmed.set(poll, fetchedAt);
      } else {
        forgetHealth(poll);
        [data, fetchedAt] = [result.data, now()];
        if (cache) cacheReply(key, { data, fetchedAt });
      }
      updateOutage();
      setState({ key, data, error: result.error, isPinned: !!pinned });
      // A slow request is repeated less often.
      const pause = isOutage ? POLL_MS : Math.max(every, 5 * (performance.now() - started));
      if (every || isOutage) timer = setTimeout(() => document.hidden || poll(), pause);
    }
    polls.add(poll);
    if (data) unconfirmed.set(poll, fetchedAt);
    if (outage.get()) updateOutage(outage.get().cause);
    poll();
    return () => (polls.delete(poll), forgetHealth(poll), clearTimeout(timer), latestRequest++);
  }, [key, every]);

  if (state.key === key) return state;
  if (keep && state.data && !replies.get(key)?.data) return { data: state.data, isStale: true };
  return { data: replies.get(key)?.data };
}

const forgetHealth = (poll) => (failing.delete(poll), unconfirmed.delete(poll));

function updateOutage(cause = [...failing.values()][0]) {
  outage.set(cause ? { cause, asOf: unconfirmed.size ? Math.min(...unconfirmed.values()) : null } : null);
}

function cacheReply(key, reply) {
  replies.delete(key);
  replies.set(key, reply);
  if (replies.size > MAX_CACHED_REPLIES) replies.delete(replies.keys().next().value);
}

const REJECTED = "The daemon does not accept that token.";

export function signOut(problem = "") {
  delete sessionStorage.token;
  delete localStorage.token;
  replies.clear();
  session.set({ isLocked: true, problem });
}

/** If only this tab's token is rejected, the one that is kept on the device takes over. */
function forgetRejectedToken(token) {
  if ([undefined, token].includes(localStorage.token)) return signOut(token ? REJECTED : "");
  delete sessionStorage.token;
  openSession();
}

/** Resolves to why the web UI cannot use a token, or to null. */
async function problemWith(token) {
  if (!/^[!-~]+$/.test(token)) return "A token has only ASCII characters, and no spaces.";
  try {
    const { scopes } = await api("whoami", { token });
    return scopes.includes("read") ? null : "That token lacks the scope read.";
  } catch (error) {
    if (error.status === 401) return REJECTED;
    return storedToken() ? "The daemon could not check that token." : null;
  }
}

/** The token is checked before it is stored, so that a bad one never replaces a good one. */
export async function signIn(token, { stay = false } = {}) {
  const problem = await problemWith(token);
  if (problem && !storedToken()) return signOut(problem);
  if (problem) return openSession(`${problem} The link was ignored, and you are still signed in.`);
  delete sessionStorage.token;
  (stay ? localStorage : sessionStorage).token = token;
  replies.clear();
  await openSession();
}

export async function openSession(notice) {
  const [caller, page] = await Promise.allSettled([api("whoami"), api("page")]);
  const error = caller.reason ?? page.reason;
  if (!error) session.set({ ...caller.value, ...page.value, notice });
  else if (error.status === 403 && caller.value) signOut("That token lacks the scope read.");
  else if (error.status !== 401) {
    session.set({ error });
    if (error.isOutage) setTimeout(openSession, POLL_MS, notice);
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
