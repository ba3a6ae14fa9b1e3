"""What each span adds to the series. It is a function of the span's own row, so a count can be
taken back exactly, even after the spans around it are forgotten."""

from collections.abc import Iterator

import numpy as np

from otelquorum.graph.build.span_batch import CLIENT, CONSUMER, INNER, LINK, PASSIVE
from otelquorum.graph.build.span_buffer import Column, Table
from otelquorum.graph.series import measures
from otelquorum.graph.series.measures import FAILED, MEASURES, Series
from otelquorum.graph.series.sparse import Entries, Ints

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


def series_of(code: int, table: Table) -> Series:
    rest, target = divmod(code, _NODES)
    measure, source = divmod(rest, _NODES)
    return Series(MEASURES[measure], table.nodes.in_order[source], table.nodes.in_order[target])


def names_its_queue(table: Table, rows: Ints) -> Column:
    role = table.role[rows]
    is_named: Column = ((role == CONSUMER) | (role == LINK)) & (table.node[rows] > 0)
    return is_named


def entries_of(table: Table, rows: Ints) -> Iterator[Entries]:
    role = table.role[rows]
    yield _calls(table, rows[(role == PASSIVE) | (role == INNER)])
    yield from _requests(table, rows[role == CLIENT])
    yield from _arrivals(table, rows[table.is_entry[rows] | (role == LINK)])
    at = rows[table.has_own[rows]]
    node = np.where(table.role[at] == INNER, table.node[at], table.service[at])
    yield _entries(table, at, _OWN, node, took=table.own[at], flags=0)


def _calls(t: Table, at: Ints) -> Entries:
    caller = _caller(t, at)
    # A tool may have a span in its client and another in its server, which is no second call.
    counts = (caller > 0) & (t.source[at] != t.node[at]) & (caller != t.node[at])
    at = at[counts]
    return _entries(t, at, t.measure[at], caller[counts], t.node[at], weight=t.weight[at])


def _requests(t: Table, at: Ints) -> Iterator[Entries]:
    """A call to another process, as the caller saw it and, if it has answered, the callee."""
    at = at[(_caller(t, at) != t.peer[at]) & (t.is_answered[at] | ~t.is_transport[at])]
    measure = np.where(t.peer[at] > 0, _CALL, _UNANSWERED)
    flags = t.flags[at] | t.answer_flags[at] & FAILED
    yield _entries(t, at, measure, _caller(t, at), t.peer[at], flags=flags)

    at = at[t.is_answered[at]]
    edge, served = (_caller(t, at), t.peer[at]), t.answer_took[at]
    yield _entries(t, at, _ANSWER, *edge, took=served, flags=t.answer_flags[at])
    yield _entries(t, at, _GAP, *edge, took=(t.end[at] - t.start[at] - served).clip(0), flags=0)


def _arrivals(t: Table, rows: Ints) -> Iterator[Entries]:
    """Work that came in to a service."""
    is_span, is_queued = t.role[rows] != LINK, names_its_queue(t, rows)
    at = rows[is_span & ~(is_queued & (t.measure[rows] == _POLL))]
    yield _entries(t, at, _SERVED, t.service[at])
    at = rows[is_span & is_queued]
    yield _entries(t, at, t.measure[at], t.node[at], t.service[at], weight=t.weight[at])
    at = rows[(t.source[rows] > 0) & (t.source[rows] != t.service[rows])]
    yield _entries(t, at, _CALL, t.source[at], t.service[at])
    at = rows[t.has_lag[rows]]
    queue = np.where(names_its_queue(t, at), t.node[at], t.source[at])
    yield _entries(t, at, _LAG, queue, t.service[at], took=t.lag[at], flags=0)


def _caller(t: Table, at: Ints) -> Column:
    return np.where(t.is_entry[at], t.service[at], t.source[at])


def _entries(
    t: Table,
    at: Ints,
    measure: Column | int,
    source: Column,
    target: Column | int = 0,
    *,
    took: Column | None = None,
    flags: Column | int | None = None,
    weight: Column | int = 1,
) -> Entries:
    start, zeros = t.start[at], np.zeros(len(at), np.int64)
    return Entries(
        ((zeros + measure) * _NODES + source) * _NODES + target,
        start,
        t.end[at] - start if took is None else took,
        zeros + (t.flags[at] if flags is None else flags),
        zeros + weight,
    )
