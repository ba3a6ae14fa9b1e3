"""Loads a time window and the baseline before it as time slices, for change detection."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.resolutions import HOURS, MINUTES, aligned, cover, finest_at
from otelquorum.graph.series.sparse import COLUMNS, COUNT, STEP, Floats, Ints
from otelquorum.store.graph import GraphTables

LONGEST = HOURS.retention
_WINDOW_SLICES = 31
_BASELINE_SLICES = 20
_FINE_BASELINE_SLICES = 36
_FINE_BASELINE = 5 * MINUTE  # sliced finely, so that short gaps between bursts show


@dataclass(frozen=True)
class SlicedWindow:
    """The statistics of every series in consecutive time slices: the baseline, then the window."""

    bounds: Ints  # the slices' start times, and then the last slice's end
    first: int  # the index of the window's first slice; earlier slices are the baseline
    stats: NDArray[np.float32]  # indexed by slice, column and series

    @property
    def seconds(self) -> Floats:
        return np.diff(self.bounds) / 1e9

    @property
    def counts(self) -> NDArray[np.float32]:
        return self.stats[:, COUNT]


def load_window(
    tables: GraphTables, series_index: SeriesIndex, start: int, end: int, baseline: int, now: int
) -> SlicedWindow:
    start, end = aligned(start, end, now)
    earliest = aligned(max(start - baseline, now - LONGEST), start, now)[0]
    recent = max(earliest, (start - _FINE_BASELINE) // MINUTE * MINUTE)
    before = _cuts(earliest, recent, _BASELINE_SLICES, now) + _cuts(
        recent, start, _FINE_BASELINE_SLICES, now
    )
    bounds = [*before, *_cuts(start, end, _WINDOW_SLICES, now), end]
    slices = {step: n for n, (a, b) in enumerate(pairwise(bounds)) for step in cover(a, b)}
    stats = np.zeros((len(bounds) - 1, COLUMNS, len(series_index)), np.float32)
    for step, sparse in series_index.stats(tables, slices):
        stats[slices[step]] += series_index.dense(sparse).T
    return SlicedWindow(np.array(bounds, np.int64), len(before), stats)


def _cuts(start: int, end: int, most: int, now: int) -> list[int]:
    """Return the start times of about `most` slices, aligned with the stored steps."""
    if start >= end:
        return []
    wanted = max(-(-(end - start) // most), finest_at(start, now))
    unit = HOUR if wanted > HOUR / 2 else MINUTES.width if wanted > 3 * STEP else STEP
    width = -(-wanted // unit) * unit
    return [start, *range((start // width + 1) * width, end, width)]
