"""Queries on the schedules, within a transaction."""

from sqlalchemy import Connection, delete, select, update

from otelquorum.store.rows import ScheduleRow
from otelquorum.store.schema import schedules

_ALL = select(schedules).order_by(schedules.c.workflow)


class ScheduleTable:
    """The schedules of the policy's `expect:` entries."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def lock_all(self) -> list[ScheduleRow]:
        return [ScheduleRow(*row) for row in self._connection.execute(_ALL.with_for_update())]

    def lock_due(self, now: int) -> list[ScheduleRow]:
        due = _ALL.where(schedules.c.due_at <= now).with_for_update(skip_locked=True)
        return [ScheduleRow(*row) for row in self._connection.execute(due)]

    def replace(self, rows: list[ScheduleRow]) -> None:
        self._connection.execute(delete(schedules))
        if rows:
            self._connection.execute(schedules.insert(), [row._asdict() for row in rows])

    def move(self, workflow: str, since: int, due_at: int) -> None:
        one = update(schedules).where(schedules.c.workflow == workflow)
        self._connection.execute(one.values(since=since, due_at=due_at))
