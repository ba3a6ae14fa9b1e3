"""Queries on the inbox: exports that were acknowledged and are not yet judged."""

from sqlalchemy import Connection, bindparam, delete, select

from otelquorum.store.schema import inbox
from otelquorum.store.sql import execute_many, is_any_of

_INSERT = inbox.insert().inline()
_WAITING = (
    select(inbox.c.id, inbox.c.size)
    .where(inbox.c.received_at.is_not(None), inbox.c.id <= bindparam("last"))
    .order_by(inbox.c.id)
)
_LOCK, _LOCK_UNLESS_LOCKED = _WAITING.with_for_update(), _WAITING.with_for_update(skip_locked=True)
_HAS_KEY = is_any_of(inbox.c.id, "keys")
# Not DELETE with RETURNING, for which SQLite would copy the rows to a temporary file.
_READ_AND_LOCK = select(inbox.c.arrivals).where(_HAS_KEY).order_by(inbox.c.id).with_for_update()
_DELETE = delete(inbox).where(_HAS_KEY)


class InboxTable:
    """A durable queue of packed batches."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, packed: bytes, size: int, received_at: int | None) -> None:
        """Appends a row. One with no `received_at` is a dead letter."""
        row = {"received_at": received_at, "size": size, "arrivals": packed}
        execute_many(self._connection, _INSERT, [row])

    def take(self, last: int, enough: int, waits: bool) -> tuple[list[bytes], bool]:
        """Removes and returns the oldest rows up to the key `last`, until their sizes reach
        `enough`, and whether more remain. With `waits`, it waits for rows that another replica has
        locked."""
        keys: list[int] = []
        query = _LOCK if waits else _LOCK_UNLESS_LOCKED
        for key, size in self._connection.execute(query, {"last": last}).all():
            if enough <= 0:
                return self.remove(keys), True
            keys.append(key)
            enough -= size
        return self.remove(keys), False

    def dead_letters(self) -> list[int]:
        query = select(inbox.c.id).where(inbox.c.received_at.is_(None)).order_by(inbox.c.id)
        return list(self._connection.scalars(query))

    def read(self, key: int) -> list[bytes]:
        return list(self._connection.scalars(select(inbox.c.arrivals).where(inbox.c.id == key)))

    def remove(self, keys: list[int]) -> list[bytes]:
        rows = list(self._connection.scalars(_READ_AND_LOCK, {"keys": keys}))
        self._connection.execute(_DELETE, {"keys": keys})
        return rows
