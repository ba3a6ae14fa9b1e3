"""Measures how long a fault lasted and whether it has recovered, on the series that showed it.

The end is a CUSUM change point. Evidence, for the fault or for its recovery, is a log-likelihood
ratio in nats, so a series with few calls needs more time than a busy one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from otelquorum.common.times import MINUTE
from otelquorum.graph.incidents.model import Signal
from otelquorum.graph.rca.anomalies import Anomalies
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.graph.rca.window import SlicedWindow
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import PASSIVE_KINDS, kind_of
from otelquorum.graph.series.sparse import COUNT, ERRORS, LOG, LOG_SQUARED, Floats

_Test = Literal["errors", "latency", "flow", "silence"]

_MAX_SIGNALS = 6
_MIN_SLICES = 10
_MIN_ERROR_RISE = 0.05
_MIN_SLOWDOWN = 0.6  # doublings
_MIN_VARIANCE = 0.25
_MAX_FLOW = 0.8  # of the usual ratio
_MIN_INFLOW = 0.6  # of the usual rate; less flows out of a node that has only health checks left
_MIN_CALLS_TO_RECOVER = 3
_NATS_PER_RESUMED_CALL = 4.0
_RECENT_RATE = 10 * MINUTE
_HISTORY_OF_A_STREAM = 10 * MINUTE


class _Source(NamedTuple):
    test: _Test
    rows: Sequence[int]
    demand: Sequence[int]
    onset: int  # the index of a slice


class Reading(NamedTuple):
    """A signal's values in each slice of a window: its level there is `amount / exposure`."""

    amount: Floats
    exposure: Floats

    def sums(self, start: int, end: int | None = None) -> tuple[float, float]:
        return float(self.amount[start:end].sum()), float(self.exposure[start:end].sum())


def read(signal: Signal, window: SlicedWindow, index: SeriesIndex) -> Reading:
    rows, demand = (
        index.rows_of(np.array(ids, np.int64)) for ids in (signal.series, signal.demand)
    )
    return _read(signal.test, rows.tolist(), demand.tolist(), window)


def _read(test: _Test, rows: Sequence[int], demand: Sequence[int], window: SlicedWindow) -> Reading:
    stats = window.stats[:, :, rows].sum(axis=2, dtype=np.float64)
    wanted = window.counts[:, demand].sum(axis=1, dtype=np.float64)
    if test == "errors":
        return Reading(stats[:, ERRORS], np.maximum(stats[:, COUNT], wanted))
    if test == "latency":
        return Reading(stats[:, LOG], stats[:, COUNT])
    calls = window.expected_counts[:, rows].sum(axis=1, dtype=np.float64)
    return Reading(calls, wanted if demand else window.seconds)


def signals_of(
    hypothesis: Hypothesis, anomalies: Anomalies, index: SeriesIndex, tick: int
) -> list[Signal]:
    """Return the signals of the cause's own fault. There are none if the change is too doubtful
    to become an incident."""
    found = (
        _signal(source, hypothesis.kind, anomalies.window, index, tick)
        for source in _sources(hypothesis, anomalies)
    )
    return sorted(filter(None, found), key=lambda each: -each.baseline_calls)[:_MAX_SIGNALS]


