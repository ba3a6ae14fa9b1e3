"""A repair turn: a later parent that continues a bad run, and does only what was missing."""

import pytest

from otelquorum.quorum.verdict import judge
from tests.support import facts, spans
from tests.support.facts import at
from tests.support.helpers import manifest
from tests.support.timeline import Timeline
from tests.support.traces import whole

REVIEW = {"name": "review", "timeout": "10m", "branches": ["tests", "security"]}
COMPLETE, SKIPPED = ("complete", "quorum_met"), ("false_complete", "missing_required")


@pytest.fixture
def timeline(tmp_path):
    made = Timeline(f"sqlite:///{tmp_path}/otelquorum.db")
    made.adopt(REVIEW)
    yield made
    made.database.close()


def turn(run_id, start, ran, resume=True):
    attributes = {"otelquorum.run.id": run_id, "otelquorum.resume": resume or None}
    return whole(start=start, end=start + 5, attributes=attributes, trace=f"t{start}", ran=ran)


@pytest.mark.parametrize("run_id", ["named", None])
@pytest.mark.parametrize("start", [6, 3600, 5 * 86400], ids=["at once", "settled", "expired"])
def test_it_heals_the_run_and_counts_once(timeline, run_id, start):
    assert timeline.export(*turn(run_id, 0, ["tests"], resume=False), seconds=5) == [SKIPPED]
    run_id = timeline.rows()[0].run_id
    assert timeline.export(*turn(run_id, start, []), seconds=start + 5) == [SKIPPED]
    repair = turn(run_id, start + 6, ["security"])
    assert timeline.export(*repair, seconds=start + 11) == [COMPLETE]
    assert timeline.export(*repair, seconds=start + 1000) == [COMPLETE]
    timeline.until(start + 2000)
    assert timeline.count("repaired_runs") == 1
    assert timeline.count("false_complete") == (start > 6)


def test_it_may_arrive_before_the_run_that_it_repairs(timeline):
    timeline.export(*turn("r", 6, ["security"]), seconds=11)
    assert timeline.export(*turn("r", 0, ["tests"], resume=False)) == [COMPLETE]
    assert timeline.row().verdict.repaired


def test_an_unmarked_turn_reuses_the_id_and_the_explanation_names_the_mark(timeline):
    timeline.export(*turn("r", 0, ["tests"], resume=False), seconds=5)
    endings = timeline.export(*turn("r", 6, ["security"], resume=False), seconds=11)
    assert endings == [("uncertain", "run_id_reused")]
    assert "`otelquorum.resume`" in timeline.row().verdict.explanation
    assert timeline.export(*turn("r", 12, ["security"]), seconds=17) == endings
    assert "no further turn clears this" in timeline.row().verdict.cure


def test_a_parent_that_states_its_facts_is_marked_in_the_same_way(timeline):
    def parent(start, branch, resume=None):
        stated = {"otelquorum.parent": True, "otelquorum.resume": resume}
        span = spans.freeze("r", manifest("tests", "security"), start=at(start), end=at(start + 5))
        span.attributes.extend(spans.span(stated).attributes)
        return spans.receipt("r", branch, end=at(start + 2)), span

    assert timeline.export(*parent(0, "tests"), seconds=5) == [SKIPPED]
    assert timeline.export(*parent(30, "security", resume=True), seconds=35) == [COMPLETE]
    assert timeline.row().verdict.repaired


@pytest.mark.parametrize(
    ("rest", "is_repaired"),
    [
        ([facts.claim(20), facts.receipt("tests", 30)], True),
        ([facts.claim(20, status="error"), facts.receipt("tests", 30)], True),
        ([facts.claim(20), facts.receipt("tests", 10, received=50)], False),  # only a late span
        ([facts.claim(20), facts.receipt("tests", 10), facts.receipt("tests", 30)], False),
        ([facts.claim(20), facts.pause(21), facts.resume(25), facts.receipt("tests", 30)], False),
    ],
)
def test_only_work_done_after_an_ending_that_lacked_it_is_a_repair(rest, is_repaired):
    verdict = judge([facts.freeze(manifest("tests")), *rest, facts.claim(60)], at(100))
    assert (verdict.state, verdict.repaired) == ("complete", is_repaired)
