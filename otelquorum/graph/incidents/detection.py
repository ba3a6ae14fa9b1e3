"""One pass of incident detection: claim the work, evaluate some ticks, and commit the result.

The evaluation only reads, so it holds up no write. Any replica may make the next pass.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from otelquorum.common.errors import Conflict, NotFound
from otelquorum.common.times import SECOND
from otelquorum.graph.incidents import progress as stored_progress
from otelquorum.graph.incidents.model import Incident, from_rows
from otelquorum.graph.incidents.progress import REACH, Progress
from otelquorum.graph.incidents.tracker import LONG_WINDOW, MEMORY, TICK, Tracker
from otelquorum.graph.rca.window import SliceReader
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import Edge
from otelquorum.graph.series.sparse import STEP
from otelquorum.store.graph import GraphTables
from otelquorum.store.incidents import IncidentRow

_CLAIM = 10 * SECOND
_SECONDS_PER_PASS = 0.5


@dataclass(frozen=True)
class Result:
    """What a pass found, to be committed."""

    progress: Progress
    written: list[IncidentRow]
    deleted: list[str]


def is_due(tables: GraphTables, now: int, may_replay: bool) -> bool:
    """Whether a pass has anything to do."""
    progress = stored_progress.load(tables)
    if not progress.head:
        return bool(progress.changed) and progress.changed[0][0] < progress.horizon(now)
    if (may_replay and progress.late_ranges()) or progress.head > now:
        return True
    stride = STEP if tables.incidents.count("pending") else TICK
    return (progress.cursor // stride + 1) * stride <= progress.horizon(now)


def claim(tables: GraphTables, now: int, may_replay: bool) -> Progress | None:
    """Return the position to evaluate from, or None if another replica is evaluating."""
    tables.lock()
    progress = stored_progress.load(tables)
    if now < progress.claimed_until <= now + _CLAIM:
        return None
    if not progress.head and progress.changed:
        progress.cursor = progress.head = progress.changed[0][0]
    if progress.head > now:  # the daemon's clock was set back
        progress.cursor = progress.head = min(progress.cursor, now // TICK * TICK)
        progress.newest = min(progress.newest, now)
    progress.dirty, progress.changed = progress.late_ranges(), []
    if may_replay and progress.dirty and progress.dirty[0][0] < progress.cursor:
        if progress.cursor < progress.head:  # a replay is in progress; it must still be finished
            progress.dirty.append((progress.cursor, max(progress.cursor, progress.replay_until)))
        _rewind(progress, tables, now)
    progress.claimed_until, progress.revision = now + _CLAIM, progress.revision + 1
    stored_progress.save(tables, progress)
    return progress


def _rewind(progress: Progress, tables: GraphTables, now: int) -> None:
    """Move the cursor to the first late range, or before any decision that rests on its data."""
    progress.dirty.sort()
    start, end = progress.dirty.pop(0)
    cursor = max(start, now - REACH) // TICK * TICK
    incidents = from_rows(tables.incidents.closed_since(cursor - MEMORY, with_baselines=False))
    for each in sorted(incidents, key=lambda each: -each.opened_at):
        if each.opened_at <= cursor < (each.decided_at or now):
            cursor = (each.opened_at - 1) // TICK * TICK
    progress.cursor, progress.replay_until = cursor, end + LONG_WINDOW


def evaluate(
    tables: GraphTables, index: SeriesIndex, declared: Sequence[Edge], progress: Progress, now: int
) -> Result:
    """Evaluate the ticks that are due, for about half a second of CPU time after the first.
    That one reads its whole window, which the others reuse."""
    progress.cursor = max(progress.cursor, (now - REACH) // TICK * TICK)
    rows = tables.incidents.closed_since(progress.cursor - MEMORY, with_baselines=True)
    slices = SliceReader(tables, index, now, reads_ahead=True)
    tracker = Tracker(slices, declared, from_rows(rows), progress.delayed(now))
    horizon, stop_at = progress.horizon(now), 0.0
    outcome, skip_to = _outcome(tracker), 0
    while (tick := max(tracker.next_tick(progress.cursor), skip_to)) <= horizon:
        if not tracker.evaluate(progress.cursor, tick):
            step = slices.step_at(tick)
            resumes = min(tables.next_step(step, tick) or horizon, horizon)
            stride = max(TICK, slices.step_at(resumes))
            skip_to = resumes // stride * stride
        progress.cursor, progress.head = tick, max(progress.head, tick)
        stop_at = stop_at or time.thread_time() + _SECONDS_PER_PASS
        if progress.replay_until <= tick < progress.head or time.thread_time() > stop_at:
            break
    if progress.cursor < progress.head:
        _plan_replay(progress, tracker, has_changed=_outcome(tracker) != outcome)
    stored = {row.id: row for row in rows}
    written = [each.row() for each in tracker.incidents.values()]
    return Result(
        progress,
        [row for row in written if stored.get(row.id) != row],
        [key for key in stored if key not in tracker.incidents],
    )


def _outcome(tracker: Tracker) -> set[tuple[str, int, int | None]]:
    incidents = tracker.incidents.values()
    return {(i.id, i.started_at, i.ended_at) for i in incidents if i.status == "confirmed"}


def _plan_replay(progress: Progress, tracker: Tracker, has_changed: bool) -> None:
    """Skip the rest of a replay if the late spans made no difference."""
    cursor = progress.cursor
    if has_changed:  # that may change any later incident too
        progress.replay_until = progress.head
    elif any(i.status == "pending" and i.opened_at <= cursor for i in tracker.incidents.values()):
        progress.replay_until = max(progress.replay_until, cursor + LONG_WINDOW)
    elif cursor >= progress.replay_until:
        progress.cursor = progress.head


def commit(tables: GraphTables, result: Result) -> None:
    """Store a pass's result, unless another pass or a person has changed the incidents since."""
    tables.lock()
    progress, reached = stored_progress.load(tables), result.progress
    if progress.revision == reached.revision:
        progress.cursor, progress.head = reached.cursor, reached.head
        progress.replay_until, progress.claimed_until = reached.replay_until, 0
        tables.incidents.delete(result.deleted)
        tables.incidents.write(result.written)
        stored_progress.save(tables, progress)


def find(tables: GraphTables, key: str) -> Incident:
    """Return the incident with that id, even if it was withdrawn."""
    for incident in from_rows(tables.incidents.with_id(key)):
        if incident.status in ("confirmed", "withdrawn"):
            return incident
    raise NotFound(f"no incident has the id {key!r}")


def close_as_normal(
    tables: GraphTables, key: str, by: str | None, reason: str, now: int
) -> Incident:
    """End an open incident because its nodes' present state is the new normal."""
    tables.lock()
    incident, progress = find(tables, key), stored_progress.load(tables)
    if incident.ended_at is not None:
        raise Conflict("that incident has already ended")
    incident.ended_at = incident.closed_at = max(now, incident.started_at)
    incident.closed_by, incident.close_reason = by, reason
    tables.incidents.write([incident.row()])
    progress.revision, progress.claimed_until = progress.revision + 1, 0
    stored_progress.save(tables, progress)
    return incident
