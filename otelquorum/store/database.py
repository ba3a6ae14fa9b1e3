"""Opens the database, runs transactions, and translates the drivers' errors into the daemon's."""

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

# PostgreSQL's SQLSTATE codes.
_UNIQUE_VIOLATION = "23505"
_DEADLOCK = "40P01"


class WriteConflict(DatabaseDown):
    """Another replica wrote the same rows first. Retrying the transaction will see its changes."""


class Database:
    """A migrated database with its connection pool."""

    def __init__(self, url: str, durable: bool = True) -> None:
        """`durable=False` turns off fsync, and is only for temporary databases."""
        self._engine = engines.create(url, durable)
        self.label = engines.redacted_url(self._engine)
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
            is_conflict = code in (_UNIQUE_VIOLATION, _DEADLOCK)
            if not is_conflict and isinstance(error, DataError | IntegrityError):
                raise  # a bug of ours, which no retry would fix
            error_class = WriteConflict if is_conflict else DatabaseDown
            raise error_class(f"the database is unavailable: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """Returns the first line of the driver's error. The later lines may quote stored data."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
