"""How far detection has got, and which times got late spans. All replicas share this one record.

Field names are a stored format.
"""

from collections.abc import Mapping

import msgspec

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND
from otelquorum.graph.rca.anomalies import ARRIVAL_DELAY
from otelquorum.graph.series.resolutions import TEN_MINUTES, TEN_SECONDS
from otelquorum.graph.series.sparse import STEP
from otelquorum.store.graph import GraphTables

Range = tuple[int, int]

REACH = TEN_MINUTES.retention - HOUR  # older steps are too wide to find an incident in
_PAUSE_IN_A_STREAM = 15 * SECOND
_MAX_RANGES = 20
_MAX_DELAYED = 1000
_LATE = 2 * ARRIVAL_DELAY
_STEADY_FOR = 20 * SECOND
_JITTER = 30 * SECOND


class Delay(msgspec.Struct, array_like=True):
    """A service whose newest spans are old when they arrive."""

    newest: int
    received_at: int
    steady_since: int  # when it began to be about this late


class Progress(msgspec.Struct):
    """The detector's position in span time. `received_at` and `claimed_until` are wall time."""

    cursor: int = 0  # the last tick that was evaluated
    head: int = 0  # the furthest that the cursor has been
    replay_until: int = 0  # a cursor behind the head must get this far, and may then skip ahead
    dirty: list[Range] = []  # times behind the head that must be evaluated again
    changed: list[Range] = []  # times that got samples since the detector last looked
    newest: int = 0  # the end of the newest step with a sample
    received_at: int = 0
    delays: dict[str, Delay] = {}
    claimed_until: int = 0  # a replica is evaluating
    revision: int = 0  # any other change to the incidents voids its result

    def horizon(self, now: int) -> int:
        """Return the latest tick that may be evaluated. While spans arrive, time is theirs: the
        part of a backlog that is still to come is not silence."""
        is_receiving = abs(now - self.received_at) < _PAUSE_IN_A_STREAM
        return (min(now, self.newest) if is_receiving else now) - ARRIVAL_DELAY

    def late_ranges(self) -> list[Range]:
        behind = (each for each in self.changed if each[0] < self.head)
        return _merged([*self.dirty, *((start, min(end, self.head)) for start, end in behind)])

    def delayed(self, now: int) -> dict[str, int]:
        """Return the newest span time of each service that is steadily late."""
        return {
            node: each.newest
            for node, each in self.delays.items()
            if each.received_at - each.steady_since >= _STEADY_FOR
            and now - each.received_at < MINUTE
        }


def load(tables: GraphTables) -> Progress:
    packed = tables.incidents.progress()
    return msgspec.msgpack.decode(packed, type=Progress) if packed else Progress()


def save(tables: GraphTables, progress: Progress) -> None:
    tables.incidents.set_progress(msgspec.msgpack.encode(progress))


def initialise(tables: GraphTables, now: int) -> None:
    """On a graph from before incidents existed, look for them in its last day."""
    if not tables.incidents.progress() and (
        first := tables.next_step(TEN_SECONDS.width, now - DAY)
    ):
        save(tables, Progress(changed=[(first, now)]))


def note_samples(
    tables: GraphTables, steps: list[int], newest_by_service: Mapping[str, int], now: int
) -> None:
    """Record the start times of the steps that a flush changed. Hold the graph's lock."""
    steps = [min(step, now) for step in steps if step >= now - REACH]
    if not steps:
        return
    progress = load(tables)
    progress.changed = _merged([*progress.changed, *((step, step + STEP) for step in steps)])
    progress.newest, progress.received_at = max(progress.newest, max(steps) + STEP), now
    delays = {n: d for n, d in progress.delays.items() if 0 <= now - d.received_at < MINUTE}
    for node, newest in newest_by_service.items():
        known = delays.pop(node, None)
        if now - newest > _LATE and len(delays) < _MAX_DELAYED:
            delays[node] = Delay(newest, now, now)
            if known and abs(now - newest - (known.received_at - known.newest)) <= _JITTER:
                delays[node].steady_since = known.steady_since
    progress.delays = delays
    save(tables, progress)


def _merged(ranges: list[Range], gap: int = 5 * MINUTE) -> list[Range]:
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged if len(merged) <= _MAX_RANGES else _merged(merged, 4 * gap)
