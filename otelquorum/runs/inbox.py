"""Decides when to drain the inbox, and remembers what this daemon put there.

An export is committed as one inbox row and judged later, with the other exports of that moment. A
run's facts come in many exports, so this saves most of the judging.
"""

from otelquorum.common.times import MILLISECOND
from otelquorum.store.batch import IngestBatch

FULL_SIZE = 10_000  # see IngestBatch.__len__; a read may have to wait while that many are judged
_MAX_OWN_BYTES = 8 * 2**20
_SHORTEST_WAIT = 100 * MILLISECOND
_LONGEST_WAIT = 500 * MILLISECOND
_WAIT_PER_CPU_TIME = 10  # so that one huge run, whose facts trickle in, cannot take the core


class OwnRows:
    """The rows that this daemon has added since it last drained the inbox, still decoded."""

    def __init__(self) -> None:
        self._by_length: dict[int, tuple[bytes, list[IngestBatch]]] = {}  # a hash reads every byte
        self._bytes = 0

    def add(self, packed: bytes, batches: list[IngestBatch]) -> None:
        if self._bytes + len(packed) > _MAX_OWN_BYTES:  # another replica may do all the draining
            self.clear()
        self._by_length[len(packed)] = packed, batches
        self._bytes += len(packed)

    def take(self, row: bytes) -> list[IngestBatch] | None:
        """Returns a row's batches only once, because merging them changes them."""
        packed, batches = self._by_length.pop(len(row), (None, None))
        return batches if packed == row else None

    def clear(self) -> None:
        self._by_length, self._bytes = {}, 0


class InboxPacer:
    """Tracks the inbox's size, and lets rows wait longer when judging takes more CPU time."""

    def __init__(self) -> None:
        self._size, self._wait = 0, _SHORTEST_WAIT

    @property
    def is_full(self) -> bool:
        return self._size >= FULL_SIZE

    def note_added(self, size: int) -> None:
        self._size += size

    def note_drained(self, cpu_time: int) -> None:
        self._size = 0
        self._wait = min(max(_WAIT_PER_CPU_TIME * cpu_time, _SHORTEST_WAIT), _LONGEST_WAIT)

    def should_drain(self, oldest_row_at: int | None, now: int) -> bool:
        if oldest_row_at is None:  # another replica may have drained it
            self._size = 0
            return False
        return self.is_full or not 0 <= now - oldest_row_at < self._wait
