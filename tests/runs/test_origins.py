"""Staging and production report to one daemon, with the same workflows and even run ids."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.quorum.facts import Origin
from otelquorum.quorum.verdict import judge
from otelquorum.runs.commands import acknowledgement
from otelquorum.runs.counters.cardinality import MAX_LABEL_SETS
from tests.support import spans
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import ending, eventually, execute, manifest
from tests.support.traces import whole

PROD, STAGING = Origin("bot", "prod"), Origin("bot", "staging")
BOTH = ("tests", "security")


def story(origin, ran=BOTH, start=0, end=60, status="success", owed=None):
    sent = {"origin": origin, "trace_id": repr(origin).encode().hex()}
    facts = [freeze(owed, start, **sent), *(receipt(name, start + 10, **sent) for name in ran)]
    return [*facts, claim(end, status=status, **sent)] if end else facts


A, B = Origin("a"), Origin("b")
CASES = {
    "production skips": (story(STAGING) + story(PROD, ["tests"]), "missing_required"),
    "both are good": (story(STAGING) + story(PROD), "quorum_met"),
    "both are good, an hour apart": (story(STAGING) + story(PROD, BOTH, 3600, 3660), "quorum_met"),
    "production has not ended": (story(STAGING) + story(PROD, [], 3600, None), "awaiting_receipts"),
    "each owes its own": (story(STAGING, ["a"], owed=manifest("a")) + story(PROD), "quorum_met"),
    "two services, no environment": (story(A) + story(B, ["tests"], 1, 70), "missing_required"),
    "a takeover": (story(A, ["tests"], 0, 20, "error") + story(B, ["security"], 30), "quorum_met"),
    "a worker in staging": (
        [*story(PROD, ["tests"]), receipt("security", origin=STAGING)],
        "missing_required",
    ),
    "a worker that names no environment": (
        [*story(PROD, ["tests"]), receipt("security", origin=A)],
        "quorum_met",
    ),
    "another spelling": (
        [*story(PROD, ["tests"]), receipt("security", origin=Origin("a", "Production"))],
        "quorum_met",
    ),
    "a shared service in the parent's trace": (
        [
            *story(PROD, ["tests"]),
            receipt("security", origin=Origin("a", "tools"), trace_id=story(PROD)[0].trace_id),
        ],
        "quorum_met",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_worked_case(name):
    facts, reason = CASES[name]
    assert judge(facts, at(3700)).reason == reason


@given(st.sampled_from(list(CASES)), st.data())
def test_order_and_repeats_never_matter(name, data):
    facts = CASES[name][0]
    assert judge(data.draw(st.permutations(facts * 2)), at(3700)) == judge(facts, at(3700))


def test_the_explanation_names_the_origin():
    assert "for that of 'bot' in 'prod'" in judge(CASES["production skips"][0], at(99)).explanation
    assert (
        "only from the environment 'staging'"
        in judge(CASES["a worker in staging"][0], at(99)).explanation
    )


def test_a_policys_runs_with_one_id(timeline):
    timeline.adopt({"name": "review", "timeout": 900, "branches": BOTH})
    named = {"otelquorum.run.id": "release"}
    timeline.export(*whole(attributes=named), seconds=10, environment="staging")
    skipped = whole(attributes=named, trace="u", ran=["tests"])
    assert timeline.export(*skipped, environment="prod") == [("false_complete", "missing_required")]


AGENT = """
import sys, otelquorum
with otelquorum.run("review", ["a", "b"], timeout=60, run_id=sys.argv[1], enforce=True) as run:
    for name in sys.argv[2]:
        with run.branch(name) as branch:
            branch.result(1, check=True)
"""


def test_enforce_and_the_commands_take_their_environment_from_the_resource(one_daemon):
    def within(name):
        return {"OTEL_RESOURCE_ATTRIBUTES": f"deployment.environment.name={name}"}

    for name, ran, fails in (("staging", "ab", False), ("prod", "a", True)):
        program = sys.executable, "-c", AGENT, "two environments", ran
        result = execute(*program, OTELQUORUM_URL=one_daemon.url, **within(name))
        assert ("QuorumNotMet" in result.stderr) == fails

    one_daemon.cli(
        "freeze", "by command", "--workflow=w", "--timeout=1m", "--branch=a", **within("prod")
    )
    one_daemon.receipt("by command", "a", environment="staging")
    one_daemon.cli("claim", "by command", **within("prod"))
    assert ending(one_daemon.run("by command")) == ("false_complete", "missing_required")


def test_each_set_of_labels_has_its_own_series(start, database_url):
    def skip(run_id, **labels):
        daemon.post("manifests", run_id=run_id, manifest=manifest("a", labels=labels))
        daemon.post("claims", run_id=run_id, status="success")

    daemon = start(database=database_url)
    skip("p", env="prod")
    skip("s1", env="staging", severity="warning")
    daemon.stop()
    daemon = start(database=database_url)
    for number in range(2 * MAX_LABEL_SETS):
        skip(f"s2-{number}", env="staging", commit=str(number))
    skip("p2", env="prod")
    eventually(lambda: daemon.metric("false_complete_total") == 2 * MAX_LABEL_SETS + 3)
    assert daemon.metric("false_complete_total", workflow="review", env="prod") == 2
    assert daemon.metric("last_alarm_timestamp_seconds", env="prod")
    assert daemon.metric("last_alarm_timestamp_seconds", env="prod", severity="warning") is None
    text = daemon.request("GET", "/metrics").data.decode()
    assert text.count("\notelquorum_false_complete_total{") == MAX_LABEL_SETS


def test_only_a_run_in_its_scope_meets_a_schedule(timeline):
    scope = {"deployment.environment.name": "prod"}
    entry = {"name": "review", "timeout": 10, "branches": ["a"], "expect": {"every": 100}}
    timeline.adopt(entry | {"resource": scope})

    def start(seconds, environment):
        name = f"{environment} {seconds}"
        frozen = spans.freeze(name, json.dumps(manifest(timeout="1h")), end=at(seconds))
        timeline.export(frozen, seconds=seconds, environment=environment)

    start(30, "prod")
    for seconds in range(31, 300, 1):
        start(seconds, "staging")
    missed = [row.verdict.frozen_at for row in timeline.rows() if row.verdict.missed]
    assert missed == [at(130), at(230)]


@pytest.mark.parametrize("acknowledged", [False, True])
def test_staging_s_alarm_does_not_swallow_production_s(timeline, acknowledged):
    timeline.send(60, *story(STAGING, ["tests"]))
    if (run := timeline.until(600)) and acknowledged:
        timeline.send(600, acknowledgement(run.verdict, "accepted", "only staging", None, at(600)))
    timeline.send(3660, *story(PROD, ["tests"], 3600, 3660))
    run = timeline.until(9000)
    assert (run.verdict.origin, run.needs_person) == (PROD, True)
    assert timeline.count("false_complete") == 2

    timeline.send(9000, receipt("security", 3610, origin=PROD))
    assert timeline.until(9900).verdict.origin == STAGING
    assert timeline.count("false_complete") == 2


def test_a_first_run_without_labels_renames_no_series(start):
    daemon = start()

    def series_after(run_id, **fields):
        daemon.post("manifests", run_id=run_id, manifest=manifest(**fields))
        lines = daemon.request("GET", "/metrics").data.decode().splitlines()
        return {line for line in lines if line.startswith("otelquorum_false_complete_total")}

    assert series_after("a", labels={"team": "pay"}) < series_after("b")
