"""Spans that are beside their parent, outlive it, or never get one."""

import pytest

from otelquorum.otlp import decode_protobuf
from otelquorum.quorum.facts import Sighting
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    EXPIRED,
    FAILED,
    SKIPPED,
    STOPPED,
    agent,
    chat,
    endings,
    explanation,
    loop,
    tool,
    verdicts,
    workflow,
)
from tests.support.facts import at
from tests.support.traces import span

REQUEST, PARENT = span("request", 0, 101, kind=2), agent("request/review")
UNPLACED, WAITING = ("uncertain", "unknown_ancestry"), ("waiting", "awaiting_receipts")
TWO, STREAMS = workflow("tests", "docs"), workflow(streams=True)
LATER = 2000  # than every timeout


@pytest.fixture
def ingest(timeline):
    def send(*sent, seconds=None, resource=None):
        timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent, resource)), seconds)
        return timeline.endings()

    return send


@pytest.mark.parametrize("root", [[REQUEST], []], ids=["with its root", "root filtered"])
def test_a_stray_call_belongs_to_the_only_run_that_can_own_it(root):
    assert endings([*root, PARENT, tool("request/tests")], now=LATER) == [COMPLETE]
    assert endings([*root, PARENT, tool("request/tests", failed=True)]) == [FAILED]
    assert endings([*root, PARENT, *loop([("tests", "ok")], parent="request")]) == [COMPLETE]
    cut = chat("request/chat", 5, finish="length")
    assert endings([*root, PARENT, tool("request/tests"), cut]) == [STOPPED]


def test_a_side_call_of_a_model_is_not_the_agents_last():
    own = [tool("request/review/tests"), chat("request/review/chat", 3, finish="stop")]
    assert endings([REQUEST, PARENT, *own, chat("request/title", 9, finish="length")]) == [COMPLETE]


@pytest.mark.parametrize("other", [agent("request/review#2"), agent("request/support")])
def test_a_stray_that_another_agent_could_own_is_named(other):
    stray = tool("request/tests")
    for verdict in verdicts([REQUEST, PARENT, other, stray]):
        assert (verdict.state, verdict.reason) == UNPLACED
        assert stray.span_id.hex() in verdict.explanation


@pytest.mark.parametrize(
    "elsewhere",
    [
        [tool("request/tests", 150, 151)],
        [tool("request/tests", more={"gen_ai.agent.name": "support"})],
        [tool("request/support/tests"), agent("request/support")],
        [tool("request/cleanup/tests"), span("request/cleanup")],
    ],
)
def test_a_span_that_is_not_the_runs_is_named_and_covers_nothing(elsewhere):
    sent = [REQUEST, PARENT, *elsewhere]
    assert endings(sent) == [SKIPPED]
    assert (
        f"'tests' ran only outside the parent, as span {elsewhere[0].span_id.hex()}"
        in explanation(sent)
    )


def test_an_outer_agents_own_tool_is_not_its_sub_agents():
    assert endings([agent("lead"), agent("lead/review"), tool("lead/tests")]) == [SKIPPED]


def test_another_runs_call_is_no_stray():
    sent = [REQUEST, PARENT, agent("request/review#2", 1), tool("request/review#2/tests")]
    assert "'tests' never reported" in verdicts(sent)[0].explanation


def test_a_stray_is_taken_back_when_a_second_owner_arrives_after_settling(ingest, timeline):
    timeline.adopt(workflow())
    assert ingest(tool("request/tests"), PARENT, seconds=100) == [COMPLETE]
    timeline.until(300)
    assert ingest(agent("request/review#2", 0, 300)) == [UNPLACED, UNPLACED]


def test_a_call_that_began_a_trace_of_its_own_is_named(ingest, timeline):
    timeline.adopt(workflow())
    ingest(tool("tests", trace="other service"), seconds=3, resource={"service.name": "ci"})
    ingest(lost := tool("tests", 3, 4, trace="lost"), seconds=5)
    assert ingest(agent(), agent(start=50, trace="later"), seconds=100) == [SKIPPED, SKIPPED]
    first, second = (row.verdict for row in timeline.rows())
    assert f"began trace {lost.trace_id.hex()}" in first.explanation
    assert (len(first.trace_ids), "never reported" in second.explanation) == (1, True)
    assert (
        sum(isinstance(f, Sighting) for f in timeline.record(timeline.rows()[0].run_id).facts) == 1
    )


