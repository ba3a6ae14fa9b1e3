"""Worked cases for facts that are lost, doubted, replayed, or dated by another clock."""

import pytest
from msgspec.structs import replace

from otelquorum.common.times import DAY, SECOND
from otelquorum.quorum.facts import BadFact, DataLoss, ItemCount, Origin
from otelquorum.quorum.settling import SettleConfig, settles_at
from otelquorum.quorum.verdict import judge
from tests.support.facts import at, claim, expansion, freeze, pause, receipt

HERE, THERE = Origin("parent"), Origin("worker")
WEEK = 7 * DAY // SECOND


def owing(*branches, **fields):
    branches = [{"id": each} if isinstance(each, str) else each for each in branches]
    return freeze({"workflow": "w", "timeout": "15m", "branches": branches}, **fields)


def loss(cause="sampled", branch_id=None, **fields):
    return DataLoss(at=at(1), received_at=at(1), cause=cause, branch_id=branch_id, **fields)


def doubt(branch_id, item=None, **fields):
    return loss("shared_task", branch_id, item=item, **fields)


def orphan(branch_id, **fields):
    when = {"at": at(1), "received_at": at(1)}
    return BadFact(about="ancestry", problem="lost", branch_id=branch_id, **when | fields)


def outcome(*facts, now=100):
    verdict = judge(facts, at(now))
    return verdict.reason, verdict.alarming


PAGES = ("missing_required", True)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([loss()], ("sampled", False)),
        ([loss("restored")], ("restored", False)),
        ([loss(), loss("restored")], ("restored", False)),
        ([loss(whole_traces=True)], PAGES),
        ([loss(branch_id="a")], PAGES),
        ([loss(branch_id="a"), loss(branch_id="b")], ("sampled", False)),
        ([loss("restored", "b"), loss(branch_id="a")], ("sampled", False)),
        ([loss(branch_id="a"), receipt("b")], ("sampled", False)),
        ([loss(), receipt("b", 70)], PAGES),  # no loss explains work that ended late
        ([doubt("a")], PAGES),
        ([doubt("a"), doubt("b")], ("shared_task", False)),
        ([doubt("a"), doubt("a", withdrawn=True), receipt("b")], PAGES),
    ],
)
def test_a_known_loss_excuses_a_run_only_if_it_explains_every_gap(more, expected):
    assert outcome(owing("a", "b"), claim(), *more) == expected
    assert judge([owing("a", "b"), *more], at(2)).sampled == any(
        getattr(each, "cause", "") == "sampled" for each in more
    )


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([doubt("a", "x")], PAGES),
        ([doubt("a", "x"), doubt("a", "y")], ("shared_task", False)),
        ([doubt("a", "x"), receipt("a", item="y")], ("shared_task", False)),
        ([doubt("a", "x"), receipt("a", item="x")], PAGES),
    ],
)
def test_doubts_excuse_a_fan_out_only_if_there_is_one_for_each_missing_item(more, expected):
    declared = owing({"id": "a", "each": True}), expansion("a", "xy")
    assert outcome(*declared, claim(), *more) == expected


def test_a_loss_explains_an_absent_claim_or_manifest_but_not_a_pause():
    covered = owing("a"), receipt("a"), loss()
    assert outcome(*covered) == ("quorum_met", False)
    assert outcome(*covered, now=1000) == ("sampled", False)
    assert outcome(*covered, claim(), now=1000) == ("quorum_met", False)
    assert outcome(owing("a"), loss(), now=100) == ("awaiting_receipts", False)
    assert outcome(owing("a"), loss(), pause(5), now=2 * 86_400)[0] == "deadline_expired"
    assert outcome(claim(), loss()) == ("no_manifest", False)
    assert outcome(claim()) == ("no_manifest", True)
    failed = receipt("a", status="failed")
    assert outcome(owing("a"), failed, claim(), loss(), now=1000) == ("required_failed", True)


@pytest.mark.parametrize(
    ("more", "pages"),
    [
        ([orphan("a")], True),
        ([orphan("a"), orphan("b")], False),
        ([orphan("a", failed=True), orphan("b")], True),
        ([orphan(None)], False),
        ([orphan(None), receipt("a", status="failed")], True),
        ([orphan("a"), orphan("b"), receipt("a", status="failed")], False),
    ],
)
def test_a_broken_trace_pages_only_for_a_gap_that_it_cannot_explain(more, pages):
    assert outcome(owing("a", "b"), claim(), *more) == ("unknown_ancestry", pages)


