// The API client: requests, polling, the response cache, and the session's token.
import { to } from "./router.js";
import { createStore, useLayoutEffect, useRef, useState } from "./ui.js";

const POLL_MS = 3000;
const READ_TIMEOUT_MS = 20000;
const MAX_CACHED_REPLIES = 30;

/** Once signed in: `name`, `scopes`, `is_protected`, `views`, `trace_url` and `version`. */
export const session = createStore(null);
/** During an outage: `since` and `cause`. Otherwise null. */
export const outage = createStore(null);

export const can = (scope) => session.get().scopes.includes(scope);

const replies = new Map(); // a cache, so that Back restores a view and its scroll position at once
const polls = new Set();
const failing = new Map(); // the cause, for each poll that gets no answer
let clockOffset = 0, answeredAt = Date.now();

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
export async function api(path, { query, body, method = body ? "POST" : "GET" } = {}) {
  const token = storedToken();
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
  if (response.status === 401 && token === storedToken()) signOut(token ? "The daemon does not accept that token." : "");
  if (!response.ok) {
    throw new ApiError(response.status, reply?.detail ?? `The daemon is not answering (${response.status}).`);
  }
  if (method !== "GET") {
    replies.clear();
    refresh();
  }
  return reply;
}

/** Makes every `useApi` poll now. */
export const refresh = () => polls.forEach((poll) => poll());

/**
 * Polls a GET, unless `path` is null, and returns `{data, error}`. An outage keeps the last data.
 * `every` is in ms, or 0 for once. `pin(data)` may add to the query of a later poll. With `keep`,
 * the data of the previous query stays, marked `isStale`, until the new data arrives.
 */
export function useApi(path, query = {}, { every = POLL_MS, pin, keep = false } = {}) {
  const key = path && to(`/${path}`, query);
  const [state, setState] = useState({});
  const pinning = useRef();
  pinning.current = pin;

  useLayoutEffect(() => {
    if (!key) return;
    let timer, data, latestRequest = 0;
    async function poll() {
      clearTimeout(timer);
      const thisRequest = ++latestRequest, started = performance.now();
      const pinned = data && pinning.current?.(data);
      const result = await api(path, { query: { ...query, ...pinned } }).then(
        (reply) => ({ data: reply }),
        (error) => ({ error }),
      );
      if (thisRequest !== latestRequest) return;
      const isOutage = result.error?.isOutage;
      updateOutage(poll, isOutage && result.error.message);
      if (!isOutage) cacheReply(key, (data = result.data));
      setState({ key, data: isOutage ? (data ?? replies.get(key)) : data, error: result.error, isPinned: !!pinned });
      // A slow request is repeated less often.
      const pause = isOutage ? POLL_MS : Math.max(every, 5 * (performance.now() - started));
      if (every || isOutage) timer = setTimeout(() => document.hidden || poll(), pause);
    }
    polls.add(poll);
    poll();
    return () => (polls.delete(poll), failing.delete(poll), clearTimeout(timer), latestRequest++);
  }, [key, every]);

  if (state.key === key) return state;
  if (keep && state.data && !replies.get(key)) return { data: state.data, isStale: true };
  return { data: replies.get(key) };
}

function updateOutage(poll, cause) {
  cause ? failing.set(poll, cause) : failing.delete(poll);
  if (!failing.size) answeredAt = now();
  outage.set(failing.size ? { since: answeredAt, cause: [...failing.values()][0] } : null);
}

function cacheReply(key, data) {
  replies.delete(key);
  replies.set(key, data);
  if (replies.size > MAX_CACHED_REPLIES) replies.delete(replies.keys().next().value);
}

export function signOut(problem = "") {
  delete sessionStorage.token;
  delete localStorage.token;
  replies.clear();
  session.set({ isLocked: true, problem });
}

export async function signIn(token, { stay = false } = {}) {
  if (!/^[!-~]+$/.test(token)) return signOut("A token has only ASCII characters, and no spaces.");
  delete sessionStorage.token;
  (stay ? localStorage : sessionStorage).token = token;
  replies.clear();
  await openSession();
}

export async function openSession() {
  const [caller, page] = await Promise.allSettled([api("whoami"), api("page")]);
  const error = caller.reason ?? page.reason;
  if (!error) session.set({ ...caller.value, ...page.value });
  else if (error.status === 403 && caller.value) signOut("That token lacks the scope read.");
  else if (error.status !== 401) {
    session.set({ error });
    if (error.isOutage) setTimeout(openSession, POLL_MS);
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
