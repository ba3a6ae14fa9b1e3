"""Decodes OTLP protobuf into columns. Python runs for each new shape, and not for each span."""

import io
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from otelquorum.common.errors import Malformed
from otelquorum.common.models import MAX_NAME
from otelquorum.otlp import projection
from otelquorum.otlp.columns import MAX_ROWS, Batch, Columns, Ints, Words
from otelquorum.otlp.kernels import BEGIN, END, PARENT
from otelquorum.otlp.shapes import (
    MAX_SHAPE_BYTES,
    MAX_SHAPES,
    MAX_VALUE_BYTES,
    Group,
    Header,
    Layout,
    Shape,
    ShapeKeys,
)
from otelquorum.otlp.spans import LONGEST_NAME, SPAN_ID_BYTES, TRACE_ID_BYTES, Span, text_of
from otelquorum.otlp.split import NOT_OTLP, PIECE_BYTES, pieces
from otelquorum.otlp.texts import Texts
from otelquorum.otlp.values import Values
from otelquorum.otlp.wire import REQUESTS, Cells, Numberer, Scanned, ScannedTexts, Table

_RESOURCE_SPANS = REQUESTS.children["resource_spans"]
_SCOPE_SPANS = _RESOURCE_SPANS.children["scope_spans"]
_SCOPES, _SPANS = _SCOPE_SPANS.children["scope"], _SCOPE_SPANS.children["spans"]
_ATTRIBUTES, _EVENTS, _LINKS, _STATUSES = (
    _SPANS.children[name] for name in ("attributes", "events", "links", "status")
)
_RESOURCE, _SCOPE_NAME = _RESOURCE_SPANS.column("resource"), _SCOPES.column("name")
_KEY, _VALUE = _ATTRIBUTES.column("key"), _ATTRIBUTES.column("value")
_CODE, _MESSAGE = _STATUSES.column("code"), _STATUSES.column("message")
_LINK_IDS = [_LINKS.column("trace_id"), _LINKS.column("span_id")]
_TRACE_ID, _SPAN_ID, _PARENT_ID, _START, _END, _FLAGS, _NAME, _KIND, _STATE, _DROPPED = map(
    _SPANS.column,
    (
        *("trace_id", "span_id", "parent_span_id", "start_time_unix_nano", "end_time_unix_nano"),
        *("flags", "name", "kind", "trace_state", "dropped_attributes_count"),
    ),
)
_WORD_COLUMNS = np.array([_TRACE_ID, _TRACE_ID, _SPAN_ID, _PARENT_ID, _START, _END, _FLAGS])
_WORD_OFFSETS = np.array([0, 8, 0, 0, 0, 0, 0])
_MAX_NAME_BYTES = 4 * LONGEST_NAME + 4
# For each width of a length: the tag of `AnyValue.string_value`, with the length's "more" bits.
_TEXT_HEADS = np.array([0x0A, 0x800A, 0x80800A])
_HEAD_MASKS = np.array([0xFFFF, 0xFFFFFF, 0xFFFFFFFF])
_LENGTH_LIMITS = np.array([2**7 + 2, 2**14 + 3])
_BYTES_PER_KEY = 100  # in Python's objects


def decode(*bodies: bytes) -> Batch:
    """Decodes one request of any size, or several small ones together."""
    if any(body.startswith((b'{"', b"{\n", b"{ ")) for body in bodies):
        raise Malformed(f"{NOT_OTLP} (it looks like JSON: send application/json)")
    if len(bodies) > 1 or len(bodies[0]) <= PIECE_BYTES:
        return decode_pieces(*bodies)
    return _Batch(Scanned([piece]) for piece in pieces(io.BytesIO(bodies[0]), 0, len(bodies[0])))


def decode_pieces(*bodies: bytes) -> Batch:
    """Decodes requests that are small enough to scan at once; see `split.pieces`."""
    return _Batch([Scanned(bodies)])


