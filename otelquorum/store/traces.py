"""Queries on the policy's working memory, within a transaction."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, select, update

from otelquorum.policy.observation import Chunk
from otelquorum.policy.segments import Segment
from otelquorum.store.driver import Driver
from otelquorum.store.locks import DERIVATION_LOCK
from otelquorum.store.long_traces import LongTrace
from otelquorum.store.rows import LoneSpan, PolicyRow, SegmentRow, TraceRow
from otelquorum.store.schema import policies, segments, traces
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
        values = [
            (
                *(r.policy, r.spans, r.has_match, r.has_parent, r.due_at),
                *[r.expires_at] * with_expiry,
                r.pruned_at,
                r.id,
            )
            for r in rows
        ]
        self._driver.each(sql, values)

    def derive_again(self, row: SegmentRow, policy: int, now: int) -> None:
        """Has a segment derived under an earlier version of the policy."""
        key, execute = row.segment.span_ids[0], self._driver.connection.execute
        one = (segments.c.trace == row.trace) & (segments.c.span_id == key.hex())
        execute(update(segments).where(one).values(policy=policy))
        execute(update(traces).where(traces.c.id == row.trace).values(due_at=now))
        self.long_trace(row.trace).set_due([key], now)

    def long_trace(self, key: int) -> LongTrace:
        return LongTrace(self._driver, self._sql, key)

    def lock_expired(self, now: int, most: int) -> list[TraceRow]:
        return self._lock_oldest(traces.c.expires_at, now, most)

    def delete(self, keys: Sequence[int]) -> None:
        sql = self._sql
        for each in (
            sql.delete_traces,
            sql.delete_chunks,
            sql.delete_trace_spans,
            sql.delete_segments,
            sql.delete_lone_spans,
        ):
            self._driver.for_all(each, keys)

    def insert_chunks(self, chunks: Iterable[tuple[int, int, Chunk]]) -> None:
        rows = [(trace, position, _pack(chunk)) for trace, position, chunk in chunks]
        self._driver.each(self._sql.insert_chunks, rows)

    def insert_lone_spans(self, rows: Sequence[LoneSpan]) -> None:
        self._driver.each(self._sql.insert_lone_spans, [*rows])

    def lone_trace(self, label: str, during: Segment) -> str | None:
        """A trace that a span with this label began, in the segment's service."""
        wanted = (label, during.service, during.start, during.end)
        return next((row[0] for row in self._driver.fetch(self._sql.lone_trace, *wanted)), None)

    def chunks_of(self, keys: Sequence[int]) -> Mapping[int, list[Chunk]]:
        found: defaultdict[int, list[Chunk]] = defaultdict(list)
        for key, packed in self._driver.fetch(self._sql.chunks_of, self._driver.many(keys)):
            found[key].append(_unpack_chunk(packed))
        return found

    def segments_with_ids(self, key: int, span_ids: Iterable[bytes]) -> list[SegmentRow]:
        names = self._driver.many(map(bytes.hex, span_ids))
        return self._segments(self._sql.segments_with_ids, key, names)

    def segments_around(self, key: int, start: int, end: int) -> list[SegmentRow]:
        """Of a long trace: those under way in that time, and the last to end before it."""
        during = self._segments(self._sql.segments_during, key, start, end)
        return during + self._segments(self._sql.segment_ended_before, key, start)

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

    def replace_segments(
        self, old: Iterable[SegmentRow], new: Iterable[SegmentRow], long: Container[int]
    ) -> None:
        """`long` has the keys of the long traces."""
        names: defaultdict[int, list[str]] = defaultdict(list)
        for row in old:
            names[row.trace].append(row.segment.span_ids[0].hex())
        some = [(trace, self._driver.many(own)) for trace, own in names.items()]
        self._driver.each(self._sql.delete_some_segments, some)
        rows = [
            (
                trace,
                s.span_ids[0].hex(),
                policy,
                s.thread,
                s.start,
                run_id,
                _pack(s),
                s.end if trace in long else None,
            )
            for trace, policy, run_id, s in new
        ]
        self._driver.each(self._sql.insert_segments, rows)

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
