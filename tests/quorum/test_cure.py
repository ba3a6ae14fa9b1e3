"""The cure that a verdict states must work: taking its steps makes the run complete."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelquorum.common.times import SECOND
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.cure import find_cure
from otelquorum.quorum.facts import BadFact, Receipt, Resolution, Revision
from otelquorum.quorum.integrity import is_reused
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BAD_STATES, DEFAULT_TOLERANCES
from otelquorum.quorum.verdict import judge
from tests.quorum import test_properties, test_workflows
from tests.support.facts import at, claim, decline, expansion, freeze, pause, receipt, resume
from tests.support.helpers import manifest

NOW = at(1000)
IDS = ["a", "b", "c", "d"]


def take_steps(facts, cure):
    """What a person and an agent would send, a few seconds after the run's last fact."""
    run = RunFacts(facts)
    second = (max(fact.at for fact in facts) - at(0)) / SECOND + 1.5
    signed = {"at": at(second), "received_at": at(second), "reason": "r", "approved_by": "p"}
    steps = [Resolution(discard=tuple(cure.discard), **signed)]
    if cure.settles_manifest or cure.drop_before:
        owed = json.loads(run.manifest.text)
        for branch in owed["branches"]:
            if branch["id"] in cure.drop_before:
                del branch["before"]
        seen = [each.digest for each in run.frozen()]
        seen += [bad.id for bad in run.bad if bad.about == "manifest"]
        text = freeze(owed).manifest
        steps += [Revision(version=run.version + 1, manifest=text, overrules=(*seen,), **signed)]
    steps += [expansion(name, items, second) for name, items in cure.declare.items()]
    if cure.ask_again:
        steps += [pause(second), resume(second + 0.1)]
    for name, item in cure.verify:
        results = [
            each
            for each in run.receipts
            if (each.branch_id, each.status) == (name, "succeeded")
            and item in (None, each.item)
            and each.id not in cure.discard
        ]
        last = max(results, key=lambda each: (each.attempt, each.at, each.digest or ""))
        same = {"attempt": last.attempt, "digest": last.digest or "checked", "item": item}
        steps += [receipt(name, second + 0.2, **same)]
    for name in cure.order:
        second += 0.6
        new = {"attempt": 9, "digest": "new", "started": second - 0.3}
        steps += [
            receipt(name, second, item=item, **new) for each, item in cure.run if each == name
        ]
    if cure.claim:
        steps += [claim(second + 0.3)]
    return [*facts, *steps], at(second + 0.3)


@st.composite
def tangled_runs(draw):
    """Branches that depend on each other in every way that a manifest allows."""
    branches = []
    for index, name in enumerate(IDS):
        earlier, later = IDS[:index], IDS[index + 1 :]
        branch = {"id": name, "required": index == 0 or draw(st.booleans())}
        for key, others in {"after": earlier, "before": later, "required_if": later}.items():
            if others and draw(st.integers(0, 2)) == 0:
                branch[key] = draw(st.sampled_from(others))
        if "required_if" in branch:
            del branch["required"]
        branch["authority"] = draw(st.sampled_from(["strict", "latest_attempt", "first_success"]))
        branches.append(branch | {"approval": name == "b"})
    groups = draw(st.sampled_from([[], [{"of": ["c", "d"]}], [{"of": IDS[1:], "at_least": 2}]]))
    seconds = st.sampled_from([-5, 5, 10, 20, 40, 70])
    receipts = st.builds(
        receipt,
        st.sampled_from(IDS),
        seconds,
        status=st.sampled_from(["succeeded", "succeeded", "failed"]),
        attempt=st.integers(1, 2),
        digest=st.sampled_from([None, "x", "x", "y"]),
        verified=st.booleans(),
    )
    endings = [[], [claim()], [claim()], [claim(status="error")], [decline("b"), claim()]]
    return [
        freeze(manifest(*branches, groups=groups)),
        *draw(st.lists(receipts, max_size=7)),
        *draw(st.sampled_from(endings)),
    ]


@pytest.mark.parametrize("runs", [test_properties.runs(), test_workflows.runs(), tangled_runs()])
@settings(max_examples=250)
@given(st.data())
def test_taking_the_steps_of_the_cure_makes_the_run_complete(runs, data):
    facts = data.draw(runs)
    verdict, run = judge(facts, NOW), RunFacts(facts)
    if verdict.state not in BAD_STATES or is_reused(run, DEFAULT_TOLERANCES):
        return
    coverage = Coverage(run, NOW, DEFAULT_TOLERANCES.clock_tolerance)
    cure = find_cure(run, coverage, DEFAULT_TOLERANCES)
    assert cure, verdict.explanation
    after = judge(*take_steps(facts, cure))
    expired = {gap.id for gap in after.gaps if gap.status == "stale"}
    if not (expired and "max_age" in verdict.cure):  # it says that the steps must come in time
        assert after.state == "complete", (verdict.explanation, after.explanation)

    discarded = [fact.branch_id for fact in cure.discard.values() if isinstance(fact, Receipt)]
    named = {name for name, _ in cure.run | cure.verify} - cure.interchangeable
    for name in [*named, *discarded, *cure.drop_before, *cure.declare, *cure.ask_again]:
        assert repr(name) in verdict.cure
    assert ("claiming" in verdict.cure) == cure.claim
    assert verdict.explanation.endswith(f"; {verdict.cure}.")


FAN_OUT = freeze(manifest({"id": "fetch", "each": True, "before": "sum"}, "sum"))
UNREADABLE = BadFact(at=at(0), received_at=at(0), about="receipt", problem="cut")


@pytest.mark.parametrize(
    ("facts", "cure"),
    [
        (
            [FAN_OUT, expansion("fetch", "ab"), receipt("fetch", item="a"), receipt("sum", 20)],
            "what ran cannot be undone, so only a revision that drops `before` from 'fetch', then "
            "a successful attempt at each uncovered item of 'fetch', then claiming again",
        ),
        (
            [freeze(manifest(*"abc")), receipt("a", verified=False), receipt("b", status="failed")],
            "a verified receipt with the same digest for 'a', then a successful attempt at 'b' and "
            "'c', then claiming again",
        ),
        (
            [freeze(manifest("edit", {"id": "tests", "after": "edit"})), receipt("tests")],
            "a successful attempt at 'edit' and 'tests', in that order, then claiming again",
        ),
        (
            [freeze(manifest("a", "b", groups=[{"of": ["a", "b"]}])), UNREADABLE],
            f"a resolution that discards {UNREADABLE.id}, then a successful attempt at enough "
            "branches for the quorum, then claiming again",
        ),
        ([freeze(manifest("a")), receipt("a", 70)], "claiming again"),
    ],
)
def test_the_cure_covers_every_gap(facts, cure):
    assert judge([*facts, claim()], NOW).cure == f"{cure} would clear it"


def test_a_long_chain_of_after_is_run_again_to_its_end():
    chain = [{"id": f"b{n}", "after": f"b{n - 1}"} for n in range(1, 30)]
    facts = [freeze(manifest("b0", *chain)), *(receipt(f"b{n}", n) for n in range(1, 30)), claim()]
    assert "'b4' and 25 more, in that order" in judge(facts, NOW).cure
