"""Brings a database to this release's schema, in one transaction, or leaves it untouched."""

import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import OperationalError

from otelquorum.common.errors import StartupError
from otelquorum.store.engines import redacted_url
from otelquorum.store.locks import MIGRATION_LOCK
from otelquorum.store.restores import mark_if_restored

T = TypeVar("T")

_START_WAIT_SECONDS = 30


def _scripts() -> Path:
    in_wheel = Path(__file__).parent / "migrations"
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[2] / "migrations"


def migrate(engine: Engine) -> bool:
    """Runs the pending migrations. Returns whether the database had been used before."""
    was_in_use = _when_unlocked(_upgrade, engine)
    if engine.name == "sqlite":
        # This rewrites the file's header, so it waits until the file is known to be ours.
        _when_unlocked(_use_wal, engine)
    return was_in_use


def _when_unlocked(step: Callable[[Engine], T], engine: Engine) -> T:
    """Retries a step while SQLite is busy. Its own busy timeout is shorter than a migration may
    take, and does not apply to the switch to WAL."""
    deadline = time.monotonic() + _START_WAIT_SECONDS
    while True:
        try:
            return step(engine)
        except OperationalError as error:
            primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
            if primary_code != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.05)


def _use_wal(engine: Engine) -> None:
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def _upgrade(engine: Engine) -> bool:
    config = Config()
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with engine.begin() as connection:
        _lock(connection)
        current = MigrationContext.configure(connection).get_current_heads()
        if unknown := set(current) - known:
            raise StartupError(
                f"the database {redacted_url(engine)} has schema {min(unknown)!r}, from a newer "
                "release of otelquorum or another program; "
                f"this release knows up to {max(known)!r}. "
                "Nothing was changed: upgrade otelquorum, or name another database"
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        mark_if_restored(connection)
    return bool(current)


def _lock(connection: Connection) -> None:
    """Makes daemons that start together migrate one after the other."""
    if connection.engine.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StartupError(
            f"the database's encoding is {encoding}, which cannot hold every run id: "
            "create it with ENCODING 'UTF8'"
        )
    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
