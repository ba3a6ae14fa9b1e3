"""Adds new samples to the stored steps of every resolution, and to the running totals."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.arrays import sorted_unique
from otelquorum.common.times import HOUR
from otelquorum.graph.series.dedupe import MeasureDeduplicator
from otelquorum.graph.series.resolutions import (
    HIGHEST_TOTALS,
    HOURS,
    RESOLUTIONS,
    TEN_SECONDS,
    TOTALS,
    is_exact,
)
from otelquorum.graph.series.sparse import (
    BINS,
    COLUMNS,
    SERIES_PER_STEP,
    STEP,
    Aggregate,
    Ints,
    SparseRows,
    sum_aggregates,
    sum_rows,
)
from otelquorum.store.graph import STEPS_AT_ONCE, GraphTables, Step

_AHEAD = HOUR


class Rollup:
    """One flush's aggregated samples, split by step. Samples outside the retention are dropped."""

    def __init__(
        self, pending: Aggregate, ids: Ints, has_histogram: NDArray[np.bool_], now: int
    ) -> None:
        """`ids` gives the stored id of each series that `pending` numbers."""
        steps, numbers = np.divmod(pending.stats.keys, SERIES_PER_STEP)
        stats = SparseRows(ids[numbers], pending.stats.values)
        keys, bins = np.divmod(pending.histogram.keys, BINS)
        histogram_steps, numbers = np.divmod(keys, SERIES_PER_STEP)
        kept = has_histogram[numbers]
        histogram = SparseRows((ids[numbers] * BINS + bins)[kept], pending.histogram.values[kept])
        self._whole, self._times = (
            Aggregate(stats, histogram),
            (steps * STEP, histogram_steps[kept] * STEP),
        )
        self._now = now
        self._kept = self._within(now - HOURS.retention, now + _AHEAD)
        self.dropped = len(stats.keys) - len(self._kept.stats.keys)

    def add(self, tables: GraphTables, deduplicator: MeasureDeduplicator) -> None:
        deltas = list(self._of_steps())
        stored = read_aggregates(tables, [TOTALS, HIGHEST_TOTALS])
        totals = [stored[TOTALS], self._kept]
        for first in range(0, len(deltas), STEPS_AT_ONCE):
            some = dict(deltas[first : first + STEPS_AT_ONCE])
            steps = read_aggregates(tables, list(some))
            for step, delta in some.items():
                old = steps[step]
                if step[0] == TEN_SECONDS.width:  # histograms are kept per minute at the finest
                    steps[step] = old._replace(stats=sum_rows([old.stats, delta.stats]))
                else:
                    steps[step] = sum_aggregates([old, delta])
                if step[0] == HOURS.width:
                    totals += deduplicator.correction(steps[step])
                    totals += map(Aggregate.negated, deduplicator.correction(old))
            write_aggregates(tables, steps)
        total = sum_aggregates(totals)
        highest = Aggregate._make(map(_higher, stored[HIGHEST_TOTALS], total))
        write_aggregates(tables, {TOTALS: total, HIGHEST_TOTALS: highest})

    def _of_steps(self) -> Iterator[tuple[Step, Aggregate]]:
        times, end = np.union1d(*self._times), self._now + _AHEAD
        for width, retention in RESOLUTIONS:
            first = self._now - retention
            starts = sorted_unique(times[(times >= first) & (times < end)] // width * width)
            for start in starts.tolist():
                yield (width, start), self._within(max(start, first), min(start + width, end))

    def _within(self, start: int, end: int) -> Aggregate:
        parts = (slice(*np.searchsorted(times, (start, end))) for times in self._times)
        return Aggregate._make(
            SparseRows(sparse.keys[part], sparse.values[part])
            for sparse, part in zip(self._whole, parts, strict=True)
        )


def read_aggregates(tables: GraphTables, steps: list[Step]) -> dict[Step, Aggregate]:
    stats, histograms = (dict(tables.read_steps(steps, each)) for each in ("figures", "sketch"))
    return {
        step: Aggregate(
            SparseRows.unpack(stats.get(step, b""), COLUMNS, is_exact(step)),
            SparseRows.unpack(histograms.get(step, b""), 1, is_exact(step)),
        )
        for step in steps
    }


def write_aggregates(tables: GraphTables, steps: dict[Step, Aggregate]) -> None:
    tables.write_steps(
        {
            step: (stats.pack(is_exact(step)), histogram.pack(is_exact(step)))
            for step, (stats, histogram) in steps.items()
        }
    )


def _higher(one: SparseRows, other: SparseRows) -> SparseRows:
    """Return the element-wise maximum."""
    keys = np.union1d(one.keys, other.keys)
    values = np.zeros((len(keys), other.values.shape[1]))
    for each in (one, other):
        rows = np.searchsorted(keys, each.keys)
        values[rows] = np.maximum(values[rows], each.values)
    return SparseRows(keys, values)
