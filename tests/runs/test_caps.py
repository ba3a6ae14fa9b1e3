import random

import pytest

from otelquorum.otlp.decode_protobuf import decode
from otelquorum.runs import commands
from otelquorum.runs.config import ServiceCaps
from otelquorum.runs.counters import cardinality
from otelquorum.store.batch import IngestBatch
from tests.support import spans
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

ONE = manifest("a")


def dropped(timeline, cause, service="runaway"):
    return timeline.count("facts_dropped", cause, workflow=service)


def test_a_runaway_is_shed_alone_and_visibly(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(open_runs=3))
    for number in range(5):
        timeline.send(0, freeze(ONE), run_id=f"r{number}", service="runaway")
    timeline.send(0, freeze(ONE), run_id="other", service="calm")
    assert [row.run_id for row in timeline.rows()] == ["other", "r0", "r1", "r2"]
    assert (dropped(timeline, "open_runs"), dropped(timeline, "open_runs", "calm")) == (2, 0)
    assert timeline.count("open_runs", workflow="runaway") == 3

    assert timeline.send(60, receipt("a"), claim(), run_id="r0").verdict.state == "complete"
    assert timeline.send(60, freeze(ONE), run_id="r5", service="runaway").verdict.state == "waiting"
    timeline.until(901)
    assert timeline.count("open_runs", workflow="runaway") == 0


def test_a_cap_is_exact_within_one_batch(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(open_runs=100))
    facts = {f"r{number}": [freeze(ONE)] for number in range(150)}
    timeline.runs.record(IngestBatch(facts, services=dict.fromkeys(facts, "runaway")))
    assert timeline.count("open_runs", workflow="runaway") == 100
    assert dropped(timeline, "open_runs") == 50


def test_a_shed_failure_cannot_be_outvoted_until_a_person_says_so(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(open_runs=1))
    timeline.send(0, freeze(ONE), run_id="first")
    assert timeline.send(10, receipt("a", status="failed")) is None
    row = timeline.send(60, freeze(ONE), receipt("a"), claim(), service="another")
    assert (row.verdict.state, row.verdict.reason) == ("uncertain", "shed")
    doubt = timeline.record().facts[-1].id
    assert doubt in row.verdict.explanation
    timeline.runs.execute("r", commands.resolve("r", [doubt], "rerun", "lead", at(60)))
    assert timeline.until(200).verdict.state == "complete"


def test_receipts_are_capped_and_repeats_are_not_shed(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(receipts=4))
    timeline.send(10, freeze(ONE), receipt("a"), run_id="whole", service="runaway")
    timeline.send(10, freeze(ONE), receipt("a"), service="runaway")
    assert timeline.send(11, receipt("a", attempt=2)).verdict.reason == "shed"
    assert timeline.send(60, receipt("a"), claim(), run_id="whole").verdict.state == "complete"
    assert timeline.send(60, claim()).verdict.reason == "shed"
    assert dropped(timeline, "receipts") == 1
    assert timeline.count("open_facts", workflow="runaway") == 0


@pytest.mark.parametrize("seed", range(4))
def test_shedding_never_changes_a_verdict_except_into_doubt(timeline_with, seed):
    timeline, chance = timeline_with(caps=ServiceCaps(open_runs=1, receipts=4)), random.Random(seed)
    sent = [(f"r{n}", fact) for n in range(20) for fact in (freeze(ONE), receipt("a"), claim())]
    sent += [(f"r{n}", receipt("a", status="failed")) for n in range(0, 20, 2)]
    for run_id, fact in chance.sample(sent, len(sent)):
        timeline.send(60, fact, run_id=run_id, service=chance.choice("ab"))
    timeline.until(200)
    found = {(int(row.run_id[1:]) % 2, row.verdict.reason) for row in timeline.rows()}
    assert {"shed"} < {reason for _, reason in found}
    assert found <= {(0, "shed"), (1, "shed"), (0, "conflicting_receipts"), (1, "quorum_met")}


def test_a_policys_runs_are_under_their_services_cap(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(open_runs=2))
    timeline.adopt({"name": "review", "timeout": "1m", "branches": [{"id": "tests"}]})
    for number in range(1, 5):
        parent = spans.span({"otelquorum.open": True}, name="review", end=at(0))
        parent.trace_id = bytes([number] * 16)
        timeline.ingest(decode(spans.to_protobuf([parent], {"service.name": "runaway"})))
    assert (len(timeline.rows()), dropped(timeline, "open_runs")) == (2, 2)


def test_labels_are_capped_for_each_service_and_still_alarm(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(workflows=2, branches=3))
    for number in range(6):
        owed = manifest("a", "b", workflow=f"w{number}")
        timeline.send(60, freeze(owed), claim(), run_id=f"r{number}", service="runaway")
    timeline.send(60, freeze(), claim(), service="calm")
    timeline.until(100)
    gaps = {s[1:3]: n for s, n in timeline.counters().items() if s.metric == "uncovered_branches"}
    assert gaps == {
        **dict.fromkeys([("w0", "a"), ("w0", "b"), ("w1", "a"), ("w1", "(other)")], 1),
        **dict.fromkeys([("review", "tests"), ("review", "security")], 1),
        ("(other)", "(other)"): 4,
    }
    assert timeline.count("last_alarm_timestamp_seconds", "false_complete", "(other)", "(other)")
    assert timeline.row("r5").verdict.workflow == "w5"


def test_gauges_stay_right_when_a_cap_is_raised(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(workflows=1))
    for name in ("first", "second"):
        timeline.send(0, freeze(manifest(workflow=name)), run_id=name)
    timeline = timeline_with()
    timeline.send(60, claim(), run_id="second")
    gauges = {s[1::2]: n for s, n in timeline.counters().items() if s.metric == "runs" and n}
    assert gauges == {("first", "waiting"): 1, ("(other)", "false_complete"): 1}


def test_service_names_are_capped_too(timeline, monkeypatch):
    monkeypatch.setattr(cardinality, "MAX_SERVICES", 2)
    for name in "abcd":
        timeline.send(0, freeze(), run_id=name, service=name)
    open_runs = {s.workflow: n for s, n in timeline.counters().items() if s.metric == "open_runs"}
    assert open_runs == {"a": 1, "b": 1, "(other)": 2}


def test_a_caller_of_the_api_is_told_and_spans_are_counted(start):
    daemon = start(environment={"OTELQUORUM_LIMITS_OPEN_RUNS": "1"})
    daemon.post("manifests", run_id="a", manifest=ONE)
    assert "limits.open_runs" in daemon.post("manifests", 429, run_id="b", manifest=ONE)["detail"]
    daemon.post("claims", run_id="a", status="error")
    assert daemon.post("manifests", run_id="b", manifest=ONE)["state"] == "waiting"
    daemon.export(spans.freeze("c", ONE), spans.freeze("d", ONE))
    assert daemon.metric("facts_dropped_total", service="agent", cause="open_runs") == 1
    assert daemon.metric("open_runs") == 2


def test_runs_with_no_manifest_use_up_no_cap(timeline_with):
    timeline = timeline_with(caps=ServiceCaps(open_runs=3, receipts=5))
    for number in range(10):
        timeline.send(10, receipt("a"), run_id=f"wrong id {number}")
    for fact in (receipt("a"), freeze(ONE), claim()):
        timeline.send(60, fact)
    assert timeline.row().verdict.state == "complete"
