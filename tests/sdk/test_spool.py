"""Facts outlast their process, whether the daemon is away or the process ends at once."""

import os
import subprocess
import tempfile

import pytest

from otelquorum.sdk import spool
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.fact_spans import PendingFact
from tests.support.facts import receipt
from tests.support.helpers import ending, execute, free_port, unique

# The real exporter and daemon, behind an outage that lasts while there is a file.
OUTAGE = """
    import multiprocessing, pathlib, subprocess
    from otelquorum.client import Client, DaemonUnavailable

    AWAY, send = pathlib.Path(__file__).with_name("away"), Client.send

    def send_unless_away(*arguments, **options):
        if AWAY.exists():
            raise DaemonUnavailable("away")
        return send(*arguments, **options)

    Client.send = send_unless_away
"""
POOL = "with multiprocessing.get_context('{}').Pool(2) as p: p.starmap(deliver, jobs)"
WORKERS = {
    "fork": POOL.format("fork"),
    "spawn": POOL.format("spawn"),
    "join": "subprocess.run([sys.executable, __file__, run.id, 'child'], check=True)",
}


def spooled(folder):
    return [path for path in folder.glob("otelquorum-spool-*/**/*") if path.is_file()]


@pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)
def test_workers_that_end_during_an_outage(play, tmp_path, workers):
    run, _ = play(
        OUTAGE,
        f"""
        if "child" in sys.argv:
            deliver(otelquorum.join(RUN_ID), "a")
            deliver(otelquorum.join(RUN_ID), "b")
            os._exit(0)
        if __name__ == "__main__":
            AWAY.touch()
            with review(enforce=True) as run:
                jobs = [(run, "a"), (run, "b")]
                {workers}
                run.require("a")
            AWAY.unlink()
        """,
    )
    assert (run["state"], len(run["receipts"]), spooled(tmp_path)) == ("complete", 2, [])


def test_a_process_pool_during_a_real_restart(script, start):
    command = script("""
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            with review() as run:
                input(f"{otelquorum.flush(60)}\\n")
                with ProcessPoolExecutor(2) as pool:
                    list(pool.map(deliver, [run, run], "ab"))
                input("worked\\n")
            assert otelquorum.flush(60)
    """)
    daemon = start(http=(address := f"127.0.0.1:{free_port()}"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = os.environ | {"OTELQUORUM_URL": address}
    with subprocess.Popen([*command, "r"], env=environment, **pipes) as agent:
        assert agent.stdout.readline() == "True\n"
        daemon.stop()
        agent.stdin.write("\n")
        assert agent.stdout.readline() == "worked\n"
        daemon = start(http=address)
        agent.stdin.write("\n")
    assert [change["state"] for change in daemon.run("r")["history"]][-1] == "complete"
    assert "false_complete" not in str(daemon.run("r")["history"])


def test_enforce_waits_for_a_daemon_that_has_the_workers_receipts(play):
    run, _ = play(
        OUTAGE,
        f"""
        import threading
        with review(enforce=True) as run:
            jobs = [(run, "a"), (run, "b")]
            {WORKERS["fork"]}
            assert otelquorum.flush(60)
            AWAY.touch()
            threading.Timer(0.3, AWAY.unlink).start()
        """,
    )
    assert run["state"] == "complete"


def test_the_next_program_sends_a_run_that_ended_during_an_outage(script, one_daemon, tmp_path):
    command = script(
        OUTAGE,
        """
        with review() as run:
            deliver(run, "a")
            if "works" in sys.argv:
                deliver(run, "b")
        """,
    )
    lost, again = unique(), unique()
    (tmp_path / "away").touch()
    for run_id in (lost, again):
        assert "will send them" in execute(*command, run_id, OTELQUORUM_URL=one_daemon.url).stderr
    (tmp_path / "away").unlink()
    execute(*command, again, "works", OTELQUORUM_URL=one_daemon.url)
    assert ending(one_daemon.run(lost)) == ("false_complete", "missing_required")
    assert (one_daemon.run(again)["state"], spooled(tmp_path)) == ("complete", [])


def test_another_environments_worker_vouches_for_nothing(play):
    run, _ = play(
        OUTAGE,
        """
        if "child" in sys.argv:
            deliver(otelquorum.join(RUN_ID), "b")
            os._exit(0)
        AWAY.touch()
        with review() as run:
            deliver(run, "a")
            staging = os.environ | {"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment=staging"}
            subprocess.run([sys.executable, __file__, run.id, "child"], env=staging)
            try:
                sys.exit(run.require("b") or 1)
            except otelquorum.QuorumNotMet:
                AWAY.unlink()
        """,
        OTEL_RESOURCE_ATTRIBUTES="deployment.environment=production",
    )
    assert ending(run) == ("false_complete", "missing_required")


@pytest.mark.parametrize("kind", ["", "async "])
@pytest.mark.parametrize("cause", ["length", "serverless"])
def test_leaving_a_run_delivers_it_before_a_sudden_end(play, kind, cause):
    run, _ = play(
        f"""
        import asyncio
        from otelquorum.sdk import delivery
        delivery._LONGEST_RUN_WAIT = delivery.SHORT_WAIT = 60  # for a busy machine
        delivery._WAIT_SHARE_OF_RUN = {1e9 if cause == "length" else 0}

        async def handler():
            {kind}with review() as run:
                deliver(run, "a")
            os._exit(0)

        asyncio.run(handler())
        """,
        AWS_LAMBDA_FUNCTION_NAME="handler" * (cause == "serverless"),
    )
    assert ending(run) == ("false_complete", "missing_required")


def test_the_wait_is_a_tenth_of_the_run_within_bounds(monkeypatch):
    monkeypatch.setattr(type(delivery), "is_worker", False)
    assert [delivery.wait_after_run(length) for length in (0.01, 1, 3600)] == [0, 0.1, 0.25]


@pytest.fixture
def keep(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda run_id="../r": spool.Spool("here").write(
        run_id, [PendingFact(run_id, receipt("a"), 1, None)]
    )


def found(destination="here", run_id="../r"):
    return [each.fact for each in spool.Spool(destination).read(run_id)[1]]


def test_the_spool_is_for_one_run_one_destination_and_one_user(keep):
    path = keep()
    path.with_name("damaged").write_text("{")
    assert (found(), found("elsewhere"), found(run_id="r")) == ([receipt("a")], [], [])
    root = path.parents[2]
    assert (root.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    root.chmod(0o777)
    assert (found(), keep()) == ([], None)
    root.chmod(0o700)
    root.symlink_to(root.rename(root.with_name("moved")))
    assert (found(), keep()) == ([], None)


def test_the_spool_is_bounded_and_drops_old_files(keep, monkeypatch, caplog):
    monkeypatch.setattr(spool, "MAX_BYTES", 1)
    old = keep()
    assert keep("second") is None
    assert "is full" in caplog.text
    os.utime(old, (0, 0))
    assert found() == []
    assert keep("second")
    assert not old.parent.exists()
