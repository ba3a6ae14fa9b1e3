"""A window and the baseline before it, as the tables that the tests of change read."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.series.index import Catalog
from otelquorum.graph.series.resolutions import HOURS, MINUTES, aligned, cover, finest_at
from otelquorum.graph.series.sparse import COLUMNS, COUNT, STEP, Floats, Ints
from otelquorum.store.graph import GraphTables

LONGEST = HOURS.kept
_WINDOW_SLICES, _BASELINE_SLICES = 31, 20
_FINE_BASELINE = 5 * MINUTE  # where a short gap between bursts can be seen


@dataclass(frozen=True)
class Timeline:
    bounds: Ints  # of the slices: one more than there are
    first: int  # the window's first slice
    figures: NDArray[np.float32]  # by slice, column and series

    @property
    def seconds(self) -> Floats:
        return np.diff(self.bounds) / 1e9

    @property
    def counts(self) -> NDArray[np.float32]:
        return self.figures[:, COUNT]


def load(
    tables: GraphTables, catalog: Catalog, start: int, end: int, baseline: int, now: int
) -> Timeline:
    start, end = aligned(start, end, now)
    earliest = aligned(max(start - baseline, now - LONGEST), start, now)[0]
    recent = max(earliest, (start - _FINE_BASELINE) // MINUTE * MINUTE)
    before = _cuts(earliest, recent, _BASELINE_SLICES, now) + _cuts(recent, start, 36, now)
    bounds = [*before, *_cuts(start, end, _WINDOW_SLICES, now), end]
    slices = {step: n for n, (a, b) in enumerate(pairwise(bounds)) for step in cover(a, b)}
    figures = np.zeros((len(bounds) - 1, COLUMNS, len(catalog)), np.float32)
    for step, cells in catalog.figures(tables, slices):
        figures[slices[step]] += catalog.spread(cells).T
    return Timeline(np.array(bounds, np.int64), len(before), figures)


def _cuts(start: int, end: int, most: int, now: int) -> list[int]:
    """The starts of about that many slices, on the edges of stored steps."""
    if start >= end:
        return []
    wanted = max(-(-(end - start) // most), finest_at(start, now))
    unit = HOUR if wanted > HOUR / 2 else MINUTES.width if wanted > 3 * STEP else STEP
    width = -(-wanted // unit) * unit
    return [start, *range((start // width + 1) * width, end, width)]
