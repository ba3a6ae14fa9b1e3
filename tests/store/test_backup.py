import stat
import threading
from itertools import count

import pytest

from otelquorum.store.backup import back_up
from otelquorum.store.database import Database
from tests.support import spans
from tests.support.helpers import COMMAND, eventually, execute, manifest


def test_a_backup_under_load_restores_every_run_acknowledged_before_it(
    start, database_url, tmp_path, request
):
    daemon, sent, is_done = start(database=database_url), [], threading.Event()

    def load():
        for number in count():
            daemon.export(spans.freeze(f"r{number}", manifest()), spans.claim(f"r{number}"))
            sent.append(f"r{number}")
            if is_done.wait(0.01):
                return

    daemon.post("manifests", run_id="open", manifest=manifest())
    (sender := threading.Thread(target=load)).start()
    eventually(lambda: len(sent) > 20)
    before, copy = list(sent), tmp_path / "copy of it"
    result = execute(*COMMAND, "db", "backup", copy, OTELQUORUM_DATABASE=database_url)
    is_done.set()
    sender.join()
    assert result.returncode == 0, result.stderr
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600

    restored = f"sqlite:///{copy}"
    if database_url.startswith("postgresql"):
        restored = request.getfixturevalue("postgres").new_database()
        assert execute("pg_restore", "--dbname", restored, copy).returncode == 0
    again = start(database=restored)
    assert {again.run(run_id)["state"] for run_id in before} == {"false_complete"}
    eventually(lambda: again.metric("false_complete_total") == again.metric("runs") - 1)

    # The copy may lack this run's receipts, so it pages nobody. A restart is no restore.
    again.post("claims", run_id="open", status="success")
    again.post("manifests", run_id="new", manifest=manifest())
    doubted = again.settled("open")
    assert (doubted["reason"], doubted["alarming"]) == ("restored", False)
    again.stop()
    again = start(database=restored)
    again.post("claims", run_id="new", status="success")
    assert again.settled("new")["state"] == "false_complete"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["taken"], "exists already"),
        (["copy"], "there is no database at"),
        (["nowhere/copy"], "cannot write nowhere/copy"),
        (["copy", "--database=sqlite:///taken"], "not a database"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(tmp_path, arguments, message):
    (tmp_path / "taken").write_text("someone's notes, which are not a database")
    result = execute(*COMMAND, "db", "backup", *arguments, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_the_password_is_not_shown(postgres, tmp_path):
    url = f"postgresql://postgres:s3cret@127.0.0.1:{postgres.port}/absent"
    result = execute(*COMMAND, "db", "backup", "copy", "--database", url, cwd=tmp_path)
    assert '"absent" does not exist' in result.stderr
    assert "s3cret" not in result.stderr


def test_pg_dump_gets_the_address_as_the_daemon_does(postgres, tmp_path):
    name = postgres.new_database().rpartition("/")[2]
    hosts = f"host=127.0.0.1:{postgres.port}&host=127.0.0.1:{postgres.port}"
    url = f"postgresql://postgres@/{name}?{hosts}&options=-c%20search_path%3Dpublic"
    Database(url).close()
    back_up(url, tmp_path / "copy")
    assert "runs" in execute("pg_restore", "--list", tmp_path / "copy").stdout
