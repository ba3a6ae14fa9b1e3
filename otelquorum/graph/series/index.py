"""The index of stored series, and the reading of their statistics into dense arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.arrays import sorted_unique
from otelquorum.graph.series.measures import CREATE, EDGE_MEASURES, RECEIVE, Edge, Series
from otelquorum.graph.series.resolutions import is_exact
from otelquorum.graph.series.sparse import BINS, COLUMNS, Floats, Ints, SparseRows
from otelquorum.store.graph import STEPS_AT_ONCE, GraphTables, Step


class SeriesIndex:
    """Maps each stored series to a row of the arrays that queries use. Row 0 stands for no series:
    it absorbs the data of deleted series, and reads as zeros."""

    def __init__(self, stored: Sequence[tuple[int, str, str, str]]) -> None:
        self.series = [Series("", ""), *(Series(*row[1:]) for row in stored)]
        self.ids = np.array([0, *(row[0] for row in stored)], np.int64)
        self._has_gaps = int(self.ids[-1]) != len(stored)
        self.measures: defaultdict[str, dict[Edge, int]] = defaultdict(dict)
        for row, (measure, source, target) in enumerate(self.series):
            self.measures[measure][source, target] = row
        self._edges: dict[Edge, int] = {}
        for measure in reversed(EDGE_MEASURES):
            self._edges |= self.measures[measure]

    @cached_property
    def nodes(self) -> list[str]:
        return sorted({node for series in self.series for node in series[1:] if node})

    @cached_property
    def first_rows(self) -> dict[Edge, int]:
        """The row of each edge's oldest series, which holds its running totals. Oldest first."""
        rows: dict[Edge, int] = {}
        for row, (measure, source, target) in enumerate(self.series):
            if measure in EDGE_MEASURES:
                rows.setdefault((source, target), row)
        return rows

    @cached_property
    def _rows_by_node(self) -> dict[str, list[int]]:
        rows: defaultdict[str, list[int]] = defaultdict(list)
        for row, (_, source, target) in enumerate(self.series):
            rows[source].append(row)
            rows[target].append(row)
        return rows

    def rows_touching(self, nodes: Iterable[str]) -> Ints:
        """Return the rows of the nodes' own series and of their edges."""
        rows = [row for node in nodes for row in self._rows_by_node.get(node, ())]
        return sorted_unique(np.array(rows, np.int64))

    def __len__(self) -> int:
        return len(self.series)

    def row(self, measure: str, source: str, target: str = "") -> int:
        return self.measures[measure].get((source, target), 0)

    def edge_rows(self, counts: NDArray[np.floating[Any]]) -> dict[Edge, int]:
        """Return the row to read for each edge, given each series' count in a window. Which measure
        has data can change with the instrumentation."""
        edges = dict(self._edges)
        for measure in (CREATE, RECEIVE):
            for edge, row in self.measures[measure].items():
                if counts[row] > 0 >= counts[edges[edge]]:
                    edges[edge] = row
        return edges

    def stats(
        self, tables: GraphTables, steps: Iterable[Step], at_once: int = STEPS_AT_ONCE
    ) -> Iterator[tuple[Step, SparseRows]]:
        for step, packed in tables.read_steps(steps, "figures", at_once):
            ids, values = SparseRows.unpack(packed, COLUMNS, is_exact(step))
            yield step, SparseRows(self.rows_of(ids), values)

    def totals(self, tables: GraphTables, steps: Iterable[Step]) -> Floats:
        totals = np.zeros((len(self), COLUMNS))
        for _, (rows, values) in self.stats(tables, steps):
            totals += self.dense(SparseRows(rows, values))
        return totals

    def dense(self, sparse: SparseRows) -> Floats:
        """Expand sparse rows into an array with one row for each series."""
        table = np.zeros((len(self), COLUMNS), sparse.values.dtype)
        table[sparse.keys] = sparse.values
        table[0] = 0
        return table

    def histogram(self, tables: GraphTables, steps: Iterable[Step]) -> SparseRows:
        """Return the latency histograms summed over the steps, sorted by `row * BINS + bin`."""
        steps = list(steps)
        is_brief = not any(map(is_exact, steps))
        counts: Floats = np.zeros(len(self) * BINS, np.float32 if is_brief else np.float64)
        for step, packed in tables.read_steps(steps, "sketch"):
            keys, values = SparseRows.unpack(packed, 1, is_exact(step))
            if self._has_gaps or (len(keys) and keys[-1] >= len(counts)):
                keys = self.rows_of(keys // BINS) * BINS + keys % BINS
            counts[keys] += values[:, 0]
        counts[:BINS] = 0
        keys = np.flatnonzero(counts > 0)
        return SparseRows(keys, counts[keys, None].astype(np.float64))

    def rows_of(self, ids: Ints) -> Ints:
        if not self._has_gaps:
            return np.where(ids < len(self), ids, 0)
        rows = np.minimum(np.searchsorted(self.ids, ids), len(self) - 1)
        return np.where(self.ids[rows] == ids, rows, 0)
