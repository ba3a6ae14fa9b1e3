// The label, tone and icon of each run state, branch status and fault kind. Colour is never the only signal.
import { now } from "./api.js";

const table = (rows) =>
  Object.fromEntries(rows.map(([name, label, tone, icon]) => [name, { label, tone, icon }]));

/** The worst comes first. */
export const STATES = table([
  ["false_complete", "False complete", "bad", "alarm"],
  ["incomplete", "Incomplete", "warn", "cross"],
  ["unverified", "Unverified", "doubt", "question"],
  ["uncertain", "Uncertain", "odd", "diamond"],
  ["waiting", "Waiting", "idle", "clock"],
  ["ready_to_finalize", "Ready to finalize", "info", "flag"],
  ["complete", "Complete", "good", "check"],
]);
export const BAD_STATES = Object.keys(STATES).slice(0, 4);

export const STATUSES = table([
  ["missing", "Missing", "bad", "gap"],
  ["failed", "Failed", "warn", "cross"],
  ["conflict", "Conflict", "odd", "diamond"],
  ["declined", "Declined", "warn", "ban"],
  ["late", "Late", "bad", "clock"],
  ["out_of_order", "Out of order", "bad", "swap"],
  ["stale", "Stale", "doubt", "clock"],
  ["no_digest", "No digest", "doubt", "question"],
  ["not_verified", "Not verified", "doubt", "question"],
  ["covered", "Covered", "good", "check"],
]);

export const FAULT_KINDS = table([
  ["silent", "Silent", "odd", "gap"],
  ["failing", "Failing", "bad", "cross"],
  ["bad_requests", "Bad requests", "bad", "ban"],
  ["slow", "Slow", "doubt", "clock"],
  ["lagging", "Lagging", "doubt", "clock"],
  ["dropping", "Dropping", "warn", "alarm"],
  ["telemetry", "No telemetry", "odd", "gap"],
]);

export const spaced = (name) => name.replaceAll("_", " ");
/** Whether the run's parent is still working, even if a branch has already failed. */
export const isOpen = (run) =>
  run.state === "waiting" || run.state === "ready_to_finalize" ||
  (!run.claim && run.reason !== "never_started" && Date.parse(run.deadline) > now());
export const needsPerson = (run) => run.settled && run.alarming && !run.acknowledged;

/** Sorts the branches that decide the verdict first, so that a truncated list still shows them. */
export function worstFirst(branches) {
  const rank = ({ required, status }) => 2 * (required === false) + (status === "missing");
  return branches.toSorted((a, b) => rank(a) - rank(b));
}

/** A branch's badge. `missing` is neutral while the run is open, or if the branch is optional. */
export function statusBadge(status, run, isRequired = true) {
  if (status !== "missing") return STATUSES[status];
  if (!isRequired) return { label: "Not run", tone: "idle", icon: "gap" };
  return isOpen(run) ? { label: "Awaited", tone: "idle", icon: "clock" } : STATUSES.missing;
}
