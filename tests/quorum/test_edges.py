"""Each rule at its very edge, and the rules that only meet in rare runs (model-labelled)."""

import pytest
from msgspec.structs import replace

from otelquorum.quorum.facts import BadFact, Missed, Resolution, Revision
from otelquorum.quorum.integrity import unknown_branches
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, decline, expansion, freeze, pause, receipt, resume
from tests.support.helpers import manifest

TICK = 1e-9
FAILED, PLAIN = {"status": "failed"}, freeze(manifest("a"))
DECIDED = {"at": at(70), "received_at": at(70), "reason": "why", "approved_by": "lead"}


def owing(*others, **keys):
    return freeze(manifest({"id": "a", **keys}, *others))


def bad(about, seconds=0):
    return BadFact(at=at(seconds), received_at=at(seconds), about=about, problem="cut")


def revision(*branches, version=2, overrules=()):
    text = freeze(manifest(*branches)).manifest
    return Revision(version=version, manifest=text, overrules=overrules, **DECIDED)


def status(*facts):
    return judge(facts, at(100)).branches[0].status


GUARD, GATE = owing("b", before="b"), owing(approval=True)
STEP = receipt("b", 30, started=20)
# The facts, given a time; the last time that gives the first status; and the status after it.
EDGES = {
    "the freeze": (lambda t: [PLAIN, receipt("a", -t)], 0.25, "covered", "stale"),
    "the freeze, for an item": (
        lambda t: [owing(each="id"), receipt("a", -t, item="x")],
        *(0.25, "covered", "missing"),
    ),
    "max_age": (lambda t: [owing(max_age=30), receipt("a"), claim(t)], 40, "covered", "stale"),
    "a retry": (
        lambda t: [PLAIN, receipt("a", **FAILED), receipt("a", 20, started=t)],
        *(10, "conflict", "covered"),
    ),
    "an instant guard": (
        lambda t: [GUARD, receipt("a", t), STEP],
        20.25,
        "covered",
        "out_of_order",
    ),
    "a quick guard": (
        lambda t: [GUARD, receipt("a", t, started=t - 0.1), STEP],
        *(20.05, "covered", "out_of_order"),
    ),
    "a quick guard in another trace": (
        lambda t: [GUARD, receipt("a", t, started=t - 0.1, trace_id="cd" * 16), STEP],
        *(20.25, "covered", "out_of_order"),
    ),
    "a quick guard in no trace": (
        lambda t: [
            GUARD,
            receipt("a", t, started=t - 0.1, trace_id=None),
            replace(STEP, trace_id=None),
        ],
        *(20.25, "covered", "out_of_order"),
    ),
    "a held call's span": (
        lambda t: [GATE, decline("a", 30), receipt("a", t, derived=True)],
        *(30, "declined", "conflict"),
    ),
    "asking again": (
        lambda t: [GATE, decline("a", 30), pause(t), receipt("a", 40)],
        *(30, "conflict", "covered"),
    ),
    "work once asked again": (
        lambda t: [GATE, decline("a", 30), pause(t), receipt("a", 50, started=40)],
        *(40, "covered", "conflict"),
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_nanosecond_changes_a_branchs_status(name):
    facts, edge, until, after = EDGES[name]
    assert (status(*facts(edge)), status(*facts(edge + TICK))) == (until, after)


STATUSES = {
    "only a stale success was in time": (
        [PLAIN, receipt("a", -5), receipt("a", 70), claim()],
        "late",
    ),
    "a guard was retried in time": (
        [GUARD, receipt("a", 5, **FAILED), receipt("a"), STEP],
        "covered",
    ),
    "a retry hides only its own failure": (
        [PLAIN, receipt("a", 5, **FAILED), receipt("a"), receipt("a", 15, **FAILED)],
        "conflict",
    ),
    "no first success": (
        [owing(authority="first_success"), *(receipt("a", t, **FAILED) for t in (5, 6))],
        "failed",
    ),
    "the first step counts": ([GUARD, receipt("b", 40), receipt("a", 25), STEP], "out_of_order"),
    "of steps at one time, the one in no trace counts": (
        [
            GUARD,
            receipt("a", 20.2, started=20.1, trace_id="01" * 16),
            *(replace(STEP, trace_id=trace) for trace in ("01" * 16, None)),
        ],
        "covered",
    ),
    "an item that started is owed": (
        [owing(each="id"), receipt("a", item="x"), replace(expansion("a", "y"), derived=True)],
        "missing",
    ),
    "an item that started declares nothing": (
        [owing(each=True), receipt("a", item="x"), replace(expansion("a", "x"), derived=True)],
        "missing",
    ),
    "a stale item": ([owing(each="id", max_age=5), receipt("a", item="x")], "stale"),
    "an item with no digest": (
        [owing(each="id"), receipt("a", item="x", digest=None)],
        "no_digest",
    ),
    "an item after the step": (
        [owing("b", each="id", before="b"), receipt("a", 25, item="x"), STEP],
        "out_of_order",
    ),
    "a missing item is worse than a late one": (
        [owing(each=True), expansion("a", "xy"), receipt("a", 70, item="x"), claim()],
        "missing",
    ),
}


@pytest.mark.parametrize("name", STATUSES)
def test_a_branchs_status(name):
    facts, expected = STATUSES[name]
    assert status(*facts) == expected


def discarding(fact):
    return [fact, Resolution(discard=(fact.id,), **DECIDED)]


DONE = [PLAIN, receipt("a"), claim()]
ROUTES = freeze(manifest({"id": "a", "approval": True}, "b", groups=[{"of": ["a", "b"]}]))
OPTIONAL_GATE = owing("b", approval=True, required=False, before="b")
TWO_GUARDS = owing({"id": "c", "required": False, "before": "b"}, "b", approval=True, before="b")
COMPLETE = "complete quorum_met"
ENDINGS = {
    "shed": ([bad("manifest"), bad("shed")], "uncertain shed"),
    "ancestry": ([*DONE, bad("ancestry")], "uncertain unknown_ancestry"),
    "a bad receipt": ([*DONE, bad("receipt")], "uncertain invalid_fact"),
    "a bad receipt, discarded": ([*DONE, *discarding(bad("receipt"))], COMPLETE),
    "a decline, discarded": ([GATE, *DONE[1:], *discarding(decline("a"))], COMPLETE),
    "a bad receipt outlasts a revision": (
        [*DONE, bad("receipt"), revision("a")],
        "uncertain invalid_fact",
    ),
    "a revision allows for an overreach": ([*DONE, decline("a"), revision("a")], COMPLETE),
    "the last revision holds": (
        [*DONE, revision("a", "b"), revision("a", version=4), revision("c", version=3)],
        COMPLETE,
    ),
    "the one route is declined": ([ROUTES, decline("a"), claim()], "incomplete declined"),
    "a step despite an unneeded guard": (
        [TWO_GUARDS, decline("a"), STEP, claim()],
        "false_complete out_of_order",
    ),
    "a freeze within the tolerance": (
        [*DONE, replace(PLAIN, at=at(60.25), received_at=at(61))],
        COMPLETE,
    ),
    "a clock just ahead": ([*DONE, receipt("a", 15, received=10)], COMPLETE),
    "a tie of claims": ([*DONE[:2], claim(status="error"), claim()], COMPLETE),
    "a pause at the claim": ([*DONE, pause(60)], "waiting paused"),
    "a pause 10 s after it": ([*DONE, pause(70)], "waiting paused"),
    "a pause later still": ([*DONE, pause(70 + TICK)], COMPLETE),
    "a resume, then a pause": ([*DONE, resume(80), pause(80)], "ready_to_finalize quorum_met"),
    "a resume at the claim": ([*DONE, resume(60), pause(80)], COMPLETE),
    "any work ends a pause": ([PLAIN, pause(5), receipt("a")], "ready_to_finalize quorum_met"),
    "other work does not end a wait for approval": (
        [owing("b", approval=True), pause(5), receipt("b")],
        "waiting paused",
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_runs_ending(name):
    facts, expected = ENDINGS[name]
    verdict = judge(facts, at(100))
    assert f"{verdict.state} {verdict.reason}" == expected


def test_an_optional_guard_that_is_covered_stays_optional():
    assert not judge([OPTIONAL_GATE, receipt("a"), STEP], at(100)).branches[0].required


@pytest.mark.parametrize(("more", "is_alarming"), [([], False), ([decline("a")], True)])
def test_a_step_past_a_decline_alarms_even_in_a_pause(more, is_alarming):
    facts = [owing("b", "c", approval=True, required=False, before="b"), STEP, pause(40), *more]
    verdict = judge(facts, at(100_000))
    assert (verdict.reason, verdict.alarming) == ("deadline_expired", is_alarming)


def test_a_missed_run_is_due_when_it_was_missed():
    verdict = judge([PLAIN, Missed(at=at(50), received_at=at(50), since=at(0))], at(100))
    assert (verdict.state, verdict.reason, verdict.deadline) == (
        "incomplete",
        "never_started",
        at(50),
    )


@pytest.mark.parametrize(
    ("facts", "first"),
    [
        ([bad("manifest", 3), bad("receipt", 1), freeze(manifest("a"), 5)], 3),
        ([receipt("a", 10, started=4), claim()], 4),
    ],
)
def test_a_revision_keeps_the_first_freeze_or_else_the_first_fact(facts, first):
    assert judge([*facts, revision("a")], at(100)).frozen_at == at(first)


@pytest.mark.parametrize(("most", "state"), [(2, "waiting"), (1, "uncertain")])
def test_a_run_may_declare_as_many_items_as_the_limit(monkeypatch, most, state):
    monkeypatch.setattr("otelquorum.quorum.integrity.MAX_ITEMS", most)
    assert judge([owing(each=True), expansion("a", "xy")], at(100)).state == state


def test_with_no_manifest_nothing_is_known_or_accepted():
    run_facts = RunFacts([receipt("a")])
    assert (unknown_branches(run_facts), run_facts.accepted, run_facts.conflicting_manifests) == (
        {"a"},
        set(),
        [],
    )
