"""Computes the samples that each span adds to the series.

They depend only on the span's own row, so they can be retracted exactly, even after the spans
around it have left the buffer.
"""

from collections.abc import Iterator

import numpy as np

from otelquorum.graph.build.span_batch import CLIENT, CONSUMER, INNER, LINK, PASSIVE
from otelquorum.graph.build.span_buffer import Column, SpanBuffer
from otelquorum.graph.series import measures
from otelquorum.graph.series.measures import FAILED, MEASURES, Series
from otelquorum.graph.series.sparse import Ints, Samples

_NODES = 2**28
_CALL, _POLL, _ANSWER, _GAP, _LAG, _SERVED, _OWN, _UNANSWERED = (
    MEASURES.index(name)
    for name in (
        measures.CALL,
        measures.POLL,
        measures.ANSWER,
        measures.GAP,
        measures.LAG,
        measures.SERVED,
        measures.OWN,
        measures.UNANSWERED,
    )
)


def series_of(code: int, buffer: SpanBuffer) -> Series:
    """Decode a sample's series code."""
    rest, target = divmod(code, _NODES)
    measure, source = divmod(rest, _NODES)
    return Series(MEASURES[measure], buffer.nodes.in_order[source], buffer.nodes.in_order[target])


def names_its_queue(buffer: SpanBuffer, rows: Ints) -> Column:
    role = buffer.role[rows]
    is_named: Column = ((role == CONSUMER) | (role == LINK)) & (buffer.node[rows] > 0)
    return is_named


def samples_of(buffer: SpanBuffer, rows: Ints) -> Iterator[Samples]:
    role = buffer.role[rows]
    yield _calls(buffer, rows[(role == PASSIVE) | (role == INNER)])
    yield from _requests(buffer, rows[role == CLIENT])
    yield from _arrivals(buffer, rows[buffer.is_entry[rows] | (role == LINK)])
    at = rows[buffer.has_own[rows]]
    node = np.where(buffer.role[at] == INNER, buffer.node[at], buffer.service[at])
    yield _samples(buffer, at, _OWN, node, took=buffer.own[at], flags=0)


def _calls(t: SpanBuffer, at: Ints) -> Samples:
    """Return the samples of calls to databases, queues, models, tools and agents."""
    caller = _caller(t, at)
    # A tool may have a span in its client and another in its server, which is no second call.
    counts = (caller > 0) & (t.source[at] != t.node[at]) & (caller != t.node[at])
    at = at[counts]
    return _samples(t, at, t.measure[at], caller[counts], t.node[at], weight=t.weight[at])


def _requests(t: SpanBuffer, at: Ints) -> Iterator[Samples]:
    """Yield the samples of calls to other processes: as the caller saw them and, if it answered,
    the callee."""
    at = at[(_caller(t, at) != t.peer[at]) & (t.is_answered[at] | ~t.is_transport[at])]
    measure = np.where(t.peer[at] > 0, _CALL, _UNANSWERED)
    flags = t.flags[at] | t.answer_flags[at] & FAILED
    yield _samples(t, at, measure, _caller(t, at), t.peer[at], flags=flags)

    at = at[t.is_answered[at]]
    edge, served = (_caller(t, at), t.peer[at]), t.answer_took[at]
    yield _samples(t, at, _ANSWER, *edge, took=served, flags=t.answer_flags[at])
    yield _samples(t, at, _GAP, *edge, took=(t.end[at] - t.start[at] - served).clip(0), flags=0)


def _arrivals(t: SpanBuffer, rows: Ints) -> Iterator[Samples]:
    """Yield the samples of requests and messages that came in to a service."""
    is_span, is_queued = t.role[rows] != LINK, names_its_queue(t, rows)
    at = rows[is_span & ~(is_queued & (t.measure[rows] == _POLL))]
    yield _samples(t, at, _SERVED, t.service[at])
    at = rows[is_span & is_queued]
    yield _samples(t, at, t.measure[at], t.node[at], t.service[at], weight=t.weight[at])
    at = rows[(t.source[rows] > 0) & (t.source[rows] != t.service[rows])]
    is_routed = names_its_queue(t, at)  # from the producer's queue to the consumer's
    target = np.where(is_routed, t.node[at], t.service[at])
    measure, flags = np.where(is_routed, t.measure[at], _CALL), t.flags[at] * ~is_routed
    took = np.where(is_routed, t.lag[at], t.end[at] - t.start[at])
    yield _samples(t, at, measure, t.source[at], target, took=took, flags=flags)
    at = rows[t.has_lag[rows]]
    queue = np.where(names_its_queue(t, at), t.node[at], t.source[at])
    yield _samples(t, at, _LAG, queue, t.service[at], took=t.lag[at], flags=0)


def _caller(t: SpanBuffer, at: Ints) -> Column:
    return np.where(t.is_entry[at], t.service[at], t.source[at])


def _samples(
    t: SpanBuffer,
    at: Ints,
    measure: Column | int,
    source: Column,
    target: Column | int = 0,
    *,
    took: Column | None = None,
    flags: Column | int | None = None,
    weight: Column | int = 1,
) -> Samples:
    start, zeros = t.start[at], np.zeros(len(at), np.int64)
    return Samples(
        ((zeros + measure) * _NODES + source) * _NODES + target,
        start,
        t.end[at] - start if took is None else took,
        zeros + (t.flags[at] if flags is None else flags),
        zeros + weight,
    )
