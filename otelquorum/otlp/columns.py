"""Spans as columns, which is what every decoder produces."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from otelquorum.otlp.shapes import Shape, ShapeKeys, Varies
from otelquorum.otlp.spans import TRACE_ID_BYTES, Rejections, Span
from otelquorum.otlp.texts import Texts

T = TypeVar("T")
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Words = NDArray[np.uint64]

MAX_ROWS = 8192
_SLOTS = 4096
_NOTHING = (object(), None)


class SpanSource(Protocol):
    """Reads what the columns do not hold, for the few rows that need it."""

    def spans(self, rows: Ints) -> Iterable[Span]: ...

    def texts(self, rows: Ints, shapes: list[Shape], which: Ints, keys: Sequence[str]) -> Texts:
        """Returns each row's value of an attribute. `which` indexes `shapes` and `keys`."""


@dataclass(slots=True)
class Columns:
    """Up to `MAX_ROWS` spans, with a row for each."""

    shapes: list[Shape]
    shape_of: Ints
    # Two words of trace id, the span id and the parent's id. The parent's is 0 for a root, and all
    # ones if it is unreadable.
    ids: Words
    starts: Ints  # as they were sent, so they may be out of range
    ends: Ints
    link_rows: Ints
    link_ids: Words  # two words of trace id, and the span id
    last_rows: Ints  # each is the last span that one scope sent
    export_ends: Sequence[int]  # for exports that were decoded together, the row after each
    source: SpanSource

    def __len__(self) -> int:
        return len(self.shape_of)

    def export_of(self, row: int) -> int:
        return bisect_right(self.export_ends, row)

    def evaluate(self, purpose: str, owner: object, rule: Callable[[int], T]) -> list[T | Varies]:
        """Returns the rule's result for each shape, given its number. A shape remembers one result
        for each purpose, which holds for as long as `owner` is the same object."""
        known = [shape.results.get(purpose, _NOTHING) for shape in self.shapes]
        for number, (held_by, _) in enumerate(known):
            if held_by is not owner:
                try:
                    result: T | Varies = rule(number)
                except Varies as varies:
                    result = Varies(varies.key)  # with no traceback, which would keep the request
                known[number] = self.shapes[number].results[purpose] = owner, result
        return [result for _, result in known]

    def where(self, of_shapes: Sequence[object]) -> Bools:
        """Returns which rows have a shape whose entry is true."""
        return np.fromiter(map(bool, of_shapes), bool, len(of_shapes))[self.shape_of]

    def rows_where(self, of_shapes: Sequence[object]) -> Ints:
        return np.flatnonzero(self.where(of_shapes)) if any(of_shapes) else self.shape_of[:0]

    def each_span(self, rows: Ints) -> Iterator[tuple[int, int, Span]]:
        """Yields each row, the number of its shape, and its whole span."""
        if not len(rows):
            return iter(())
        return zip(
            rows.tolist(), self.shape_of[rows].tolist(), self.source.spans(rows), strict=True
        )

    def texts(self, rows: Ints, keys: Sequence[str]) -> Texts:
        """Returns each row's value of an attribute that it has. `keys` names it for each shape."""
        return self.source.texts(rows, self.shapes, self.shape_of[rows], keys)

    def trace_ids(self, rows: Ints | Bools | slice = slice(None)) -> list[bytes]:
        pairs = np.ascontiguousarray(self.ids[rows, :2])
        found: list[bytes] = pairs.view(f"V{TRACE_ID_BYTES}").ravel().tolist()
        return found

    def hex_trace_ids(self, rows: Ints) -> list[str]:
        return self.ids[rows, :2].tobytes().hex(" ", TRACE_ID_BYTES).split()

    def distinct_trace_ids(self, rows: Ints) -> set[bytes]:
        # Most repeats are dropped before they become objects: a row stands for those in its slot.
        high, low = self.ids[rows, 0], self.ids[rows, 1]
        slots, own = (low % _SLOTS).view(np.int64), np.arange(len(rows))
        in_slot = np.empty(_SLOTS, np.int64)
        in_slot[slots] = own
        other = in_slot[slots]
        return set(
            self.trace_ids(rows[(other == own) | (high[other] != high) | (low[other] != low)])
        )


class Batch(Protocol):
    """The spans of one or more export requests, or of a part of a file."""

    def columns(self, shape_keys: ShapeKeys) -> Iterator[Columns]: ...


class Decoder(Protocol):
    """Decodes one export request, or several small ones together."""

    def __call__(self, *bodies: bytes) -> Batch: ...


# Returns once the facts are committed, or raises a RequestError.
Export = Callable[[bytes, Decoder], Awaitable[Rejections]]
