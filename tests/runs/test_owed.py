"""What a policy's run owes before its parent has ended."""

import hashlib
import json
import os

import pytest

from otelquorum.common.errors import Invalid, NotFound
from otelquorum.otlp import decode_json
from otelquorum.quorum.states import DEFAULT_TOLERANCES
from otelquorum.runs.owed import OwedQueries
from tests.support import facts, spans
from tests.support.captures import TELLING, WORKFLOW, body_of, span_in
from tests.support.facts import at
from tests.support.helpers import manifest
from tests.support.timeline import Timeline
from tests.support.traces import span, whole

REVIEW = {"name": "review", "timeout": "10m", "branches": ["tests", "security"]}
OPEN = {"otelquorum.open": True}
BOTH = {"tests": "missing", "security": "missing"}


@pytest.fixture
def timeline(tmp_path):
    made = Timeline(f"sqlite:///{tmp_path}/otelquorum.db")
    made.adopt(REVIEW)
    yield made
    made.database.close()


def ask(timeline, workflow="review", inside=None, trace_id=None):
    trace_id = trace_id or hashlib.sha256(b"t").hexdigest()[:32]
    span_id = inside and span(inside).span_id
    with timeline.database.read() as stored:
        queries = OwedQueries(DEFAULT_TOLERANCES)
        return queries.of_trace(stored, trace_id, workflow, span_id, at(timeline.seconds))


def gaps(*arguments, **options):
    return dict(ask(*arguments, **options).gaps)


def test_gaps_close_as_spans_arrive_and_asking_makes_no_run(timeline):
    assert gaps(timeline) == BOTH
    timeline.export(span("review/step/tests", failed=True), seconds=3)
    assert gaps(timeline) == {"tests": "failed", "security": "missing"}
    assert str(ask(timeline)).startswith(
        "You have not finished: 'tests' failed, and 'security' did not run."
    )
    timeline.export(
        span("review/step"), span("review/tests", 3, 4), span("review/security"), seconds=5
    )
    assert not ask(timeline)
    assert timeline.rows() == []
    timeline.export(span("review", 0, 5))
    assert (bool(ask(timeline)), ask(timeline).run_id) == (False, timeline.rows()[0].run_id)


@pytest.mark.parametrize("is_long", [False, True])
def test_an_earlier_turn_of_the_trace_covers_nothing(timeline, is_long, monkeypatch):
    if is_long:
        monkeypatch.setattr("otelquorum.policy.state.derive.ALWAYS_LONG", 0)
    timeline.export(*whole("chat/review#1"), span("chat/security", 3, 4), seconds=10)
    assert gaps(timeline) == BOTH
    assert gaps(timeline, inside="chat") == {}  # the caller started that turn, and asks after it
    timeline.export(
        span("chat/review#2/step/tests", 11, 12), span("chat/review#2/step", 11, 12), seconds=12
    )
    assert gaps(timeline) == gaps(timeline, inside="chat") == {"security": "missing"}


def test_the_callers_span_tells_apart_open_runs_of_one_trace(timeline):
    opened = [span(f"chat/review#{n}", n, n, OPEN) for n in (1, 2)]
    timeline.export(
        *opened, span("chat/review#1/tests", 3, 4), span("chat/review#1/step"), seconds=5
    )
    assert gaps(timeline, None, "chat/review#1/step") == {"security": "missing"}
    assert gaps(timeline, None, "chat/review#2") == BOTH


def test_conditions_order_and_groups_apply(timeline):
    branches = [{"id": "edit", "required": False}, "a", "b"]
    branches.append({"id": "tests", "required_if": "edit", "after": "edit"})
    timeline.adopt(REVIEW | {"branches": branches, "groups": [{"of": ["a", "b"]}]})
    assert gaps(timeline) == {"a": "missing", "b": "missing"}
    timeline.export(span("review/a"), span("review/tests"), span("review/edit", 3, 4), seconds=5)
    assert gaps(timeline) == {"tests": "stale"}
    assert "did not run again after the last 'edit'. Do" in str(ask(timeline))


