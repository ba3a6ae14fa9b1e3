import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from otelquorum.runs.config import RunConfig
from otelquorum.runs.counters.cardinality import MAX_BRANCH_LABELS
from otelquorum.runs.counters.rules import LAST_ALARM, OTHER
from otelquorum.runs.service import RunService
from otelquorum.runs.sweeper import Sweeper
from otelquorum.store.batch import IngestBatch
from otelquorum.store.database import Database
from otelquorum.store.run_counts import RunCounts
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest


def test_history_keeps_each_earlier_verdict(timeline):
    timeline.send(0, freeze())
    timeline.send(10, receipt("tests"))
    timeline.send(60, claim(60))
    timeline.send(80, receipt("security", 80))
    timeline.send(90, claim(90))
    assert [(change.at, change.reason) for change in timeline.record().history] == [
        (at(0), "awaiting_receipts"),
        (at(60), "missing_required"),
        (at(80), "finished_after_claim"),
        (at(90), "quorum_met"),
    ]


def test_sending_a_fact_again_changes_nothing(timeline):
    timeline.send(60, freeze(), receipt("tests"), receipt("tests"), claim())
    before = timeline.record(), timeline.counters()
    timeline.send(61, freeze(received=61), receipt("tests", received=61), claim(received=61))
    assert (timeline.record(), timeline.counters()) == before
    assert len(before[0].facts) == 3


def test_a_run_counts_once_per_state(timeline):
    timeline.send(60, freeze(), receipt("tests"), claim(60))
    timeline.send(100, claim(100, status="error"))
    timeline.send(200, claim(200))
    assert timeline.until(300).settled
    assert timeline.count("false_complete") == 1
    assert timeline.count("verdicts", "false_complete") == 1
    assert timeline.count("verdicts", "incomplete") == 1
    assert timeline.count("uncovered_branches", "missing", "security") == 1


def test_a_claim_counts_as_unsupported_after_its_state_was_counted(timeline):
    timeline.send(10, freeze(), receipt("tests", status="failed"))
    timeline.send(1000, claim(1000))
    timeline.until(1100)
    assert timeline.count("verdicts", "incomplete") == 1
    assert timeline.count("unsupported_claims", "incomplete") == 1


def test_a_claim_over_a_failure_and_the_step_that_it_stopped_raises_an_alarm(timeline):
    timeline.send(60, freeze(), receipt("tests", status="failed"), claim(60))
    verdict = timeline.until(100).verdict
    assert (verdict.state, verdict.reason) == ("incomplete", "required_failed")
    alarms = {(s.outcome, s.branch) for s in timeline.counters() if s.metric == LAST_ALARM}
    assert alarms == {("incomplete", "tests"), ("incomplete", "security")}


def test_the_gauge_follows_a_run_between_workflows_and_states(timeline):
    timeline.send(10, receipt("tests"))
    assert timeline.count("runs", "uncertain", workflow="unknown") == 1
    timeline.send(11, freeze())
    stored = {s[1:]: n for s, n in timeline.counters().items() if s.metric == "runs" and n}
    assert stored == {("review", "", "waiting"): 1}


def test_a_fact_its_verdict_its_history_and_its_counters_commit_together(timeline, monkeypatch):
    timeline.send(0, freeze())
    before = timeline.record(), timeline.counters()
    with monkeypatch.context() as patch:
        patch.setattr(RunCounts, "add", lambda *_: 1 / 0)  # the last statement
        with pytest.raises(ZeroDivisionError):
            timeline.runs.record(
                IngestBatch({"r": [claim()], "new": [freeze(manifest(workflow="other"))]})
            )
    assert (timeline.record(), timeline.counters()) == before
    assert timeline.row("new") is None

    timeline.send(1, freeze(manifest(workflow="other")), run_id="new")
    assert ("uncovered_branches", "other", "tests", "missing") in timeline.counters()


def test_branch_labels_are_bounded(timeline):
    timeline.send(60, freeze(manifest(*(f"item-{n}" for n in range(500)))), claim())
    timeline.until(100)
    labels = {s.branch for s in timeline.counters() if s.metric == "uncovered_branches"}
    assert len(labels) == MAX_BRANCH_LABELS + 1
    assert timeline.count("uncovered_branches", "missing", OTHER) == 1


def test_a_daemon_that_only_settles_a_run_names_its_branch(timeline):
    timeline.send(60, freeze(), receipt("tests"), claim())
    timeline.restart(61)
    timeline.until(300)
    assert timeline.count("uncovered_branches", "missing", "security") == 1
    assert timeline.count("last_alarm_timestamp_seconds", "false_complete", "security")


def test_a_full_run_stores_no_more_and_is_uncertain(timeline, monkeypatch):
    for module in ("quorum.integrity", "runs.merge"):
        monkeypatch.setattr(f"otelquorum.{module}.MAX_FACTS", 4)
    healthy = [freeze(), receipt("tests"), receipt("security"), claim()]
    row = timeline.send(60, *healthy, receipt("tests", 20, status="failed"))
    assert (row.verdict.reason, len(timeline.record().facts)) == ("too_many_facts", 4)


def test_writers_that_share_a_database_count_each_run_once(timeline):
    facts = [freeze(), receipt("tests"), claim()]
    clock = [at(60)]

    def replica(seed):
        chance, database = random.Random(seed), Database(timeline.url)
        runs = RunService(database, RunConfig(), lambda: clock[0])
        sent = [(f"run-{n}", fact) for n in range(60) for fact in facts]
        chance.shuffle(sent)
        for start in range(0, len(sent), 12):
            batch = {}
            for run_id, fact in sent[start : start + 12]:
                batch.setdefault(run_id, []).append(fact)
            runs.record(IngestBatch(batch))
        return database, runs

    with ThreadPoolExecutor(3) as pool:
        databases, services = zip(*pool.map(replica, range(3)), strict=True)
        clock[0] = at(100)
        list(pool.map(lambda each: Sweeper(each).sweep(), services))
    for database in databases:
        database.close()

    assert timeline.count("false_complete") == timeline.count("runs", "false_complete") == 60
    assert {len(timeline.record(f"run-{n}").facts) for n in range(60)} == {3}
