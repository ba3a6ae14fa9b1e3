"""Decides when to drain the inbox, and remembers what this daemon put there.

An export is committed as one inbox row and judged later, with the other exports of that moment. A
run's facts come in many exports, so this saves most of the judging.
"""

from itertools import chain

from xxhash import xxh3_128_digest

from otelquorum.common.times import MILLISECOND
from otelquorum.quorum.facts import Claim
from otelquorum.store.batch import IngestBatch

FULL_SIZE = 10_000  # see IngestBatch.__len__; a read may wait while twice that many are judged
_MAX_OWN_BYTES = 16 * 2**20
_MANY_OPEN_RUNS = 400
_SHORTEST_WAIT = 100 * MILLISECOND
_LONGEST_WAIT = 500 * MILLISECOND
_WAIT_PER_CPU_TIME = 10  # so that one huge run, whose facts trickle in, cannot take the core


class OwnRows:
    """A cache of the inbox rows that this daemon has added, still decoded."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, list[IngestBatch]] = {}
        self._bytes = 0

    def add(self, packed: bytes, batches: list[IngestBatch]) -> None:
        if self._bytes + len(packed) > _MAX_OWN_BYTES:  # another replica may do all the draining
            self.clear()
        self._by_digest[xxh3_128_digest(packed)] = batches
        self._bytes += len(packed)

    def take(self, row: bytes) -> list[IngestBatch] | None:
        """Returns a row's batches only once, because merging them changes them."""
        if (batches := self._by_digest.pop(xxh3_128_digest(row), None)) is not None:
            self._bytes -= len(row)
        return batches

    def look_ahead(self, batch: IngestBatch) -> None:
        """Moves the facts of the batch's runs from the other cached rows into the batch. The stored
        rows keep them, as duplicates. Call `clear` if the batch is not committed."""
        for later in chain.from_iterable(self._by_digest.values()):
            for run_id in later.facts.keys() & batch.facts.keys():
                batch.facts[run_id] += later.facts.pop(run_id)

    def clear(self) -> None:
        self._by_digest, self._bytes = {}, 0


class InboxPacer:
    """Tracks the inbox's size, and lets rows wait longer when judging takes more CPU time."""

    def __init__(self) -> None:
        self._size, self._wait = 0, _SHORTEST_WAIT
        self._has_many_open_runs = False
        self._held_at = 0
        self._last_held: int | None = None  # the key of the newest row that was held back

    @property
    def is_full(self) -> bool:
        return self._size >= FULL_SIZE

    def note_added(self, size: int) -> None:
        self._size += size

    def note_taken(self, batch: IngestBatch) -> None:
        still_open = sum([Claim not in map(type, facts) for facts in batch.facts.values()])
        self._has_many_open_runs = still_open >= _MANY_OPEN_RUNS

    def last_to_take(self, newest: int | None, now: int, may_hold: bool) -> int | None:
        """Returns the key of the last row to drain now. In a flood of runs that each span several
        drains, the newest rows are held back until the next, so that it can look ahead in them."""
        if may_hold and self._has_many_open_runs and self._size >= FULL_SIZE // 2:
            last, self._last_held, self._held_at = self._last_held, newest, now
            return last
        self._last_held, self._held_at = None, 0
        return newest

    def note_drained(self, cpu_time: int) -> None:
        self._size = 0
        shortest = _LONGEST_WAIT if self._held_at else _SHORTEST_WAIT
        self._wait = min(max(_WAIT_PER_CPU_TIME * cpu_time, shortest), _LONGEST_WAIT)

    def should_drain(self, oldest_row_at: int | None, now: int) -> bool:
        if oldest_row_at is None:  # another replica may have drained it
            self._size = 0
            return False
        return self.is_full or not 0 <= now - max(oldest_row_at, self._held_at) < self._wait
