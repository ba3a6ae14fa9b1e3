"""The buffer of recent spans, with a numpy column for each field. Row 0 and node 0 mean none."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.arrays import sorted_unique
from otelquorum.common.hashing import mixed, span_hashes, trace_hashes
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.graph.build.span_batch import GraphShape, SpanBatch
from otelquorum.graph.series.measures import KINDS, MEASURES, kind_of
from otelquorum.graph.series.sparse import Ints

Column = NDArray[Any]
K = TypeVar("K", bound=Hashable)
# Given distinct shapes, and each one's count of spans and latest end, returns the shapes to store.
Admit = Callable[[list[GraphShape], list[int], list[int]], list[GraphShape]]

_SHAPE_COLUMNS = (
    "service",
    "role",
    "node",
    "kind",
    "measure",
    "weight",
    "is_sender",
    "address",
    "flags",
)
_NODE_COLUMNS = ("service", "node", "source", "peer")
_POINTERS = ("parent", "stuck_at", "awaited_by")
_MAX_ADDRESS_NAMES = 100_000


class Interner(dict[K, int]):
    """Gives each key the next number when it is first looked up."""

    def __init__(self) -> None:
        self.in_order: list[K] = []

    def __missing__(self, key: K) -> int:
        self.in_order.append(key)
        return self.setdefault(key, len(self))


class SpanBuffer:
    """Recent spans, and what the joiner has worked out about each."""

    def __init__(self, capacity: int) -> None:
        def column(kind: str) -> Column:
            return np.zeros(capacity, kind)

        self.size = 1
        self.nodes = Interner[str]()
        self.nodes[""]
        self.addresses: dict[int, str] = {}  # by their hashes, as there may be any number

        self.key, self.parent_key = column("u8"), column("u8")
        self.start, self.end = column("i8"), column("i8")
        self.service, self.node, self.weight = column("i4"), column("i4"), column("i4")
        self.role, self.kind = column("i1"), column("i1")
        self.measure, self.flags = column("i1"), column("i1")
        self.is_sender, self.address = column("?"), column("i8")

        # The joiner fills in the rest.
        self.parent = column("i4")
        self.waits = column("?")  # for its parent
        self.is_entry = column("?")  # the first span of a piece of work in its service
        self.source = column("i4")  # the node that called it, or from which its work came
        self.stuck_at = column("i4")  # the parentless ancestor where the search for `source` ended
        self.awaited_by = column("i4")  # the span whose own time excludes this one
        self.is_transport = column("?")  # the request by which a passive node was called
        self.peer = column("i4")  # a client's callee
        self.is_answer, self.is_answered = column("?"), column("?")
        self.answer_took, self.answer_flags = column("i8"), column("i1")
        self.has_lag, self.lag = column("?"), column("i8")
        self.has_own, self.own = column("?"), column("i8")
        self.lost_calls = column("?")  # some children left the buffer, so its own time is unknown

    def columns(self) -> dict[str, Column]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    def columns_of(self, spans: SpanBatch, admit: Admit) -> dict[str, Column]:
        """Convert a batch to columns, with a row for each span and each of its links."""
        distinct = Interner[GraphShape]()
        parts = sorted(spans.parts, key=lambda part: part.targets is not None)  # links go last
        numbers = np.concatenate(
            [np.array([distinct[each] for each in part.shapes])[part.shape_of] for part in parts]
        )
        ids = np.concatenate([part.ids for part in parts])
        traces = trace_hashes(ids)
        keys = span_hashes(traces, ids[:, 2])
        parent_keys = span_hashes(traces, ids[:, 3]) * (ids[:, 3] != 0)
        if linked := [part.targets for part in parts if part.targets is not None]:
            targets = np.concatenate(linked)
            links = slice(len(keys) - len(targets), None)
            parent_keys[links] = span_hashes(trace_hashes(targets), targets[:, 2])
            keys[links] = mixed(mixed(keys[links]) ^ parent_keys[links])
        start, end = _times([p.starts for p in parts]), _times([p.ends for p in parts])
        end = np.where(end > 0, end, start)
        start = np.where((start > 0) & (start <= end), start, end)
        columns = {"key": keys, "parent_key": parent_keys, "start": start, "end": end}
        latest = np.zeros(len(distinct), np.int64)
        np.maximum.at(latest, numbers, columns["end"])
        admitted = admit(distinct.in_order, np.bincount(numbers).tolist(), latest.tolist())
        fields = np.array([self._fields(shape) for shape in admitted], np.int64).T
        for name, each in zip(_SHAPE_COLUMNS, fields, strict=True):
            columns[name] = each.astype(getattr(self, name).dtype).take(numbers)
        return columns

    def append(self, columns: dict[str, Column], chosen: Ints) -> Ints:
        first, self.size = self.size, self.size + len(chosen)
        for name, values in columns.items():
            getattr(self, name)[first : self.size] = values.take(chosen)
        return np.arange(first, self.size)

    def marked(self, rows: Ints) -> NDArray[np.bool_]:
        marks = np.zeros(self.size, bool)
        marks[rows] = True
        return marks

    def keep(self, rows: Ints) -> None:
        """Compact the buffer to `rows`, which are sorted and start at 0. Pointers to others become
        0."""
        moved = np.zeros(self.size, np.int32)
        moved[rows] = np.arange(len(rows))
        # Most are the newest rows, which can move as one slice.
        newest = len(rows) - int((rows - np.arange(len(rows))).searchsorted(self.size - len(rows)))
        older = rows[: len(rows) - newest]
        for name, values in self.columns().items():
            values[: len(older)] = values.take(older)
            values[len(older) : len(rows)] = values[self.size - newest : self.size]
            values[len(rows) : self.size] = 0
            if name in _POINTERS:
                values[: len(rows)] = moved.take(values[: len(rows)])
        self.size = len(rows)

    def forget_unused_nodes(self) -> None:
        """Drop the node names that no row uses, and renumber the rest."""
        columns = [getattr(self, name)[: self.size] for name in _NODE_COLUMNS]
        names, self.nodes = self.nodes.in_order, Interner[str]()
        moved = np.zeros(len(names), np.int32)
        for number in sorted_unique(np.concatenate(columns)).tolist():
            moved[number] = self.nodes[names[number]]
        for values in columns:
            values[:] = moved[values]

    def _fields(self, shape: GraphShape) -> tuple[int, ...]:
        address = hash(shape.address) if shape.address else 0
        if len(self.addresses) >= _MAX_ADDRESS_NAMES:
            self.addresses.clear()
        self.addresses[address] = shape.address
        return (
            self.nodes[shape.service],
            shape.role,
            self.nodes[shape.node],
            KINDS.index(kind_of(shape.node)) if shape.node else -1,
            MEASURES.index(shape.measure),
            shape.weight,
            shape.is_sender,
            address,
            shape.flags,
        )


def _times(parts: list[Column]) -> Column:
    times = np.concatenate(parts)
    return np.where((times >= EARLIEST) & (times < LATEST), times, 0)
