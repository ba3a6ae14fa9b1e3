"""Detects that a database was restored from a backup, and so may lack recent facts."""

import time

from sqlalchemy import Connection, delete, select

from otelquorum.store.marks import LAST_RESTORE
from otelquorum.store.schema import marks, runs

_TABLE_ID = "postgresql table id"


def mark_if_restored(connection: Connection) -> None:
    if _is_a_copy(connection) and connection.scalar(select(runs.c.id).limit(1)) is not None:
        _set_mark(connection, LAST_RESTORE, time.time_ns())


def _is_a_copy(connection: Connection) -> bool:
    if connection.engine.name == "sqlite":  # a backup has no write-ahead log
        return connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal"
    # pg_restore gives a table another object id, which on a new server may be the same again.
    table_id = "SELECT 'runs'::regclass::oid::bigint # system_identifier FROM pg_control_system()"
    # Small, because a mark that looks like a time in the future would be moved back.
    now = int(connection.exec_driver_sql(table_id).scalar_one()) % 2**56
    before = connection.scalar(select(marks.c.at).where(marks.c.name == _TABLE_ID))
    if before != now:
        _set_mark(connection, _TABLE_ID, now)
    return before not in (None, now)


def _set_mark(connection: Connection, name: str, value: int) -> None:
    connection.execute(delete(marks).where(marks.c.name == name))
    connection.execute(marks.insert().values(name=name, at=value))