def test_an_edit_of_the_policy_does_not_change_a_run_in_progress(timeline):
    timeline.export(span("review/tests"), seconds=3)
    timeline.adopt(REVIEW | {"branches": ["tests", "docs"]})
    assert gaps(timeline) == {"security": "missing"}


@pytest.mark.parametrize(("marked", "more"), [("review", OPEN), ("review/tests", {})])
def test_a_repair_turn_owes_only_what_the_run_lacked(timeline, marked, more):
    timeline.export(*whole(trace="first", ran=["tests"]), seconds=10)
    resumes = {"otelquorum.run.id": timeline.rows()[0].run_id, "otelquorum.resume": True}
    timeline.export(span(marked, 20, 20, resumes | more), seconds=20)
    assert gaps(timeline) == {"security": "missing"}
    assert ask(timeline).run_id == timeline.rows()[0].run_id


def test_a_repair_turn_that_asks_at_once_is_not_told_to_redo_finished_work(start, tmp_path):
    (tmp_path / "policy.yaml").write_text(json.dumps({"workflows": [REVIEW]}))
    daemon = start(config=tmp_path / "policy.yaml")
    for number in range(5):
        named = {"otelquorum.run.id": f"r{number}"}
        parent = spans.span(named, name="review", trace_id=os.urandom(16))
        done = spans.span(name="tests", trace_id=parent.trace_id, parent_span_id=parent.span_id)
        marked = named | OPEN | {"otelquorum.resume": True}
        turn = spans.span(marked, name="review", trace_id=os.urandom(16))
        daemon.send_grpc(spans.to_protobuf([done, parent, turn]))
        owed = daemon.request("GET", f"/api/v1/owed?trace_id={turn.trace_id.hex()}").json()
        assert [gap["id"] for gap in owed["gaps"]] == ["security"]


def test_a_stated_run_is_found_by_its_trace_and_declined_work_is_not_owed(timeline):
    owed = manifest({"id": "send", "approval": True}, workflow="billing")
    timeline.export(spans.freeze("r", owed, end=at(0)))
    assert gaps(timeline, None, trace_id=spans.TRACE_ID.hex()) == {"send": "missing"}
    timeline.send(40, facts.decline("send"))
    assert gaps(timeline, "billing", trace_id=spans.TRACE_ID.hex()) == {}


def test_an_unknown_or_ambiguous_workflow_is_an_error(timeline):
    with pytest.raises(NotFound, match="the nearest is 'review'"):
        ask(timeline, "reveiw")
    timeline.adopt(REVIEW, REVIEW | {"name": "other"})
    with pytest.raises(Invalid, match="name it"):
        ask(timeline, None)


def test_every_captured_stack_owes_what_it_skipped_before_its_last_spans(timeline):
    """Sends each run's spans, without its parent's and those above it."""
    timeline.adopt(WORKFLOW)
    found, expected = {}, {}
    for capture in (each for each in TELLING if each.scenario in ("ok", "skipped")):
        entries = capture.spans(at(-100), 1)
        by_id, held = {span_in(entry)["spanId"]: span_in(entry) for entry in entries}, set()
        parents = [each for each in by_id.values() if "release_review" in each["name"]]
        parents = parents or [each for each in by_id.values() if not each.get("parentSpanId")]
        for key in (each["spanId"] for each in parents):
            while key in by_id:
                held.add(key)
                key = by_id[key].get("parentSpanId")
        parent = max(parents, key=lambda each: int(each["endTimeUnixNano"]))
        timeline.ingest(
            decode_json.decode(body_of([e for e in entries if span_in(e)["spanId"] not in held]))
        )
        found[str(capture)] = gaps(timeline, WORKFLOW["name"], trace_id=parent["traceId"])
        expected[str(capture)] = (
            {"security_review": "missing"} if capture.scenario == "skipped" else {}
        )
    assert len(found) > 40
    assert found == expected
