"""Builds columns from spans that are Python objects already, as those of JSON and files are."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from otelquorum.common.models import MAX_NAME
from otelquorum.otlp.columns import Columns, Ints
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
from otelquorum.otlp.spans import (
    LONGEST_NAME,
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Attributes,
    Read,
    Span,
    text_of,
)
from otelquorum.otlp.texts import Texts
from otelquorum.otlp.values import Values

_ROWS = 1024
_ROOT, _UNREADABLE = bytes(SPAN_ID_BYTES), b"\xff" * SPAN_ID_BYTES
_NO_IDS = bytes(TRACE_ID_BYTES + SPAN_ID_BYTES)
_BYTES_PER_ENTRY = 500
_MAX_VALUES_BYTES = 2 * MAX_VALUE_BYTES  # past this, each value is measured alone
_encode = msgspec.msgpack.Encoder().encode

ScopeSpans = tuple[Attributes, str, Iterable[Span]]  # with their resource, and their scope's name
EXPORT_END: ScopeSpans = {}, "", ()  # follows each of the exports that are decoded together


@dataclass(frozen=True)
class ParsedBatch:
    """Spans by resource and scope, with the functions that parse their attribute values."""

    groups: Iterable[ScopeSpans]
    read: Read
    read_nested: Callable[[Any], object]

    def columns(self, shape_keys: ShapeKeys) -> Iterator[Columns]:
        cache, chunk = _cache(shape_keys, self.read, self.read_nested), _Chunk()
        last_resource, resource_key = None, b""
        for each in self.groups:
            if each is EXPORT_END:
                chunk.export_ends.append(len(chunk.all))
            (resource, scope, spans), group = each, None
            for span in spans:
                if len(chunk.all) == _ROWS:
                    yield chunk.columns()
                    chunk = _Chunk(len(chunk.export_ends))
                if resource is not last_resource:
                    last_resource, resource_key = resource, _packed(resource) or b""
                group = group or cache.group(resource, resource_key, scope)
                chunk.add(span, cache.shape(group, span))
            if group:
                chunk.last_rows.append(len(chunk.all) - 1)
        if chunk.all:
            yield chunk.columns()


class _ShapeCache:
    def __init__(self, shape_keys: ShapeKeys, read: Read, read_nested: Callable[[Any], object]):
        self._shape_keys, self._readers = shape_keys, (read, read_nested)
        self._known: dict[Hashable, Any] = {}
        self._size = 0

    def group(self, resource: Attributes, packed: bytes, scope: str) -> Group:
        key = (packed or object(), scope := text_of(scope)[:MAX_NAME])
        group: Group | None = self._known.get(key)
        if group is None:
            group = Group(Values(resource, self._readers[0]), scope, *self._readers)
            self._remember(key, group, len(packed) or MAX_SHAPE_BYTES // 100)
        return group

    def shape(self, group: Group, span: Span) -> Shape:
        attributes, status, parent_id = span.attributes, span.status, span.parent_span_id
        layout_key = group, span.kind, tuple(attributes)
        layout: Layout | None = self._known.get(layout_key)
        if layout is None:
            layout = Layout.of(*layout_key, self._shape_keys)
            self._remember(layout_key, layout, sum(100 + len(key) for key in attributes))
        header = (
            status.code,
            span.flags,
            len(span.links),
            bool(status.message),
            bool(span.trace_state),
            bool(span.dropped_attributes_count),
            bool(span.events),
            len(span.trace_id) == TRACE_ID_BYTES and len(span.span_id) == SPAN_ID_BYTES,
            not parent_id or parent_id == _ROOT,
        )
        name = text_of(span.name)[:LONGEST_NAME]
        values = {key: attributes[key] for key in layout.shape_keys}
        if (packed := _packed(values, _MAX_VALUES_BYTES)) is None:
            values = {key: raw for key, raw in values.items() if _packed(raw, MAX_VALUE_BYTES)}
            packed = _packed(values) or b""
        key = layout_key, name, header, packed
        shape: Shape | None = self._known.get(key)
        if shape is None:
            shape = Shape(layout, name, Header(*header), values if packed else {})
            self._remember(key, shape, len(name) + len(packed))
        return shape

    def _remember(self, key: Hashable, value: object, size: int) -> None:
        if len(self._known) >= MAX_SHAPES or self._size > MAX_SHAPE_BYTES:
            self._known, self._size = {}, 0
        self._known[key] = value
        self._size += size + _BYTES_PER_ENTRY


_cache = lru_cache(8)(_ShapeCache)


def _packed(raw: object, longest: float = float("inf")) -> bytes | None:
    """Returns bytes that are equal only for equal values, or None if there are no short ones."""
    try:
        packed = _encode(raw)
    except (OverflowError, RecursionError, TypeError, ValueError):
        return None
    return packed if len(packed) <= longest else None


class _Chunk:
    """Collects spans for one `Columns`, and then is its source."""

    def __init__(self, earlier_exports: int = 0) -> None:
        self.export_ends = [0] * earlier_exports
        self.all: list[Span] = []
        self.last_rows: list[int] = []
        self._numbers: dict[Shape, int] = {}
        self._shape_of: list[int] = []
        self._link_rows: list[int] = []
        self._ids, self._link_ids = bytearray(), bytearray()

    def add(self, span: Span, shape: Shape) -> None:
        self._shape_of.append(self._numbers.setdefault(shape, len(self._numbers)))
        parent_id = span.parent_span_id or _ROOT
        self._ids += span.trace_id + span.span_id if shape.header.has_ids else _NO_IDS
        self._ids += parent_id if len(parent_id) == SPAN_ID_BYTES else _UNREADABLE
        for link in span.links if shape.header.link_count else ():
            if (len(link.trace_id), len(link.span_id)) == (TRACE_ID_BYTES, SPAN_ID_BYTES):
                self._link_rows.append(len(self.all))
                self._link_ids += link.trace_id + link.span_id
        self.all.append(span)

    def columns(self) -> Columns:
        times = [(span.start_time_unix_nano, span.end_time_unix_nano) for span in self.all]
        starts, ends = np.array(times, np.uint64).view(np.int64).T
        return Columns(
            list(self._numbers),
            np.array(self._shape_of, np.int64),
            np.frombuffer(self._ids, np.uint64).reshape(-1, 4),
            starts,
            ends,
            np.array(self._link_rows, np.int64),
            np.frombuffer(self._link_ids, np.uint64).reshape(-1, 3),
            np.array(self.last_rows, np.int64),
            self.export_ends,
            self,
        )

    def spans(self, rows: Ints) -> list[Span]:
        return [self.all[row] for row in rows.tolist()]

    def texts(self, rows: Ints, shapes: list[Shape], which: Ints, keys: Sequence[str]) -> Texts:
        pairs = zip(self.spans(rows), which.tolist(), strict=True)
        return Texts.of(shapes[n].group.read_nested(span.attributes[keys[n]]) for span, n in pairs)
