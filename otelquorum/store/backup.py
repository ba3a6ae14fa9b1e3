"""Backs up a database consistently while daemons write to it."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from psycopg.conninfo import make_conninfo
from sqlalchemy import URL

from otelquorum.store import engines


class BackupFailed(Exception):
    """The backup was not made. The message tells the user why."""


def back_up(database: str, destination: Path) -> None:
    """Writes the backup atomically, to a file that only its owner can read."""
    url = engines.create(database, durable=True).url
    if destination.exists():
        raise BackupFailed(f"{destination} exists already: name a new file")
    try:
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".backup-") as folder:
            copy = Path(folder, "copy")
            copy.touch(0o600)
            (_copy_sqlite if url.get_backend_name() == "sqlite" else _dump_postgresql)(url, copy)
            with copy.open("rb+") as written:
                os.fsync(written.fileno())
            copy.rename(destination)
    except OSError as error:
        raise BackupFailed(f"cannot write {destination}: {error.strerror}") from None


def _copy_sqlite(url: URL, copy: Path) -> None:
    source = Path(url.database or "")
    if not source.is_file():
        raise BackupFailed(f"there is no database at {source}")
    try:
        with closing(sqlite3.connect(source, timeout=30)) as connection:
            connection.execute("VACUUM INTO ?", [str(copy)])
    except sqlite3.Error as error:
        raise BackupFailed(f"cannot copy {source}: {error}") from None


def _dump_postgresql(url: URL, copy: Path) -> None:
    # Not the URL: libpq reads several hosts, and a space, otherwise than SQLAlchemy writes them.
    _, given = url.get_dialect()().create_connect_args(url)
    # In the environment, because any user can read a command's arguments.
    password = given.pop("password", None)
    environment = os.environ | ({"PGPASSWORD": password} if password else {})
    address = make_conninfo(**given)
    command = ["pg_dump", "--format=custom", "--no-password", f"--file={copy}", address]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise BackupFailed("pg_dump is not on the PATH: install PostgreSQL's client") from None
    if done.returncode:
        raise BackupFailed(" ".join(done.stderr.split()))
