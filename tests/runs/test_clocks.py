"""Clocks that are a little off, or that jump."""

import pytest

from otelquorum.common.clock import Clock
from otelquorum.common.times import SECOND
from otelquorum.quorum.facts import Origin
from otelquorum.quorum.verdict import judge
from otelquorum.runs.config import Route
from otelquorum.store.marks import LAST_DISRUPTION, LAST_SPAN
from otelquorum.store.rows import WEBHOOK, RunFilter
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

DAY = 86_400
AGENT, WORKER = {"origin": Origin("agent")}, {"origin": Origin("worker")}
ONE = freeze(manifest("a"), **AGENT)


class Machine:
    def __init__(self):
        self.seconds, self.error = 0, 0
        self.clock = Clock(lambda: at(self.seconds + self.error), lambda: self.seconds * SECOND)


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_a_step_is_followed_only_when_a_sender_agrees_or_none_objects(error):
    machine = Machine()
    clock, machine.error = machine.clock, error
    for machine.seconds in range(0, 1000, 100):
        assert clock.now() == at(machine.seconds)
        assert not clock.confirm_step({"agent": at(machine.seconds)})
    assert clock.confirm_step({"agent": at(900 + error - 1)})
    assert clock.now() == at(900 + error)

    machine.error = 0
    assert clock.now() == at(900 + error)
    machine.seconds = 1200  # a large step ahead would expire runs, so it waits for a day
    assert clock.now() == at(1200 + min(error, 0))
    machine.seconds = 900 + DAY
    assert clock.now() == at(900 + DAY)


def test_one_sender_on_the_same_wrong_clock_is_outvoted():
    machine = Machine()
    machine.error = DAY
    machine.clock.now()
    assert not machine.clock.confirm_step({"agent": at(0), "worker": at(0)})
    assert not machine.clock.confirm_step({"sidecar": at(DAY)})
    assert machine.clock.now() == at(0)


def test_a_run_that_expired_on_a_wrong_clock_reopens_when_the_clock_comes_back(timeline):
    timeline.send(0, ONE, run_id="open")
    timeline.until(DAY)
    assert timeline.row("open").verdict.reason == "deadline_expired"
    timeline.seconds = 60
    timeline.sweeper.sweep()
    timeline.until(61)
    assert timeline.row("open").verdict.state == "waiting"


def test_a_late_span_does_not_confirm_a_small_step_back():
    machine = Machine()
    machine.error = -7
    assert (machine.clock.now(), machine.clock.confirm_step({"agent": at(-7)})) == (at(0), False)
    machine.seconds = 300
    assert machine.clock.now() == at(293)


def test_slewing_is_followed():
    machine = Machine()
    for machine.error in (0.5, 1, 1.5, 2):
        assert machine.clock.now() == at(machine.error)


@pytest.mark.parametrize("restarts", [False, True])
def test_all_recovers_after_a_clock_was_a_day_ahead(timeline, restarts):
    def skip(seconds, run_id):
        timeline.send(seconds, freeze(manifest("a"), seconds), claim(seconds), run_id=run_id)

    timeline.adopt(
        {"name": "nightly", "timeout": 9, "branches": ["a"], "expect": {"every": 2 * DAY}}
    )
    timeline.send(0, freeze(manifest("a", timeout="1h")), run_id="open")
    timeline.seconds = DAY
    timeline.runs.set_marks({LAST_DISRUPTION: at(DAY), LAST_SPAN: at(DAY)})
    skip(DAY, "during")
    timeline.until(DAY + 70)
    skip(DAY + 70, "unsettled")

    timeline.seconds = 80
    timeline.restart(80) if restarts else timeline.sweeper.sweep()
    skip(81, "after")
    timeline.until(141)
    assert timeline.row("open").verdict.state == "waiting"
    assert timeline.count("false_complete") == 3
    assert at(81) < timeline.count("last_alarm_timestamp_seconds", "false_complete", "a") < at(141)
    with timeline.database.read() as snapshot:
        assert snapshot.marks.all()[LAST_SPAN] <= at(141)
        assert len(snapshot.newest_runs(RunFilter(start=at(0), end=at(200)), None, 9)) == 4
    assert timeline.until(4000) is None
    assert timeline.row("open").verdict.reason == "deadline_expired"


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ([receipt("a", 60.9, 65, **WORKER), claim(60, **AGENT)], "quorum_met"),
        ([receipt("a", 60.9, 65, **AGENT), claim(60, **AGENT)], "finished_after_claim"),
        ([receipt("a", 62, 65, **WORKER), claim(60, **AGENT)], "finished_after_claim"),
        ([receipt("a", 80, 59, **WORKER), claim(60, **AGENT)], "quorum_met"),
        ([receipt("a", 100, 80, **WORKER), claim(60, **AGENT)], "clock_untrusted"),
        ([receipt("a", 62, 55, **WORKER), claim(60, 53, **AGENT)], "clock_untrusted"),
        ([receipt("a", -0.9, 1, **WORKER), claim(60, **AGENT)], "quorum_met"),
        ([receipt("a", -2, 1, **WORKER), claim(60, **AGENT)], "stale"),
        ([receipt("a", -30, 1, derived=True), claim(60, **AGENT)], "quorum_met"),
        ([receipt("a", 50, 43, **AGENT), claim(60, 53, **AGENT)], "quorum_met"),
        ([receipt("a", 50, 43, trace_id=None), claim(60, **AGENT)], "clock_untrusted"),
        ([receipt("a", 50, -20, **AGENT), claim(60, -10, **AGENT)], "clock_untrusted"),
    ],
)
def test_small_skew(facts, reason):
    assert judge([ONE, *facts], at(200)).reason == reason


def test_a_replay_of_old_spans_keeps_its_date_and_alerts_nobody(timeline_with):
    timeline, then = timeline_with(routes=(Route(WEBHOOK),)), -60 * DAY
    timeline.send(0, freeze(), claim(0), run_id="before")
    timeline.send(1, freeze(seconds=then, received=1), claim(then + 9, received=1))
    timeline.send(2, freeze(seconds=-DAY, received=2), claim(9 - DAY, received=2), run_id="queued")
    row = timeline.until(1000)
    assert (row.verdict.state, row.settled, row.needs_person) == ("false_complete", True, False)
    assert (row.created_at, timeline.count("false_complete")) == (at(then), 2)
    with timeline.database.read() as snapshot:
        assert snapshot.notifications.backlogs()[WEBHOOK].pending == 2
        for start, end, listed in [(then, then + 9, 1), (then, 9, 3), (-9, 9, 2)]:
            among = RunFilter(start=at(start), end=at(end))
            assert len(snapshot.newest_runs(among, None, 9)) == listed
