"""Keeps the spans of traces that have matched no rule, in pages that many traces share.

Most traces never match. One that does gets a row, and its earlier spans are copied there.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from otelquorum.common.arrays import sorted_unique
from otelquorum.common.hashing import trace_hashes
from otelquorum.common.times import MINUTE
from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.core.span_block import SpanBlock, Words, hashes_of, traces_lacking_a_parent
from otelquorum.store.span_pages import SpanPageTable

# Long enough to outlast an export backlog, because ancestors end after their branches.
UNMATCHED_RETENTION = 30 * MINUTE
MAX_INDEXED_TRACES = 4_000_000
_SPANS_PER_PAGE = 1000
_PAGES_EXPIRED_AT_ONCE = 250
_EXPIRY_STEP = MINUTE  # traces span neighbouring pages, so many pages expire together
_STILL_ACTIVE_AFTER = 5 * MINUTE
_MAX_MERGED_ENTRIES = 500_000
_HASH = np.dtype("<u4")
_ID_BITS = 32


class SpanPages:
    """The stored pages, with an index in memory from a trace's hash to the pages that hold it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drops the index, which may name pages of a transaction that was rolled back."""
        # Sorted arrays of entries, oldest first. An entry has a hash above the low bits of a page's
        # id. Each array comes with the id of its last page.
        self._sorted: list[tuple[Words, int]] = []
        self._last_id = 0

    def add(self, blocks: Iterable[SpanBlock], table: SpanPageTable, now: int) -> None:
        pages = (page for block in blocks if block for page in block.pages(_SPANS_PER_PAGE))
        table.add(((_short(trace_hashes(page.ids())).tobytes(), page) for page in pages), now)

    def fragments_of(
        self, trace_ids: Collection[bytes], table: SpanPageTable
    ) -> Iterator[tuple[bytes, TraceFragment]]:
        """Returns the stored spans of these traces. Lock the table for reading first."""
        self._refresh(table)
        hashes = hashes_of(trace_ids)
        found = (page.block.only(hashes) for page in table.read(self._pages_of(hashes)))
        blocks = SpanBlock.merged(found)
        return (pair for block in blocks for pair in block.fragments() if pair[0] in trace_ids)

    def expire(self, table: SpanPageTable, now: int) -> list[SpanBlock] | None:
        """Deletes the oldest traces, if any are due. Returns the spans of those among them that may
        still matter: a trace that goes on, or lacks a parent which may be a slow run's."""
        if not table.oldest(1) or not table.try_lock_to_read():
            return None
        self._refresh(table)
        oldest = table.oldest(_PAGES_EXPIRED_AT_ONCE)
        if sum(len(entries) for entries, _ in self._sorted) <= MAX_INDEXED_TRACES:
            oldest = [(key, at) for key, at in oldest if at <= now - UNMATCHED_RETENTION]
            if not oldest or oldest[0][1] > now - UNMATCHED_RETENTION - _EXPIRY_STEP:
                return None
        keys = [key for key, _ in oldest]
        blocks = [page.block for page in table.read(keys)]
        table.delete(keys)
        if not blocks:
            return None
        hashes, active = sorted_unique(trace_hashes(_ids(blocks))), list[Words]()
        for page in table.read(self._pages_of(hashes)):
            if theirs := page.block.only(hashes):
                blocks.append(theirs)
                table.replace(page.id, page.block.without(hashes))
                if page.stored_at > oldest[-1][1] + _STILL_ACTIVE_AFTER:
                    active.append(trace_hashes(theirs.ids()))
        kept = sorted_unique(np.concatenate([traces_lacking_a_parent(_ids(blocks)), *active]))
        return [block.only(kept) for block in SpanBlock.merged(blocks)]

    def _refresh(self, table: SpanPageTable) -> None:
        """Indexes the pages that any replica has added, and forgets deleted ones."""
        first_id = min((key for key, _ in table.oldest(1)), default=self._last_id + 1)
        self._sorted = [each for each in self._sorted if each[1] >= first_id]
        new, size = list[Words](), 0
        pages = table.hashes_after(self._last_id)
        for key, packed in pages:
            hashes = np.frombuffer(packed, _HASH).astype(np.uint64)
            new.append(hashes << _ID_BITS | key % 2**_ID_BITS)
            if (size := size + len(hashes)) > _MAX_MERGED_ENTRIES // 2 or key == pages[-1][0]:
                self._append(new, size, key)
                new, size = [], 0

    def _append(self, new: list[Words], size: int, last_id: int) -> None:
        """Adds entries, merging arrays of about one size so that there are few to search."""
        while self._sorted and len(self._sorted[-1][0]) <= min(
            2 * size, _MAX_MERGED_ENTRIES - size
        ):
            new.append(self._sorted.pop()[0])
            size += len(new[-1])
        self._sorted.append((np.sort(np.concatenate(new)), last_id))
        self._last_id = last_id

    def _pages_of(self, hashes: Words) -> list[int]:
        lowest, found = _short(hashes).astype(np.uint64) << _ID_BITS, set[int]()
        for entries, last_id in self._sorted:
            firsts = entries.searchsorted(lowest)
            counts = entries.searchsorted(lowest | 2**_ID_BITS - 1, "right") - firsts
            positions = (firsts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
            low_bits = sorted_unique(entries[positions] % 2**_ID_BITS).tolist()
            found.update(last_id - (last_id - each) % 2**_ID_BITS for each in low_bits)
        return sorted(found)


def _short(hashes: Words) -> Words:
    return sorted_unique((hashes >> 32).astype(_HASH))


def _ids(blocks: list[SpanBlock]) -> Words:
    return np.concatenate([block.ids() for block in blocks])
