"""The policy's rules, on spans written for each. Times are seconds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_protobuf
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.segments import segments_of
from otelquorum.policy.core.stitch import facts_of
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.quorum.verdict import judge
from otelquorum.store.marks import LAST_SPAN_WITHOUT_POLICY
from tests.support import spans
from tests.support.agents import workflow
from tests.support.facts import at
from tests.support.helpers import outside_engine
from tests.support.traces import span, whole

REVIEW = {"name": "review", "timeout": 900, "branches": ["tests", "security"]}
COMPLETE, SKIPPED = ("complete", "quorum_met"), ("false_complete", "missing_required")
FAILED, PAUSED = ("incomplete", "required_failed"), ("waiting", "paused")
UNPLACED = ("uncertain", "unknown_ancestry")
PAUSES = {"final_result": '{"calls":[],"approvals":[{"tool_name":"security"}]}'}
THREAD = {"gen_ai.conversation.id": "chat-1"}
LANGCHAIN = "openinference.instrumentation.langchain"
OPENAI = "openinference.instrumentation.openai_agents"


@pytest.fixture
def ingest(timeline):
    timeline.adopt(REVIEW)

    def send(*sent, seconds=None, scope=""):
        seconds = max(timeline.seconds, 10) if seconds is None else seconds
        timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent, scope=scope)), seconds)
        return timeline.endings()

    return send


def test_a_branchs_name_with_no_parent_alerts_nobody(ingest):
    assert ingest(span("job/tests", failed=True), span("security"), span("job")) == []


def test_a_missing_ancestor_makes_the_run_uncertain_until_it_arrives(ingest, timeline):
    assert ingest(*whole(ran=["tests"]), span("review/turn/security")) == [UNPLACED]
    timeline.until(100)
    assert "'security'" in timeline.rows()[0].verdict.explanation
    assert ingest(span("review/turn")) == [COMPLETE]


def test_an_unplaced_failure_rules_out_complete_and_an_unplaced_success_does_not(ingest):
    assert ingest(*whole(), span("review#2/security")) == [COMPLETE]
    assert ingest(span("review#2/tests", 3, 4, failed=True)) == [UNPLACED]
    assert ingest(span("review#2", 2, 9)) == [COMPLETE, FAILED]


def test_the_nearest_parent_takes_a_branch_that_both_owe(ingest, timeline):
    timeline.adopt(REVIEW, {"name": "security", "timeout": 900, "branches": ["tests"]})
    sent = [
        span("review", 0, 10),
        span("review/security", 1, 5),
        span("review/security/tests", 2, 3),
    ]
    assert ingest(*sent) == [SKIPPED, COMPLETE]


def test_an_inner_span_of_the_parents_name_is_no_second_run(ingest, timeline):
    assert ingest(*whole("review/review", 1, 9)) == [COMPLETE]
    inner = timeline.rows()[0].run_id
    assert ingest(span("review", 0, 10, failed=True)) == [("incomplete", "parent_failed")]
    assert timeline.rows()[0].run_id != inner
    assert timeline.count("runs", "complete") == 0


def test_a_settled_run_keeps_its_id_and_is_counted_once(ingest, timeline):
    ingest(*whole("review/review", 1, 9))
    timeline.until(100)
    [before] = timeline.rows()
    assert ingest(span("review", 0, 100)) == [COMPLETE]
    timeline.until(200)
    assert (timeline.rows()[0].run_id, timeline.count("verdicts", "complete")) == (before.run_id, 1)


def test_a_failure_of_the_parents_name_inside_a_branch_is_not_the_parents(ingest):
    assert ingest(*whole(), span("review/tests/review", failed=True)) == [COMPLETE]


def test_an_overnight_pause_is_one_run_and_moves_no_alert(ingest, timeline):
    assert ingest(*whole(attributes=THREAD | PAUSES, ran=["tests"])) == [PAUSED]
    timeline.until(50_000)
    assert timeline.endings() == [PAUSED]
    assert ingest(*whole("review", 50_000, 50_010, THREAD, "u", ["security"]), seconds=50_010) == [
        COMPLETE
    ]
    timeline.until(60_000)
    [run] = timeline.rows()
    assert (run.counted, run.verdict.deadline) == ({("verdicts", "", "complete")}, at(900 + 49_990))


def test_an_abandoned_pause_ends_after_max_pause(ingest, timeline):
    ingest(*whole(attributes=THREAD | PAUSES, ran=["tests"]))
    timeline.until(86_400 + 900)
    assert timeline.endings() == [PAUSED]
    timeline.until(86_400 + 901)
    assert timeline.endings() == [("incomplete", "deadline_expired")]


def test_one_turns_work_does_not_cover_the_next_turns(ingest):
    second = whole("review", 20, 30, THREAD, "u", ["tests"])
    assert ingest(*whole(attributes=THREAD), *second, seconds=30) == [COMPLETE, SKIPPED]


def test_a_parent_that_resumes_its_own_pause_is_not_paused(ingest):
    def held(*given, **fields):
        made = span(*given, **fields)
        interrupt = span("x", attributes={"exception.type": "langgraph.errors.GraphInterrupt"})
        made.events.add(name="exception", attributes=interrupt.attributes)
        return made

    resume = {"input.value": '{"graph": null, "update": null, "resume": true}'}
    sent = [
        held("review/graph#1/ask"),
        span("review/graph#1"),
        span("review/graph#2", 3, 6, resume),
    ]
    sent += [span("review/graph#2/security", 4, 5), span("review", 0, 10)]
    assert ingest(*sent, scope=LANGCHAIN) == [SKIPPED]

    # With its input hidden, a new turn shows only in the ids of its steps.
    def turn(trace, start, step, make):
        metadata = {"metadata": f'{{"thread_id": 7, "langgraph_checkpoint_ns": "{step}"}}'}
        work = make("review/security", start + 1, start + 2, metadata, trace)
        return work, span("review", start, start + 9, metadata | {"session.id": trace}, trace)

    ingest(*turn("u", 20, "a", held), span("review/tests", 21, 22, trace="u"), seconds=30)
    assert ingest(*turn("v", 40, "b", span), seconds=50) == [SKIPPED, PAUSED, SKIPPED]
    assert ingest(*turn("w", 30, "a", span), seconds=50) == [SKIPPED, COMPLETE, SKIPPED]


def test_an_inner_workflow_that_settles_under_an_inherited_id_gives_it_back(ingest, timeline):
    timeline.adopt(REVIEW, {"name": "pipeline", "timeout": 900, "branches": ["review"]})
    named = {"otelquorum.run.id": "ci-7"}
    ingest(*whole("pipeline/review", 1, 9, named))
    assert ingest(span("pipeline", 0, 100, named), seconds=100) == [COMPLETE, COMPLETE]
    assert timeline.row("ci-7").verdict.workflow == "pipeline"


def test_a_chain_of_pauses_in_any_order(ingest):
    last = whole("review", 40, 50, THREAD, "v", ["security"])
    assert ingest(*last, seconds=50) == [SKIPPED]
    assert ingest(*whole("review", 20, 30, THREAD | PAUSES, "u", [])) == [SKIPPED]
    assert ingest(*whole("review", 0, 10, THREAD | PAUSES, "t", ["tests"])) == [COMPLETE]


def test_a_given_run_id_joins_a_pause_and_cannot_be_reused(ingest, timeline):
    named = {"otelquorum.run.id": "order/7"}
    ingest(*whole(attributes=named | PAUSES, ran=["tests"]))
    assert ingest(*whole("review", 20, 30, named, "u", ["security"]), seconds=30) == [COMPLETE]
    assert timeline.rows()[0].run_id == "order/7"
    again = whole("review", 40, 50, named, "v", [])
    assert ingest(*again, seconds=50) == [("uncertain", "run_id_reused")]


def test_a_parent_that_started_and_never_ended_expires(ingest, timeline):
    opened = {"otelquorum.open": True}
    sent = [
        span("review", 0, 0, opened),
        span("review/tests"),
        span("review/security", 1, 1, opened),
    ]
    assert ingest(*sent) == [("waiting", "awaiting_receipts")]
    timeline.until(901)
    assert timeline.endings() == [("incomplete", "deadline_expired")]
    assert ingest(*whole(end=950), seconds=950) == [COMPLETE]


def agent(path, start, end, **fields):
    name = path.rpartition("/")[2]
    return span(
        path, start, end, {"openinference.span.kind": "AGENT", "agent.name": name}, **fields
    )


def test_the_claim_moves_along_a_chain_of_handoffs(ingest, timeline):
    first = [
        agent("w/review", 0, 3),
        span("w/review/tests"),
        span("w/review/handoff to writer", 2, 3),
    ]
    assert ingest(*first, scope=OPENAI) == [("waiting", "awaiting_receipts")]
    second = [agent("w/writer", 3, 5), span("w/writer/handoff to security", 4, 5)]
    assert ingest(*second, scope=OPENAI) == [("waiting", "awaiting_receipts")]
    assert ingest(agent("w/security", 5, 9), scope=OPENAI) == [COMPLETE]
    assert timeline.rows()[0].verdict.claimed_at == at(9)


def test_a_tool_that_returns_nothing_was_not_held_if_its_agent_went_on(ingest):
    silent = {"openinference.span.kind": "TOOL", "tool.name": "security", "input.value": "{}"}
    sent = [agent("review", 0, 9), span("review/tests"), span("review/security", 1, 2, silent)]
    assert ingest(*sent, scope=OPENAI) == [PAUSED]
    assert ingest(span("review/turn", 3, 4), scope=OPENAI) == [COMPLETE]


@pytest.mark.parametrize(
    ("match", "name", "attributes", "is_covered"),
    [
        (None, "execute_tool a", {}, True),
        (None, "a.task", {"traceloop.span.kind": "task"}, True),
        (None, "x", {"openinference.span.kind": "TOOL", "tool.name": "a"}, True),
        (None, "tools/call a", {"mcp.method.name": "tools/call"}, True),
        (None, "A", {}, False),
        (None, "chat m", {"gen_ai.operation.name": "chat", "gen_ai.agent.name": "a"}, False),
        (None, "create_agent a", {"gen_ai.operation.name": "create_agent"}, False),
        (None, "step", {"traceloop.workflow.name": "a", "gen_ai.agent.name": "a"}, False),
        (["x", "execute_tool y"], "execute_tool y", {}, True),
        ({"name": "scan_*"}, "execute_tool scan_[1]?", {}, True),
        ({"span": "a?"}, "ab", {}, False),
        ({"attributes": {"code": 200, "ok": True}}, "x", {"code": "200", "ok": True}, True),
        ({"attributes": {"code": 200, "ok": True}}, "x", {"code": 200}, False),
        (
            {"span": "PUT", "attributes": {"url": "*/reports/*"}},
            "PUT",
            {"url": "h/reports/1"},
            True,
        ),
        (
            {"span": "PUT", "attributes": {"url": "*/reports/*"}},
            "GET",
            {"url": "h/reports/1"},
            False,
        ),
    ],
)
def test_what_a_branch_matches(match, name, attributes, is_covered):
    work = span("review/x", attributes=attributes)
    work.name = name
    workflow = REVIEW | {"branches": [{"id": "a", "match": match}]}
    [verdict] = verdicts([span("review", 0, 10), work], workflow)
    assert verdict.state == ("complete" if is_covered else "false_complete")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({}, "no_digest"),
        ({"otelquorum.receipt.digest": "d"}, "not_verified"),
        ({"otelquorum.receipt.digest": "d", "otelquorum.receipt.verified": "true"}, "quorum_met"),
        ({"otelquorum.receipt.digest": "d\0"}, "invalid_fact"),
    ],
)
def test_evidence_comes_from_the_branchs_own_spans(attributes, reason):
    sent = [*whole(ran=["a"]), span("review/a/a", attributes=attributes)]
    [verdict] = verdicts(sent, REVIEW | {"branches": [{"id": "a", "evidence": "receipt"}]})
    assert verdict.reason == reason


def test_an_edit_changes_no_run_that_is_under_way(ingest, timeline):
    ingest(span("review/tests"), *whole(attributes=THREAD | PAUSES, trace="p", ran=["tests"]))
    timeline.adopt(REVIEW | {"branches": ["docs"]})
    timeline.restart(20)
    resumed = whole("review", 20, 30, THREAD, "q", ["security"])
    new = whole("review", 21, 30, trace="n")
    assert ingest(*whole(ran=["security"]), *resumed, *new, seconds=30) == [
        COMPLETE,
        COMPLETE,
        SKIPPED,
    ]
    assert [len(row.verdict.branches) for row in timeline.rows()] == [2, 2, 1]


def test_a_parent_that_was_at_work_before_any_policy_is_not_judged(ingest, timeline):
    timeline.runs.set_marks({LAST_SPAN_WITHOUT_POLICY: at(5)})
    assert ingest(span("review", 0, 10), *whole("review", 6, 10, trace="u")) == [COMPLETE]


def test_observations_expire_and_a_replay_then_changes_nothing(ingest, timeline):
    def stored():
        with outside_engine(timeline.url).connect() as connection:
            tables = ("traces", "chunks", "segments")
            return [
                connection.exec_driver_sql(f"SELECT count(*) FROM {t}").scalar() for t in tables
            ]

    ingest(*whole(), span("GET", trace="web"))
    assert stored() == [1, 1, 1]
    timeline.until(3600)
    assert stored() == [1, 1, 1]
    timeline.until(2 * 86_400)
    assert stored() == [0, 0, 0]

    timeline.adopt(REVIEW | {"branches": ["docs"]})
    assert ingest(span("review", 0, 10)) == [COMPLETE]
    assert timeline.count("verdicts", "complete") == 1


def test_a_trace_past_the_limit_is_uncertain(ingest, monkeypatch):
    monkeypatch.setattr("otelquorum.policy.core.segments.MAX_TRACE_SPANS", 2)
    ingest(*whole()[:2])
    assert ingest(span("review/tests#2", 3, 4, failed=True), whole()[2]) == [UNPLACED]


def verdicts(sent, workflow=REVIEW):
    policy = Policy.model_validate({"workflows": [workflow]})
    matcher = Matcher([policy])
    batch = extract(decode_protobuf.decode(spans.to_protobuf(sent)), at(10), matcher).batch
    traces = dict(batch.fragments())
    derived = (segments_of(key.hex(), each, policy, 0, at(20)) for key, each in traces.items())
    found = [segment for each in derived for segment in each.segments]
    return [
        judge(facts_of([each], None, 0), at(20)) for each in sorted(found, key=lambda s: s.own_id)
    ]


def test_ancestry_of_any_depth():
    chain = [
        spans.span(span_id=(n + 1).to_bytes(8), parent_span_id=n.to_bytes(8), end=at(1))
        for n in range(20_000)
    ]
    for each, name in zip(chain, ["review", *["tests", "x"] * 9999, "security"], strict=True):
        each.name = name
    assert [verdict.state for verdict in verdicts(chain)] == ["complete"]


@st.composite
def tangles(draw):
    """Any parents at all: missing ones, later ones, and cycles."""
    size = draw(st.integers(1, 9))
    return [
        spans.span(
            name=draw(st.sampled_from(["review", "tests", "security", "turn"])),
            span_id=number.to_bytes(8),
            parent_span_id=draw(st.integers(0, size + 1)).to_bytes(8),
            start=at(draw(st.integers(0, 2))),
            end=at(3),
            failed=draw(st.integers(0, 6)) == 0,
        )
        for number in range(1, size + 1)
    ]


@given(tangles(), st.data())
def test_order_and_repeats_of_spans_never_matter(sent, data):
    repeats = data.draw(st.lists(st.sampled_from(sent), max_size=3))
    assert verdicts(data.draw(st.permutations(sent + repeats))) == verdicts(sent)


@given(tangles())
def test_no_two_runs_are_complete_on_one_spans_work(sent):
    complete = sum(verdict.state == "complete" for verdict in verdicts(sent))
    assert complete <= sum(each.name == "security" and not each.status.code for each in sent)


def test_a_failure_that_is_returned_as_data_is_a_failure(ingest):
    returned = span("review/security", attributes={"error.type": "tool_error"})
    assert ingest(returned, *whole(ran=["tests"])) == [FAILED]


@pytest.mark.parametrize("time", [0, 2**64 - 1])
@pytest.mark.parametrize(
    ("field", "state"),
    [("start_time_unix_nano", "waiting"), ("end_time_unix_nano", "uncertain")],
)
def test_a_parents_impossible_time_sets_no_deadline(ingest, timeline, field, state, time):
    parent = span("review", 0, 10, PAUSES)
    setattr(parent, field, time)
    ingest(parent)
    [run] = timeline.rows()
    assert run.verdict.state == state
    assert at(0) <= run.verdict.frozen_at <= at(10)


def test_the_way_to_a_slow_branch_is_kept_for_as_long_as_its_run_may_last(ingest, timeline):
    timeline.adopt(workflow("train", timeout="4h"))
    ingest(span("review/enqueue", 0, 1), span("GET", trace="web"), seconds=1)
    timeline.sweep(3600)
    timeline.until(3 * 3600)
    with outside_engine(timeline.url).connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM traces").scalar() == 1
    assert ingest(span("review/enqueue/train", 1, 10_000), span("review", 0, 10_800)) == [COMPLETE]


@pytest.mark.parametrize("hours", [26, 20 * 24])
def test_an_approval_after_any_time_continues_its_run_and_alerts_nobody(ingest, timeline, hours):
    ingest(*whole(attributes=THREAD | PAUSES, ran=["tests"]))
    then = hours * 3600
    opened = span("review", then, then, THREAD | {"otelquorum.open": True}, "q")
    ingest(opened, seconds=then)
    assert ingest(
        *whole("review", then, then + 100, THREAD, "q", ["security"]), seconds=then + 100
    ) == [COMPLETE]
    timeline.until(then + 1000)
    assert timeline.count("missed_runs", "deadline_expired") == 0
