"""Queries on the policy's working state: its versions, and the traces that it is following."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, select, update

from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.core.segments import Segment
from otelquorum.store.locks import DERIVATION_LOCK
from otelquorum.store.long_traces import LongTraceTable
from otelquorum.store.rows import LoneSpan, PolicyRow, TraceRow
from otelquorum.store.schema import chunks, lone_spans, policies, segments, trace_spans, traces
from otelquorum.store.sql import execute_many, is_any_of, keep_stored, new_keys, upsert

pack_fragment = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(TraceFragment).decode

_TRACES = select(*(traces.c[name] for name in TraceRow.__struct_fields__))
_BY_TRACE_ID = _TRACES.where(is_any_of(traces.c.trace_id, "trace_ids"))
_LOCK = _BY_TRACE_ID.order_by(traces.c.trace_id).with_for_update()
_TRY_DERIVATION_LOCK = select(func.pg_try_advisory_xact_lock(DERIVATION_LOCK))
_FIRST_KEY, _LAST_KEY = (select(end(traces.c.id)).scalar_subquery() for end in (func.min, func.max))
_MOST_ROWS, _TRACE_IDS = select(_LAST_KEY - _FIRST_KEY + 1), select(traces.c.trace_id)
_INSERT = traces.insert()
_UPDATE = update(traces).where(traces.c.id == bindparam("key"))
_DELETIONS = [
    delete(column.table).where(is_any_of(column, "keys"))
    for column in (traces.c.id, *(t.c.trace for t in (chunks, trace_spans, segments, lone_spans)))
]
_INSERT_FRAGMENT = chunks.insert()
_FRAGMENTS = select(chunks.c.trace, chunks.c.chunk).where(is_any_of(chunks.c.trace, "keys"))
_lone = lone_spans.c
_LONE_TRACE = (
    select(traces.c.trace_id)
    .join_from(lone_spans, traces, _lone.trace == traces.c.id)
    .where(_lone.label == bindparam("rule"), _lone.service == bindparam("service"))
    .where(_lone.start.between(bindparam("start"), bindparam("end")))
    .order_by(_lone.start)
    .limit(1)
)


class TraceTable:
    """The policy's versions, and the traces whose spans are kept for it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def policies(self, most: int) -> list[PolicyRow]:
        """Returns the policy's versions, the newest first."""
        query = select(policies).order_by(policies.c.id.desc()).limit(most)
        return [PolicyRow(**row) for row in self._connection.execute(query).mappings()]

    def policy(self, version: int) -> str:
        query = select(policies.c.policy).where(policies.c.id == version)
        return str(self._connection.execute(query).scalar_one())

    def policy_adopted_at(self, version: int) -> int:
        query = select(policies.c.adopted_at).where(policies.c.id == version)
        return int(self._connection.execute(query).scalar_one())

    def add_policy(self, row: PolicyRow) -> None:
        self._connection.execute(policies.insert(), row._asdict())

    def find(self, trace_id: str) -> TraceRow | None:
        found = self._connection.execute(_BY_TRACE_ID, {"trace_ids": [trace_id]}).first()
        return TraceRow(*found) if found else None

    def most_rows(self) -> int:
        """Returns an upper bound on the number of rows, without counting them."""
        return self._connection.scalar(_MOST_ROWS) or 0

    def trace_ids(self) -> Sequence[str]:
        return self._connection.scalars(_TRACE_IDS).all()

    def lock(self, trace_ids: Iterable[str]) -> dict[str, TraceRow]:
        found = self._connection.execute(_LOCK, {"trace_ids": trace_ids}).all()
        return {row.trace_id: row for row in starmap(TraceRow, found)}

    def lock_due(self, now: int, most: int) -> list[TraceRow]:
        """Locks the traces to derive. Only one replica gets any, because a run may span traces."""
        is_shared = self._connection.dialect.name != "sqlite"
        if is_shared and not self._connection.scalar(_TRY_DERIVATION_LOCK):
            return []
        return self._lock_oldest(traces.c.due_at, now, most)

    def lock_expired(self, now: int, most: int) -> list[TraceRow]:
        return self._lock_oldest(traces.c.expires_at, now, most)

    def new_keys(self, count: int) -> list[int]:
        return new_keys(self._connection, traces, count)

    def insert(self, rows: Iterable[TraceRow]) -> None:
        in_order = sorted(rows, key=lambda row: row.trace_id)
        execute_many(self._connection, _INSERT, list(map(asdict, in_order)))

    def update(self, rows: Iterable[TraceRow], with_expiry: bool = False) -> None:
        """Updates traces. `expires_at` is set only on request, because SQLite rewrites the index of
        any column that is set, changed or not."""
        changes = [
            {
                "key": row.id,
                "spans": row.spans,
                "has_match": row.has_match,
                "has_parent": row.has_parent,
                "due_at": row.due_at,
                "pruned_at": row.pruned_at,
                **({"expires_at": row.expires_at} if with_expiry else {}),
            }
            for row in rows
        ]
        execute_many(self._connection, _UPDATE, changes)

    def make_due(self, key: int, span_id: bytes, now: int) -> None:
        """Schedules the run that contains this span to be derived again."""
        self._connection.execute(_UPDATE, {"key": key, "due_at": now})
        self.long_trace(key).set_due([span_id], now)

    def long_trace(self, key: int) -> LongTraceTable:
        return LongTraceTable(self._connection, key)

    def delete(self, keys: Sequence[int]) -> None:
        for deletion in _DELETIONS if keys else ():
            self._connection.execute(deletion, {"keys": keys})

    def insert_fragments(self, fragments: Iterable[tuple[int, int, bytes]]) -> None:
        """Takes each one's trace, its position in that, and what `pack_fragment` returned."""
        rows = [{"trace": key, "position": at, "chunk": packed} for key, at, packed in fragments]
        execute_many(self._connection, _INSERT_FRAGMENT, rows)

    def fragments_of(self, keys: Sequence[int]) -> Iterator[list[TraceFragment]]:
        """Returns each trace's fragments in turn. They are decoded only then, to save memory."""
        found: defaultdict[int, list[bytes]] = defaultdict(list)
        for key, packed in self._connection.execute(_FRAGMENTS, {"keys": keys}).all():
            found[key].append(packed)
        return (list(map(_unpack, found[key])) for key in keys)

    def insert_lone_spans(self, rows: Sequence[LoneSpan]) -> None:
        upsert(self._connection, lone_spans, [row._asdict() for row in rows], keep_stored)

    def has_lone_spans(self) -> bool:
        return self._connection.scalar(select(lone_spans.c.trace).limit(1)) is not None

    def lone_trace(self, rule: str, during: Segment) -> str | None:
        """Finds a trace of the segment's service and time whose root span matches the rule."""
        given = {"rule": rule, "service": during.service, "start": during.start, "end": during.end}
        trace_id: str | None = self._connection.scalar(_LONE_TRACE, given)
        return trace_id

    def _lock_oldest(self, time: ColumnElement[Any], now: int, most: int) -> list[TraceRow]:
        query = _TRACES.where(time <= now).order_by(time).limit(most)
        found = self._connection.execute(query.with_for_update(skip_locked=True))
        return list(starmap(TraceRow, found.all()))
