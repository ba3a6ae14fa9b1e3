"""A verdict waits for the services that its gaps come from, and for no others."""

import random

import pytest

from otelquorum.common.times import SECOND
from tests.support.agents import workflow
from tests.support.facts import at
from tests.support.traces import span

TWO = workflow("tests", "security")


def run(number, end):
    """The parent's spans, and the scanner's."""
    trace = {"trace": f"run {number}"}
    own = [span("review/tests", end - 1, end, **trace), span("review", end - 1, end, **trace)]
    return own, span("review/security", end - 1, end, **trace)


def play(timeline, exports):
    for seconds, service, sent in sorted(exports, key=lambda each: each[0]):
        timeline.export(*sent, seconds=seconds, service=service)
    timeline.until(timeline.seconds + 700)


def seconds_to_alarm(timeline, after):
    return (
        timeline.count("last_alarm_timestamp_seconds", "false_complete", "security") - at(after)
    ) / SECOND


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("least", "most"), [(30, 30), (20, 55)], ids=["steady", "jittery"])
def test_a_late_service_pages_for_no_good_run_and_still_for_a_bad_one(timeline, least, most):
    timeline.adopt(TWO)
    chance, exports = random.Random(0), []
    for end in range(10, 200, 4):
        own, scan = run(end, end)
        exports += [(end, "agent", own)]
        exports += [(end + chance.uniform(least, most), "scanner", [scan])] * (end != 110)
    play(timeline, exports)
    assert timeline.count("false_complete") == 1
    assert least + 15 <= seconds_to_alarm(timeline, 110) <= most + 31


def test_a_late_service_is_remembered_across_a_restart_and_a_quiet_hour(timeline):
    timeline.adopt(TWO)
    own, scan = run(0, 10)
    play(timeline, [(10, "agent", own), (210, "scanner", [scan])])
    timeline.restart(3000)
    own, scan = run(1, 4000)
    play(timeline, [(4000, "agent", own), (4200, "scanner", [scan])])
    assert [len(row.counted) > 1 for row in timeline.rows()] == [True, False]


@pytest.mark.parametrize("sender", ["agent", "scanner"])
def test_an_unrelated_late_service_holds_up_nothing(timeline, sender):
    timeline.adopt(TWO)
    chance = random.Random(0)
    exports = [
        (t, "browser", [span("GET", 0, t - chance.uniform(20, 60), trace=f"page {t}")])
        for t in range(70, 200, 3)
    ]
    for end in range(70, 200, 5):
        own, scan = run(end, end)
        exports += [(end, "agent", own)] + [(end, sender, [scan])] * (end != 150)
    play(timeline, exports)
    assert 15 <= seconds_to_alarm(timeline, 150) < 16


def test_a_quiet_service_gets_a_minute_to_flush(timeline):
    timeline.adopt(TWO)
    exports = []
    for end, late in ((10, 5), (100, 50), (500, 0), (800, None)):
        own, scan = run(end, end)
        exports += [(end, "agent", own)] + [(end + (late or 0), "worker", [scan])] * (
            late is not None
        )
    play(timeline, exports)
    assert timeline.count("false_complete") == 1
    assert 60 <= seconds_to_alarm(timeline, 800) < 66


def test_stagings_late_service_does_not_hold_production(timeline):
    timeline.adopt(TWO)
    own, scan = run(0, 10)
    timeline.export(*own, seconds=10, environment="staging")
    timeline.export(scan, seconds=300, service="scanner", environment="staging")
    timeline.export(*run(1, 400)[0], seconds=400, environment="prod")
    timeline.until(416)
    assert timeline.rows()[1].settled


def test_a_fan_out_with_no_total_waits_for_a_late_failure(timeline):
    timeline.adopt(workflow({"id": "fetch", "each": "source"}))
    timeline.export(span("review/fetch", 1, 2, {"source": "a"}), span("review", 0, 3), seconds=3)
    timeline.until(60)
    [row] = timeline.rows()
    assert (row.verdict.state, row.settled) == ("complete", False)
    timeline.export(span("review/fetch#2", 1, 2, {"source": "b"}, failed=True), service="worker")
    timeline.until(300)
    assert (timeline.count("verdicts", "complete"), timeline.count("verdicts", "incomplete")) == (
        0,
        1,
    )


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_one_late_instance_is_not_hidden_by_a_prompt_one(timeline):
    timeline.adopt(TWO)
    exports = []
    for number, end in enumerate(range(10, 200, 4)):
        own, scan = run(end, end)
        exports += [(end, "agent", own), (end + 40 * (number % 2), "scanner", [scan])]
    play(timeline, [*exports, (200, "agent", run("bad", 200)[0])])
    assert timeline.count("false_complete") == 1
    assert 55 <= seconds_to_alarm(timeline, 200) < 120