def _sources(hypothesis: Hypothesis, found: Anomalies) -> Iterator[_Source]:
    node, kind = hypothesis.node, hypothesis.kind
    onset = int(np.searchsorted(found.window.bounds, hypothesis.onset))
    into = [(source, node) for source in found.upstream[node]]
    out = [(node, target) for target in found.downstream[node]]
    if kind == "telemetry":
        yield _Source("silence", list(found.served.values()), (), onset)
    elif kind == "silent":
        feeders = [source for source, _ in into if found.last_active(source) > onset]
        demand = [row for feeder in feeders for row in found.inflow_rows(feeder)]
        own = found.inflow_rows(node) or [found.edges[e] for e in out if e in found.edges]
        yield _Source("silence", own, demand, onset)
    elif kind in ("failing", "bad_requests"):
        for edge in into if kind == "failing" else out:
            if change := found.failing_edges.get(edge):
                # A host that stands in for a service has no calls left once that recovers.
                is_new = kind_of(node) == "external" and node in found.fallback_hosts(
                    edge[0], change.onset
                )
                demand = found.inflow_rows(edge[0]) if is_new and change.after > 0.99 else []
                yield _Source("errors", [found.edges[edge]], demand, change.onset)
        if kind == "failing" and (change := found.failing_served.get(node)):
            yield _Source("errors", [found.served[node]], (), change.onset)
        if kind == "failing" and (change := found.failing_unanswered.get(node)):
            yield _Source("errors", [found.unanswered[node]], found.inflow_rows(node), change.onset)
    elif kind == "slow":
        yield from _latency_sources(node, into, found) or _latency_sources(node, out, found)
    else:
        for edge in into if kind == "lagging" else out:
            if change := found.lagging.get(edge):
                yield _Source("latency", [found.lags[edge]], (), change.onset)
            change = found.reduced_flow.get(edge)
            if edge in found.edges and (change or (kind == "dropping" and edge[1] in found.silent)):
                at = change.onset if change else onset
                yield _Source("flow", [found.edges[edge]], found.inflow_rows(edge[0]), at)


def _latency_sources(node: str, edges: list[tuple[str, str]], found: Anomalies) -> list[_Source]:
    changes = [(found.own[node], found.slow_own[node])] if node in found.slow_own else []
    for edge in edges:
        has_no_spans = kind_of(edge[1]) in PASSIVE_KINDS or edge[1] not in found.served
        if edge in found.slow_gaps:
            changes.append((found.gaps[edge], found.slow_gaps[edge]))
        elif edge in found.slow_edges and has_no_spans:
            changes.append((found.edges[edge], found.slow_edges[edge]))
    return [_Source("latency", [row], (), change.onset) for row, change in changes]


def _signal(
    source: _Source, kind: str, window: SlicedWindow, index: SeriesIndex, tick: int
) -> Signal | None:
    test, rows, demand, onset = source
    reading, since = _read(test, rows, demand, window), int(window.bounds[onset])
    active = (reading.amount if test in ("flow", "silence") else reading.exposure)[:onset] > 0
    first = int(active.argmax()) if active.any() else onset
    (amount, exposure), (later, later_exposure) = reading.sums(first, onset), reading.sums(onset)
    if later_exposure <= 0 or (exposure <= 0 and test != "errors"):
        return None
    faulty, variance = later / later_exposure, 1.0
    if test == "errors":
        # An upper bound, so that a service with no history must fail half of its calls.
        usual = (amount + math.sqrt(max(amount, 0)) + 1) / (exposure + 4)
    else:
        usual = amount / exposure
    if test == "latency":
        squares = float(window.stats[first:onset, LOG_SQUARED][:, rows].sum())
        variance = max(squares / exposure - usual**2, _MIN_VARIANCE)
    elif test != "errors" and demand:
        # Calls that one request makes come together.
        variance = _dispersion(reading, slice(first, onset), usual, max(usual, 1))
        seconds = window.seconds
        inflow = later_exposure / seconds[onset:].sum() / (exposure / seconds[first:onset].sum())
        if kind == "dropping" and inflow < _MIN_INFLOW:
            return None
    elif test != "errors":
        if since - window.bounds[first] < _HISTORY_OF_A_STREAM:
            return None
        # Traffic that tapers off is expected at its latest rate.
        recent = int(np.searchsorted(window.bounds, since - _RECENT_RATE, "right")) - 1
        calls, seconds_with_calls = reading.sums(recent, onset)
        together = amount / float(window.expected_counts[:onset, rows].sum(axis=0).max())
        variance = _dispersion(reading, slice(first, onset), usual, together)
        usual = min(usual, calls / seconds_with_calls)
    ids = (index.ids[list(each)].tolist() for each in (rows, demand))
    calls = amount if test in ("flow", "silence") else exposure
    signal = Signal(test, next(ids), next(ids), usual, faulty, variance, calls, since, tick)
    return signal if usual > 0 and _is_faulty_level(signal, faulty) else None