def test_a_branch_that_outlives_its_parent_needs_streams():
    sent = [agent(end=1), agent("review/writer", 0.5, 60), tool("review/writer/tests", 20, 30)]
    assert endings(sent) == [("false_complete", "finished_after_claim")]
    [verdict] = verdicts(sent, STREAMS)
    assert (verdict.state, verdict.claimed_at) == ("complete", at(60))
    assert endings(sent[:2], STREAMS) == [SKIPPED]


def test_a_slow_stream_pages_nobody(ingest, timeline):
    timeline.adopt(STREAMS)
    assert ingest(agent(end=1), seconds=1) == [WAITING]
    assert ingest(chat("review/chat", 99, finish="tool_calls"), seconds=100) == [WAITING]
    assert ingest(tool("review/lookup", 101, 200), seconds=200) == [WAITING]
    assert ingest(chat("review/chat#2", 299, finish="tool_calls"), seconds=300) == [WAITING]
    ingest(tool("review/tests", 301, 400), seconds=400)
    assert ingest(chat("review/chat#3", 401, finish="stop"), seconds=402) == [COMPLETE]
    timeline.until(LATER)
    assert timeline.rows()[0].counted == {("verdicts", "", "complete")}


def test_a_stream_that_answers_without_a_branch_is_false_at_once(ingest, timeline):
    timeline.adopt(STREAMS)
    assert ingest(agent(end=1), chat("review/chat", 5, finish="stop"), seconds=6) == [SKIPPED]


def test_a_stream_that_shows_no_end_is_judged_at_its_timeout(ingest, timeline):
    timeline.adopt(STREAMS)
    ingest(agent(end=1), seconds=1)
    timeline.until(LATER)
    assert timeline.endings() == [SKIPPED]
    assert timeline.count("missed_runs", "deadline_expired") == 0


@pytest.mark.parametrize(
    "orphans",
    [
        [tool("review/tests")],
        [span("review/tests")],
        [tool("review/tests"), tool("review/docs")],
        loop([("tests", "")])[:1],
        [chat("review/chat", 0, more={"gen_ai.agent.name": "review"})],
        [
            span("review/step 1", 0, 3),
            tool("review/step 1/tests"),
            tool("review/step 2/docs", 4, 5),
        ],
    ],
)
def test_a_killed_parent_is_incomplete_once_its_timeout_passes(ingest, timeline, orphans):
    timeline.adopt(TWO)
    ingest(*orphans, seconds=10)
    timeline.restart(20)
    timeline.until(899)
    assert timeline.endings() == []
    timeline.until(LATER)
    assert timeline.endings() == [EXPIRED]
    assert timeline.count("missed_runs", "deadline_expired") == 1
    assert "never arrived" in timeline.rows()[0].verdict.explanation


@pytest.mark.parametrize(
    "sent",
    [
        [agent("request/support"), tool("request/support/tests")],
        [span("request/support", 0, 9), tool("request/support/tests")],
        [agent("request/support"), tool("request/tests")],
        [tool("support/tests", more={"gen_ai.agent.name": "support"})],
        [tool("caller/tests", kind=2)],
        [tool("caller/tests", flags=0x300)],
        [span("caller/POST", 0, 9, kind=2), tool("caller/POST/tests")],
        [tool("review/lookup")],
    ],
)
def test_orphans_that_may_be_somebody_elses_make_no_run(sent):
    assert endings(sent, now=LATER) == []


def test_a_filtered_root_makes_no_second_run():
    sent = [PARENT, tool("request/review/tests"), tool("request/tests", 150, 151)]
    assert endings(sent, now=LATER) == [COMPLETE]


