"""What a verdict carries, when its time is up, and when it settles."""

import msgspec
import pytest

from otelquorum.common.times import DAY, SECOND, format_time
from otelquorum.quorum.deadline import is_paused
from otelquorum.quorum.facts import Acknowledgement
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.settling import SettleConfig, can_settle, settles_at
from otelquorum.quorum.verdict import Verdict, judge
from tests.support.facts import at, claim, expansion, freeze, pause, receipt, resume
from tests.support.helpers import manifest

OWED = freeze(manifest("a"))
LONG_PAUSE = DAY // SECOND


def has(verdict, **fields):
    assert {name: getattr(verdict, name) for name in fields} == fields


def test_a_verdict_carries_its_manifest_and_claim():
    owed = manifest(
        {"id": "a", "each": True, "required": False},
        optional_quorum=1,
        mode="shadow",
        labels={"team": "x"},
    )
    seen = Acknowledgement(
        at=at(70),
        received_at=at(70),
        state="false_complete",
        disposition="fixed",
        reason="why",
        by=None,
    )
    verdict = judge([freeze(owed), expansion("a", "xy"), claim(60, received=62), seen], at(100))
    has(verdict, workflow="review", manifest_version=1, optional_quorum=1, labels={"team": "x"})
    has(verdict, claim="success", claimed_at=at(60), claim_received_at=at(62), valid_until=None)
    has(verdict, trace_ids=["ab" * 16], from_spans=True, deadline=at(900))
    has(verdict, state="false_complete", acknowledged=True, mode="shadow", alarming=False)
    assert verdict.branches[0].items.total == 2


def test_a_verdict_with_no_manifest():
    verdict = judge([receipt("a", trace_id=None)], at(100))
    has(verdict, manifest_version=None, frozen_at=None, optional_quorum=0, branches=[])
    has(verdict, from_spans=False, acknowledged=False, mode="alert", labels={})
    assert is_paused(RunFacts([pause(5)]))


def test_a_stored_verdict_may_lack_the_fields_that_have_defaults():
    verdict = judge([OWED], at(100))
    stored = msgspec.to_builtins(verdict)
    for name in ("alarming", "acknowledged", "mode", "labels"):
        stored.pop(name, None)
    assert msgspec.convert(stored, Verdict) == verdict


@pytest.mark.parametrize(("now", "until"), [(20, 40), (41, 900), (900, 900), (901, None)])
def test_a_verdict_holds_until_its_evidence_ages_or_its_deadline(now, until):
    facts = [freeze(manifest({"id": "a", "max_age": 30})), receipt("a")]
    assert judge(facts, at(now)).valid_until == (until and at(until))


@pytest.mark.parametrize(
    ("facts", "deadline"),
    [
        ([OWED, pause(10), resume(30)], 920),
        ([OWED, pause(0), resume(30)], 900),  # the freeze ends it
        ([OWED, pause(10), resume(30), pause(30), resume(50)], 920),
        ([OWED, pause(900), resume(930)], 930),
        ([OWED, pause(901), resume(930)], 900),
        ([OWED, pause(10), claim(60)], 950),
        ([OWED, pause(10)], 900 + LONG_PAUSE),
        ([OWED, pause(10), resume(2 * LONG_PAUSE)], 890 + 2 * LONG_PAUSE),
        ([freeze(manifest("a", deadline=format_time(at(500)))), pause(10), resume(30)], 500),
    ],
)
def test_a_timeout_stands_still_in_a_pause(facts, deadline):
    assert judge(facts, at(100)).deadline == at(deadline)


@pytest.mark.parametrize(
    ("facts", "now", "can"),
    [([claim()], 100, True), ([OWED], 900, False), ([OWED], 901, True), ([pause(1)], 901, False)],
)
def test_nothing_settles_before_a_claim_or_the_deadline(facts, now, can):
    assert can_settle(judge(facts, at(now)), at(now)) is can


API = {"trace_id": None}
BY_API = freeze(manifest("a"), **API)


@pytest.mark.parametrize(
    ("facts", "disturbed", "settled"),
    [
        ([BY_API, receipt("a", **API), claim(**API)], 100, 100),
        ([BY_API, claim(**API)], 0, 115),
        ([OWED, receipt("a"), claim()], 0, 115),
        ([OWED], 0, 115),
        ([OWED, claim(60, received=80)], 0, 135),
        ([OWED, claim(60, received=80), claim(60, received=70)], 0, 125),
        ([OWED, claim(60, received=58)], 0, 115),
        ([OWED, claim()], 90, 150),
        ([OWED, claim()], 1000, 700),
    ],
)
def test_when_a_verdict_settles(facts, disturbed, settled):
    assert settles_at(judge(facts, at(100)), at(100), at(disturbed + 60), SettleConfig()) == at(
        settled
    )
