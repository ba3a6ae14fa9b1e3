"""Rules that the worked cases leave out."""

import pytest

from otelquorum.common.times import format_time
from otelquorum.quorum.facts import Resolution, Revision
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

DECIDED = {"at": at(70), "received_at": at(70), "reason": "why", "approved_by": "lead"}
HEALTHY = [freeze(), receipt("tests"), receipt("security"), claim()]


def ending(facts, now=100):
    verdict = judge(facts, at(now))
    return verdict.state, verdict.reason


def revision(owed, **fields):
    return Revision(version=2, manifest=freeze(owed).manifest, **DECIDED, **fields)


def test_equal_manifests_may_differ_in_spelling_and_order():
    again = manifest({"id": "security", "required": True}, "tests", timeout=900)
    verdict = judge([*HEALTHY, freeze(again, 5)], at(100))
    assert (verdict.state, verdict.frozen_at) == ("complete", at(0))


def test_a_revision_ignores_the_receipts_of_a_branch_that_it_removed():
    facts = [freeze(), receipt("tests"), receipt("security", status="failed"), claim()]
    verdict = judge([*facts, revision(manifest("tests"), overrules=facts[0].content())], at(100))
    assert (verdict.state, verdict.manifest_version, verdict.frozen_at) == ("complete", 2, at(0))


def test_a_revision_does_not_overrule_a_manifest_that_its_approver_never_saw():
    facts = [*HEALTHY, revision(manifest("tests"), overrules=freeze().content())]
    assert ending([*facts, freeze(manifest("docs"), 1)]) == ("uncertain", "conflicting_manifests")


def test_a_resolution_discards_only_what_it_names():
    wrong = receipt("security", 12, digest="other")
    assert ending([*HEALTHY, wrong]) == ("uncertain", "conflicting_receipts")
    assert ending([*HEALTHY, wrong, Resolution(discard=(wrong.id,), **DECIDED)])[0] == "complete"


@pytest.mark.parametrize(
    ("deadline", "reason"), [(0, "invalid_manifest"), (200, "awaiting_receipts")]
)
def test_a_deadline_must_be_after_the_freeze(deadline, reason):
    assert ending([freeze(manifest(deadline=format_time(at(deadline))))])[1] == reason


@pytest.mark.parametrize(("now", "state"), [(900, "waiting"), (900.000001, "incomplete")])
def test_the_deadline_is_exact(now, state):
    assert ending([freeze()], now)[0] == state


@pytest.mark.parametrize(("seconds", "state"), [(60.25, "complete"), (60.251, "false_complete")])
def test_after_means_by_more_than_the_tolerance(seconds, state):
    assert ending([freeze(), receipt("tests"), receipt("security", seconds), claim()])[0] == state


def test_on_a_tie_the_claim_is_success():
    assert ending([*HEALTHY, claim(status="error")])[0] == "complete"


@pytest.mark.parametrize(("verified", "assurance"), [(True, "outcome"), (False, "activity")])
def test_assurance_says_whether_a_span_stood_in_for_a_check(verified, assurance):
    facts = [freeze(manifest({"id": "a", "evidence": "span"})), receipt("a", verified=verified)]
    assert judge(facts, at(20)).assurance == assurance


def test_a_full_run_is_never_complete(monkeypatch):
    monkeypatch.setattr("otelquorum.quorum.integrity.MAX_FACTS", len(HEALTHY))
    assert ending(HEALTHY) == ("uncertain", "too_many_facts")


@pytest.mark.parametrize(
    ("facts", "named", "cure"),
    [
        ([freeze(), receipt("tests"), claim()], "'security' never reported", "claiming again"),
        ([*HEALTHY, receipt("Tests")], "does not list 'Tests'", "revision"),
        ([*HEALTHY, receipt("tests", digest="y")], "'tests' contradict", "resolution"),
        ([*HEALTHY, freeze(manifest("tests"), 1)], "disagree on 'security'", "revision"),
        ([*HEALTHY, freeze(seconds=70)], "'tests' and 'security'", "new run id"),
        ([*HEALTHY, receipt("tests", 99, received=20)], "'tests' arrived dated", "clock"),
        ([*HEALTHY, claim(99, received=20)], "claim arrived dated", "clock"),
        ([receipt("tests")], "'tests' reported", "a freeze"),
        ([freeze(manifest(*"abcdefg")), claim()], "'e' and 2 more", "claiming again"),
        ([freeze(manifest("a\n\x1b[2J")), claim()], r"'a\n\x1b[2J'", "claiming again"),
    ],
)
def test_the_sentence_names_the_branches_and_the_cure(facts, named, cure):
    problem, _, advice = judge(facts, at(100)).explanation.rpartition("; ")
    assert named in problem
    assert cure in advice
