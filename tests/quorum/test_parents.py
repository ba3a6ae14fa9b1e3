"""Worked cases for parents that share a run id, for retries, and for a verdict's other fields."""

import msgspec
import pytest

from otelquorum.quorum.context import RunContext
from otelquorum.quorum.facts import Missed, ModelUse, Origin
from otelquorum.quorum.states import Tolerances
from otelquorum.quorum.verdict import Verdict, judge
from tests.support.facts import at, claim, freeze, receipt

LIVE, STAGING = Origin("agent", "production"), Origin("agent", "staging")
OWED = {"workflow": "w", "timeout": "15m", "branches": [{"id": "a"}]}


def parent(origin, story, start=0, mode="alert", **frozen):
    sent = {"origin": origin, "trace_id": origin.environment}
    facts = [freeze(OWED | {"mode": mode}, start, **sent, **frozen)]
    if story == "complete":
        facts.append(receipt("a", start + 1, **sent))
    if story != "waiting":
        status = "error" if story == "failed" else "success"
        facts.append(claim(start + 2, status=status, **sent))
    return facts


@pytest.mark.parametrize(
    ("live", "staging", "wins"),
    [
        (("complete",), ("skipped",), STAGING),
        (("waiting",), ("skipped",), STAGING),
        (("failed",), ("skipped",), STAGING),
        (("failed",), ("waiting",), STAGING),
        (("complete",), ("failed",), STAGING),
        (("complete",), ("skipped", 0, "shadow"), STAGING),
        (("complete", 0, "shadow"), ("complete",), STAGING),
        (("skipped",), ("skipped", 5), LIVE),
    ],
)
def test_the_worst_parents_verdict_wins(live, staging, wins):
    assert judge(parent(LIVE, *live) + parent(STAGING, *staging), at(100)).origin == wins


def test_among_equal_parents_one_in_scope_wins_and_then_the_latest():
    other = Origin("agent", "test")
    outside = parent(LIVE, "skipped", out_of_scope=True)
    verdict = judge(outside + parent(STAGING, "skipped"), at(100))
    assert (verdict.origin, verdict.out_of_scope, verdict.has_parent_in_scope) == (STAGING, 0, 1)
    verdict = judge(outside + parent(other, "skipped", out_of_scope=True), at(100))
    assert (verdict.out_of_scope, verdict.has_parent_in_scope) == (True, False)
    assert judge(parent(STAGING, "skipped") + parent(other, "skipped", 5), at(100)).origin == other


@pytest.mark.parametrize(("start", "later_parent"), [(5, "agent staging"), (-5, "")])
def test_a_shared_verdict_names_its_parent_and_every_trace(start, later_parent):
    verdict = judge(parent(LIVE, "waiting") + parent(STAGING, "skipped", start), at(100))
    assert verdict.explanation.startswith(
        "This id is shared by 2 parents, and for that of 'agent' in 'staging', the parent claimed"
    )
    assert (verdict.later_parent, verdict.valid_until) == (later_parent, at(900))
    assert verdict.trace_ids == ["production", "staging"]


def test_each_parent_is_judged_with_the_given_tolerances():
    just_late = receipt("a", 2.1, origin=STAGING)
    facts = [*parent(LIVE, "complete"), *parent(STAGING, "skipped"), just_late]
    assert judge(facts, at(100)).state == "complete"
    assert judge(facts, at(100), Tolerances(clock_tolerance=0)).state == "false_complete"


def attempt(started, turn=None, failed=False):
    status = "failed" if failed else "succeeded"
    return receipt("a", started + 1, started=started, turn=turn, status=status, checked=True)


@pytest.mark.parametrize(
    ("successes", "status"),
    [
        ([(20, "same")], "failed"),
        ([(20, "same"), (30, "same")], "failed"),
        ([(20, "other")], "covered"),
        ([(20, None)], "covered"),
        ([(30, "same"), (20, "other")], "covered"),
        ([(30, "same"), (25, "same"), (20, "other"), (5, "first")], "covered"),
        ([(30, "same"), (5, "other")], "failed"),
    ],
)
def test_only_a_later_success_in_another_turn_is_a_retry(successes, status):
    facts = [freeze(OWED), attempt(10, "same", failed=True), *(attempt(*s) for s in successes)]
    assert judge(facts, at(100)).branches[0].status == status


