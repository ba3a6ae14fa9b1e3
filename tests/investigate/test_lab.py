"""The lab's recordings, through the real daemon."""

import json

import promql_parser
import pytest

from lab.faults import FAULTS
from otelquorum.common.times import MINUTE, format_time
from tests.investigate.grammar import unparsed
from tests.investigate.reference_queries import QUESTIONS, ask_reference, matches_reference

WHY = "why is nothing reaching MongoDB?"
EXPECTED_TEXT = {
    "store-stopped": ("Shutting down on SIGTERM", "pipeline.md#The store is down"),
    "normalizer-stopped": ("Connection refused", "pipeline.md#The normalizer is down"),
    "invalid-payloads": ("Rejected a reading", "#The device gateway sends invalid readings"),
    "store-slow": ("longer than 250ms", "pipeline.md#The store is slow"),
    "mongodb-stopped": ("shutdown complete", "mongodb.md#MongoDB is down"),
}


def sources(report):
    return {report["facts"][key - 1]["source"] for key in report["hypotheses"][0]["support"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_graph_alone_finds_the_cause_and_each_backend_adds_to_it(recorded_lab, fault):
    lab = recorded_lab(fault)
    with lab.daemon() as bare:
        alone = lab.ask(bare, WHY)
    assert (alone["cause"], alone["model_calls"], sources(alone)) == (lab.cause, 0, {"graph"})
    assert 2 <= len(alone["hypotheses"]) <= 4
    # Only a node that is silent while it is fed closes on one source.
    assert alone["rounds"] == (1 if fault in ("store-stopped", "normalizer-stopped") else 3)
    assert "This rests on one source: graph." in alone["text"]

    report = lab.ask(lab.full, WHY)
    assert (report["cause"], report["model_calls"], report["team"]) == (lab.cause, 0, None)
    assert (report["rounds"], report["open"]) == (1, [])
    assert report["confidence"] > max(alone["confidence"], 0.7)
    assert len(sources(report)) >= 3
    assert EXPECTED_TEXT[fault][0] in report["text"]
    assert EXPECTED_TEXT[fault][1] in report["next_step"]
    for fact in (report["facts"][key - 1] for key in report["evidence"]):
        assert fact["query"] in report["text"]
        assert fact["link"] in report["text"]
    assert "secret" not in json.dumps(report) + lab.full.log

    assert unparsed("logql", lab.loki.queries) == []
    for fact in report["facts"]:
        assert fact["source"] != "metrics" or promql_parser.parse(fact["query"])


def test_a_healthy_lab_gets_no_cause(recorded_lab):
    lab = recorded_lab("healthy")
    for question in (WHY, "what is wrong?"):
        report = lab.ask(lab.full, question)
        assert (report["cause"], report["rounds"]) == (None, 3)
        assert {each["status"] for each in report["hypotheses"]} == {"unsupported"}
        assert report["answer"].startswith("No cause found")


@pytest.mark.parametrize("entry", QUESTIONS, ids=range(1, 21))
def test_a_plain_question_returns_the_data_of_its_reference(recorded_lab, entry):
    lab = recorded_lab(entry["fault"])
    report = ask_reference(lab, lab.full, entry)
    assert (report["cause"], report["hypotheses"], report["open"]) == (None, [], [])
    assert matches_reference(lab, entry, report["facts"][0]), report["facts"][0]["query"]
    assert report["facts"][0]["rows"] or report["facts"][0]["samples"]


def test_a_question_that_names_its_data_is_plain_unless_it_asks_why(recorded_lab):
    lab = recorded_lab("store-stopped")
    assert "Shutting down" in lab.ask(lab.full, "Tail the store's log.")["answer"]
    assert lab.ask(lab.full, "Why did the store's logs stop?")["cause"] == lab.cause


def test_a_query_for_other_data_does_not_count(recorded_lab):
    lab = recorded_lab("mongodb-stopped")
    [entry] = [each for each in QUESTIONS if each["question"].startswith("How many errors")]
    [logs] = ask_reference(lab, lab.full, entry)["facts"]
    metrics, _ = ask_reference(lab, lab.full, {"question": "How many errors has the store had?"})[
        "facts"
    ]
    assert (logs["source"], metrics["source"]) == ("logs", "metrics")
    assert not matches_reference(lab, entry, metrics)
    for old, new in [("store", "normalizer"), ("1m", "30s")]:
        assert not matches_reference(lab, entry, logs | {"query": logs["query"].replace(old, new)})


def test_with_no_spans_a_team_finds_the_first_of_the_silent_services(recorded_lab):
    lab = recorded_lab("normalizer-stopped")
    empty = f"sqlite:///{lab.folder}/empty.db"
    with lab.daemon(database=empty, **lab.settings("loki", "runbooks")) as daemon:
        report = lab.ask(daemon, WHY, start=format_time(lab.end - MINUTE))
    assert report["team"].startswith("a chain of silent nodes")
    assert report["cause"] == "service:normalizer"
    explained = {each["node"]: each["explained_by"] for each in report["hypotheses"]}
    assert explained["service:store"] == "service:normalizer"
    assert report["open"][0].startswith("The graph is empty")


def test_the_command_shows_progress_and_takes_an_alert(recorded_lab):
    lab = recorded_lab("store-stopped")
    end = f"--end={format_time(lab.end)}"
    result = lab.full.cli("investigate", *WHY.split(), end)
    assert result.stdout.startswith("Likely cause: service:store has been down since about")
    steps = [line.partition(":")[0] for line in result.stderr.splitlines()]
    assert steps == ["Discovered", "Triage", "Hypotheses", "Round 1"]

    alert = {"labels": {"alertname": "NoWrites", "service": "mongodb"}, "fingerprint": "1"}
    payload = {"version": "4", "alerts": [alert | {"startsAt": format_time(lab.end)}]}
    result = lab.full.cli("investigate", "--alert=-", "--json", end, stdin=json.dumps(payload))
    report = json.loads(result.stdout)
    assert (report["question"], report["cause"]) == ("Why did NoWrites fire?", "service:store")
    assert "about database:mongodb/telemetry" in report["progress"][1]
