"""Fan-outs, scopes, shadow mode and schedules under a policy, with the default settings."""

import pytest

from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.store.marks import LAST_MATCH
from tests.support import spans
from tests.support.captures import WORKFLOW, Capture, body_of
from tests.support.facts import at, freeze, pause
from tests.support.helpers import manifest
from tests.support.traces import span, whole

REVIEW = {"name": "review", "timeout": 900, "branches": ["tests", "security"]}
NIGHTLY = REVIEW | {"expect": {"every": "24h", "grace": "30m"}}
DAY, GRACE = 86_400, 1800
COMPLETE, MISSED = ("complete", "quorum_met"), ("incomplete", "never_started")


@pytest.fixture
def ingest(timeline):
    def send(*sent, seconds=10, resource=None):
        timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent, resource)), seconds)
        return timeline.rows()[-1].verdict if timeline.rows() else None

    return send


def fetch(path, item, **fields):
    return span(f"review/{path}", attributes={"source.id": item}, **fields)


def test_each_value_of_the_attribute_is_an_item(ingest, timeline):
    timeline.adopt(REVIEW | {"branches": [{"id": "fetch", "each": "source.id"}]})
    url = "https://example.com/\0" + "x" * 500
    verdict = ingest(
        span("review", 0, 10),
        *(fetch("fetch#1", 7), fetch("fetch#2", url + "a"), fetch("fetch#3", url + "b")),
        *(span("review/fetch#4"), fetch("fetch#4/fetch", "inner")),
        *(span("review/fetch#5"), fetch("fetch#5/fetch#a", "a"), fetch("fetch#5/fetch#b", "b")),
    )
    assert (verdict.state, verdict.branches[0].items.covered) == ("complete", 6)

    verdict = ingest(span("review/fetch#6", 1, 1, {"source.id": "hung", "otelquorum.open": True}))
    assert (verdict.state, "lacking 'hung'" in verdict.explanation) == ("false_complete", True)


def test_a_span_without_the_attribute_covers_nothing(ingest, timeline):
    timeline.adopt(REVIEW | {"branches": [{"id": "fetch", "each": "source.id"}]})
    verdict = ingest(*whole(ran=["fetch"]))
    assert verdict.state == "false_complete"
    assert "without the attribute 'source.id' covers nothing" in verdict.explanation


def test_an_unplaced_step_that_would_make_a_guard_due_is_a_doubt(ingest, timeline):
    guard = {"id": "fraud", "required_if": "refund"}
    timeline.adopt(REVIEW | {"branches": ["tests", guard, {"id": "refund", "required": False}]})
    assert ingest(*whole(ran=["tests"]), span("review/turn/refund")).reason == "unknown_ancestry"
    assert ingest(span("review/turn")).reason == "missing_required"


def test_a_frameworks_own_refusal_declines_a_branch_that_needs_approval(timeline):
    timeline.adopt(WORKFLOW | {"branches": ["tests", {"id": "security_review", "approval": True}]})
    timeline.ingest(decode_json.decode(body_of(Capture("pydantic_ai", "denied").spans(at(0)))), 1)
    timeline.until(100)
    assert timeline.endings() == [("incomplete", "declined")]
    assert timeline.rows()[0].counted == {("verdicts", "", "incomplete")}


def test_a_reported_pause_puts_right_a_framework_whose_pause_leaves_no_sign(ingest, timeline):
    timeline.adopt(REVIEW)
    named = {"otelquorum.run.id": "r"}
    assert ingest(*whole(attributes=named, ran=["tests"])).state == "false_complete"
    timeline.send(11, pause(11))
    timeline.until(50_000)
    resumed = whole(
        "review", 50_000, 50_010, named | {"otelquorum.resume": True}, "u", ["security"]
    )
    ingest(*resumed, seconds=50_010)
    timeline.until(60_000)
    assert [row.counted for row in timeline.rows()] == [{("verdicts", "", "complete")}]


def test_the_narrowest_scope_takes_a_parent_and_shadow_alerts_nobody(ingest, timeline):
    staging = {"resource": {"deployment.environment.name": "staging*"}, "mode": "shadow"}
    timeline.adopt(
        REVIEW | {"resource": {"service.name": "agent"}},
        REVIEW | staging | {"resource": {"service.name": "agent", **staging["resource"]}},
    )
    assert ingest(span("review"), resource={"service.name": "another team's"}) is None

    verdict = ingest(
        span("review", trace="s"), resource={"deployment.environment.name": "staging-2"}
    )
    assert (verdict.state, verdict.mode) == ("false_complete", "shadow")
    timeline.until(100)
    counted = {s.metric for s, n in timeline.counters().items() if n and s.workflow}
    assert counted == {"runs", "shadow_verdicts"}

    ingest(
        *whole(start=100, end=110, trace="p")[:2], seconds=110, resource={"service.name": "worker"}
    )
    verdict = ingest(span("review", 100, 110, trace="p"), seconds=110)
    assert (verdict.state, verdict.mode) == ("complete", "alert")


def test_each_missed_turn_is_a_run_and_a_restart_keeps_the_schedule(ingest, timeline):
    timeline.adopt(NIGHTLY)
    ingest(*whole(start=100, end=110), seconds=110)
    timeline.restart(DAY)
    timeline.until(100 + DAY + GRACE - 1)
    assert timeline.endings() == [COMPLETE]
    timeline.until(100 + 2 * DAY + GRACE + 20)
    assert timeline.endings() == [COMPLETE, MISSED, MISSED]
    assert timeline.count("missed_runs", "never_started") == 2
    assert timeline.count("unacknowledged_runs", "incomplete") == 2


def test_a_job_that_is_on_time_is_never_missed_however_it_reports(ingest, timeline):
    timeline.adopt(NIGHTLY)
    ingest(*whole(start=DAY, end=DAY + 10), seconds=DAY + 10)
    timeline.send(2 * DAY + GRACE - 1, freeze(manifest(), 2 * DAY + GRACE - 1))
    timeline.until(3 * DAY)
    assert MISSED not in timeline.endings()


def test_a_run_whose_spans_were_queued_in_an_outage_was_not_missed(ingest, timeline):
    timeline.adopt(NIGHTLY)
    timeline.restart(DAY + 2 * GRACE)
    timeline.until(DAY + 2 * GRACE + 1)
    assert timeline.endings() == [MISSED]
    ingest(*whole(start=DAY, end=DAY + 10), seconds=DAY + 2 * GRACE + 30)
    timeline.until(2 * DAY)
    assert (timeline.endings(), timeline.count("missed_runs", "never_started")) == ([COMPLETE], 0)


def test_a_long_run_that_has_shown_a_branch_has_started(timeline):
    timeline.adopt(NIGHTLY)
    timeline.runs.set_marks({f"{LAST_MATCH}=tests": at(DAY + 5)})
    timeline.until(DAY + GRACE + 899)
    assert timeline.endings() == []
    timeline.until(DAY + GRACE + 901)
    assert timeline.endings() == [MISSED]


def test_a_workflow_that_is_removed_is_no_longer_expected(timeline):
    timeline.adopt(NIGHTLY)
    timeline.adopt(REVIEW)
    timeline.until(3 * DAY)
    assert timeline.endings() == []
