"""The four resolutions at which series are stored. Coarser steps are kept for longer."""

from typing import NamedTuple

from otelquorum.common.times import DAY, HOUR, MINUTE
from otelquorum.graph.series.sparse import STEP
from otelquorum.store.graph import Step


class Resolution(NamedTuple):
    """A step width and how long such steps are kept, both in nanoseconds."""

    width: int
    retention: int


TEN_SECONDS, MINUTES, TEN_MINUTES, HOURS = RESOLUTIONS = (
    Resolution(STEP, 26 * HOUR),
    Resolution(MINUTE, 2 * DAY),
    Resolution(10 * MINUTE, 7 * DAY),
    Resolution(HOUR, 35 * DAY),
)
# Pseudo-steps for the running totals and their high-water marks. The marks are exported, because a
# Prometheus counter must not fall when a sample is retracted.
TOTALS, HIGHEST_TOTALS = (0, 0), (0, 1)


def is_exact(step: Step) -> bool:
    """Whether the step is stored in double precision, as hours and running totals are."""
    return step[0] in (0, HOURS.width)


def finest_at(time: int, now: int) -> int:
    """Return the width of the finest steps that are still kept for a time."""
    return next(
        (
            resolution.width
            for resolution in RESOLUTIONS
            if time >= now - resolution.retention + HOUR
        ),
        HOURS.width,
    )


def aligned(start: int, end: int, now: int, finest: int = STEP) -> tuple[int, int]:
    """Widen a window to the boundaries of the finest steps that are kept for it."""
    first, last = (max(finest, finest_at(time, now)) for time in (start, end))
    return start // first * first, -(-end // last) * last


def cover(start: int, end: int) -> list[Step]:
    """Return the fewest stored steps that make up an aligned window."""
    steps = []
    while start < end:
        fitting = (
            each.width
            for each in RESOLUTIONS
            if start % each.width == 0 and start + each.width <= end
        )
        width = max(fitting)
        steps.append((width, start))
        start += width
    return steps
