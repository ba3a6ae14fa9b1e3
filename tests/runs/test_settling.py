"""Timelines under the defaults: settle 15 s, max_hold 10 min, and a timeout of 900 s."""

from otelquorum.store.marks import LAST_DISRUPTION
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import manifest

SKIPS_SECURITY = (freeze(), receipt("tests"), claim(60))


def settles_at(timeline, seconds):
    return not timeline.until(seconds - 0.01).settled and timeline.until(seconds + 0.01).settled


def test_a_verdict_shows_at_once_and_counts_only_when_settled(timeline):
    assert timeline.send(60, *SKIPS_SECURITY).verdict.state == "false_complete"
    assert timeline.count("false_complete") == 0
    assert settles_at(timeline, 75)
    assert timeline.count("false_complete") == 1
    assert timeline.count("unsupported_claims", "false_complete") == 1
    assert timeline.count("verdicts", "false_complete") == 1
    assert timeline.count("uncovered_branches", "missing", "security") == 1
    assert timeline.count("uncovered_branches", "missing", "tests") == 0


def test_a_receipt_that_arrives_in_time_alerts_nobody(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    timeline.send(74, receipt("security", 50, received=74))
    assert settles_at(timeline, 89)
    assert (timeline.count("false_complete"), timeline.count("verdicts", "complete")) == (0, 1)


def test_nothing_settles_before_a_claim_or_the_deadline(timeline):
    row = timeline.send(10, freeze(), receipt("tests", status="failed"))
    assert row.verdict.state == "incomplete"
    assert settles_at(timeline, 915)
    assert timeline.count("verdicts", "incomplete") == 1
    assert timeline.count("unsupported_claims", "incomplete") == 0


def test_a_late_claim_waits_for_its_backlog(timeline):
    timeline.send(160, freeze(), claim(60, received=160))
    assert settles_at(timeline, 160 + 15 + 100)


def test_the_waits_never_pass_max_hold(timeline):
    timeline.send(5000, freeze(), claim(60, received=5000))
    assert settles_at(timeline, 5600)


def test_refusals_without_end_do_not_pass_max_hold_either(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    for seconds in range(70, 660, 30):
        assert not timeline.until(seconds).settled
        timeline.runs.set_marks({LAST_DISRUPTION: at(seconds)})
    assert settles_at(timeline, 660)


def test_a_new_claim_starts_the_wait_again(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    timeline.send(70, claim(70))
    assert settles_at(timeline, 85)


def test_a_repeat_does_not_start_the_wait_again(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    timeline.send(70, claim(60, received=70))
    assert settles_at(timeline, 75)


def test_a_restart_waits_four_times_as_long(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    timeline.restart(65)
    assert settles_at(timeline, 125)


def test_an_outage_longer_than_max_hold_still_lets_the_queue_drain(timeline):
    timeline.send(60, *SKIPS_SECURITY)
    timeline.restart(1300)
    timeline.send(1330, receipt("security", 50, received=1330))
    assert timeline.until(2000).verdict.state == "complete"
    assert timeline.count("false_complete") == 0


def test_the_deadline_fires_with_no_new_span_and_after_a_restart(timeline):
    timeline.send(0, freeze())
    assert timeline.until(900).verdict.state == "waiting"
    timeline.restart(2000)
    assert timeline.until(2000).verdict.reason == "deadline_expired"
    assert settles_at(timeline, 2060)
    assert timeline.row().due_at is None


def test_max_age_fires_with_no_new_span(timeline):
    timeline.send(10, freeze(manifest({"id": "a", "max_age": 30})), receipt("a"))
    assert timeline.until(40).verdict.state == "ready_to_finalize"
    assert timeline.until(40.01).verdict.reason == "stale"


def test_a_run_that_is_never_finalized_raises_an_alarm_and_counts_nowhere(timeline):
    timeline.send(10, freeze(manifest("a")), receipt("a"))
    assert settles_at(timeline, 915)
    moved = {s.outcome for s, n in timeline.counters().items() if n and s.workflow == "review"}
    assert moved == {"ready_to_finalize", "never_finalized"}


def test_complete_settles_at_once_only_if_every_fact_came_through_the_api(timeline):
    api = [freeze(manifest("a"), trace_id=None), receipt("a", trace_id=None)]
    assert timeline.send(60, *api, claim(trace_id=None)).settled
    assert not timeline.send(60, *api, claim(), run_id="one span").settled
    assert not timeline.send(60, api[0], claim(trace_id=None), run_id="not complete").settled
