"""Loads a time window and the baseline before it as time slices, for change detection."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.resolutions import HOURS, MINUTES, aligned, cover, finest_at
from otelquorum.graph.series.sparse import COLUMNS, COUNT, STEP, Floats, Ints, SparseRows
from otelquorum.store.graph import GraphTables, Step

LONGEST = HOURS.retention
_SMALL_GRAPH = 500  # series
_STEPS_AHEAD = 60
_STEPS_KEPT = 1000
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
    # Set where past incidents have been masked. Both are indexed by slice and series.
    disturbed: NDArray[np.bool_] | None = None
    gaps_filled: NDArray[np.float32] | None = None

    @property
    def seconds(self) -> Floats:
        return np.diff(self.bounds) / 1e9

    @property
    def counts(self) -> NDArray[np.float32]:
        return self.stats[:, COUNT]

    @property
    def expected_counts(self) -> NDArray[np.float32]:
        """The counts, with the usual ones in place of the silence of past outages."""
        return self.counts if self.gaps_filled is None else self.gaps_filled


class SliceReader:
    """Reads time slices in one transaction. `reads_ahead` suits a series of ever later windows."""

    def __init__(
        self, tables: GraphTables, index: SeriesIndex, now: int, *, reads_ahead: bool = False
    ) -> None:
        self.tables, self.index, self._now = tables, index, now
        self._reads_ahead = reads_ahead
        self._read_ahead: dict[Step, SparseRows | None] = {}

    def step_at(self, time: int) -> int:
        return finest_at(time, self._now)

    def window(
        self, start: int, end: int, baseline: int, known: SlicedWindow | None = None
    ) -> SlicedWindow:
        now = self._now
        start, end = aligned(start, end, now)
        earliest = aligned(max(start - baseline, now - LONGEST), start, now)[0]
        unit = max(MINUTE, finest_at(start - _FINE_BASELINE, now))
        recent = max(earliest, (start - _FINE_BASELINE) // unit * unit)
        before = _cuts(earliest, recent, _BASELINE_SLICES, now)
        before += _cuts(recent, start, _FINE_BASELINE_SLICES, now)
        return self.read(
            [*before, *_cuts(start, end, _WINDOW_SLICES, now), end], len(before), known
        )

    def read(
        self, bounds: list[int], first: int = 0, known: SlicedWindow | None = None
    ) -> SlicedWindow:
        """Slices that `known`, an earlier result, also has are copied from it."""
        slices = list(pairwise(bounds))
        reusable = (
            dict(zip(pairwise(known.bounds.tolist()), known.stats, strict=True)) if known else {}
        )
        stats = np.zeros((len(slices), COLUMNS, len(self.index)), np.float32)
        unread: dict[Step, int] = {}
        for position, each in enumerate(slices):
            if each in reusable:
                stats[position] = reusable[each]
            else:
                unread |= dict.fromkeys(cover(*each), position)
        for step, sparse in self._steps(unread):
            stats[unread[step]] += self.index.dense(sparse).T
        return SlicedWindow(np.array(bounds, np.int64), first, stats)

    def _steps(self, wanted: Collection[Step]) -> Iterable[tuple[Step, SparseRows]]:
        """In a small graph, a query costs more than its rows. So read ahead for later windows."""
        if not self._reads_ahead or len(self.index) > _SMALL_GRAPH:
            return self.index.stats(self.tables, wanted)
        ahead = self._read_ahead
        if len(ahead) > _STEPS_KEPT:
            ahead.clear()
        for width, start in sorted(wanted):
            if (width, start) not in ahead:
                steps = [(width, start + n * width) for n in range(_STEPS_AHEAD)]
                ahead |= dict.fromkeys(steps)
                ahead.update(self.index.stats(self.tables, steps, at_once=_STEPS_AHEAD))
        return [(step, rows) for step in wanted if (rows := ahead[step]) is not None]


def _cuts(start: int, end: int, most: int, now: int) -> list[int]:
    """Return the start times of about `most` slices, aligned with the stored steps."""
    if start >= end:
        return []
    wanted = max(-(-(end - start) // most), finest_at(start, now))
    unit = HOUR if wanted > HOUR / 2 else MINUTES.width if wanted > 3 * STEP else STEP
    unit = max(unit, finest_at(start, now))
    width = -(-wanted // unit) * unit
    return [start, *range((start // width + 1) * width, end, width)]