def test_orphans_must_identify_one_workflow():
    audit = workflow("tests", "lint", name="audit")
    assert endings([tool("x/tests")], TWO, audit, now=LATER) == []
    for more in (tool("x/lint"), chat("x/chat", 0, more={"gen_ai.agent.name": "audit"})):
        [verdict] = verdicts([tool("x/tests"), more], TWO, audit, now=LATER)
        assert verdict.workflow == "audit"


def test_orphans_outside_a_workflows_scope_make_no_run(ingest, timeline):
    timeline.adopt(TWO | {"resource": {"deployment.environment.name": "prod"}})
    for name in ("staging", "prod"):
        ingest(
            tool("review/tests", trace=name),
            resource={"deployment.environment.name": name},
            seconds=5,
        )
    timeline.until(LATER)
    assert timeline.endings() == [EXPIRED]


@pytest.mark.parametrize("path", ["review", "review/step 1"])
def test_a_parent_that_was_only_slow_heals_its_run(ingest, timeline, path):
    timeline.adopt(workflow())
    ingest(tool(f"{path}/tests"), seconds=5)
    timeline.until(LATER)
    [presumed] = timeline.rows()
    assert ingest(span("review/step 1", 0, LATER), agent(end=LATER)) == [COMPLETE]
    assert ingest(tool("review/tests#2", 7, 8)) == [COMPLETE]
    assert timeline.rows()[0].run_id == presumed.run_id


def test_a_presumed_run_is_withdrawn_if_its_parent_was_another_agent(ingest, timeline):
    timeline.adopt(workflow())
    ingest(tool("support/tests"), seconds=5)
    timeline.until(LATER)
    assert timeline.count("unacknowledged_runs", "incomplete") == 1
    assert ingest(agent("support", 0, LATER)) == []
    assert timeline.count("unacknowledged_runs", "incomplete") == 0


NAMING = {"gen_ai.agent.name": "review"}


def test_orphans_that_name_their_agent_are_found_below_other_spans_and_beside_inner_runs():
    failed = tool("review/phase/tests", more=NAMING, failed=True)
    assert endings([span("review/phase", 1, 3), failed], now=LATER) == [FAILED]
    inner = [agent("review/docs", 1, 3), tool("review/docs/lint"), tool("review/tests", 4, 5)]
    outer, _ = sorted(
        verdicts(inner, TWO, workflow("lint", name="docs"), now=LATER),
        key=lambda v: v.workflow != "review",
    )
    assert (outer.reason, [b.status for b in outer.branches]) == (
        "deadline_expired",
        ["covered"] * 2,
    )


def test_two_killed_parents_do_not_cover_for_each_other():
    sent = [tool("review#1/tests", failed=True), tool("review#2/tests", 10, 12)]
    assert endings(sent, now=LATER) == [FAILED, EXPIRED]


def test_a_database_request_of_a_branchs_name_makes_no_run():
    assert endings([span("request/tests", kind=3)], now=LATER) == []


def test_a_stream_has_not_ended_with_a_model_call_that_shows_nothing():
    assert endings([agent(end=1), chat("review/chat", 5)], STREAMS) == [WAITING]


@pytest.mark.parametrize("child", [span, lambda path: chat(path, 3)], ids=["plain", "model"])
def test_a_hole_in_the_trace_is_no_false_completion(child):
    sent = [agent(), tool("review/tests"), child("review/docs/inner")]
    [verdict] = verdicts(sent, TWO)
    assert (verdict.state, verdict.reason, verdict.alarming) == (*UNPLACED, False)
    assert "lacks a span whose children did arrive" in verdict.explanation
    assert endings([*sent, span("review/docs")], TWO) == [COMPLETE]
    assert endings([*sent[:2], child("review/x/inner"), span("review/x")], TWO) == [SKIPPED]

    sent[1] = tool("review/tests", failed=True)
    assert [each.alarming for each in verdicts(sent, TWO)] == [True]


def test_spans_of_a_caller_that_is_not_traced_are_no_hole():
    sent = [PARENT, span("gateway/auth"), span("request/log")]
    assert endings(sent) == [SKIPPED]
