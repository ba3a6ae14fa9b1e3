import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import sqlalchemy
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext

from otelquorum.common.errors import StartupError
from otelquorum.common.times import HOUR
from otelquorum.quorum.states import Tolerances
from otelquorum.quorum.verdict import judge
from otelquorum.store.codec import encode
from otelquorum.store.database import Database
from otelquorum.store.migrate import _scripts
from otelquorum.store.schema import metadata
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import COMMAND, execute, free_port, outside_engine
from tests.support.timeline import Timeline


def test_the_migrations_give_the_declared_schema(database_url):
    Database(database_url).close()
    with outside_engine(database_url).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_runs_from_before_retention_open_whole_and_go_on(database_url):
    old = {"bad": [freeze(), receipt("tests"), claim()], "unfrozen": [receipt("tests")]}
    config = Config()
    config.set_main_option("script_location", str(_scripts()))
    with outside_engine(database_url).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0004")
        tables = sqlalchemy.MetaData()
        tables.reflect(connection)
        for key, (run_id, facts) in enumerate(old.items(), 1):
            verdict = judge(facts, at(100), Tolerances())
            row = {"id": key, "run_id": run_id, "created_at": at(0), "changes": 0, "counted": "[]"}
            row |= {"state": verdict.state, "workflow": verdict.workflow, "settled": key == 1}
            connection.execute(tables.tables["runs"].insert(), row | {"verdict": encode(verdict)})
            rows = [{"run": key, "position": n, "fact": encode(f)} for n, f in enumerate(facts)]
            connection.execute(tables.tables["facts"].insert(), rows)

    timeline = Timeline(database_url)
    with closing(timeline.database):
        assert {run_id: timeline.record(run_id).facts for run_id in old} == old
        timeline.send(101, freeze(), run_id="unfrozen")
        with timeline.database.read() as snapshot:
            counts = snapshot.run_counts.by_state(at(0), at(3600), HOUR)
            assert [each[1:] for each in counts] == [
                ("review", "false_complete", 1),
                ("review", "waiting", 1),
            ]
            assert {each[:2] for each in snapshot.run_counts.by_gap(at(0), at(3600))} == {
                ("review", gap.id) for gap in timeline.row("bad").verdict.branches[1:]
            }


def test_only_the_first_opening_finds_it_unused(database_url):
    for expected in (False, True):
        with closing(Database(database_url)) as database:
            assert database.was_in_use is expected


def test_daemons_that_start_together_migrate_once(database_url):
    script = "import sys, otelquorum.store.database as d; print(d.Database(sys.argv[1]).was_in_use)"
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: execute(COMMAND[0], "-c", script, database_url), "abc"))
    assert sorted(r.stdout + r.stderr for r in results) == ["False\n", "True\n", "True\n"]


@contextmanager
def rival_before(statement, path, seconds):
    """Another daemon takes the write lock just before `statement` first runs."""
    rival = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    release = threading.Timer(seconds, rival.close)

    def interfere(connection, cursor, sql, *_):
        if sql.startswith(statement) and release.ident is None:
            rival.execute("BEGIN IMMEDIATE")
            release.start()

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", interfere)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", interfere)
        release.join()


@pytest.mark.parametrize(("statement", "seconds"), [("BEGIN", 3.5), ("PRAGMA journal_mode =", 0.5)])
def test_a_start_waits_for_another_daemon_at_each_step(tmp_path, statement, seconds):
    path = tmp_path / "shared.db"
    with rival_before(statement, path, seconds), closing(Database(f"sqlite:///{path}")) as database:
        assert not database.was_in_use
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_start_gives_up_on_a_file_that_stays_locked(tmp_path, monkeypatch):
    monkeypatch.setattr("otelquorum.store.migrate._START_WAIT_SECONDS", 0)
    path = tmp_path / "shared.db"
    with (
        rival_before("PRAGMA journal_mode =", path, 2),
        pytest.raises(StartupError, match="locked"),
    ):
        Database(f"sqlite:///{path}")


def test_a_database_from_a_newer_release_is_refused(database_url):
    Database(database_url).close()
    with outside_engine(database_url).begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match="'9999', from a newer release"):
        Database(database_url)
    with outside_engine(database_url).connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [("9999",)]


def test_a_refused_file_keeps_every_byte(tmp_path):
    path = tmp_path / "newer.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    before = path.read_bytes()
    with pytest.raises(StartupError, match="newer release"):
        Database(f"sqlite:///{path}")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_migration_that_fails_leaves_nothing_behind(database_url):
    with outside_engine(database_url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE counters (someone_elses INTEGER)")
    with pytest.raises(StartupError, match=r"counters.* already exists"):
        Database(database_url)
    assert sqlalchemy.inspect(outside_engine(database_url)).get_table_names() == ["counters"]


def test_commits_are_durable_whatever_the_server_defaults_to(postgres):
    url = postgres.new_database()
    with outside_engine(url).begin() as connection:
        name = url.rpartition("/")[2]
        connection.exec_driver_sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    with closing(Database(url)) as database, database.write() as transaction:
        assert transaction._connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_an_encoding_that_cannot_hold_every_id_is_refused(postgres):
    with pytest.raises(StartupError, match="LATIN1"):
        Database(postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("otelquorum.db", "not a URL"),
        ("mysql://user:hunter2@127.0.0.1/runs", "mysql is not a supported database"),
        ("postgresql://user:p@hunter2@127.0.0.1:{port}/runs", "write it as %40"),
        ("postgresql://user:p@localhost/hunter2@127.0.0.1/runs", "write it as %40"),
        ("sqlite://", "needs a file"),
        ("sqlite:///{folder}/absent/runs.db", "absent does not exist"),
        ("sqlite:///{folder}/notes.txt", "file is not a database"),
        ("postgresql://user:hunter2@127.0.0.1:{port}/runs?password=hunter2", "refused"),
    ],
)
def test_a_bad_database_is_named_without_its_password(url, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("some notes\n" * 100)
    with pytest.raises(StartupError, match=cause) as refusal:
        Database(url.format(folder=tmp_path, port=free_port()))
    assert "hunter2" not in str(refusal.value)


def test_sqlite_asks_the_drive_to_flush_on_macos_too(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database, database.write() as transaction:
        names = ("journal_mode", "synchronous", "fullfsync")
        found = [
            transaction._connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names
        ]
    assert found == ["wal", 2, 1]


def test_a_sqlite_that_cannot_run_our_statements_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StartupError, match=r"3\.35"):
        Database(f"sqlite:///{tmp_path}/db")
