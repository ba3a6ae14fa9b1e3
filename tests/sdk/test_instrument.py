"""`instrument()` in whole programs with plain OpenTelemetry spans."""

import re
import sys
import textwrap

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import StatusCode

import otelquorum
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

    def run(program, **environment):
        source = PRELUDE + textwrap.dedent(program)
        result = execute(sys.executable, "-c", source, OTELQUORUM_URL=daemon.url, **environment)
        assert not re.search("Traceback|otelquorum", result.stderr)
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


def test_long_results_arrive_whole_one_after_another(play):
    run = play("""
        result = '{"log": "%s", "error": "failed"}' % ("x" * 2**22)
        with span("review"):
            for _ in range(15):  # together, more than may wait at once
                with span("a", attributes={"output.value": result}):
                    pass
                assert otelquorum.flush(30)
    """)
    assert [receipt["status"] for receipt in run["receipts"]] == ["failed"] * 15


@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt"])
def test_an_interrupted_parent_claims_an_error(play, error):
    run = play(f"""
        with contextlib.suppress({error}), span("review"), span("a"):
            raise {error}
    """)
    assert (statuses(run), run["claim"]) == ({"a": "failed"}, "error")


def test_a_span_that_states_a_fact_states_none_until_it_ends(play):
    run = play("""
        ours = {"otelquorum.run.id": "r"}
        owed = '{"workflow": "w", "timeout": 2, "branches": [{"id": "b", "evidence": "span"}]}'
        parent = ours | {"otelquorum.manifest": owed, "otelquorum.parent": True}
        with span("job", attributes=parent):
            with span("work", attributes=ours | {"otelquorum.branch.id": "b"}):
                assert otelquorum.flush(30)
                os.kill(os.getpid(), 9)
    """)
    assert (ending(run), statuses(run)) == (("incomplete", "deadline_expired"), {"b": "missing"})


def test_a_long_list_of_items_is_not_shortened_as_a_prompt_is(play):
    run = play("""
        import json
        ours, items = {"otelquorum.run.id": "r"}, [f"source-{n}" for n in range(500)]
        each = {"id": "b", "each": True}
        owed = json.dumps({"workflow": "w", "timeout": 60, "branches": [each]})
        declared = {"otelquorum.branch.id": "b", "otelquorum.branch.items": json.dumps(items)}
        with span("job", attributes=ours | {"otelquorum.manifest": owed}) as job:
            with span("plan", attributes=ours | declared):
                job.set_attribute("otelquorum.parent", True)
    """)
    assert run["branches"][0]["items"]["total"] == 500


@pytest.mark.parametrize(("check", "status"), [(True, "covered"), (False, "failed")])
def test_the_apps_attribute_limits_cut_nothing_of_ours(play, check, status):
    program = f"""
        def many(prefix):
            return {{f"{{prefix}}{{n}}": n for n in range(130)}}

        with otelquorum.run_id("order-123456789"), span("review", attributes=many("a")) as parent:
            parent.set_attributes(many("b"))
            with span("a", attributes=many("c")) as branch:
                otelquorum.result(7, check={check})
                branch.set_attributes(many("d"))
                branch.set_status(trace.StatusCode.OK)
    """
    run = play(program, OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="8")
    assert (run["run_id"], statuses(run)) == ("order-123456789", {"a": status})
    assert [receipt["digest"] for receipt in run["receipts"]] == [otelquorum.digest(7)]


def test_a_failed_check_shows_on_a_span_that_has_no_room_for_attributes():
    tracer = TracerProvider(span_limits=SpanLimits(max_span_attributes=0)).get_tracer("agent")
    with tracer.start_as_current_span("a") as span:
        otelquorum.result(7, check=False)
    assert span.status.status_code is StatusCode.ERROR