@pytest.mark.parametrize(
    ("frozen", "claimed", "is_replay"),
    [(WEEK + 61, WEEK + 61, True), (WEEK + 60, WEEK + 61, False), (WEEK + 61, WEEK + 60, False)],
)
def test_a_run_that_was_over_a_week_before_it_arrived_pages_nobody(frozen, claimed, is_replay):
    verdict = judge([owing("a", received=frozen), claim(60, claimed)], at(2 * WEEK))
    assert (verdict.replayed, verdict.alarming) == (is_replay, not is_replay)


@pytest.mark.parametrize(("received", "is_replay"), [(WEEK + 901, True), (WEEK + 900, False)])
def test_with_no_claim_a_run_is_over_at_its_deadline(received, is_replay):
    assert judge([owing("a", received=received)], at(2 * WEEK)).replayed == is_replay


@pytest.mark.parametrize(
    ("ahead", "fields", "is_trusted"),
    [
        (65, {}, True),
        (65.1, {}, False),
        (5, {"trace_id": None}, True),
        (6, {"trace_id": None}, False),
    ],
)
def test_a_spans_clock_may_be_a_minute_further_ahead_than_a_requests(ahead, fields, is_trusted):
    facts = owing("a"), receipt("a", 80, 80 - ahead, **fields), claim(90)
    assert outcome(*facts)[0] == ("quorum_met" if is_trusted else "clock_untrusted")


@pytest.mark.parametrize(
    "facts",
    [
        [owing("a"), receipt("a", 70)],
        [owing("a"), receipt("a", -10)],
        [owing({"id": "a", "before": "b"}, "b"), receipt("a", 20), receipt("b", 10)],
    ],
    ids=["late", "stale", "out_of_order"],
)
def test_that_minute_is_not_given_where_a_status_depends_on_timing(facts):
    assert outcome(*facts, claim(60, 54))[0] == "clock_untrusted"
    assert outcome(*facts, claim(60, 55))[0] != "clock_untrusted"


@pytest.mark.parametrize(
    ("origin", "seconds", "received", "status"),
    [
        (HERE, -0.25, 0, "covered"),
        (HERE, -0.3, 0, "stale"),
        (THERE, -1, 0, "covered"),
        (THERE, -1.1, 0, "stale"),
        (HERE, 60.25, 62, "covered"),
        (HERE, 60.3, 62, "late"),
        (THERE, 61, 62, "covered"),
        (THERE, 61.1, 62, "late"),
        # It arrived before its own date, so its arrival counts, less an exporter's delay.
        (THERE, 69, 66, "covered"),
        (THERE, 69, 66.1, "late"),
        (THERE, 62, 61.75, "late"),
        (THERE, 62, 61.7, "covered"),
    ],
)
def test_another_services_clock_gets_more_tolerance(origin, seconds, received, status):
    work = receipt("a", seconds, received, origin=origin)
    facts = [owing("a", origin=HERE), work, claim(60, origin=HERE)]
    assert judge(facts, at(100)).branches[0].status == status


@pytest.mark.parametrize(
    ("seconds", "received", "status"),
    [(63, 61, "late"), (69, 64, "covered"), (69, 64.1, "late")],
)
def test_a_parents_clock_that_is_ahead_is_allowed_for(seconds, received, status):
    work = receipt("a", seconds, received, origin=THERE)
    facts = [owing("a", origin=HERE), work, claim(60, 58, origin=HERE)]
    assert judge(facts, at(100)).branches[0].status == status


def test_a_verdict_waits_longer_if_nothing_marks_its_last_span():
    def wait(*facts):
        return settles_at(judge(facts, at(100)), 0, 0, SettleConfig()) / SECOND

    fan_out = owing({"id": "a", "each": "key"}), receipt("a", item="x"), claim()
    count = ItemCount(at=at(0), received_at=at(0), branch_id="a", count=1)
    assert (wait(*fan_out), wait(*fan_out, count)) == (60, 15)
    assert (wait(owing("a"), claim(presumed=True)), wait(owing("a"), claim())) == (60, 15)
    assert wait(owing("a"), receipt("a"), claim(presumed=True)) == 15
    [branch] = judge([*fan_out, replace(count, count=None), replace(count, count=3)], at(99)).gaps
    assert (branch.status, branch.items.total) == ("missing", 3)


def test_a_policys_parent_that_never_ends_misses_its_deadline():
    covered = owing("a", derived=True), receipt("a")
    assert outcome(*covered) == ("quorum_met", False)
    assert outcome(*covered, now=1000) == ("deadline_expired", True)
    assert outcome(*covered, claim(), now=1000) == ("quorum_met", False)
    assert outcome(*covered, pause(20), now=2 * 86_400) == ("quorum_met", False)
    assert outcome(*covered, claim(stop_reason="cut_off")) == ("stopped_early", True)