@dataclass(frozen=True)
class _Batch:
    parts: Iterable[Scanned]

    def columns(self, shape_keys: ShapeKeys) -> Iterator[Columns]:
        for scanned in self.parts:
            for first in range(0, len(scanned.rows(_SPANS)), MAX_ROWS):
                yield _Chunk(scanned, first).columns(_cache(shape_keys))


class _Chunk:
    """Consecutive spans of scanned requests. It builds their columns, and then is their source."""

    def __init__(self, scanned: Scanned, first: int) -> None:
        self.scanned, self._first = scanned, first
        self.rows = scanned.rows(_SPANS)[first : first + MAX_ROWS]
        self.attributes, owners = self._children(_ATTRIBUTES)
        self.counts = np.bincount(owners, minlength=len(self.rows))
        self.bounds = np.zeros(len(self.rows) + 1, np.int64)  # of each span's attributes
        self.counts.cumsum(out=self.bounds[1:])

    def columns(self, cache: "_ShapeCache") -> Columns:
        rows, scanned = self.rows, self.scanned
        begins = rows.take(_WORD_COLUMNS, 1)
        sizes = rows.take(_WORD_COLUMNS + 1, 1) - begins
        words = scanned.words[begins + _WORD_OFFSETS] * (sizes > 0)
        words[(sizes[:, 3] != 0) & (sizes[:, 3] != SPAN_ID_BYTES), 3] = -1
        statuses, with_status = self._children(_STATUSES)
        links, link_rows = self._children(_LINKS)

        headers = np.zeros((len(Header._fields), len(rows)), np.int64)
        header: Any = Header(*headers)
        header.status_code[with_status] = statuses[:, _CODE]
        header.flags[:] = words[:, 6] & 0xFFFFFFFF
        header.link_count[:] = np.bincount(link_rows, minlength=len(rows))
        header.has_status_message[with_status] = statuses[:, _MESSAGE] < statuses[:, _MESSAGE + 1]
        header.has_trace_state[:] = rows[:, _STATE] < rows[:, _STATE + 1]
        header.has_dropped_attributes[:] = rows[:, _DROPPED] != 0
        header.has_events[self._children(_EVENTS)[1]] = True
        header.has_ids[:] = (sizes[:, 0] == TRACE_ID_BYTES) & (sizes[:, 2] == SPAN_ID_BYTES)
        header.is_root[:] = words[:, 3] == 0

        scope_spans = rows[:, PARENT]
        last_rows = np.append(np.flatnonzero(scope_spans[1:] != scope_spans[:-1]), len(rows) - 1)
        return Columns(
            *cache.shapes_of(self, headers, last_rows),
            np.ascontiguousarray(words[:, :4]).view(np.uint64),
            words[:, 4],
            words[:, 5],
            *self._links(links, link_rows),
            last_rows if self._ends_its_scope() else last_rows[:-1],
            rows[:, BEGIN].searchsorted(scanned.ends, "right").tolist(),
            self,
        )

    def spans(self, rows: Ints) -> Iterator[Span]:
        packed = self.scanned.slices(self.rows[rows, BEGIN], self.rows[rows, END])
        return map(projection.parse_span, packed)  # one at a time, as each takes kilobytes

    def texts(self, rows: Ints, shapes: list[Shape], which: Ints, keys: Sequence[str]) -> Texts:
        positions = [s.layout.positions.get(key, 0) for s, key in zip(shapes, keys, strict=True)]
        found = self.attributes.take(self.bounds[rows] + np.array(positions)[which], 0)
        ranges = np.ascontiguousarray(found[:, _VALUE : _VALUE + 2].T, np.int64)
        # The usual encoding of text under 2 MiB is its tag, its length in 1 to 3 bytes, and itself.
        (begins, ends), head = ranges, self.scanned.words[ranges[0]]
        width = _LENGTH_LIMITS.searchsorted(ends - begins, "right")
        begins += width + 2
        size = ends - begins
        expected = _TEXT_HEADS[width] | (size & 0x7F) << 8 | (size & 0x3F80) << 9 | size >> 14 << 24
        np.copyto(begins, ends, where=(head & _HEAD_MASKS[width] != expected) | (size >> 21 != 0))
        return ScannedTexts(self.scanned.data, ranges)

    def own(self, row: int, column: int) -> list[bytes]:
        """Returns the keys or the values of one span's attributes."""
        found = self.attributes[self.bounds[row] : self.bounds[row + 1]]
        return self.scanned.slices(found[:, column], found[:, column + 1])

    def _children(self, table: Table) -> tuple[Cells, Cells]:
        """Returns the messages within these spans, and the row of each one's span."""
        found = self.scanned.rows(table)
        if len(self.rows) == len(self.scanned.rows(_SPANS)):
            return found, found[:, PARENT]
        owners = found[:, PARENT]  # `searchsorted` would copy it
        found = found[
            bisect_left(owners, self._first) : bisect_left(owners, self._first + MAX_ROWS)
        ]
        return found, found[:, PARENT] - self._first

    def _ends_its_scope(self) -> bool:
        following = self.scanned.rows(_SPANS)[self._first + MAX_ROWS :][:1, PARENT]
        return self.rows[-1, PARENT] not in following

    def _links(self, links: Cells, rows: Cells) -> tuple[Ints, Words]:
        if not len(links):
            return np.zeros(0, np.int64), np.zeros((0, 3), np.uint64)
        trace, span = (links[:, column : column + 2] for column in _LINK_IDS)
        is_valid = (np.diff(trace) == TRACE_ID_BYTES) & (np.diff(span) == SPAN_ID_BYTES)
        begins = np.stack([trace[:, 0], trace[:, 0] + 8, span[:, 0]], 1)[is_valid[:, 0]]
        return rows[is_valid[:, 0]].astype(np.int64), self.scanned.words[begins].view(np.uint64)


