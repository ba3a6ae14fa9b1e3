"""Queries on the webhook's queue."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, exists, func, select, update

from otelquorum.store.rows import NotificationRow
from otelquorum.store.schema import notices

_EARLIER = notices.alias("earlier")
_IS_FIRST_OF_ITS_RUN = ~exists().where(
    _EARLIER.c.run_id == notices.c.run_id, _EARLIER.c.id < notices.c.id
)
_COLUMNS = [notices.c[name] for name in NotificationRow._fields]


class NotificationQueue:
    """The outbox of notifications that the webhook has yet to deliver."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, run_ids_and_texts: Iterable[tuple[str, str]], now: int) -> None:
        new = {"created_at": now, "due_at": now, "attempts": 0}
        if rows := [new | {"run_id": run, "notice": text} for run, text in run_ids_and_texts]:
            self._connection.execute(notices.insert(), rows)

    def is_any_due(self, now: int) -> bool:
        due = exists().where(notices.c.due_at <= now, _IS_FIRST_OF_ITS_RUN)
        return bool(self._connection.scalar(select(due)))

    def oldest(self) -> int | None:
        query = select(notices.c.created_at).order_by(notices.c.id).limit(1)
        oldest: int | None = self._connection.scalar(query)
        return oldest

    def lease(self, now: int, until: int, most: int) -> list[NotificationRow]:
        """Leases due notifications, so that no other replica takes them before `until`. Those of
        one run are leased in order."""
        due = select(*_COLUMNS).where(notices.c.due_at <= now, _IS_FIRST_OF_ITS_RUN)
        query = due.order_by(notices.c.due_at).limit(most).with_for_update(skip_locked=True)
        rows = [NotificationRow(*row) for row in self._connection.execute(query)]
        taken = update(notices).where(notices.c.id.in_([row.id for row in rows]))
        self._connection.execute(taken.values(due_at=until, attempts=notices.c.attempts + 1))
        return rows

    def postpone(self, key: int, until: int) -> None:
        self._connection.execute(update(notices).where(notices.c.id == key).values(due_at=until))

    def delete(self, keys: list[int]) -> None:
        self._connection.execute(delete(notices).where(notices.c.id.in_(keys)))

    def count(self) -> int:
        return self._connection.scalar(select(func.count()).select_from(notices)) or 0
