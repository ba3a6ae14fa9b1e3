import msgspec
from hypothesis import assume, given
from hypothesis import strategies as st

from otelquorum.quorum.facts import BadFact, Receipt, Resolution, Revision
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

IDS = ["a", "b", "c"]
# Few values, close to the tolerances, so that ties and near misses are common.
seconds = st.sampled_from([-5, -0.25, 0, 0.25, 0.3, 5, 10, 10.25, 10.3, 20, 40, 60, 60.25, 61, 90])
moments = st.sampled_from([0, 30, 50, 50.001, 100, 1000]).map(at)


@st.composite
def manifests(draw):
    branches = [
        {
            "id": name,
            "required": name == "a" or draw(st.booleans()),
            "authority": draw(st.sampled_from(["strict", "latest_attempt", "first_success"])),
            "evidence": draw(st.sampled_from(["receipt", "span"])),
            "max_age": draw(st.sampled_from([None, None, 30])),
        }
        for name in IDS
    ]
    quorum = draw(st.integers(0, sum(not branch["required"] for branch in branches)))
    return manifest(*branches, timeout=50, optional_quorum=quorum)


receipts = st.builds(
    lambda name, end, took, **fields: receipt(name, end, started=end - took, **fields),
    st.sampled_from(IDS),
    seconds,
    st.sampled_from([0, 5, 30]),
    status=st.sampled_from(["succeeded", "succeeded", "failed"]),
    attempt=st.integers(1, 3),
    digest=st.sampled_from([None, "x", "x", "y"]),
    verified=st.booleans(),
)
claims = st.builds(claim, seconds, status=st.sampled_from(["success", "success", "error"]))
bad_facts = st.builds(
    BadFact,
    at=st.just(at(0)),
    received_at=st.just(at(0)),
    about=st.sampled_from(["manifest", "receipt", "claim"]),
    problem=st.sampled_from(["cut", "odd"]),
)
trouble = bad_facts | st.builds(freeze, manifests(), seconds) | st.just(receipt("stranger"))


@st.composite
def runs(draw):
    """From a healthy run, so that `complete` is within reach, to a run with every trouble."""
    facts = [freeze(draw(manifests()))]
    if draw(st.booleans()):
        facts += [*(receipt(name, 40, digest="x") for name in IDS), claim(60)]
    facts += draw(st.lists(receipts, max_size=6)) + draw(st.lists(claims, max_size=2))
    if draw(st.integers(0, 3)) == 0:
        facts += draw(st.lists(trouble, max_size=2))
        decided = {"at": at(70), "received_at": at(70), "reason": "r", "approved_by": "p"}
        for version in range(2, 2 + draw(st.integers(0, 2))):
            text = freeze(draw(manifests())).manifest
            facts.append(Revision(version=version, manifest=text, **decided))
        facts.append(Resolution(discard=(draw(st.sampled_from(facts)).id,), **decided))
    return facts


@given(runs(), moments, st.data())
def test_order_and_repeats_never_matter(facts, now, data):
    repeats = data.draw(st.lists(st.sampled_from(facts), max_size=5))
    assert judge(data.draw(st.permutations(facts + repeats)), now) == judge(facts, now)


@given(runs(), moments)
def test_no_set_of_facts_that_lacks_a_required_branch_is_complete(facts, now):
    for branch in judge(facts, now).branches:
        rest = [
            fact
            for fact in facts
            if not (
                isinstance(fact, Receipt)
                and (fact.branch_id, fact.status) == (branch.id, "succeeded")
            )
        ]
        if branch.required:
            assert judge(rest, now).state not in ("complete", "ready_to_finalize")


@given(manifests())
def test_a_run_that_delivers_everything_is_complete(owed):
    facts = [freeze(owed), *(receipt(name, 40) for name in IDS), claim(60)]
    assert judge(facts, at(100)).state == "complete"


@given(runs(), bad_facts, moments)
def test_a_fact_that_cannot_be_read_rules_out_complete(facts, bad, now):
    bad = msgspec.structs.replace(bad, span_id="new")
    assert judge([*facts, bad], now).state == "uncertain"


@given(runs(), moments, moments)
def test_time_alone_changes_nothing_before_valid_until(facts, now, later):
    verdict = judge(facts, now)
    assume(now <= later <= (verdict.valid_until or later))
    assert judge(facts, later) == verdict
    assert verdict.valid_until is None or verdict.valid_until >= now


@given(runs(), moments)
def test_the_explanation_is_one_sentence_that_names_each_gap_and_a_cure(facts, now):
    verdict = judge(facts, now)
    sentence = verdict.explanation
    assert sentence.endswith(".")
    assert ". " not in sentence
    if verdict.state != "complete":
        assert "; " in sentence
    if verdict.state != "uncertain":
        for branch in verdict.branches:
            assert repr(branch.id) in sentence or not branch.required or branch.status == "covered"
