from contextlib import closing

import pytest

from otelquorum.common.errors import DatabaseDown
from otelquorum.common.times import SECOND
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.policy.core import version_choice
from otelquorum.policy.core.segments import segments_of
from otelquorum.quorum.verdict import judge
from otelquorum.runs import inbox, pipeline
from otelquorum.store.batch import IngestBatch, pack
from otelquorum.store.database import Database
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import COMMAND, manifest
from tests.support.spans import to_protobuf
from tests.support.traces import span, whole


def accept(timeline, run_id, *facts):
    timeline.runs.accept([IngestBatch({run_id: list(facts)}, services={run_id: "agent"})])


def test_what_was_accepted_before_a_restart_is_judged_before_its_run_settles(timeline):
    timeline.send(0, freeze(manifest("tests")), claim(1))
    timeline.until(10)
    accept(timeline, "r", receipt("tests", 0.5))
    timeline.restart(3000)
    timeline.sweeper.sweep()
    assert timeline.until(4000).verdict.state == "complete"
    assert timeline.count("false_complete") == 0


def test_another_replicas_row_is_not_taken_for_our_own_of_the_same_length(timeline):
    theirs = IngestBatch({"b": [freeze()]}, services={"b": "agent"})
    with timeline.database.write() as transaction:
        transaction.inbox.add(pack([theirs]), 1, at(0))
    accept(timeline, "a", freeze())
    accept(timeline, "c", freeze())
    timeline.runs.drain_inbox()
    assert {row.run_id for row in timeline.rows()} == {"a", "b", "c"}


def test_facts_that_meet_a_fault_of_ours_are_kept_and_hold_up_no_other_run(timeline, monkeypatch):
    def judge_all_but_failures(facts, *rest):
        assert not any(getattr(fact, "status", "") == "failed" for fact in facts)
        return judge(facts, *rest)

    monkeypatch.setattr(pipeline, "judge", judge_all_but_failures)
    timeline.send(5, freeze(manifest("tests")), receipt("tests", 1), claim(3))
    accept(timeline, "before", freeze())
    accept(timeline, "r", receipt("tests", 2, status="failed"))
    with timeline.database.write() as transaction:
        transaction.inbox.add(b"damaged", 1, at(5))
    accept(timeline, "after", freeze())
    timeline.runs.drain_inbox()
    states = {row.run_id: row.verdict.state for row in timeline.rows()}
    assert states == {"before": "waiting", "r": "uncertain", "after": "waiting"}
    assert set_aside(timeline) == 2

    monkeypatch.undo()
    timeline.restart(6)
    timeline.sweeper.sweep()
    assert (timeline.row().verdict.reason, set_aside(timeline)) == ("conflicting_receipts", 1)


def test_a_trace_that_meets_a_fault_of_ours_holds_up_no_other_run(timeline, monkeypatch):
    def derive_all_but_failures(trace_id, trace, *rest):
        assert not any(each.failed for each in trace.observations)
        return segments_of(trace_id, trace, *rest)

    monkeypatch.setattr(version_choice, "segments_of", derive_all_but_failures)
    timeline.adopt({"name": "review", "timeout": 900, "branches": ["tests", "security"]})
    timeline.ingest(decode(to_protobuf(whole())), 10)
    failure = span("review/tests#again", 3, 4, failed=True)
    timeline.ingest(decode(to_protobuf([failure, *whole(start=1, trace="u", ran=["tests"])])), 11)
    timeline.until(100)
    assert [(row.verdict.state, row.settled) for row in timeline.rows()] == [
        ("uncertain", True),
        ("false_complete", True),
    ]
    assert set_aside(timeline) == 1

    monkeypatch.undo()
    timeline.restart(101)
    timeline.sweeper.sweep()
    timeline.until(102)
    facts = timeline.record(timeline.rows()[0].run_id).facts
    assert any(getattr(fact, "status", "") == "failed" for fact in facts)
    assert set_aside(timeline) == 0


def test_a_start_waits_for_all_that_a_crash_left_in_the_inbox(start, tmp_path):
    url = f"sqlite:///{tmp_path}/crashed.db"
    with closing(Database(url)) as database, database.write() as transaction:
        transaction.inbox.add(pack([IngestBatch({"r": [freeze()]})]), 1, at(0))
    slowly = """
import time
from otelquorum.runs import service, writer
writer._QUEUE_TIMEOUT = writer._COMMIT_TIMEOUT = 0.2
unpack = service.unpack
service.unpack = lambda *given: time.sleep(1) or unpack(*given)
from otelquorum.cli import main
main()
"""
    assert start(command=[COMMAND[0], "-c", slowly], database=url).run("r")


def set_aside(timeline):
    with timeline.database.read() as snapshot:
        return snapshot.count_dead_letters()


def flood(timeline, monkeypatch):
    """Leaves two rows in the inbox: the freeze of run "r", held back, and then its other facts."""
    monkeypatch.setattr(inbox, "FULL_SIZE", 1)
    monkeypatch.setattr(inbox, "_MANY_OPEN_RUNS", 1)
    for run_id in ("earlier", "r"):
        accept(timeline, run_id, freeze(manifest("tests")))
        timeline.sweeper.sweep()
    assert timeline.row() is None
    accept(timeline, "r", receipt("tests", 1), claim(2))


def test_in_a_flood_a_run_that_spans_two_drains_is_judged_once(timeline, monkeypatch):
    flood(timeline, monkeypatch)
    timeline.sweeper.sweep()
    assert timeline.row().verdict.state == "complete"
    timeline.restart(3)  # the second row is then read again
    timeline.runs.drain_inbox()
    assert (timeline.row().changes, len(timeline.record().facts)) == (1, 3)


def test_a_drain_that_looks_ahead_and_fails_loses_no_fact(timeline, monkeypatch):
    def outage(*_):
        raise DatabaseDown("it is down")

    flood(timeline, monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(DatabaseDown):  # noqa: PT012
        patch.setattr(pipeline, "judge", outage)
        timeline.sweeper.sweep()
    timeline.runs.drain_inbox()
    assert timeline.row().verdict.state == "complete"


def test_rows_that_were_held_back_are_judged_when_the_flood_ends(timeline, monkeypatch):
    flood(timeline, monkeypatch)
    accept(timeline, "last", freeze())
    timeline.sweeper.sweep()
    assert timeline.row("last") is None
    monkeypatch.undo()
    timeline.seconds += 0.5
    timeline.sweeper.sweep()
    assert timeline.row("last").verdict.state == "waiting"


def test_a_run_does_not_settle_while_another_replicas_row_is_held_back(timeline, monkeypatch):
    due_at = timeline.send(2, freeze(manifest("tests", "docs")), claim(1), run_id="late").due_at
    timeline.seconds = (due_at - at(0)) / SECOND - 1
    flood(timeline, monkeypatch)
    accept(timeline, "late", receipt("docs", 0.5))
    accept(timeline, "open", freeze())
    timeline.sweeper.sweep()
    theirs = IngestBatch({"late": [receipt("tests", 0.5)]})
    with timeline.database.write() as transaction:
        transaction.inbox.add(pack([theirs]), 1, due_at - 1)
    timeline.seconds += 1.1
    accept(timeline, "other", freeze())
    timeline.sweeper.sweep()
    timeline.runs.drain_inbox()
    timeline.until(200)
    assert timeline.row("late").verdict.state == "complete"
    assert timeline.count("false_complete") == 0
