"""One message may show in several measures of an edge. Its running totals take one of them for
each hour, as a view of that hour would, so they go on rising when instrumentation changes."""

from collections.abc import Iterator, Mapping

import numpy as np

from otelquorum.graph.series.index import Catalog
from otelquorum.graph.series.measures import CALL, EDGE_MEASURES
from otelquorum.graph.series.sparse import BINS, COUNT, Cells, Ints, Sums


class Rivals:
    def __init__(self, ids: Mapping[tuple[str, str, str], int]) -> None:
        others = set(EDGE_MEASURES) - {CALL}
        edges = {(source, target) for measure, source, target in ids if measure in others}
        named = ((measure, *edge) for edge in edges for measure in EDGE_MEASURES)
        self._catalog = Catalog(sorted((ids[each], *each) for each in named if each in ids))

    def correction(self, hour: Sums) -> Iterator[Sums]:
        """Added to the hour, it leaves each edge one measure, under its oldest series."""
        catalog = self._catalog
        if len(catalog) == 1:
            return
        counts = catalog.spread(Cells(catalog.rows_of(hour.figures.keys), hour.figures.values))
        homes = np.zeros(len(catalog), np.int64)
        for edge, row in catalog.edges_given(counts[:, COUNT]).items():
            homes[row] = catalog.ids[catalog.first_rows[edge]]
        yield Sums(self._moves(hour.figures, 1, homes), self._moves(hour.sketch, BINS, homes))

    def _moves(self, cells: Cells, bins: int, homes: Ints) -> Cells:
        rows = self._catalog.rows_of(cells.keys // bins)
        at = np.flatnonzero(rows)
        keys, values = cells.keys[at], cells.values[at]
        moved = homes[rows[at]] * bins + keys % bins
        return Cells(np.concatenate([keys, moved]), np.concatenate([-values, values]))
