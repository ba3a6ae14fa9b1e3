"""Tells routine changes, such as a quiet night or the end of a weekly job, from faults."""

import numpy as np
from msgspec.structs import replace

from otelquorum.common.times import DAY, HOUR, MINUTE
from otelquorum.graph.incidents.model import Signal
from otelquorum.graph.incidents.signals import evidence_of_fault, read
from otelquorum.graph.rca.window import SliceReader

_PERIODS = (DAY, 7 * DAY)
_SLICE = 10 * MINUTE
_MARGIN = 30 * MINUTE  # schedules and habits are not punctual
_PARTS = 5
_MIN_CALLS = 5


def is_routine(
    signal: Signal, observed: tuple[float, float], slices: SliceReader, has_failed_lately: bool
) -> bool:
    """Whether the observed amount and exposure are unremarkable for this time of day, a day or a
    week ago. With no such history, whether they were the norm for most of the time before: the
    higher level was then only a burst. Errors are never routine."""
    if signal.test == "errors":
        return False
    levels, has_history = [], False
    for period in _PERIODS:
        then = signal.since - period
        if slices.tables.has_steps_between(then - DAY, then):
            width = max(_SLICE, slices.step_at(then - 2 * HOUR))
            start = (then - _MARGIN) // width * width
            bounds = list(range(start, then + _MARGIN + 2 * width, width))
            found = _levels(signal, bounds, slices, in_quiet_times=True)
            has_history = has_history or bool(found)
            # A pause on a schedule also began at about this time. An old outage may only span it.
            is_fed = signal.test == "silence" and bool(signal.demand)
            if not is_fed or any(level > signal.usual / 2 for level in found):
                levels += found
    if not levels and (has_history or not has_failed_lately):
        earlier = _levels(signal, _earlier_parts(signal, slices), slices, in_quiet_times=False)
        levels = sorted(earlier)[len(earlier) // 2 :][:1]
        if signal.test == "silence" and not signal.demand:
            levels += earlier[:1]  # a job starts later than the graph, however long it runs
    return any(_is_explained_by(level, signal, observed) for level in levels)


def _earlier_parts(signal: Signal, slices: SliceReader) -> list[int]:
    step = slices.step_at(signal.since - DAY)
    first = slices.tables.next_step(step, signal.since - DAY) or signal.since
    step = max(step, _SLICE) if signal.since - first > 5 * HOUR else step
    cuts = np.linspace(first, signal.since, _PARTS + 1).astype(np.int64).tolist()
    return sorted({cut // step * step for cut in cuts})


def _levels(
    signal: Signal, bounds: list[int], slices: SliceReader, in_quiet_times: bool
) -> list[float]:
    """Return the signal's level in each slice that has enough data to tell."""
    window = slices.read(bounds)
    amounts, exposures = read(signal, window, slices.index)
    is_known = (exposures >= _MIN_CALLS) & (in_quiet_times | window.counts.any(axis=1))
    return list(map(float, amounts[is_known] / exposures[is_known]))


def _is_explained_by(level: float, signal: Signal, observed: tuple[float, float]) -> bool:
    if signal.test == "latency":
        return level > (signal.usual + signal.faulty) / 2
    # A level near the usual one explains nothing, even where chance makes it the lower.
    is_lower = level < signal.usual / 2 or level < (signal.usual + signal.faulty) / 2
    return is_lower and (
        level <= 0 or evidence_of_fault(replace(signal, usual=level), *observed) < 9
    )
