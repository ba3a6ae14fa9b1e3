"""The stored series, each with its row in the tables of figures that are read from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otelquorum.graph.series.measures import CREATE, EDGE_MEASURES, RECEIVE, Edge, Series
from otelquorum.graph.series.resolutions import is_exact
from otelquorum.graph.series.sparse import BINS, COLUMNS, Cells, Floats, Ints
from otelquorum.store.graph import GraphTables, Step


class Catalog:
    """Row 0 is no series: it takes the figures of those that are gone, and reads as all zeros."""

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
        """Of each edge's oldest series, which holds its running totals. The oldest come first."""
        rows: dict[Edge, int] = {}
        for row, (measure, source, target) in enumerate(self.series):
            if measure in EDGE_MEASURES:
                rows.setdefault((source, target), row)
        return rows

    def __len__(self) -> int:
        return len(self.series)

    def row(self, measure: str, source: str, target: str = "") -> int:
        return self.measures[measure].get((source, target), 0)

    def edges_given(self, counts: NDArray[np.floating[Any]]) -> dict[Edge, int]:
        """The edges' rows for a time with those counts: instrumentation can change."""
        edges = dict(self._edges)
        for measure in (CREATE, RECEIVE):
            for edge, row in self.measures[measure].items():
                if counts[row] > 0 >= counts[edges[edge]]:
                    edges[edge] = row
        return edges

    def figures(self, tables: GraphTables, steps: Iterable[Step]) -> Iterator[tuple[Step, Cells]]:
        for step, packed in tables.read_steps(steps, "figures"):
            ids, values = Cells.unpack(packed, COLUMNS, is_exact(step))
            yield step, Cells(self.rows_of(ids), values)

    def totals(self, tables: GraphTables, steps: Iterable[Step]) -> Floats:
        totals = np.zeros((len(self), COLUMNS))
        for _, (rows, values) in self.figures(tables, steps):
            totals += self.spread(Cells(rows, values))
        return totals

    def spread(self, cells: Cells) -> Floats:
        """One row for each series."""
        table = np.zeros((len(self), COLUMNS), cells.values.dtype)
        table[cells.keys] = cells.values
        table[0] = 0
        return table

    def sketch(self, tables: GraphTables, steps: Iterable[Step]) -> Cells:
        """Keyed by `row * BINS + bin`, in order."""
        steps = list(steps)
        is_brief = not any(map(is_exact, steps))
        counts: Floats = np.zeros(len(self) * BINS, np.float32 if is_brief else np.float64)
        for step, packed in tables.read_steps(steps, "sketch"):
            keys, values = Cells.unpack(packed, 1, is_exact(step))
            if self._has_gaps or (len(keys) and keys[-1] >= len(counts)):
                keys = self.rows_of(keys // BINS) * BINS + keys % BINS
            counts[keys] += values[:, 0]
        counts[:BINS] = 0
        keys = np.flatnonzero(counts > 0)
        return Cells(keys, counts[keys, None].astype(np.float64))

    def rows_of(self, ids: Ints) -> Ints:
        if not self._has_gaps:
            return np.where(ids < len(self), ids, 0)
        rows = np.minimum(np.searchsorted(self.ids, ids), len(self) - 1)
        return np.where(self.ids[rows] == ids, rows, 0)
