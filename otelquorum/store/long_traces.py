"""Queries on the spans of one long trace, which has a row for each so that a part can be read."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import delete

from otelquorum.policy.observation import Chunk, Observation
from otelquorum.store.driver import Driver
from otelquorum.store.rows import SpanRow
from otelquorum.store.schema import segments, trace_spans
from otelquorum.store.statements import Statements

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Observation).decode


def _number(span_id: bytes) -> int:
    return int.from_bytes(span_id, signed=True)


class LongTrace:
    def __init__(self, driver: Driver, statements: Statements, key: int) -> None:
        self._driver, self._sql, self._key = driver, statements, key

    def take_in(self, chunks: Sequence[Chunk], end_position: int, now: int) -> None:
        """Moves its chunks into rows. Positions tell apart the copies of a span."""
        rows: list[tuple[Any, ...]] = []
        untimed = (None, None, None)
        for chunk in chunks:
            spans: list[tuple[Any, ...]] = [(*link, *untimed) for link in chunk.each_link()]
            spans += [
                (s.span_id, s.parent_id, s.start, s.end, _pack(s)) for s in chunk.observations
            ]
            for span_id, parent_id, *seen in spans:
                ids = _number(span_id), end_position - len(rows), _number(parent_id)
                rows.append((self._key, *ids, chunk.policy, now, None, *seen))
        self._driver.each(self._sql.insert_trace_spans, sorted(rows))
        self._driver.for_all(self._sql.delete_chunks, [self._key])

    def with_ids(self, span_ids: Collection[bytes]) -> list[SpanRow]:
        return self._rows(self._sql.spans_with_ids, self._many(span_ids)) if span_ids else []

    def children(self, span_ids: Collection[bytes], most: int) -> list[SpanRow]:
        return self._rows(self._sql.spans_under, self._many(span_ids), most) if span_ids else []

    def observed_between(self, start: int, end: int) -> list[SpanRow]:
        return self._rows(self._sql.spans_between, start, end)

    def due(self, until: int) -> list[SpanRow]:
        return self._rows(self._sql.spans_due, until)

    def set_due(self, span_ids: Collection[bytes], due_at: int | None) -> None:
        if span_ids:
            self._driver.each(self._sql.set_spans_due, [(due_at, self._key, self._many(span_ids))])

    def next_due(self) -> int | None:
        due_at: int | None = self._driver.fetch(self._sql.next_span_due, self._key)[0][0]
        return due_at

    def prune(self, before: int) -> None:
        """A segment that has a thread may yet be resumed, so it stays as long as its trace."""
        old = (trace_spans.c.trace == self._key) & (trace_spans.c.stored_at < before)
        self._driver.connection.execute(delete(trace_spans).where(old))
        ended = (segments.c.trace == self._key) & (segments.c.ended_at < before)
        self._driver.connection.execute(delete(segments).where(ended, segments.c.thread.is_(None)))

    def _many(self, span_ids: Iterable[bytes]) -> object:
        return self._driver.many(map(_number, span_ids))

    def _rows(self, sql: str, *parameters: object) -> list[SpanRow]:
        return [
            SpanRow(
                span_id.to_bytes(8, signed=True),
                position,
                parent_id.to_bytes(8, signed=True),
                policy,
                due_at,
                _unpack(packed) if packed else None,
            )
            for span_id, position, parent_id, policy, due_at, packed in self._driver.fetch(
                sql, self._key, *parameters
            )
        ]