class _Known(Numberer):
    """A numberer, and the object for each of its codes."""

    def __init__(self) -> None:
        super().__init__(MAX_SHAPES + MAX_ROWS)
        self.objects: list[Any] = []

    def first_rows(self, codes: Ints) -> list[int]:
        """Returns the first position of each code that has no object yet, in order."""
        if len(self) == len(self.objects):
            return []
        new = np.flatnonzero(codes >= len(self.objects))
        firsts: list[int] = new[np.unique(codes[new], return_index=True)[1]].tolist()
        return firsts


class _ShapeCache:
    """Finds each span's shape in steps: its resource, its group, its layout, its name."""

    def __init__(self, shape_keys: ShapeKeys) -> None:
        self._shape_keys, self._lock = shape_keys, threading.Lock()
        self._forget()

    def shapes_of(self, chunk: _Chunk, headers: Ints, last_rows: Ints) -> tuple[list[Shape], Ints]:
        """Returns the chunk's distinct shapes, and each row's position in that list."""
        with self._lock:
            try:
                codes = self._shape_codes(chunk, headers, last_rows)
            except BaseException:
                self._forget()
                raise
            present = np.flatnonzero(np.bincount(codes))
            shapes = [self._shapes.objects[code] for code in present.tolist()]
            size = sum(each.size for each in self._all) + _BYTES_PER_KEY * len(self._is_shape_key)
            if len(self._shapes) > MAX_SHAPES or size > MAX_SHAPE_BYTES:
                self._forget()
        positions = np.empty(present[-1] + 1, np.int64)
        positions[present] = np.arange(len(present))
        return shapes, positions[codes]

    def _forget(self) -> None:
        self._all = [_Known() for _ in range(5)]
        self._resources, self._groups, self._layouts, self._names, self._shapes = self._all
        # For the attributes of all layouts, end to end: whether the value is part of the shape.
        self._is_shape_key = np.zeros(0, bool)
        self._first_key = np.zeros(0, np.int64)  # of each layout, in that array

    def _shape_codes(self, chunk: _Chunk, headers: Ints, last_rows: Ints) -> Ints:
        scanned, rows = chunk.scanned, chunk.rows
        groups = self._group_codes(scanned, rows[last_rows, PARENT])
        layouts = self._layout_codes(chunk, groups.repeat(np.diff(last_rows, prepend=-1)))
        begins = rows[:, _NAME]
        ends = np.minimum(rows[:, _NAME + 1], begins + _MAX_NAME_BYTES)
        names = self._names.codes(scanned, layouts[:, None], begins, ends)

        offsets = (self._first_key[layouts] - chunk.bounds[:-1]).repeat(chunk.counts)
        kept = np.flatnonzero(self._is_shape_key[offsets + np.arange(len(offsets))])
        firsts, lasts = chunk.attributes.take(kept, 0)[:, _VALUE : _VALUE + 2].T
        lasts = np.where(lasts - firsts > MAX_VALUE_BYTES, firsts - 1, lasts)
        numbers = np.vstack([names, headers]).T
        codes = self._shapes.codes(scanned, numbers, firsts, lasts, kept.searchsorted(chunk.bounds))
        for row in self._shapes.first_rows(codes):
            layout, own = self._layouts.objects[layouts[row]], chunk.own(row, _VALUE)
            values = ((key, own[layout.positions[key]]) for key in layout.shape_keys)
            short = {key: raw for key, raw in values if len(raw) <= MAX_VALUE_BYTES}
            name = text_of(scanned.data[begins[row] : ends[row]])[:LONGEST_NAME]
            self._shapes.objects.append(
                Shape(layout, name, Header(*headers[:, row].tolist()), short)
            )
        return codes

    def _group_codes(self, scanned: Scanned, scope_spans: Cells) -> Ints:
        owners, owner_of = np.unique(
            scanned.rows(_SCOPE_SPANS)[scope_spans, PARENT], return_inverse=True
        )
        begins, ends = scanned.rows(_RESOURCE_SPANS)[owners, _RESOURCE : _RESOURCE + 2].T
        resources = self._resources.codes(
            scanned, np.zeros((len(owners), 0), np.int64), begins, ends
        )
        for at in self._resources.first_rows(resources):
            resource = projection.parse_resource(scanned.data[begins[at] : ends[at]])
            self._resources.objects.append(Values(resource.attributes, projection.read))

        scopes, names = scanned.rows(_SCOPES), np.zeros((len(scanned.rows(_SCOPE_SPANS)), 2), "i4")
        names[scopes[:, PARENT]] = scopes[:, _SCOPE_NAME : _SCOPE_NAME + 2]
        resources, (begins, ends) = resources[owner_of], names[scope_spans].T
        codes = self._groups.codes(scanned, resources[:, None], begins, ends)
        for at in self._groups.first_rows(codes):
            scope = text_of(scanned.data[begins[at] : ends[at]])[:MAX_NAME]
            values = self._resources.objects[resources[at]]
            self._groups.objects.append(
                Group(values, scope, projection.read, projection.read_nested)
            )
        return codes

    def _layout_codes(self, chunk: _Chunk, groups: Ints) -> Ints:
        numbers = np.stack([groups, chunk.rows[:, _KIND]], 1)
        keys = chunk.attributes[:, _KEY], chunk.attributes[:, _KEY + 1]
        codes = self._layouts.codes(chunk.scanned, numbers, *keys, chunk.bounds)
        flags: list[bool] = []
        firsts = []
        for row in self._layouts.first_rows(codes):
            group, kind = numbers[row].tolist()
            own = [text_of(key) for key in chunk.own(row, _KEY)]
            layout = Layout.of(self._groups.objects[group], kind, own, self._shape_keys)
            self._layouts.objects.append(layout)
            firsts.append(len(self._is_shape_key) + len(flags))
            flags += map(set(layout.shape_keys).__contains__, own)
        if firsts:
            self._is_shape_key = np.append(self._is_shape_key, np.array(flags, bool))
            self._first_key = np.append(self._first_key, firsts)
        return codes


_cache = lru_cache(4)(_ShapeCache)
