"""An open database: its transactions, and what its faults mean to the rest of the daemon."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, SQLAlchemyError

from otelquorum.common.errors import DatabaseDown, StartupError
from otelquorum.store import engines
from otelquorum.store.migrate import migrate
from otelquorum.store.snapshot import Snapshot
from otelquorum.store.transaction import Transaction

T = TypeVar("T")

_UNIQUE_VIOLATION, _DEADLOCK = "23505", "40P01"


class WriteConflict(DatabaseDown):
    """Another replica got there first. The same transaction, run again, will see its work."""


class Database:
    def __init__(self, url: str, durable: bool = True) -> None:
        """Only a scratch file may be other than `durable`."""
        self._engine = engines.create(url, durable)
        self.label = engines.label(self._engine)
        try:
            self.was_in_use = migrate(self._engine)
        except (SQLAlchemyError, sqlite3.Error) as error:
            self.close()
            raise StartupError(f"cannot open the database {self.label}: {_cause(error)}") from None
        except StartupError:
            self.close()
            raise
        engines.keep_private(self._engine)

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._begin("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") as connection:
            yield Snapshot(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Commits on leaving, or rolls back on any exception."""
        with self._begin("BEGIN IMMEDIATE", None) as connection:
            yield Transaction(connection)

    def transact(self, work: Callable[[Transaction], T]) -> T:
        with self.write() as transaction:
            return work(transaction)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, on_sqlite: str, on_postgresql: str | None) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if opening := on_sqlite if self._engine.name == "sqlite" else on_postgresql:
                    connection.exec_driver_sql(opening)
                yield connection
        except (SQLAlchemyError, sqlite3.Error) as error:
            code = getattr(getattr(error, "orig", None), "sqlstate", None)
            is_contended = code in (_UNIQUE_VIOLATION, _DEADLOCK)
            if not is_contended and isinstance(error, DataError | IntegrityError):
                raise  # a fault of ours, which no retry would cure
            refusal = WriteConflict if is_contended else DatabaseDown
            raise refusal(f"the database is unavailable: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """The driver's first line. The lines after it may quote the data."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
