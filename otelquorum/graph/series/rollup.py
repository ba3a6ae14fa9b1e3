"""Adds what was gathered to the stored steps of every level, and to the running totals."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.times import HOUR
from otelquorum.graph.series.dedupe import Rivals
from otelquorum.graph.series.resolutions import (
    FINE,
    HIGHEST_TOTALS,
    HOURS,
    LEVELS,
    TOTALS,
    is_exact,
)
from otelquorum.graph.series.sparse import (
    BINS,
    COLUMNS,
    SERIES_PER_STEP,
    STEP,
    Cells,
    Ints,
    Sums,
    merged,
    summed,
)
from otelquorum.store.graph import STEPS_AT_ONCE, GraphTables, Step

_AHEAD = HOUR


class Gains:
    def __init__(self, timed: Sums, ids: Ints, is_sketched: NDArray[np.bool_], now: int) -> None:
        """`ids` has the stored number of each series in `timed`."""
        steps, numbers = np.divmod(timed.figures.keys, SERIES_PER_STEP)
        figures = Cells(ids[numbers], timed.figures.values)
        keys, bins = np.divmod(timed.sketch.keys, BINS)
        sketch_steps, numbers = np.divmod(keys, SERIES_PER_STEP)
        kept = is_sketched[numbers]
        sketch = Cells((ids[numbers] * BINS + bins)[kept], timed.sketch.values[kept])
        self._whole, self._times = Sums(figures, sketch), (steps * STEP, sketch_steps[kept] * STEP)
        self._now = now
        self._kept = self._within(now - HOURS.kept, now + _AHEAD)
        self.dropped = len(figures.keys) - len(self._kept.figures.keys)

    def add(self, tables: GraphTables, rivals: Rivals) -> None:
        gains = list(self._of_steps())
        stored = read_sums(tables, [TOTALS, HIGHEST_TOTALS])
        totals = [stored[TOTALS], self._kept]
        for first in range(0, len(gains), STEPS_AT_ONCE):
            some = dict(gains[first : first + STEPS_AT_ONCE])
            steps = read_sums(tables, list(some))
            for step, gain in some.items():
                old = steps[step]
                if step[0] == FINE.width:  # percentiles are to the minute
                    steps[step] = old._replace(figures=merged([old.figures, gain.figures]))
                else:
                    steps[step] = summed([old, gain])
                if step[0] == HOURS.width:
                    totals += rivals.correction(steps[step])
                    totals += map(Sums.negated, rivals.correction(old))
            write_sums(tables, steps)
        total = summed(totals)
        highest = Sums._make(map(_higher, stored[HIGHEST_TOTALS], total))
        write_sums(tables, {TOTALS: total, HIGHEST_TOTALS: highest})

    def _of_steps(self) -> Iterator[tuple[Step, Sums]]:
        times, end = np.union1d(*self._times), self._now + _AHEAD
        for width, kept in LEVELS:
            first = self._now - kept
            starts = np.unique(times[(times >= first) & (times < end)] // width * width)
            for start in starts.tolist():
                yield (width, start), self._within(max(start, first), min(start + width, end))

    def _within(self, start: int, end: int) -> Sums:
        parts = (slice(*np.searchsorted(times, (start, end))) for times in self._times)
        return Sums._make(
            Cells(cells.keys[part], cells.values[part])
            for cells, part in zip(self._whole, parts, strict=True)
        )


def read_sums(tables: GraphTables, steps: list[Step]) -> dict[Step, Sums]:
    figures, sketches = (dict(tables.read_steps(steps, each)) for each in ("figures", "sketch"))
    return {
        step: Sums(
            Cells.unpack(figures.get(step, b""), COLUMNS, is_exact(step)),
            Cells.unpack(sketches.get(step, b""), 1, is_exact(step)),
        )
        for step in steps
    }


def write_sums(tables: GraphTables, steps: dict[Step, Sums]) -> None:
    tables.write_steps(
        {
            step: (figures.pack(is_exact(step)), sketch.pack(is_exact(step)))
            for step, (figures, sketch) in steps.items()
        }
    )


def _higher(one: Cells, other: Cells) -> Cells:
    keys = np.union1d(one.keys, other.keys)
    values = np.zeros((len(keys), other.values.shape[1]))
    for each in (one, other):
        rows = np.searchsorted(keys, each.keys)
        values[rows] = np.maximum(values[rows], each.values)
    return Cells(keys, values)
