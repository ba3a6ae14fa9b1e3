"""Ties between facts, and the parts of a verdict that do not change its state."""

from itertools import permutations

import pytest

from otelquorum.quorum.acknowledgement import relapse
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import Acknowledgement, DataLoss, ItemCount, Origin, Sighting
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

NOW, ONE = at(100), freeze(manifest("tests"))
WHEN = {"at": at(70), "received_at": at(70)}
A_THEN_B = {"id": "b", "after": ["a"]}


def statuses(facts):
    return [branch.status for branch in judge(facts, NOW).branches]


def test_a_run_with_one_parent_names_no_other():
    verdict = judge([ONE, receipt("tests"), claim()], NOW)
    assert (verdict.later_parent, verdict.has_parent_in_scope) == ("", False)


def test_the_origin_is_that_of_the_claim():
    facts = [freeze(origin=Origin("first")), claim(origin=Origin("second"))]
    assert RunFacts(facts).origin == Origin("second")


@pytest.mark.parametrize("fields", [{"origin": Origin("agent")}, {"stop_reason": "cut_off"}])
def test_of_two_claims_at_one_time_the_one_that_says_more_counts(fields):
    for claims in permutations([claim(), claim(**fields)]):
        assert RunFacts(claims).claim == claim(**fields)


def test_of_two_freezes_at_one_time_the_same_one_is_in_force_in_any_order():
    freezes = [freeze(manifest(workflow=name)) for name in "ab"]
    assert {judge(each, NOW).workflow for each in permutations(freezes)} == {"a"}


def test_of_two_predecessors_at_one_time_the_span_counts_in_any_order():
    trace = {"trace_id": "12" * 16}
    copies = [receipt("a", 10, started=9.9, **trace), receipt("a", 10, started=9.9, trace_id=None)]
    rest = [freeze(manifest("a", A_THEN_B)), receipt("b", 11, started=9.85, **trace)]
    for each in permutations(copies):
        assert statuses([*each, *rest]) == ["covered", "stale"]


def test_a_branch_with_two_attempts_in_time_precedes_its_successor():
    owed = freeze(manifest({"id": "a", "before": ["b"]}, "b"))
    attempts = [receipt("a", 5), receipt("a", 6, attempt=2)]
    assert statuses([owed, *attempts, receipt("b", 20)]) == ["covered", "covered"]


@pytest.mark.parametrize(
    ("seconds", "max_age", "outdated"), [(5, "1h", {"b"}), (5, "10s", set()), (20, "1h", set())]
)
def test_a_branch_is_outdated_only_if_its_order_alone_makes_it_stale(seconds, max_age, outdated):
    owed = freeze(manifest("a", A_THEN_B | {"max_age": max_age}))
    run = RunFacts([owed, receipt("a", 10), receipt("b", seconds), claim()])
    assert Coverage(run, NOW, 0).outdated == outdated


def test_items_that_are_only_counted_are_missing_and_use_up_the_slack():
    owed = freeze(manifest({"id": "files", "each": True, "at_least": 2}))
    count = ItemCount(branch_id="files", count=3, **WHEN)
    done = [receipt("files", item="x"), receipt("files", 65, item="y")]
    assert statuses([owed, count, *done, claim()]) == ["late"]


def test_the_explanation_names_results_that_were_not_visible():
    facts = [freeze(), receipt("tests", result_visible=False), receipt("security"), claim()]
    assert "the results of 'tests' were not visible" in judge(facts, NOW).explanation


def test_the_explanation_says_where_a_missing_branch_was_seen():
    seen = Sighting(branch_id="tests", how="other_environment", where="staging", **WHEN)
    assert "environment 'staging'" in judge([ONE, seen, claim()], NOW).explanation


def test_a_loss_of_the_whole_run_is_named_before_one_of_a_branch():
    whole, own = (
        DataLoss(cause="restored", **WHEN),
        DataLoss(cause="sampled", branch_id="A", **WHEN),
    )
    assert judge([freeze(manifest("A")), own, whole, claim()], NOW).reason == "restored"


def test_an_acknowledgement_covers_an_uncertain_runs_reason_until_a_relapse():
    closed = {"state": "uncertain", "disposition": "accepted", "reason": "known", "by": None}
    facts = [claim(), Acknowledgement(problems=(("", "no_manifest"),), **closed, **WHEN)]
    assert judge(facts, NOW).acknowledged
    assert not judge([*facts, *relapse(facts, at(80))], NOW).acknowledged
