"""Derives from a span's ancestors and children who called it, and how much of its time was its
own."""

import numpy as np

from otelquorum.graph.build.samples import names_its_queue
from otelquorum.graph.build.span_batch import CLIENT, CONSUMER, INNER, LINK, PASSIVE, PLAIN, SERVER
from otelquorum.graph.build.span_buffer import Column, SpanBuffer
from otelquorum.graph.series.measures import KINDS, MEASURES, POLL, RECEIVE
from otelquorum.graph.series.sparse import Ints

_DEEPEST = 500
_MODEL = KINDS.index("model")
_QUEUE = KINDS.index("queue")
_WAITS = [MEASURES.index(POLL), MEASURES.index(RECEIVE)]


def are_entries(t: SpanBuffer, rows: Ints) -> Column:
    """Return which spans are entry spans: the first of a request or message in their service."""
    role, parent = t.role[rows], t.parent[rows]
    is_outside = (t.parent_key[rows] == 0) | (parent > 0) & (t.service[parent] != t.service[rows])
    enters: Column = (role == SERVER) | (role == CONSUMER) | is_outside & (role != LINK)
    return enters


def attribute(t: SpanBuffer, rows: Ints) -> None:
    """Work out the caller and queue lag of spans that are new, or whose parent just arrived."""
    t.source[rows] = t.stuck_at[rows] = 0
    t.is_entry[rows] = are_entries(t, rows)
    parent, arrives = t.parent[rows], t.is_entry[rows] | (t.role[rows] == LINK)
    is_queued = names_its_queue(t, rows)
    # A model calls nobody: what runs under its span was called by the model's caller.
    is_sent = arrives & (t.role[parent] == PASSIVE) & (t.kind[parent] != _MODEL)
    is_from_queue = is_sent & (t.kind[parent] == _QUEUE)

    # A producer and its consumer may name the queue differently, as with an exchange or a topic.
    at = rows[is_sent & ~is_queued | is_from_queue & (t.node[parent] != t.node[rows])]
    t.source[at] = t.node[t.parent[at]]
    at = rows[is_sent & ~is_queued | is_from_queue]
    t.has_lag[at], t.lag[at] = True, (t.start[at] - t.end[t.parent[at]]).clip(0)

    has_sender = (parent > 0) & ~(is_sent | is_queued | t.is_answer[rows])
    at = rows[np.where(arrives, has_sender, t.role[rows] != PLAIN)]
    find_caller(t, at, t.parent[at])


def find_caller(t: SpanBuffer, rows: Ints, above: Ints) -> None:
    """Find the agent, tool or service in which each span runs, searching upwards from `above`."""
    t.stuck_at[rows], below = 0, rows
    for _ in range(_DEEPEST):
        if not len(rows):
            return
        # If the next ancestor is not in the buffer, use the caller of the last one that is.
        ends = above == 0
        at, last = rows[ends], below[ends]
        t.source[at] = np.where(t.source[last] > 0, t.source[last], t.service[last])
        t.stuck_at[at] = last * t.waits[last]

        role = t.role[above]
        ends |= _ends_in_a_call(t, rows, above, role == PASSIVE)
        is_found = ~ends & ((role == INNER) | t.is_entry[above])
        at, found = rows[is_found], above[is_found]
        t.source[at] = np.where(t.role[found] == INNER, t.node[found], t.service[found])
        is_awaited = (t.role[at] != CONSUMER) & (t.role[at] != LINK) & _works(t.role[found])
        t.awaited_by[at] = found * (is_awaited & ~t.lost_calls[found])

        goes_on = ~(ends | is_found)
        rows, below = rows[goes_on], above[goes_on]
        above = t.parent[below]
    t.source[rows] = t.service[below]


def _ends_in_a_call(t: SpanBuffer, rows: Ints, above: Ints, is_passive: Column) -> Column:
    """Handle spans that only implement the database, queue or model call above them, such as its
    HTTP request. Return which spans those are."""
    inside = np.flatnonzero(is_passive)
    inside = inside[t.service[above[inside]] == t.service[rows[inside]]]
    at, call = rows[inside], above[inside]
    is_transport = (t.role[at] == CLIENT) & (t.parent[at] == call)
    t.is_transport[at[is_transport]] = True
    is_transport &= t.kind[call] != _MODEL
    t.source[at[is_transport]] = t.node[call[is_transport]]
    is_twin = (t.role[at] == PASSIVE) & (t.kind[at] == t.kind[call])
    t.source[at[is_twin]] = (t.service[call] * (t.measure[at] != t.measure[call]))[is_twin]
    ends = np.zeros(len(rows), bool)
    ends[inside] = is_transport | is_twin
    return ends


def with_own_time(t: SpanBuffer, rows: Ints) -> Ints:
    """Return the spans that have an own time (self time), even if they call nothing."""
    role = t.role[rows]
    serves = t.is_entry[rows] & _works(role) & ~np.isin(t.measure[rows], _WAITS)
    return rows.compress(((role == INNER) | serves) & ~t.lost_calls[rows])


def compute_own_time(t: SpanBuffer, waiters: Ints) -> None:
    """Set each span's own time: its duration, less the time in which any of its calls ran."""
    position_of = np.zeros(t.size, np.int32)
    position_of[waiters] = np.arange(1, len(waiters) + 1)
    places = position_of.take(t.awaited_by[: t.size])
    calls = np.flatnonzero(places)
    whose = places[calls] - 1
    began, took = t.start[waiters], t.end[waiters] - t.start[waiters]
    # With the spans laid end to end on one axis, one pass merges the overlapping calls of all.
    offset = (np.cumsum(took, dtype=np.float64) - took)[whose]
    start, end = (
        np.minimum((times[calls] - began[whose]).clip(0), took[whose]) + offset
        for times in (t.start, t.end)
    )
    order = np.argsort(start)
    start, end = start[order], end[order]
    start[1:] = np.maximum(start[1:], np.maximum.accumulate(end)[:-1])
    waited = np.bincount(whose[order], (end - start).clip(0), len(waiters))
    t.has_own[waiters], t.own[waiters] = True, (took - waited).clip(0)


def _works(role: Column) -> Column:
    works: Column = (role != PASSIVE) & (role != CLIENT)
    return works