def test_a_retry_of_one_failure_does_not_hide_an_earlier_attempts():
    failures = attempt(10, "one", failed=True), attempt(5, "two", failed=True)
    facts = [freeze(OWED), *failures, attempt(20, "two")]
    assert judge(facts, at(100)).branches[0].status == "failed"


def test_a_result_that_was_not_seen_is_marked_and_an_inconclusive_one_is_no_proof():
    def branch(**fields):
        return judge([freeze(OWED), receipt("a", **fields)], at(20)).branches[0]

    assert (branch().result_visible, branch(result_visible=False).result_visible) == (True, False)
    assert branch(inconclusive=True).status == "not_verified"


def test_the_candidates_of_an_unmet_quorum_are_gaps():
    optional = [{"id": name, "required": False} for name in "bc"]
    owed = OWED | {"branches": [{"id": "a"}, *optional], "optional_quorum": 2}
    verdict = judge([freeze(owed), receipt("a"), receipt("b"), claim()], at(100))
    assert [each.in_unmet_quorum for each in verdict.branches] == [False, False, True]
    assert ([each.id for each in verdict.gaps], verdict.required_gaps) == (["c"], [])


def test_a_run_that_never_started_has_no_gaps():
    verdict = judge([freeze(OWED), Missed(at=at(5), received_at=at(5), since=at(0))], at(100))
    assert (verdict.scheduled, verdict.missed, verdict.gaps) == (True, True, [])
    verdict = judge([freeze(OWED), claim()], at(100))
    assert (verdict.scheduled, verdict.missed, len(verdict.gaps)) == (False, False, 1)


def test_the_context_and_a_repair_are_in_the_verdict():
    used = ModelUse(at=at(1), received_at=at(1), models=("large",))
    verdict = judge([*parent(LIVE, "complete"), used], at(100))
    assert verdict.context == RunContext("agent", "production", models=("large",))
    assert (verdict.repaired, verdict.out_of_scope) == (False, False)
    repair = [freeze(OWED), claim(5), receipt("a", 30), claim(40)]
    assert judge(repair, at(100)).repaired
    assert not judge([*repair, receipt("a", 35, status="failed")], at(100)).repaired


def test_a_fingerprint_ignores_only_the_progress_of_an_open_run():
    owed = OWED | {"branches": [{"id": name} for name in "abc"]}

    def fingerprint(*facts):
        return judge([freeze(owed), *facts], at(100)).fingerprint

    assert fingerprint() == fingerprint(receipt("a"))
    assert len({fingerprint(), fingerprint(claim()), fingerprint(claim(), receipt("a"))}) == 3


def test_a_fingerprint_changes_with_the_state_the_reason_and_the_manifest():
    verdict = judge([freeze(OWED)], at(100))
    changes = {}, {"state": "ready_to_finalize"}, {"reason": "paused"}, {"manifest_version": 2}
    assert len({msgspec.structs.replace(verdict, **each).fingerprint for each in changes}) == 4


def test_a_verdict_stored_before_these_fields_existed_reads_as_an_ordinary_run():
    verdict = judge([freeze(OWED), receipt("a"), claim()], at(100))
    fields = msgspec.to_builtins(verdict)
    required = (each.name for each in msgspec.structs.fields(Verdict) if each.required)
    stored = {name: fields[name] for name in required}
    assert msgspec.convert(stored, Verdict) == verdict
    assert msgspec.convert(stored | {"reason": "never_started"}, Verdict).missed


@pytest.mark.parametrize(
    ("later", "status"),
    [
        ([receipt("b", 10)], "covered"),
        ([receipt("b", 5, status="failed")], "failed"),
        ([receipt("b", 5), receipt("b", 70)], "late"),
    ],
)
def test_only_a_success_is_outdated_by_the_branch_that_it_must_follow(later, status):
    owed = OWED | {"branches": [{"id": "a"}, {"id": "b", "after": "a"}]}
    facts = [freeze(owed), receipt("a", 10), *later, claim()]
    assert judge(facts, at(100)).branches[1].status == status
