"""Span blocks: what the policy keeps of many traces' spans, as packed columns.

A span becomes a Python object only once its trace matters to a run. This is a stored format.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from otelquorum.common.hashing import span_hashes, trace_hashes
from otelquorum.policy.core.observation import EDGE_BYTES, Observation, TraceFragment

Words = NDArray[Any]

# A row is little-endian 64-bit words. It starts with two of trace id, the span id and the parent's.
WORD = np.dtype("<u8")
SPAN_ID, PARENT_ID, EDGE_WORDS = 2, 3, 4
START, END, RECEIVED_AT, CALL_ID, TEMPLATE, IS_MATCH, OBSERVED_WORDS = range(4, 11)
_OBSERVED_ROW = struct.Struct("<16x8s8s5Q8x")  # from the span id to the template

pack_template = msgspec.msgpack.Encoder().encode
_unpack_template = msgspec.msgpack.Decoder(Observation).decode


class SpanBlock(msgspec.Struct, array_like=True, gc=False):
    """Spans that were read for one version of the policy."""

    edge_rows: bytes = b""  # the spans that are not observed
    observed_rows: bytes = b""
    # Packed observations. A row names one, and adds its own ids and times.
    templates: list[bytes] = []
    policy: int = 0  # 0: the version of the batch that holds it

    @classmethod
    def merged(cls, blocks: Iterable["SpanBlock"]) -> "list[SpanBlock]":
        """Returns one block for each version of the policy."""
        by_policy: defaultdict[int, list[SpanBlock]] = defaultdict(list)
        for block in blocks:
            by_policy[block.policy].append(block)
        return [_concatenated(each) for each in by_policy.values()]

    @property
    def edges(self) -> Words:
        return np.frombuffer(self.edge_rows, WORD).reshape(-1, EDGE_WORDS)

    @property
    def observed(self) -> Words:
        return np.frombuffer(self.observed_rows, WORD).reshape(-1, OBSERVED_WORDS)

    def __len__(self) -> int:
        return len(self.edge_rows) // (8 * EDGE_WORDS) + len(self.observed_rows) // (
            8 * OBSERVED_WORDS
        )

    def ids(self) -> Words:
        return np.concatenate([self.edges, self.observed[:, :EDGE_WORDS]])

    def span_counts(self) -> tuple[Words, Words]:
        """Returns the trace ids, as rows of two words, and the number of spans of each."""
        _, trace_ids, bounds = _by_trace(self.ids())
        return trace_ids, np.diff(bounds)

    def matched_traces(self) -> set[bytes]:
        """Returns the traces in which a span, or a call that it reports, matches a rule."""
        observed = self.observed
        return set(as_bytes(observed[observed[:, IS_MATCH] != 0, :2]))

    def matches(self, is_wanted: Callable[[Observation], object]) -> Words:
        """Returns the ids of the spans that match a rule, and whose template passes the test."""
        rows = self.observed[self.observed[:, IS_MATCH] != 0]
        numbers = set(rows[:, TEMPLATE].tolist())
        wanted = [each for each in numbers if is_wanted(_unpack_template(self.templates[each]))]
        found: Words = rows[np.isin(rows[:, TEMPLATE], wanted), :EDGE_WORDS]
        return found

    def only(self, hashes: Words) -> "SpanBlock":
        """Returns the spans of the traces with these hashes, which are sorted."""
        return self._take(*(np.flatnonzero(each) for each in self._are_of(hashes)))

    def without(self, hashes: Words) -> "SpanBlock":
        return self._take(*(np.flatnonzero(~each) for each in self._are_of(hashes)))

    def pages(self, spans: int) -> "Iterator[SpanBlock]":
        """Splits the block into parts of about this many spans, each with whole traces."""
        count = -(-len(self) // spans)
        if count <= 1:
            yield self
            return
        parts = []
        for rows in (self.edges, self.observed):
            page_of = (trace_hashes(rows) % count).astype(np.uint16 if count < 2**16 else int)
            order = page_of.argsort(kind="stable")
            parts.append(np.split(order, page_of[order].searchsorted(np.arange(1, count))))
        yield from filter(None, map(self._take, *parts))

    def fragments(self) -> Iterator[tuple[bytes, TraceFragment]]:
        """Yields each trace's spans. After a hash collision, a trace may come more than once.

        They are built one trace at a time: a whole block's would not fit in the CPU's cache.
        """
        edges = defaultdict[bytes, bytearray](bytearray)
        order, trace_ids, bounds = _by_trace(self.edges)
        packed = self.edges[order, SPAN_ID:].tobytes()
        for trace_id, (first, last) in _ranges(trace_ids, bounds):
            edges[trace_id] += packed[EDGE_BYTES * first : EDGE_BYTES * last]
        order, trace_ids, bounds = _by_trace(self.observed)
        rows, replace = self.observed.take(order, 0), msgspec.structs.replace
        templates = list(map(_unpack_template, self.templates)) if len(rows) else []
        for trace_id, (first, last) in _ranges(trace_ids, bounds):
            observations = [
                replace(
                    templates[template],
                    span_id=span_id,
                    parent_id=parent_id,
                    start=start,
                    end=end,
                    received_at=received_at,
                    call_id=call_id,
                )
                for span_id, parent_id, start, end, received_at, call_id, template in (
                    _OBSERVED_ROW.iter_unpack(rows[first:last].data)
                )
            ]
            own = edges.pop(trace_id, None) or bytearray()
            yield trace_id, TraceFragment(own, observations, self.policy)
        for trace_id, own in edges.items():
            yield trace_id, TraceFragment(own, [], self.policy)

    def _are_of(self, hashes: Words) -> list[Words]:
        own = trace_hashes(self.ids())
        found = (
            hashes.take(hashes.searchsorted(own), mode="clip") == own if len(hashes) else own < 0
        )
        return np.split(found, [len(self.edges)])

    def _take(self, edges: Words, observed: Words) -> "SpanBlock":
        rows, templates = self.observed.take(observed, 0), []
        if len(rows):
            used, rows[:, TEMPLATE] = np.unique(rows[:, TEMPLATE], return_inverse=True)
            templates = [self.templates[number] for number in used.tolist()]
        return SpanBlock(
            self.edges.take(edges, 0).tobytes(), rows.tobytes(), templates, self.policy
        )


def hashes_of(trace_ids: Collection[bytes]) -> Words:
    """Returns the traces' hashes, sorted."""
    return np.sort(trace_hashes(np.frombuffer(b"".join(trace_ids), WORD).reshape(-1, 2)))


