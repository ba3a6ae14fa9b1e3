// The time axis of a run's timeline: maps times to horizontal positions, in percent.
import { isOpen, now } from "../../kit.js";

const TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400].map((s) => s * 1000));
const LEFT = 2, RIGHT = 98, BEFORE_A_BREAK = 82, ROOM_FOR_A_LABEL = 45;

export function scaleOf(run) {
  const ms = (time) => (time ? Date.parse(time) : null);
  const [frozen, claimed, deadline] = [run.frozen_at, run.claimed_at, run.deadline].map(ms);
  // `due` is the last time at which missing work could have arrived.
  const due = claimed ?? (isOpen(run) ? now() : deadline === null ? ms(run.created_at) : Math.min(now(), deadline));
  const times = [frozen, due, ...run.receipts.flatMap((r) => [ms(r.started_at), ms(r.observed_at)]), ...run.events.map((e) => ms(e.at))]
    .filter((time) => time !== null);
  const earliest = times.reduce((a, b) => Math.min(a, b)), latest = times.reduce((a, b) => Math.max(a, b));
  // Receipts from long before the freeze are clamped to the left edge, so that they do not squeeze the rest.
  const first = frozen === null ? earliest : Math.max(earliest, frozen - (latest - frozen) / 2);
  // A far deadline would squeeze the work into a sliver, so it is drawn after an axis break.
  const isBroken = deadline !== null && deadline - first > 2 * (latest - first);
  const length = Math.max(1, (isBroken ? latest : Math.max(latest, deadline)) - first);
  const width = (isBroken ? BEFORE_A_BREAK : RIGHT) - LEFT;
  const x = (time) => LEFT + (width * Math.max(0, new Date(time) - first)) / length;

  const zero = frozen ?? first;
  const step = TICKS.find((each) => length / each <= 6) ?? Math.ceil(length / 6 / TICKS.at(-1)) * TICKS.at(-1);
  const ticks = [];
  for (let after = 0; zero + after <= first + length; after += step) ticks.push({ after, x: x(zero + after) });
  const marks = [
    frozen !== null && { kind: "freeze", label: "Freeze", at: frozen, x: x(frozen) },
    claimed !== null && { kind: "claim", label: `Claimed ${run.claim}`, at: claimed, x: x(claimed) },
    claimed === null && isOpen(run) && { kind: "now", label: "Now", at: due, x: x(due) },
    deadline !== null && { kind: "deadline", label: "Deadline", at: deadline, x: isBroken ? RIGHT : x(deadline) },
  ].filter(Boolean);
  const between = (from, until) => ({ left: `${x(from)}%`, width: `${x(until) - x(from)}%` });
  const isCrowded = frozen !== null && deadline !== null && marks.at(-1).x - x(frozen) < ROOM_FOR_A_LABEL;
  return { zero, due, ticks, marks, isBroken, isCrowded, between };
}
