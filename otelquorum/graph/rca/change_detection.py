"""Change-point detection, vectorised over many series.

Each test tries every slice of the window as the onset, and compares what follows it with all that
went before. A change must be both large and statistically significant. The threshold is high,
because a big graph makes a hundred thousand such comparisons.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otelquorum.graph.rca.window import SlicedWindow
from otelquorum.graph.series.sparse import COUNT, ERRORS, LOG, LOG_SQUARED, REJECTIONS, TIME

SliceTable = NDArray[np.floating[Any]]  # indexed by slice, (column,) series

_SIGMAS = 4.5
_MIN_EVENTS = 3  # calls or errors; fewer may be chance
_SMALLEST_SLOWDOWN = 0.8  # doublings
_PRIOR_VARIANCE = 1.0
_PRIOR_CALLS = 3  # the weight of that prior
_MIN_INFLOW = 10  # requests, since one request decides many calls at once
_MIN_INFLOW_RATIO = 0.6
_SMALLEST_ERROR_RISE = 0.05
_SMALLEST_FALL = 0.3
_SHORTEST_SECONDS = 20
_EXPECTED_IN_SILENCE = 12  # a steady stream misses that many once in 160,000 times
_HISTORY_SECONDS = 600
_STEADY = 0.8  # of its usual rate
_OUTAGES = 2


@dataclass(frozen=True)
class Change:
    """A significant change in one series. The units of `size`, `before` and `after` depend on the
    test that found it."""

    onset: int  # the index of a slice
    size: float
    before: float
    after: float
    count: float  # calls since the onset, or errors beyond the usual number
    rejected: float = 0  # the share of those errors that blamed the request


def _running_sums(table: SliceTable) -> SliceTable:
    """As `np.cumsum` over the slices, which walks one series at a time and so misses the CPU's
    cache on a large graph."""
    sums = table.copy()
    for previous, row in pairwise(sums):
        row += previous
    return sums


def _split(table: SliceTable, first: int) -> tuple[SliceTable, SliceTable]:
    """Return, for each possible onset, the sums before it and the sums from it on."""
    recent = table[first:]
    after = _running_sums(recent[::-1])[::-1]
    return _running_sums(recent) - recent + table[:first].sum(axis=0), after


def _best(
    sigmas: SliceTable, passes: NDArray[np.bool_], has_data: NDArray[np.bool_]
) -> dict[int, int]:
    """Return, for each series that changed, the onset with the highest z-score."""
    passes = passes & has_data & (sigmas >= _SIGMAS)
    columns = np.flatnonzero(passes.any(axis=0))
    onsets = (
        np.where(passes[:, columns], sigmas[:, columns], 0).argmax(axis=0) if len(columns) else ()
    )
    return dict(zip(columns.tolist(), map(int, onsets), strict=True))


def _log_variance(sums: SliceTable, prior: SliceTable | float) -> SliceTable:
    """Return the variance of log latency, shrunk towards a prior: a few calls that happen to agree
    do not show that there is no variance."""
    seen = np.maximum(sums[:, LOG_SQUARED] - sums[:, LOG] ** 2 / sums[:, COUNT], 0)
    spread: SliceTable = (seen + _PRIOR_CALLS * prior) / (sums[:, COUNT] - 1 + _PRIOR_CALLS)
    return spread


@np.errstate(all="ignore")
def slower(table: SliceTable, first: int, floor_ms: float = 10) -> dict[int, Change]:
    """Find rises in latency, with a Welch-style z-test on log latency, which one outlier hardly
    moves. `floor_ms` is added to both sides, so that changes in very quick calls are ignored."""
    before, after = _split(table[:, [COUNT, LOG]], first)
    usual, lately = (each[:, 1] / each[:, 0] for each in (before, after))
    size = np.log2((np.exp2(lately) + floor_ms) / (np.exp2(usual) + floor_ms))
    passes = (size >= _SMALLEST_SLOWDOWN) & (before[:, 0] > 0) & (after[:, 0] >= _MIN_EVENTS)
    kept = np.flatnonzero(passes.any(axis=0))  # only these get the costly significance test
    table, usual, lately = table[:, :, kept], usual[:, kept], lately[:, kept]
    size, passes = size[:, kept], passes[:, kept]

    if not len(kept):
        return {}
    before, after = _split(table, first)
    spread = _log_variance(before, _PRIOR_VARIANCE)
    is_active = table[:, COUNT] > 0
    slices = _split(is_active.astype(np.float32), first)[1]
    # Calls in one slice are correlated, so add the variance between slices.
    means = np.where(is_active, table[:, LOG] / table[:, COUNT], 0)[:first]
    weights = table[:first, COUNT] / np.maximum(table[:first, COUNT].sum(axis=0), 1)
    drift = (weights * (means - (weights * means).sum(axis=0)) ** 2).sum(axis=0)
    by_chance = (
        spread
        * (is_active[:first].sum(axis=0) - 1)
        / np.maximum(table[:first, COUNT].sum(axis=0), 1)
    )
    drift = np.maximum(drift - by_chance, 0)
    error = np.sqrt(
        spread / before[:, COUNT] + _log_variance(after, spread) / after[:, COUNT] + drift / slices
    )
    found = _best((lately - usual) / error, passes & (slices >= 2), is_active[first:])
    return {
        int(kept[c]): Change(
            first + k,
            float(size[k, c]),
            float(before[k, TIME, c] / before[k, COUNT, c]),
            float(after[k, TIME, c] / after[k, COUNT, c]),
            float(after[k, COUNT, c]),
        )
        for c, k in found.items()
    }


@np.errstate(all="ignore")
def failing(table: SliceTable, first: int) -> dict[int, Change]:
    """Find rises in the error rate, with a two-proportion z-test on the arcsine scale (Cohen's h).
    A series with no history, such as calls that nobody answers, counts as never having failed."""
    kept = np.flatnonzero(table[first:, ERRORS].sum(axis=0) >= _MIN_EVENTS)
    if not len(kept):
        return {}
    table = table[:, :, kept]
    before, after = _split(table, first)
    usual = np.clip(np.nan_to_num(before[:, ERRORS] / before[:, COUNT]), 0, 1)
    lately = np.clip(after[:, ERRORS] / after[:, COUNT], 0, 1)
    past = np.where(before[:, COUNT] > 0, before[:, COUNT], after[:, COUNT])
    sigmas = 2 * (np.arcsin(np.sqrt(lately)) - np.arcsin(np.sqrt(usual)))
    sigmas /= np.sqrt(1 / past + 1 / after[:, COUNT])
    passes = (lately - usual >= _SMALLEST_ERROR_RISE) & (lately >= 2 * usual)
    found = _best(sigmas, passes & (after[:, ERRORS] >= _MIN_EVENTS), table[first:, ERRORS] > 0)
    return {
        int(kept[c]): Change(
            first + k,
            float(lately[k, c] - usual[k, c]),
            float(usual[k, c]),
            float(lately[k, c]),
            float((lately[k, c] - usual[k, c]) * after[k, COUNT, c]),
            float(after[k, REJECTIONS, c] / after[k, ERRORS, c]),
        )
        for c, k in found.items()
    }


@np.errstate(all="ignore")
def fewer(
    out: SliceTable,
    into: SliceTable,
    window: SlicedWindow,
    until: NDArray[np.int64],
    must_fall_absolutely: bool,
) -> dict[int, Change]:
    """Find falls in the ratio of outgoing to incoming calls, with a quasi-Poisson test on the
    square-root scale. Each series is read up to its `until`.

    With `must_fall_absolutely`, the outgoing rate must fall too, because unrelated incoming work
    also lowers the ratio.
    """
    first, is_due = window.first, window.bounds[1:, None] <= until
    out, into = out * is_due, into * is_due
    (out_before, out_after), (in_before, in_after) = (_split(t, first) for t in (out, into))
    seconds_before, seconds_after = _split(window.seconds[:, None] * (into > 0), first)
    has_begun = is_due & (_running_sums(into) > 0)
    window_before, window_after = _split(window.seconds[:, None] * has_begun, first)
    usual = out_before / in_before
    expected = usual * in_after
    passes = (out_after <= (1 - _SMALLEST_FALL) * expected) & (seconds_after > _SHORTEST_SECONDS)
    passes &= in_after / window_after >= _MIN_INFLOW_RATIO * in_before / window_before
    passes &= np.minimum(in_before, in_after) >= _MIN_INFLOW
    if must_fall_absolutely:
        passes &= (
            out_after / seconds_after <= (1 - _SMALLEST_FALL / 2) * out_before / seconds_before
        )
    if not passes.any():
        return {}

    # Overdispersion: Pearson's chi-squared of the baseline's slices, per degree of freedom.
    ratio = np.nan_to_num(out[:first].sum(axis=0) / into[:first].sum(axis=0))
    strays = np.nan_to_num(
        (out[:first] - ratio * into[:first]) ** 2 / (ratio * into[:first]), posinf=0
    )
    dispersion = strays.sum(axis=0) / np.maximum((into[:first] > 0).sum(axis=0) - 1, 1)
    dispersion = np.maximum(dispersion, np.maximum(usual, 1) / 2)
    sigmas = 2 * (np.sqrt(expected) - np.sqrt(np.maximum(out_after, 0)))
    sigmas /= np.sqrt(dispersion * (1 + in_after / in_before))
    return {
        c: Change(
            first + k,
            float(np.log2((expected[k, c] + 1) / (out_after[k, c] + 1))),
            float(expected[k, c]),
            float(out_after[k, c]),
            float(in_after[k, c]),
        )
        for c, k in _best(sigmas, passes, into[first:] > 0).items()
    }


def last_active(activity: SliceTable) -> NDArray[np.int64]:
    """Return, for each series, the last slice with any activity, or -1."""
    slices = np.arange(1, len(activity) + 1)[:, None]
    return np.asarray(((activity > 0) * slices).max(axis=0, initial=0) - 1, np.int64)


@np.errstate(all="ignore")
def silent(
    activity: SliceTable,
    arrivals: SliceTable,
    window: SlicedWindow,
    until: NDArray[np.int64],
    now: int,
) -> dict[int, Change]:
    """Find steady streams that stopped, with a Poisson test for zero arrivals.

    `until` is, for each series, the time by which all its spans should have arrived. `arrivals`
    counts only independent requests, since the calls that one request makes come together.
    """
    bounds, is_active = window.bounds / 1e9, activity > 0
    last = last_active(activity)
    began, ended = bounds[is_active.argmax(axis=0)], bounds[last + 1]
    quiet, history = np.minimum(until / 1e9, bounds[-1]) - ended, ended - began
    lasted = min(now / 1e9, bounds[-1]) - ended
    rate = np.where(arrivals.any(axis=0), arrivals.sum(axis=0), activity.sum(axis=0)) / history
    # A job that ran once and finished is not a stream that stopped.
    all_history = ended - bounds[is_active.any(axis=1).argmax()]
    is_stream = (is_active.sum(axis=0) >= _MIN_EVENTS) & (
        history >= np.minimum(_HISTORY_SECONDS, all_history / 2)
    )
    passes = is_stream & (quiet >= _SHORTEST_SECONDS) & (rate * quiet >= _EXPECTED_IN_SILENCE)
    return {
        c: Change(
            int(last[c]) + 1,
            float(quiet[c]),
            float(rate[c]),
            float(lasted[c]),
            float(rate[c] * quiet[c]),
        )
        for c in np.flatnonzero(passes).tolist()
        if quiet[c] >= 2 * _usual_gap(activity[:, c], window)
    }


def _usual_gap(activity: SliceTable, window: SlicedWindow) -> float:
    """Return the longest normal gap in a series, in seconds. In a mostly steady stream, the two
    longest gaps are taken for earlier outages and ignored."""
    seconds, active = window.seconds, np.flatnonzero(activity > 0)
    gaps = np.sort(window.bounds[active[1:]] - window.bounds[active[:-1] + 1]) / 1e9
    # Wide slices hide bursts, so take the usual rate from the narrow ones.
    narrow = active[seconds[active] <= seconds[window.first :].max()]
    sample = narrow if len(narrow) else active
    pace = activity[sample].sum() / seconds[sample].sum()
    history = slice(active[0], active[-1] + 1)
    at_pace = seconds[history][activity[history] >= _STEADY * pace * seconds[history]].sum()
    is_steady = at_pace > seconds[history].sum() / 2 and len(gaps) > _OUTAGES
    return float(gaps[-1 - _OUTAGES * is_steady])
