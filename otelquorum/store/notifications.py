"""Queries on the durable queue of notifications, which has one row for each destination."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, update

from otelquorum.store.rows import NotificationRow
from otelquorum.store.schema import notices

_MAX_GROUP_WAITS = 6  # a group is sent after this many `group_wait`s, even if it is still growing
_EARLIER = notices.alias("earlier")
_IS_FIRST_OF_ITS_RUN = ~exists().where(
    _EARLIER.c.run_id == notices.c.run_id,
    _EARLIER.c.destination == notices.c.destination,
    _EARLIER.c.id < notices.c.id,
)
_COLUMNS = [notices.c[name] for name in NotificationRow._fields]


class Subscription(NamedTuple):
    """How a destination takes its notifications from the queue."""

    destination: str
    max_rows: int
    lease: int  # after this long, another replica may send the rows again
    # If set, all rows go together, once none has been added for this long. If not, each goes alone.
    group_wait: int | None = None


class Backlog(NamedTuple):
    """The undelivered notifications of one destination."""

    pending: int = 0
    oldest: int | None = None


class NotificationQueue:
    """The outbox of notifications that have yet to be delivered."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, notifications: Iterable[tuple[str, str, str]], now: int) -> None:
        """Takes the destination, run id and JSON of each notification."""
        new = {"created_at": now, "due_at": now, "attempts": 0}
        rows = [
            new | {"destination": destination, "run_id": run_id, "notice": text}
            for destination, run_id, text in notifications
        ]
        if rows:
            self._connection.execute(notices.insert(), rows)

    def is_due(self, subscription: Subscription, now: int) -> bool:
        own, wait = notices.c.destination == subscription.destination, subscription.group_wait
        if wait is None:
            return bool(self._connection.scalar(select(exists().where(own, *_due_alone(now)))))
        last_due = self._connection.scalar(select(func.max(notices.c.due_at)).where(own))
        if last_due is None or last_due > now:  # the whole group waits for a lease or a backoff
            return False
        created = select(notices.c.created_at).where(own).limit(1)
        oldest, newest = (
            self._connection.scalar(created.order_by(order)) or now
            for order in (notices.c.id, notices.c.id.desc())
        )
        # abs(), because the clock may have gone back since.
        return abs(now - newest) >= wait or abs(now - oldest) >= _MAX_GROUP_WAITS * wait

    def lease(self, subscription: Subscription, now: int) -> list[NotificationRow]:
        """Takes the due rows, oldest first, and hides them from other replicas for the lease."""
        own = notices.c.destination == subscription.destination
        query = select(notices.c.due_at, *_COLUMNS).where(own).limit(subscription.max_rows)
        if subscription.group_wait is None:
            query = query.where(*_due_alone(now)).order_by(notices.c.due_at)
            query = query.with_for_update(skip_locked=True)
        else:  # it waits for locks, or two replicas would each send a part of the group
            query = query.order_by(notices.c.id).with_for_update()
        found = self._connection.execute(query).all()
        if any(row.due_at > now for row in found):
            return []
        rows = [NotificationRow(*row[1:]) for row in found]
        self._set_due([row.id for row in rows], now + subscription.lease, attempts=1)
        return rows

    def postpone(self, keys: list[int], until: int) -> None:
        self._set_due(keys, until, attempts=0)

    def release(self, keys: list[int], now: int) -> None:
        """Undoes the lease of rows that were not tried."""
        self._set_due(keys, now, attempts=-1)

    def delete(self, keys: list[int]) -> None:
        self._connection.execute(delete(notices).where(notices.c.id.in_(keys)))

    def delete_abandoned(self, in_use: Collection[str], before: int) -> None:
        """Deletes old rows of destinations that were removed from the settings."""
        abandoned = notices.c.destination.not_in(in_use), notices.c.created_at < before
        self._connection.execute(delete(notices).where(*abandoned))

    def backlogs(self) -> dict[str, Backlog]:
        query = select(notices.c.destination, func.count(), func.min(notices.c.created_at))
        found = self._connection.execute(query.group_by(notices.c.destination))
        return {destination: Backlog(count, oldest) for destination, count, oldest in found}

    def _set_due(self, keys: list[int], due_at: int, attempts: int) -> None:
        if keys:
            rows = update(notices).where(notices.c.id.in_(keys))
            self._connection.execute(
                rows.values(due_at=due_at, attempts=notices.c.attempts + attempts)
            )


def _due_alone(now: int) -> tuple[ColumnElement[bool], ...]:
    """A run's notifications are delivered in order, so only its first can be due."""
    return notices.c.due_at <= now, _IS_FIRST_OF_ITS_RUN
