"""Queries on a long trace. It has a row for each span, so that a part of it can be read."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, Executable, bindparam, delete, func, select, update

from otelquorum.policy.core.observation import Observation, TraceFragment
from otelquorum.store.rows import SpanRow
from otelquorum.store.schema import chunks, segments, trace_spans
from otelquorum.store.sql import execute_many, is_any_of

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Observation).decode

_span = trace_spans.c
_OF_TRACE = _span.trace == bindparam("key")
_SPANS = select(
    _span.span_id, _span.position, _span.parent_id, _span.policy, _span.due_at, _span.observation
).where(_OF_TRACE)
_WITH_IDS = _SPANS.where(is_any_of(_span.span_id, "ids"))
_CHILDREN = _SPANS.where(is_any_of(_span.parent_id, "ids")).limit(bindparam("most"))
_BETWEEN = _SPANS.where(_span.ended_at >= bindparam("start"), _span.started_at <= bindparam("end"))
_DUE = _SPANS.where(_span.due_at <= bindparam("until"))
_NEXT_DUE = select(func.min(_span.due_at)).where(_OF_TRACE, _span.due_at.is_not(None))
_SET_DUE = update(trace_spans).where(_OF_TRACE, is_any_of(_span.span_id, "ids"))
_INSERT = trace_spans.insert()
_DELETE_FRAGMENTS = delete(chunks).where(chunks.c.trace == bindparam("key"))
_ROWS_PER_INSERT = 20_000  # as dicts, each takes a kilobyte
_NOT_OBSERVED = {"started_at": None, "ended_at": None, "observation": None}


def _number(span_id: bytes) -> int:
    return int.from_bytes(span_id, signed=True)


def _is_resent(span: Observation, first: Observation) -> bool:
    is_later = span.received_at >= first.received_at
    return is_later and msgspec.structs.replace(span, received_at=first.received_at) == first


class LongTraceTable:
    """Queries on the span rows of one long trace."""

    def __init__(self, connection: Connection, key: int) -> None:
        self._connection, self._key = connection, key

    def convert_fragments(
        self, fragments: Sequence[TraceFragment], last_position: int, now: int
    ) -> None:
        """Replaces the trace's fragments with rows. Positions tell apart the copies of a span, and
        a copy that only repeats an earlier one gets no row."""
        positions = count(last_position, -1)
        rows: list[dict[str, Any]] = []

        def insert() -> None:
            execute_many(self._connection, _INSERT, sorted(rows, key=itemgetter("span_id")))
            rows.clear()

        def add(span_id: bytes, parent_id: bytes, policy: int, seen: dict[str, Any]) -> None:
            ids = {"span_id": _number(span_id), "parent_id": _number(parent_id)}
            place = {"trace": self._key, "position": next(positions)}
            rows.append({**ids, **place, "policy": policy, "stored_at": now, **seen})
            if len(rows) == _ROWS_PER_INSERT:
                insert()

        parent_ids: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)  # by policy
        firsts: defaultdict[int, dict[bytes, Observation]] = defaultdict(dict)
        for fragment in fragments:
            known = parent_ids[fragment.policy]
            for span_id, parent_id in fragment.each_edge():
                if known.get(span_id) != parent_id:
                    known[span_id] = parent_id
                    add(span_id, parent_id, fragment.policy, _NOT_OBSERVED)
            for span in fragment.observations:
                first = firsts[fragment.policy].setdefault(span.span_id, span)
                if first is not span and _is_resent(span, first):
                    continue
                seen = {"started_at": span.start, "ended_at": span.end, "observation": _pack(span)}
                add(span.span_id, span.parent_id, fragment.policy, seen)
        insert()
        self._connection.execute(_DELETE_FRAGMENTS, {"key": self._key})

    def with_ids(self, span_ids: Collection[bytes]) -> list[SpanRow]:
        return self._rows(_WITH_IDS, ids=map(_number, span_ids)) if span_ids else []

    def children(self, span_ids: Collection[bytes], most: int) -> list[SpanRow]:
        return self._rows(_CHILDREN, ids=map(_number, span_ids), most=most) if span_ids else []

    def observed_between(self, start: int, end: int) -> list[SpanRow]:
        return self._rows(_BETWEEN, start=start, end=end)

    def due(self, until: int) -> list[SpanRow]:
        return self._rows(_DUE, until=until)

    def set_due(self, span_ids: Collection[bytes], due_at: int | None) -> None:
        if span_ids:
            given = {"key": self._key, "ids": map(_number, span_ids), "due_at": due_at}
            self._connection.execute(_SET_DUE, given)

    def next_due(self) -> int | None:
        due_at: int | None = self._connection.scalar(_NEXT_DUE, {"key": self._key})
        return due_at

    def prune(self, before: int) -> None:
        """Deletes old spans and segments. A segment with a thread stays: it may yet be resumed."""
        old = (_span.trace == self._key) & (_span.stored_at < before)
        self._connection.execute(delete(trace_spans).where(old))
        ended = (segments.c.trace == self._key) & (segments.c.ended_at < before)
        self._connection.execute(delete(segments).where(ended, segments.c.thread.is_(None)))

    def _rows(self, query: Executable, **parameters: object) -> list[SpanRow]:
        return [
            SpanRow(
                span_id=row.span_id.to_bytes(8, signed=True),
                position=row.position,
                parent_id=row.parent_id.to_bytes(8, signed=True),
                policy=row.policy,
                due_at=row.due_at,
                seen=_unpack(row.observation) if row.observation else None,
            )
            for row in self._connection.execute(query, {"key": self._key, **parameters})
        ]
