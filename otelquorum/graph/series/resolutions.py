"""Figures are kept at four widths of step, the wider for longer."""

from typing import NamedTuple

from otelquorum.common.times import DAY, HOUR, MINUTE
from otelquorum.graph.series.sparse import STEP
from otelquorum.store.graph import Step


class Level(NamedTuple):
    width: int
    kept: int


FINE, MINUTES, TEN_MINUTES, HOURS = LEVELS = (
    Level(STEP, 26 * HOUR),
    Level(MINUTE, 2 * DAY),
    Level(10 * MINUTE, 7 * DAY),
    Level(HOUR, 35 * DAY),
)
# The running totals, and the highest that they have been: a counter must not fall when a count is
# taken back.
TOTALS, HIGHEST_TOTALS = (0, 0), (0, 1)


def is_exact(step: Step) -> bool:
    return step[0] in (0, HOURS.width)


def finest_at(time: int, now: int) -> int:
    return next((level.width for level in LEVELS if time >= now - level.kept + HOUR), HOURS.width)


def aligned(start: int, end: int, now: int, finest: int = STEP) -> tuple[int, int]:
    """The window, widened to the finest steps that are kept for it."""
    first, last = (max(finest, finest_at(time, now)) for time in (start, end))
    return start // first * first, -(-end // last) * last


def cover(start: int, end: int) -> list[Step]:
    """The fewest steps that make up an aligned window."""
    steps = []
    while start < end:
        fitting = (lv.width for lv in LEVELS if start % lv.width == 0 and start + lv.width <= end)
        width = max(fitting)
        steps.append((width, start))
        start += width
    return steps
