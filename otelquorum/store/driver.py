"""Runs statements that were compiled once, with rows as plain tuples.

The write path runs for every export, and this skips SQLAlchemy's work for each row.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Connection,
    Dialect,
    Table,
    bindparam,
    func,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite


class Compiler:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.is_sqlite = dialect.name == "sqlite"
        self.parameter = "?" if self.is_sqlite else "%s"

    def sql(self, statement: ClauseElement, *columns: str) -> str:
        """The parameters of an INSERT or UPDATE are `columns`, in the table's order."""
        return str(statement.compile(dialect=self._dialect, column_keys=list(columns) or None))

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def upsert(self, table: Table) -> str:
        """Inserts a whole row, or replaces the one with its key."""
        insert = self.insert(table)
        values = {c.name: insert.excluded[c.name] for c in table.c if not c.primary_key}
        replacing = insert.on_conflict_do_update(index_elements=[*table.primary_key], set_=values)
        return self.sql(replacing, *table.c.keys())

    def using(self, sql: str, table: Table, index: str) -> str:
        """With no statistics, SQLite would sooner scan by a part of the primary key."""
        hint = f" INDEXED BY {index}" if self.is_sqlite else ""
        return sql.replace(f"FROM {table.name}", f"FROM {table.name}{hint}")

    def among(self, column: ColumnElement[Any]) -> ColumnElement[bool]:
        """Takes any number of values as one parameter: see `Driver.many`."""
        if self.is_sqlite:
            values = func.json_each(bindparam("values")).table_valued("value")
            return column.in_(select(values.c.value))
        return column == func.any(bindparam("values"))


class Driver:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.is_sqlite = connection.dialect.name == "sqlite"

    def many(self, values: Iterable[str | int]) -> object:
        return msgspec.json.encode(list(values)).decode() if self.is_sqlite else list(values)

    def fetch(self, sql: str, *parameters: object) -> Sequence[Any]:
        return self.connection.exec_driver_sql(sql, [parameters]).fetchall()

    def each(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self.connection.exec_driver_sql(sql, rows)

    def for_all(self, sql: str, values: Sequence[str | int]) -> None:
        if values:
            self.each(sql, [(self.many(values),)])

    def new_keys(self, table: Table, count: int) -> list[int]:
        if not count:
            return []
        if self.is_sqlite:
            [(last,)] = self.fetch(f"SELECT coalesce(max(id), 0) FROM {table.name}")
            return list(range(last + 1, last + 1 + count))
        query = f"SELECT nextval('{table.name}_id_seq') FROM generate_series(1, %s)"
        return [key for (key,) in self.fetch(query, count)]
