"""SQL constructs that SQLite and PostgreSQL spell differently."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Executable,
    Table,
    bindparam,
    func,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import UserDefinedType

Insert = sqlite.Insert | postgresql.Insert
_DIALECTS: dict[str, Dialect] = {
    "sqlite": sqlite.dialect(paramstyle="qmark"),
    "postgresql": postgresql.psycopg.dialect(paramstyle="format"),  # type: ignore[no-untyped-call]
}


class _ValueList(UserDefinedType[Iterable[Any]]):
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        if dialect.name == "sqlite":
            return lambda values: msgspec.json.encode(list(values)).decode()
        return list


class _IsAnyOf(FunctionElement[bool]):
    inherit_cache = True


@compiles(_IsAnyOf)
def _compile_is_any_of(element: _IsAnyOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY({values})"


def is_any_of(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Like IN, but the values are one parameter, so their number has no limit."""
    return _IsAnyOf(column, bindparam(parameter, type_=_ValueList()))


def execute_many(connection: Connection, statement: Executable, rows: list[dict[str, Any]]) -> None:
    """Runs a statement for each row. All rows have the same keys. They go straight to the driver,
    as tuples, because SQLAlchemy's handling of each row would cost more than SQLite's."""
    if not rows:
        return
    if compiled := _for_driver(connection.dialect.name, statement, tuple(rows[0])):
        sql, in_order = compiled
        connection.exec_driver_sql(sql, list(map(in_order, rows)))
    else:
        connection.execute(statement, rows)


@lru_cache(512)
def _for_driver(
    dialect: str, statement: Any, keys: tuple[str, ...]
) -> tuple[str, Callable[[dict[str, Any]], Any]] | None:
    """Returns SQL, and a function that puts a row's values in its order. Returns None if the
    statement has a constant or a list, or only one parameter."""
    compiled = statement.compile(dialect=_DIALECTS[dialect], column_keys=keys, for_executemany=True)
    named, order = compiled.bind_names.items(), compiled.positiontup
    is_plain = all(name in keys and not isinstance(each.type, _ValueList) for each, name in named)
    return (str(compiled), itemgetter(*order)) if is_plain and len(order) > 1 else None


def upsert(
    connection: Connection,
    table: Table,
    rows: list[dict[str, Any]],
    on_conflict: Callable[[Insert], Executable] | None = None,
) -> None:
    """Inserts rows. By default, each replaces the stored row with its primary key."""
    execute_many(connection, _upsert(connection.dialect.name, table, on_conflict or _replace), rows)


@cache
def _upsert(dialect: str, table: Table, on_conflict: Callable[[Insert], Executable]) -> Executable:
    return on_conflict(sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table))


def _replace(insert: Insert) -> Executable:
    columns = insert.table.c
    values = {c.name: insert.excluded[c.name] for c in columns if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=[*insert.table.primary_key], set_=values)


def add_to_value(insert: Insert) -> Executable:
    """For `upsert`: adds to the stored row's `value`."""
    total = {"value": insert.table.c.value + insert.excluded.value}
    return insert.on_conflict_do_update(index_elements=[*insert.table.primary_key], set_=total)


def keep_stored(insert: Insert) -> Executable:
    """For `upsert`: leaves the stored row as it is."""
    return insert.on_conflict_do_nothing()


def new_keys(connection: Connection, table: Table, count: int) -> list[int]:
    """Reserves primary keys, so that rows which refer to each other can be inserted in batches."""
    if not count:
        return []
    found = connection.scalars(_new_keys(connection.dialect.name, table), {"count": count})
    if connection.dialect.name == "sqlite":  # a write transaction has the whole file
        last = found.one() or 0
        return list(range(last + 1, last + 1 + count))
    return list(found)


@cache
def _new_keys(dialect: str, table: Table) -> Executable:
    if dialect == "sqlite":
        return select(func.max(table.c.id))
    numbers = func.generate_series(1, bindparam("count"))
    return select(func.nextval(f"{table.name}_id_seq")).select_from(numbers)
