"""`otelquorum db`: database maintenance."""

import os
from pathlib import Path

import click

from otelquorum.cli.terminal import Failure, config_option
from otelquorum.common.errors import StartupError
from otelquorum.common.sanitize import plain
from otelquorum.settings import load_database
from otelquorum.store.backup import BackupFailed, back_up


@click.group()
def db() -> None:
    """Look after the database."""


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@click.option("--database", metavar="URL", help="[default: sqlite:///otelquorum.db]")
def backup(file: Path, config: Path | None, database: str | None) -> None:
    """Copy the database to a new FILE, while the daemon runs.

    From SQLite, the copy is a database. From PostgreSQL, it is an archive for pg_restore.
    """
    try:
        back_up(load_database(config, os.environ, database), file)
    except (BackupFailed, StartupError) as error:
        raise Failure(str(error)) from None
    click.echo(plain(f"Wrote {file}, {file.stat().st_size:,} bytes."))