def traces_lacking_a_parent(ids: Words) -> Words:
    """Returns the hashes of the traces in which some span's parent is not among these spans."""
    hashes = trace_hashes(ids)
    own, above = span_hashes(hashes, ids[:, SPAN_ID]), span_hashes(hashes, ids[:, PARENT_ID])
    lacking: Words = hashes[~np.isin(above, own) & (ids[:, PARENT_ID] != 0)]
    return lacking


def _concatenated(blocks: list[SpanBlock]) -> SpanBlock:
    if len(blocks) == 1:
        return blocks[0]
    numbers: dict[bytes, int] = {}
    observed = []
    for block in blocks:
        if block.observed_rows:
            moved = np.array([numbers.setdefault(each, len(numbers)) for each in block.templates])
            observed.append(rows := block.observed.copy())
            rows[:, TEMPLATE] = moved[rows[:, TEMPLATE]]
    edges = b"".join([block.edge_rows for block in blocks])
    return SpanBlock(edges, b"".join(map(bytes, observed)), list(numbers), blocks[0].policy)


def _by_trace(rows: Words) -> tuple[Words, Words, Words]:
    """Returns the order that groups rows by trace and otherwise keeps them in order, each group's
    trace id, and the groups' bounds. After a hash collision, a trace may have several groups."""
    if not len(rows):
        return np.zeros(0, np.int64), rows[:, :2], np.zeros(1, np.int64)
    bits = len(rows).bit_length()
    keys = trace_hashes(rows) << bits | np.arange(len(rows), dtype=WORD)
    order = (np.sort(keys) & (1 << bits) - 1).astype(np.int64)
    high, low = rows[order, 0], rows[order, 1]
    firsts = np.append(0, np.flatnonzero((high[1:] != high[:-1]) | (low[1:] != low[:-1])) + 1)
    return order, rows.take(order[firsts], 0)[:, :2], np.append(firsts, len(rows))


def _ranges(trace_ids: Words, bounds: Words) -> Iterator[tuple[bytes, tuple[int, int]]]:
    return zip(as_bytes(trace_ids), pairwise(bounds.tolist()), strict=True)


def as_bytes(words: Words) -> list[bytes]:
    found: list[bytes] = np.ascontiguousarray(words).view(f"V{8 * words.shape[1]}").ravel().tolist()
    return found
