"""`instrument()` in whole programs with plain OpenTelemetry spans."""

import sys
import textwrap

import pytest

from tests.support.helpers import ending, eventually, execute, statuses

POLICY = "workflows: [{name: review, timeout: 2s, branches: [a]}]"
PRELUDE = """
import asyncio, contextlib, os, time, otelquorum
from opentelemetry import trace

otelquorum.instrument()
otelquorum.instrument()
span = trace.get_tracer("agent").start_as_current_span
"""


@pytest.fixture
def play(start, tmp_path):
    (tmp_path / "policy").write_text(POLICY)
    daemon = start(config=tmp_path / "policy")

    def run(program):
        source = PRELUDE + textwrap.dedent(program)
        result = execute(sys.executable, "-c", source, OTELQUORUM_URL=daemon.url)
        assert result.stderr == ""
        [run] = eventually(lambda: daemon.request("GET", "/api/v1/runs").json()["runs"])
        return daemon.settled(run["run_id"])

    return run


def test_a_parent_that_is_killed_ends_incomplete(play):
    run = play("""
        with span("review"), span("a"):
            time.sleep(1)
            os.kill(os.getpid(), 9)
    """)
    assert (ending(run), statuses(run)) == (("incomplete", "deadline_expired"), {"a": "missing"})


@pytest.mark.parametrize(("retry", "status"), [("pass", "failed"), ("await work(0)", "covered")])
def test_a_cancelled_call_failed_and_work_in_its_handler_did_not(play, retry, status):
    run = play(f"""
        async def work(seconds):
            with span("a"):
                await asyncio.sleep(seconds)

        async def parent():
            with span("review"):
                task = asyncio.create_task(work(60))
                await asyncio.sleep(0.01)
                task.cancel()
                try:
                    await task
                except asyncio.CancelledError:
                    {retry}

        asyncio.run(parent())
    """)
    assert (statuses(run), run["claim"]) == ({"a": status}, "success")


def test_it_carries_the_callers_run_id_and_a_result(play):
    run = play("""
        with otelquorum.run_id("order-7"), span("review", attributes={"prompt": "x" * 10**8}):
            pass
        with otelquorum.run_id("order-7", resume=True), span("review"), span("a"):
            otelquorum.result({"refunded": 7}, check=True)
    """)
    assert (run["run_id"], run["state"], run["assurance"]) == ("order-7", "complete", "outcome")
    assert len(run["receipts"]) == 1
