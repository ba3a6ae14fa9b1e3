"""Queries on segments: the parents that the policy has found in traces."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import msgspec
from sqlalchemy import Connection, Executable, bindparam, delete, select, update

from otelquorum.policy.core.segments import Segment
from otelquorum.store.rows import SegmentRow
from otelquorum.store.schema import segments
from otelquorum.store.sql import execute_many, is_any_of

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Segment).decode

_c = segments.c
_ALL = select(_c.trace, _c.policy, _c.run_id, _c.segment)
_OF_TRACES = _ALL.where(is_any_of(_c.trace, "keys"))
_OF_RUNS = _ALL.where(is_any_of(_c.run_id, "run_ids"))
_IN_TRACE = _c.trace == bindparam("key")
_HAS_ID = is_any_of(_c.span_id, "ids")
_WITH_IDS = _ALL.where(_IN_TRACE, _HAS_ID)
_DURING = _ALL.where(_IN_TRACE, _c.ended_at >= bindparam("first"), _c.start <= bindparam("last"))
_LAST_ENDED = (
    _ALL.where(_IN_TRACE, _c.ended_at < bindparam("first")).order_by(_c.ended_at.desc()).limit(1)
)
_IN_THREAD = _ALL.where(_c.thread == bindparam("thread")).limit(1)
_PREVIOUS = _IN_THREAD.where(_c.start < bindparam("start")).order_by(_c.start.desc())
_NEXT = _IN_THREAD.where(_c.start > bindparam("start")).order_by(_c.start)
_INSERT = segments.insert()
_UPDATE = update(segments).where(_IN_TRACE, _c.span_id == bindparam("id"))
_DELETE = delete(segments).where(_IN_TRACE, _HAS_ID)


class SegmentTable:
    """Finds segments by trace, run, time or thread, and replaces them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of_traces(self, keys: Sequence[int]) -> list[SegmentRow]:
        return self._rows(_OF_TRACES, keys=keys)

    def of_runs(self, run_ids: Iterable[str]) -> list[SegmentRow]:
        return self._rows(_OF_RUNS, run_ids=run_ids)

    def with_ids(self, key: int, span_ids: Iterable[bytes]) -> list[SegmentRow]:
        return self._rows(_WITH_IDS, key=key, ids=map(bytes.hex, span_ids))

    def around(self, key: int, start: int, end: int) -> list[SegmentRow]:
        """Returns a long trace's segments in that period, and the last one to end before it."""
        during = self._rows(_DURING, key=key, first=start, last=end)
        return during + self._rows(_LAST_ENDED, key=key, first=start)

    def previous_in_thread(self, segment: Segment) -> SegmentRow | None:
        return next(iter(self._rows(_PREVIOUS, thread=segment.thread, start=segment.start)), None)

    def next_in_thread(self, segment: Segment) -> SegmentRow | None:
        return next(iter(self._rows(_NEXT, thread=segment.thread, start=segment.start)), None)

    def replace(
        self, old: Iterable[SegmentRow], new: Iterable[SegmentRow], long_traces: Container[int]
    ) -> None:
        ids: defaultdict[int, list[str]] = defaultdict(list)
        for row in old:
            ids[row.trace].append(row.segment.span_ids[0].hex())
        execute_many(self._connection, _DELETE, [{"key": k, "ids": own} for k, own in ids.items()])
        rows = [
            {
                "trace": trace,
                "span_id": segment.span_ids[0].hex(),
                "policy": policy,
                "thread": segment.thread,
                "start": segment.start,
                "run_id": run_id,
                "segment": _pack(segment),
                "ended_at": segment.end if trace in long_traces else None,
            }
            for trace, policy, run_id, segment in new
        ]
        execute_many(self._connection, _INSERT, rows)

    def update(self, row: SegmentRow, **columns: object) -> None:
        key = {"key": row.trace, "id": row.segment.span_ids[0].hex()}
        self._connection.execute(_UPDATE, key | columns)

    def _rows(self, query: Executable, **parameters: object) -> list[SegmentRow]:
        return [
            SegmentRow(key, policy, run_id, _unpack(packed))
            for key, policy, run_id, packed in self._connection.execute(query, parameters).all()
        ]
