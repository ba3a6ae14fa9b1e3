"""Keeps a message that several kinds of span report from being counted twice in an edge's
totals."""

from collections.abc import Iterator, Mapping

import numpy as np

from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import CALL, EDGE_MEASURES
from otelquorum.graph.series.sparse import BINS, COUNT, Aggregate, Ints, SparseRows


class MeasureDeduplicator:
    """Picks one measure per edge for each hour, as a query of that hour would, so that the running
    totals keep rising when instrumentation changes."""

    def __init__(self, ids: Mapping[tuple[str, str, str], int]) -> None:
        others = set(EDGE_MEASURES) - {CALL}
        edges = {(source, target) for measure, source, target in ids if measure in others}
        named = ((measure, *edge) for edge in edges for measure in EDGE_MEASURES)
        self._series_index = SeriesIndex(
            sorted((ids[each], *each) for each in named if each in ids)
        )

    def correction(self, hour: Aggregate) -> Iterator[Aggregate]:
        """Yield the delta that, added to the hour, leaves each edge with one measure, stored under
        the edge's oldest series."""
        series_index = self._series_index
        if len(series_index) == 1:
            return
        counts = series_index.dense(
            SparseRows(series_index.rows_of(hour.stats.keys), hour.stats.values)
        )
        destinations = np.zeros(len(series_index), np.int64)
        for edge, row in series_index.edge_rows(counts[:, COUNT]).items():
            destinations[row] = series_index.ids[series_index.first_rows[edge]]
        yield Aggregate(
            self._moves(hour.stats, 1, destinations),
            self._moves(hour.histogram, BINS, destinations),
        )

    def _moves(self, sparse: SparseRows, bins: int, destinations: Ints) -> SparseRows:
        rows = self._series_index.rows_of(sparse.keys // bins)
        at = np.flatnonzero(rows)
        keys, values = sparse.keys[at], sparse.values[at]
        moved = destinations[rows[at]] * bins + keys % bins
        return SparseRows(np.concatenate([keys, moved]), np.concatenate([-values, values]))
