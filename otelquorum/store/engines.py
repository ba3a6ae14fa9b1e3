"""Creates the SQLAlchemy engine for each database, with durable commits and short lock waits."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from otelquorum.common.errors import StartupError

# A Collector gives a gRPC export 5 s, so a wait for a lock ends in a reply before that.
_LOCK_WAIT_SECONDS = 3
_POOL = {
    "pool_size": 6,
    "max_overflow": 6,
    "pool_timeout": _LOCK_WAIT_SECONDS,
    "pool_use_lifo": True,  # a SQLite connection drops its cache whenever another one writes
}
_URL_FORMS = "use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"
_OWNER_ONLY = 0o600
_SET_EACH_TIME = "settings"  # the key in `connection.info` of the SQL that starts a transaction

# These change no value. Without them, the driver looks for each such value's adapter methods, and
# binding it takes ten times as long.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(type(None), dict[None, None]().get)


def create(database: str, durable: bool) -> Engine:
    try:
        url = make_url(database)
    except (ArgumentError, ValueError):
        # The text is not repeated: it may hold a password.
        raise StartupError(f"the database is not a URL: {_URL_FORMS}") from None
    if url.get_backend_name() == "sqlite":
        return _sqlite(url, durable)
    if url.password is not None and database.split(":", 2)[2].count("@") > 1:
        # The rest of the password would be read as the host, which errors name.
        raise StartupError("the database's URL has more than one @: in a password, write it as %40")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgresql(url)
    raise StartupError(f"{url.get_backend_name()} is not a supported database: {_URL_FORMS}")


def redacted_url(engine: Engine) -> str:
    """Returns the database's URL without its secrets, for logs and errors."""
    url = engine.url
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string()


def keep_private(engine: Engine) -> None:
    """Makes world-readable SQLite files private. A mode such as 0640 was chosen, and stays.

    Call it only once the database is known to be otelquorum's.
    """
    if engine.name == "sqlite":
        path = os.path.realpath(engine.url.database or "")
        for file in (Path(path + suffix) for suffix in ("", "-wal", "-shm")):
            with suppress(OSError):  # it is absent, or not ours to change
                if file.stat().st_mode & 0o007:
                    file.chmod(_OWNER_ONLY)


def _sqlite(url: URL, durable: bool) -> Engine:
    if not url.database or ":memory:" in url.database:
        raise StartupError("SQLite needs a file, as in sqlite:///otelquorum.db: facts must last")
    if url.query:
        raise StartupError("a SQLite URL takes no options")
    if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
        raise StartupError(
            "this Python's SQLite is older than 3.35: use a newer one, or PostgreSQL"
        )
    # pathlib's own methods raise for an unknown user, and for a name that is too long.
    path = Path(os.path.expanduser(url.database)).absolute()  # noqa: PTH111
    if not os.path.isdir(path.parent):  # noqa: PTH112
        raise StartupError(f"the database's folder {path.parent} does not exist")
    engine = create_engine(
        url.set(drivername="sqlite", database=str(path)),
        # The driver begins no transaction for reads or DDL, so Database begins each itself.
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
        hide_parameters=True,
        **_POOL,
    )

    @event.listens_for(engine, "do_connect")
    def _create_file(*_: object) -> None:
        # SQLite would make it readable by all. It gives `-wal` and `-shm` the mode of this file.
        with suppress(OSError):  # it exists, or SQLite will say what is wrong
            Path(os.path.realpath(path)).touch(_OWNER_ONLY, exist_ok=False)

    @event.listens_for(engine, "connect")
    def _configure(connection: Any, _: object) -> None:
        # For a new file. A run's row and its facts each fill a third to a half of a 4 KB page.
        connection.execute("PRAGMA page_size = 8192")
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        # On macOS, a plain fsync leaves the commit in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA cache_size = -16000")
        # Each checkpoint writes a page once, however many commits have changed it.
        connection.execute("PRAGMA wal_autocheckpoint = 6000")
        connection.execute("PRAGMA journal_size_limit = 67108864")

    return engine


def _postgresql(url: URL) -> Engine:
    defaults = {
        "application_name": "otelquorum",
        "client_encoding": "utf8",
        "connect_timeout": str(_LOCK_WAIT_SECONDS),
        "keepalives_idle": "10",
        "keepalives_interval": "5",
        "tcp_user_timeout": "30000",
    }
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query)),
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
        hide_parameters=True,
        **_POOL,
    )

    event.listen(engine, "connect", _configure_postgresql)
    event.listen(engine, "begin", _configure_transaction)
    return engine


def _configure_postgresql(connection: Any, record: Any) -> None:
    backend, durability = connection.execute(
        "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
    ).fetchone()
    settings = [
        f"lock_timeout = '{_LOCK_WAIT_SECONDS}s'",
        # A frozen replica must not keep its runs locked against the others.
        "idle_in_transaction_session_timeout = '120s'",
    ]
    if durability == "off":
        settings.append("synchronous_commit = on")
    # A pooler makes up the process id that it gives its clients. It may run each transaction in
    # another session, which other programs share, so nothing may outlast a transaction.
    if backend != connection.info.backend_pid:
        connection.prepare_threshold = None
        record.info[_SET_EACH_TIME] = "; ".join(f"SET LOCAL {each}" for each in settings)
    else:
        connection.execute("; ".join(f"SET {each}" for each in settings))
    connection.commit()


def _configure_transaction(connection: Connection) -> None:
    if settings := connection.info.get(_SET_EACH_TIME):
        connection.exec_driver_sql(settings)
