"""A write transaction, with the tables that only a write may use."""

from sqlalchemy import Connection, func, select, update

from otelquorum.store.counters import CounterTable
from otelquorum.store.inbox import InboxTable
from otelquorum.store.runs import RunTable
from otelquorum.store.schedules import ScheduleTable
from otelquorum.store.schema import marks, notices, runs, schedules, span_pages, traces
from otelquorum.store.snapshot import Snapshot
from otelquorum.store.sources import SourceTable, WatermarkTable
from otelquorum.store.span_pages import SpanPageTable
from otelquorum.store.tombstones import TombstoneTable


class Transaction(Snapshot):
    """A write transaction. It can also run every query of a `Snapshot`.

    To avoid deadlocks between replicas, lock tables in this order: the inbox, span pages, traces,
    runs, tombstones, counters. In each, lock existing rows first and insert new ones after, both in
    key order.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.inbox = InboxTable(connection)
        self.span_pages = SpanPageTable(connection)
        self.runs = RunTable(connection)
        self.tombstones = TombstoneTable(connection)
        self.counters = CounterTable(connection)
        self.schedules = ScheduleTable(connection)
        self.watermarks = WatermarkTable(connection)
        self.sources = SourceTable(connection)

    def has_times_after(self, time: int) -> bool:
        latest = (func.max(runs.c.created_at), func.max(marks.c.at))
        return any((self._connection.scalar(select(each)) or 0) > time for each in latest)

    def clamp_times(self, now: int) -> None:
        """Moves back to `now` the times that were stored while the clock was ahead."""
        ahead = schedules.c.since - now
        for statement in (
            update(traces).where(traces.c.due_at > now).values(due_at=now),
            update(runs).where(runs.c.standing_since > now).values(due_at=now),
            update(span_pages).where(span_pages.c.stored_at > now).values(stored_at=now),
            update(marks).where(marks.c.at > now).values(at=now),
            update(notices).where(notices.c.due_at > now).values(due_at=now),
            update(schedules).where(ahead > 0).values(since=now, due_at=schedules.c.due_at - ahead),
        ):
            self._connection.execute(statement)
