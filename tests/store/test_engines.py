import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from otelquorum.store.database import Database
from tests.support import spans
from tests.support.helpers import manifest
from tests.support.pgbouncer import pgbouncer

SETTINGS = ("lock_timeout", "idle_in_transaction_session_timeout", "synchronous_commit")


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.glob("real.db*")}


def opened(path):
    database = Database(f"sqlite:///{path}")
    database.transact(lambda transaction: transaction.graph.set_addresses({"a": None}, 1))
    return closing(database)


@pytest.mark.parametrize("name", ["real.db", "link.db"])
def test_new_sqlite_files_are_private_from_the_first_moment(tmp_path, monkeypatch, name):
    monkeypatch.setattr("otelquorum.store.engines.keep_private", lambda _: None)
    (tmp_path / "link.db").symlink_to(tmp_path / "real.db")
    before = os.umask(0)
    try:
        with opened(tmp_path / name):
            found = modes(tmp_path)
    finally:
        os.umask(before)
    assert found == dict.fromkeys(["real.db", "real.db-wal", "real.db-shm"], 0o600)


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o640, 0o640)])
def test_an_old_file_is_closed_to_others_but_a_group_keeps_what_it_was_given(
    tmp_path, before, after
):
    with opened(tmp_path / "real.db"):
        for file in tmp_path.iterdir():
            file.chmod(before)
        with opened(tmp_path / "real.db"):
            assert list(modes(tmp_path).values()) == [after] * 3


def test_a_daemon_works_behind_a_pooler_in_transaction_mode(postgres, start, tmp_path):
    def good_run(run_id):
        receipts = (spans.receipt(run_id, name) for name in ("tests", "security"))
        daemon.export(spans.freeze(run_id, manifest()), *receipts, spans.claim(run_id))
        return daemon.settled(run_id)["state"]

    with pgbouncer(postgres, tmp_path, sessions=3) as port:
        daemon = start(database=postgres.new_database().replace(f":{postgres.port}/", f":{port}/"))
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(good_run, map(str, range(60)))) == {"complete"}
        assert daemon.metric("verdicts_total", state="complete") == 60
        assert daemon.stop() == 0
    assert "unavailable" not in daemon.log


def test_behind_a_pooler_each_transaction_has_our_settings_and_leaves_none(postgres, tmp_path):
    url = postgres.new_database()
    query = "SELECT " + ", ".join(f"current_setting('{name}')" for name in SETTINGS)
    with psycopg.connect(url, autocommit=True) as direct:
        direct.execute(f"ALTER DATABASE {direct.info.dbname} SET synchronous_commit = off")
    with pgbouncer(postgres, tmp_path, sessions=1) as port:
        url = url.replace(f":{postgres.port}/", f":{port}/")
        with closing(Database(url)) as database:
            for _ in range(8):
                with database.write() as transaction:
                    assert list(transaction._connection.exec_driver_sql(query).one()) == [
                        "3s",
                        "2min",
                        "on",
                    ]
            with psycopg.connect(url, autocommit=True) as neighbour:
                assert neighbour.execute(query).fetchone() == ("0", "0", "off")
                assert not neighbour.execute("SELECT * FROM pg_prepared_statements").fetchall()
