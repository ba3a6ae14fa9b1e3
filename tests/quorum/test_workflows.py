"""Worked cases (model-labelled) and properties of fan-outs, conditions, groups and approvals."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.quorum.facts import Claim, Pause, Receipt, Resolution, Resume
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest, validate_manifest
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, decline, expansion, freeze, pause, receipt, resume
from tests.support.helpers import manifest

FAILED = {"status": "failed"}


def fan_out(**keys):
    return freeze(manifest({"id": "fetch", "each": True, **keys}))


def items(names, seconds=10, **fields):
    return [receipt("fetch", seconds, **{"item": name, "digest": name} | fields) for name in names]


FOUND = freeze(manifest({"id": "fetch", "each": "source.id"}))
TEN = expansion("fetch", "abcdefghij")
SUPPORT = freeze(
    manifest(
        *("faq", "escalate", "refund"),
        {"id": "fraud", "required_if": "refund", "before": "refund"},
        groups=[{"of": ["faq", "escalate", "refund"], "at_least": 1}],
    )
)
GATED = freeze(
    manifest(
        {"id": "ok", "approval": True, "before": "send"}, "send", {"id": "note", "required": False}
    )
)
BOTH = freeze(
    manifest("refund", {"id": "fraud", "before": "refund"}, {"id": "ok", "approval": True})
)
EDITED = freeze(
    manifest(
        {"id": "tests", "required_if": "edit", "after": "edit"}, {"id": "edit", "required": False}
    )
)
NO = decline("ok", 30)
QUORUM, MISSING, ORDER = "quorum_met", "missing_required", "out_of_order"

# Each is followed by a claim of success at 60 s. Then: the reason, and a part of the sentence.
CASES = {
    "every item": ([fan_out(), TEN, *items("abcdefghij")], QUORUM, "'fetch'"),
    "an item never ran": ([fan_out(), TEN, *items("abcdefghi")], MISSING, "lacking 'j'"),
    "an empty list": ([fan_out(), expansion("fetch", "")], QUORUM, ""),
    "never declared": ([fan_out(), *items("ab")], MISSING, "never declared"),
    "a second declaration adds": (
        [fan_out(), expansion("fetch", "ab"), expansion("fetch", "a", 5), *items("a")],
        MISSING,
        "'b'",
    ),
    "a success covers no other's failure": (
        [FOUND, *items("a", **FAILED), *items("b", 20)],
        "required_failed",
        "lacking 'a'",
    ),
    "a failure is named before the absent": (
        [fan_out(), TEN, *items("a"), *items("j", **FAILED)],
        "required_failed",
        "1 item of the 10 needed, lacking 'j', 'b'",
    ),
    "an item is retried": ([FOUND, *items("a", **FAILED), *items("a", 20)], QUORUM, ""),
    "nine of ten": (
        [fan_out(at_least="90%"), TEN, *items("abcdefghi"), *items("j", **FAILED)],
        QUORUM,
        "",
    ),
    "a share rounds up": (
        [fan_out(at_least="81%"), TEN, *items("abcdefgh")],
        MISSING,
        "8 items of the 9",
    ),
    "undeclared items make no share": (
        [fan_out(at_least="50%"), expansion("fetch", "ab"), *items("wxyz")],
        MISSING,
        "'a' and 'b'",
    ),
    "an undeclared failure counts": (
        [fan_out(), expansion("fetch", "a"), *items("a"), *items("z", **FAILED)],
        "required_failed",
        "'z'",
    ),
    "a number": ([fan_out(at_least=2), TEN, *items("ab")], QUORUM, ""),
    "fewer items than the number": (
        [fan_out(at_least=3), expansion("fetch", "ab"), *items("ab")],
        MISSING,
        "2 items of the 3",
    ),
    "an item is unverified": (
        [FOUND, *items("a"), *items("b", verified=False)],
        "not_verified",
        "'b'",
    ),
    "an item is late": ([FOUND, *items("a"), *items("b", 70)], "finished_after_claim", "'b'"),
    "an item conflicts": (
        [fan_out(at_least=1), TEN, *items("ab"), *items("b", digest="x")],
        "conflicting_receipts",
        "",
    ),
    "no item found": ([FOUND], MISSING, "reported no item"),
    "no attribute": ([FOUND, receipt("fetch")], MISSING, "without the attribute 'source.id'"),
    "a failure with no attribute": (
        [FOUND, *items("a"), receipt("fetch", **FAILED), receipt("fetch", 20)],
        "required_failed",
        "",
    ),
    "each failure with no attribute is an item": (
        [
            freeze(manifest({"id": "fetch", "each": "id", "at_least": "90%"})),
            *items("abcdefghij"),
            *(receipt("fetch", seconds, **FAILED) for seconds in (10, 11)),
        ],
        "required_failed",
        "10 items of the 11",
    ),
    "an optional guard that failed": (
        [
            freeze(manifest("go", {"id": "scan", "required": False, "before": "go"})),
            receipt("scan", 5, **FAILED),
            receipt("go"),
        ],
        "required_failed",
        "'scan'",
    ),
    "another decline excuses no broken guard": (
        [BOTH, receipt("refund"), NO],
        MISSING,
        "only a revision",
    ),
    "done, and declined afterwards": ([GATED, receipt("ok"), NO], "conflicting_receipts", ""),
    "asked again, and failed": (
        [GATED, NO, pause(31), resume(35), receipt("ok", 40, **FAILED)],
        "required_failed",
        "",
    ),
    "a pause long after the claim": ([GATED, pause(90)], MISSING, ""),
    "a plain branch cannot be expanded away": (
        [freeze(manifest("fetch")), expansion("fetch", "")],
        "invalid_fact",
        "`each`",
    ),
    "one route is enough": ([SUPPORT, receipt("faq")], QUORUM, "'faq'"),
    "no route": ([SUPPORT], "optional_quorum_not_met", "1 more of 'escalate', 'faq' and 'refund'"),
    "checked, then refunded": (
        [SUPPORT, receipt("fraud"), receipt("refund", 20, started=11)],
        QUORUM,
        "",
    ),
    "refunded unchecked": ([SUPPORT, receipt("refund")], MISSING, "though 'refund' ran"),
    "a failed refund ran too": (
        [SUPPORT, receipt("faq"), receipt("refund", **FAILED)],
        MISSING,
        "",
    ),
    "checked afterwards": (
        [SUPPORT, receipt("refund"), receipt("fraud", 20)],
        ORDER,
        "'fraud' had not ended when 'refund'",
    ),
    "checked at the same time": (
        [SUPPORT, receipt("refund", 10.02, started=10), receipt("fraud", 10.02, started=10)],
        ORDER,
        "",
    ),
    "clock jitter": (
        [SUPPORT, receipt("fraud", 10.1, started=5), receipt("refund", 20, started=10)],
        QUORUM,
        "",
    ),
    "passed only after the refund": (
        [SUPPORT, receipt("fraud", 5, **FAILED), receipt("refund"), receipt("fraud", 20)],
        ORDER,
        "",
    ),
    "a failed check, and no refund": (
        [SUPPORT, receipt("fraud", **FAILED), receipt("escalate")],
        QUORUM,
        "",
    ),
    "tested after the last edit": (
        [EDITED, receipt("tests", 5, **FAILED), receipt("edit"), receipt("tests", 20, started=11)],
        QUORUM,
        "",
    ),
    "edited after the tests": (
        [EDITED, receipt("edit", 5), receipt("tests"), receipt("edit", 20)],
        "stale",
        "'tests' did not run again after the last 'edit'",
    ),
    "a failed edit counts too": (
        [EDITED, receipt("tests"), receipt("edit", 20, **FAILED)],
        "stale",
        "",
    ),
    "edited during the tests": (
        [EDITED, receipt("edit"), receipt("tests", 20, started=5)],
        "stale",
        "",
    ),
    "approved": ([GATED, pause(5), resume(9), receipt("ok"), receipt("send", 20)], QUORUM, ""),
    "declined": ([GATED, NO], "declined", "'lead' declined 'ok'"),
    "declined, and reported as a failure": (
        [GATED, NO, receipt("ok", 31, **FAILED)],
        "declined",
        "",
    ),
    "declined, and done anyway": ([GATED, NO, receipt("ok", 40)], "conflicting_receipts", ""),
    "declined, and the next step taken": (
        [GATED, NO, receipt("send", 40)],
        ORDER,
        "'ok' was declined",
    ),
    "declined, then asked again": (
        [GATED, NO, pause(31), resume(35), receipt("ok", 40), receipt("send", 50)],
        QUORUM,
        "",
    ),
    "a decline hides no failure": ([GATED, NO, receipt("send", **FAILED)], "required_failed", ""),
    "only an approval can be declined": ([GATED, decline("send")], "invalid_fact", "`approval`"),
}


@pytest.mark.parametrize("name", CASES)
def test_worked_case(name):
    facts, reason, words = CASES[name]
    verdict = judge([*facts, claim()], at(100))
    assert (verdict.reason, words in verdict.explanation) == (reason, True), verdict.explanation
    assert verdict.alarming is (reason not in (QUORUM, "declined"))


def test_a_resolution_does_not_shrink_what_is_owed():
    for facts in (
        [FOUND, *items("a"), *items("b", **FAILED)],
        [SUPPORT, receipt("faq"), receipt("refund")],
    ):
        gone = Resolution(
            at=at(70), received_at=at(70), discard=(facts[-1].id,), reason="r", approved_by="p"
        )
        assert judge([*facts, claim(), gone], at(100)).reason == MISSING


def test_only_a_deadline_that_passes_in_a_pause_alarms_nobody():
    paused = [GATED, pause(5)]
    assert judge(paused, at(86_400 + 900)).reason == "paused"
    for facts, is_alarming in [
        (paused, False),
        ([*paused, resume(50)], True),
        ([*paused, receipt("ok", 50)], True),
        ([BOTH, receipt("refund", 4), pause(5)], True),
    ]:
        verdict = judge(facts, at(86_400 + 901))
        assert (verdict.reason, verdict.alarming) == ("deadline_expired", is_alarming)


@pytest.mark.parametrize(
    ("given_manifest", "message"),
    [
        (
            manifest("refund", {"id": "b", "required_if": "refnd"}),
            "branches[1].required_if: there is no branch 'refnd'; the nearest is 'refund'",
        ),
        (manifest({"id": "a", "before": ["x"]}), "branches[0].before: there is no branch 'x'"),
        (
            manifest("b", {"id": "a", "required_if": "a"}),
            "branches[1].required_if: it names its own",
        ),
        (
            manifest({"id": "a", "before": "a"}),
            "branches[0].before: it makes a cycle: 'a' before 'a'",
        ),
        (
            manifest(*({"id": a, "before": b} for a, b in ("ab", "bc", "ca"))),
            "cycle: 'a' before 'b' before 'c'",
        ),
        (
            manifest("a", "b", groups=[{"of": ["a", "b", "a"], "at_least": 3}]),
            "groups[0].at_least: it is 3",
        ),
        (manifest({"id": "a", "after": "x"}), "branches[0].after: there is no branch 'x'"),
        (
            manifest({"id": "a", "after": "b"}, {"id": "b", "after": ["a"]}),
            "branches[0].after: it makes a cycle: 'a' after 'b' after 'a'",
        ),
        (manifest("a", groups=[{"of": []}]), "groups[0].at_least"),
        (manifest("a", groups=[{"of": ["z"]}]), "groups[0].of: there is no branch 'z'"),
        (manifest({"id": "a", "at_least": 2}), "branches[0].at_least: it counts items"),
        (manifest({"id": "a", "each": True, "at_least": "0%"}), "branches[0].at_least: must be"),
        (manifest({"id": "a", "each": True, "at_least": 0.9}), "such as 90%"),
        (manifest(labels={"state": "x"}), "labels.state"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_impossible_manifest_is_refused_with_the_keys_path(given_manifest, message):
    with pytest.raises(InvalidManifest, match=re.escape(message)):
        validate_manifest(given_manifest)


def test_a_groups_member_is_required_only_if_it_says_so_even_after_storage():
    owed = validate_manifest(
        manifest("a", {"id": "b", "required": True}, groups=[{"of": ["a", "b"]}])
    )
    assert [branch.required for branch in parse_manifest(owed.text).branches] == [False, True]


seconds = st.sampled_from([5, 10, 10.1, 20, 40, 61])
names = st.sampled_from(["fetch", "fetch", "refund", "fraud", "faq"])
happenings = st.one_of(
    st.builds(
        lambda name, end, took, **fields: receipt(name, end, started=end - took, **fields),
        names,
        seconds,
        st.sampled_from([0, 3]),
        item=st.sampled_from([None, "a", "b", "c"]),
        status=st.sampled_from(["succeeded", "succeeded", "failed"]),
    ),
    st.builds(expansion, st.just("fetch"), st.text("abc", max_size=2), seconds),
    st.builds(decline, st.just("fraud"), seconds),
    st.builds(pause, seconds) | st.builds(resume, seconds) | st.builds(claim, seconds),
)


@st.composite
def runs(draw, at_least=("100%", "50%", 2)):
    fetch = {
        "each": draw(st.sampled_from([True, "id"])),
        "at_least": draw(st.sampled_from(at_least)),
    }
    guard = {"id": "fraud", "required_if": "refund", "before": "refund", "approval": True}
    owed = manifest(
        {"id": "fetch", **fetch}, guard, "refund", "faq", groups=[{"of": ["faq", "refund"]}]
    )
    healthy = [
        expansion("fetch", "ab"),
        *items("ab", digest="sha256:fetch"),
        receipt("faq"),
        claim(),
    ]
    return [
        freeze(owed),
        *(healthy if draw(st.booleans()) else ()),
        *draw(st.lists(happenings, max_size=6)),
    ]


@given(runs(), st.data())
def test_order_and_repeats_never_matter(facts, data):
    repeats = data.draw(st.lists(st.sampled_from(facts), max_size=4))
    assert judge(data.draw(st.permutations(facts + repeats)), at(100)) == judge(facts, at(100))


@given(runs(at_least=["100%"]), happenings)
def test_no_fact_shrinks_what_is_owed(facts, another):
    def owed(verdict):
        fetch, *rest = verdict.branches
        return {b.id for b in rest if b.required}, {item.id for item in fetch.items.uncovered}

    after = judge([*facts, another], at(100))
    (branches, lacking), (more_branches, more_lacking) = owed(judge(facts, at(100))), owed(after)
    assert branches <= more_branches
    if isinstance(another, Receipt):
        assert lacking - more_lacking <= {another.item}
    elif not isinstance(
        another, Claim | Pause | Resume
    ):  # these move the claim, and so what is late
        assert lacking <= more_lacking


@given(runs(at_least=["100%"]))
def test_complete_means_every_item_and_every_guard(facts):
    done = [f for f in facts if getattr(f, "status", "") == "succeeded"]
    declared = {item for fact in facts for item in getattr(fact, "items", ())}
    refunds = [f.started_at for f in facts if getattr(f, "branch_id", "") == "refund"]
    if judge(facts, at(100)).state == "complete":
        assert declared <= {fact.item for fact in done if fact.branch_id == "fetch"}
        checked = [f.at for f in done if f.branch_id == "fraud"]
        assert not refunds or min(checked) <= min(refunds) + at(0.25) - at(0)


@given(runs())
def test_the_explanation_is_one_whole_sentence(facts):
    verdict = judge(facts, at(100))
    assert re.fullmatch(r"[A-Z'][^;]*[^ ;](; .*)?\.", verdict.explanation)
    assert not re.search(r"  | [,;.]", verdict.explanation)