def _dispersion(reading: Reading, baseline: slice, usual: float, prior: float) -> float:
    """Return the counts' variance against a Poisson stream's, by Pearson's chi-squared. A gap means
    more in a regular stream than in a bursty one."""
    expected = usual * reading.exposure[baseline]
    known = expected > 0
    if known.sum() < _MIN_SLICES:
        return prior
    squares = (reading.amount[baseline][known] - expected[known]) ** 2 / expected[known]
    return float(np.clip(squares.mean(), prior / 2, 3 * prior))


def _is_faulty_level(signal: Signal, level: float) -> bool:
    if signal.test == "errors":
        return level >= max(2 * signal.usual, signal.usual + _MIN_ERROR_RISE * 0.8)
    if signal.test == "latency":
        return level >= signal.usual + _MIN_SLOWDOWN
    return level <= _MAX_FLOW * signal.usual


def _threshold(signal: Signal) -> float:
    """Return the level that counts as recovered. It is nearer the usual level than the faulty
    one, so that a fault which only eases stays open."""
    rise = signal.faulty - signal.usual
    if signal.test == "errors":
        return signal.usual + max(rise / 4, min(_MIN_ERROR_RISE, rise) / 2)
    if signal.test == "latency":
        return signal.usual + max(rise / 4, min(0.8, rise) / 2)
    if signal.test == "flow":
        return signal.usual + 0.4 * rise
    return signal.usual * (0.25 if signal.demand else 0.01)


def end_of_fault(signal: Signal, reading: Reading, start: int) -> int:
    """Return the slice, from `start` on, at which the signal's last healthy stretch begins. That is
    the number of slices if it is faulty to the end."""
    health = _threshold(signal) * reading.exposure[start:] - reading.amount[start:]
    if signal.test in ("flow", "silence"):
        health = -health
    to_the_end = np.append(np.cumsum(health[::-1])[::-1], 0)
    return start + int(to_the_end.argmax())


def evidence_of_fault(signal: Signal, amount: float, exposure: float) -> float:
    """Return the log-likelihood ratio of the observed level against the usual one."""
    usual = signal.usual
    if exposure <= 0 or not _is_faulty_level(signal, level := max(amount, 0) / exposure):
        return 0
    if signal.test == "errors":
        return _bernoulli(amount, exposure, min(level, 0.999), usual)
    if signal.test == "latency":
        calls = 1 / (1 / exposure + 1 / signal.baseline_calls)
        return calls * (level - usual) ** 2 / (2 * signal.variance)
    return _poisson(amount, exposure, max(level, usual * 1e-9), usual) / signal.variance


def evidence_of_recovery(signal: Signal, amount: float, exposure: float) -> float:
    """Return the log-likelihood ratio of the usual level against the faulty one."""
    usual, faulty = signal.usual, signal.faulty
    if (amount if signal.test in ("flow", "silence") else exposure) < _MIN_CALLS_TO_RECOVER:
        return 0
    if signal.test == "errors":
        return _bernoulli(amount, exposure, usual, min(faulty, 0.95))
    if signal.test == "latency":
        level = amount / exposure
        return exposure * ((level - faulty) ** 2 - (level - usual) ** 2) / (2 * signal.variance)
    if not signal.demand:  # traffic may resume at any rate
        return _NATS_PER_RESUMED_CALL * amount
    return _poisson(amount, exposure, usual, max(faulty, usual / 100)) / signal.variance


def _bernoulli(failed: float, calls: float, rate: float, other: float) -> float:
    return failed * math.log(rate / other) + (calls - failed) * math.log((1 - rate) / (1 - other))


def _poisson(calls: float, exposure: float, rate: float, other: float) -> float:
    return calls * math.log(rate / other) - (rate - other) * exposure
