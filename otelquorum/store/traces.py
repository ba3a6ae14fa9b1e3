"""Queries on the policy's working memory, within a transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, select, update

from otelquorum.policy.observation import Chunk
from otelquorum.policy.segments import Segment
from otelquorum.store.driver import Driver
from otelquorum.store.locks import DERIVATION_LOCK
from otelquorum.store.rows import LoneSpan, PolicyRow, SegmentRow, TraceRow
from otelquorum.store.schema import policies, traces
from otelquorum.store.statements import Statements

_pack = msgspec.msgpack.Encoder().encode
_unpack_chunk = msgspec.msgpack.Decoder(Chunk).decode
_unpack_segment = msgspec.msgpack.Decoder(Segment).decode


class Traces:
    def __init__(self, driver: Driver, statements: Statements) -> None:
        self._driver, self._sql = driver, statements

    def policies(self, most: int) -> list[PolicyRow]:
        """The newest first."""
        query = select(policies).order_by(policies.c.id.desc()).limit(most)
        return [PolicyRow(*row) for row in self._driver.connection.execute(query)]

    def policy(self, key: int) -> str:
        query = select(policies.c.policy).where(policies.c.id == key)
        return str(self._driver.connection.execute(query).scalar_one())

    def add_policy(self, row: PolicyRow) -> None:
        self._driver.connection.execute(policies.insert().values(tuple(row)))

    def lock(self, trace_ids: Iterable[str]) -> dict[str, TraceRow]:
        found = self._driver.fetch(self._sql.lock_traces, self._driver.many(trace_ids))
        return {row[1]: TraceRow(*row) for row in found}

    def lock_due(self, now: int, most: int) -> list[TraceRow]:
        """One replica derives at a time, because a run may join traces that each would take."""
        turn = "SELECT pg_try_advisory_xact_lock(%s)"
        if not self._driver.is_sqlite and not self._driver.fetch(turn, DERIVATION_LOCK)[0][0]:
            return []
        return self._lock_oldest(traces.c.due_at, now, most)

    def new_keys(self, count: int) -> list[int]:
        return self._driver.new_keys(traces, count)

    def insert(self, rows: Iterable[TraceRow]) -> None:
        in_order = sorted(rows, key=lambda row: row.trace_id)
        self._driver.each(self._sql.insert_traces, list(map(msgspec.structs.astuple, in_order)))

    def update(self, rows: Iterable[TraceRow], with_expiry: bool = False) -> None:
        sql = self._sql.update_traces_and_expiry if with_expiry else self._sql.update_traces
        last = None if with_expiry else -1
        self._driver.each(sql, [(*msgspec.structs.astuple(row)[2:last], row.id) for row in rows])

    def derive_again(self, key: int, policy: int, now: int) -> None:
        change = update(traces).where(traces.c.id == key).values(policy=policy, due_at=now)
        self._driver.connection.execute(change)

    def purge(self, now: int, most: int) -> int:
        keys = [row.id for row in self._lock_oldest(traces.c.expires_at, now, most)]
        sql = self._sql
        for each in (
            sql.delete_traces,
            sql.delete_chunks,
            sql.delete_segments,
            sql.delete_lone_spans,
        ):
            self._driver.for_all(each, keys)
        return len(keys)

    def insert_chunks(self, chunks: Iterable[tuple[int, int, Chunk]]) -> None:
        rows = [(trace, position, _pack(chunk)) for trace, position, chunk in chunks]
        self._driver.each(self._sql.insert_chunks, rows)

    def insert_lone_spans(self, rows: Sequence[LoneSpan]) -> None:
        self._driver.each(self._sql.insert_lone_spans, [*rows])

    def lone_trace(self, label: str, during: Segment) -> str | None:
        """A trace that a span with this label began, in the segment's service."""
        wanted = (label, during.service, during.start, during.end)
        return next((row[0] for row in self._driver.fetch(self._sql.lone_trace, *wanted)), None)

    def contents(self, keys: Sequence[int]) -> Mapping[int, Chunk]:
        whole: defaultdict[int, Chunk] = defaultdict(Chunk)
        for key, packed in self._driver.fetch(self._sql.chunks_of, self._driver.many(keys)):
            whole[key].extend(_unpack_chunk(packed))
        return whole

    def segments_of_traces(self, keys: Sequence[int]) -> list[SegmentRow]:
        return self._segments(self._sql.segments_of_traces, self._driver.many(keys))

    def segments_of_runs(self, run_ids: Iterable[str]) -> list[SegmentRow]:
        return self._segments(self._sql.segments_of_runs, self._driver.many(run_ids))

    def segment_before(self, segment: Segment) -> SegmentRow | None:
        """Its neighbour in its thread."""
        found = self._segments(self._sql.segment_before, segment.thread, segment.start)
        return found[0] if found else None

    def segment_after(self, segment: Segment) -> SegmentRow | None:
        found = self._segments(self._sql.segment_after, segment.thread, segment.start)
        return found[0] if found else None

    def replace_segments(self, keys: Sequence[int], rows: Iterable[SegmentRow]) -> None:
        self._driver.for_all(self._sql.delete_segments, keys)
        self._driver.each(
            self._sql.insert_segments,
            [
                (
                    trace,
                    each.span_ids[0].hex(),
                    policy,
                    each.thread,
                    each.start,
                    run_id,
                    _pack(each),
                )
                for trace, policy, run_id, each in rows
            ],
        )

    def move_segment(self, row: SegmentRow, run_id: str) -> None:
        key = (row.trace, row.segment.span_ids[0].hex())
        self._driver.each(self._sql.move_segment, [(run_id, *key)])

    def _segments(self, sql: str, *parameters: object) -> list[SegmentRow]:
        return [
            SegmentRow(trace, policy, run_id, _unpack_segment(packed))
            for trace, policy, run_id, packed in self._driver.fetch(sql, *parameters)
        ]

    def _lock_oldest(self, time: ColumnElement[Any], now: int, most: int) -> list[TraceRow]:
        query = select(traces).where(time <= now).order_by(time).limit(most)
        found = self._driver.connection.execute(query.with_for_update(skip_locked=True))
        return [TraceRow(*row) for row in found]
