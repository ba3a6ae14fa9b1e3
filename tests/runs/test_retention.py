import time

import pytest

from otelquorum.common.errors import Gone
from otelquorum.common.times import DAY, SECOND, format_time
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.runs import commands
from otelquorum.runs.config import Retention
from tests.support import spans
from tests.support.facts import at, claim, freeze, receipt
from tests.support.helpers import eventually, manifest, outside_engine

DAYS = DAY // SECOND
GOOD = (freeze(), receipt("tests"), receipt("security"), claim())
BAD = (freeze(), receipt("tests"), claim())


def stored_at(timeline, seconds):
    timeline.until(seconds)
    while timeline.sweeper.sweep():
        pass
    return [row.run_id for row in timeline.rows()]


def rows_in(timeline, table):
    with outside_engine(timeline.url).connect() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def test_runs_go_after_thirty_days_and_counters_stay(timeline):
    timeline.send(60, *BAD)
    timeline.send(60, receipt("tests"), run_id="never frozen")
    assert len(stored_at(timeline, 30 * DAYS)) == 2
    assert stored_at(timeline, 30 * DAYS + 901) == []
    assert (rows_in(timeline, "facts"), rows_in(timeline, "history")) == (0, 0)
    assert timeline.count("false_complete") == 1
    gauges = ("runs", "unacknowledged_runs", "open_runs", "open_facts")
    assert not any(n for series, n in timeline.counters().items() if series.metric in gauges)


def test_complete_runs_can_go_sooner_but_never_before_their_deadline(timeline_with):
    timeline = timeline_with(retention=Retention(complete=SECOND))
    timeline.send(60, *GOOD, run_id="good")
    timeline.send(60, *BAD, run_id="bad")
    assert stored_at(timeline, 899) == ["bad", "good"]
    assert stored_at(timeline, 902) == ["bad"]


def test_a_run_is_counted_before_it_goes(timeline_with):
    timeline = timeline_with(retention=Retention(SECOND, SECOND))
    timeline.send(5000, freeze(), claim(60, received=5000))
    assert stored_at(timeline, 5500) == ["r"]
    assert stored_at(timeline, 5700) == []
    assert timeline.count("false_complete") == 1


@pytest.mark.parametrize("days", [31, 100])
def test_a_replay_does_not_count_again_however_late(timeline, days):
    timeline.send(60, *BAD)
    stored_at(timeline, 30.5 * DAYS)
    assert stored_at(timeline, days * DAYS) == []
    assert rows_in(timeline, "tombstones") == (days == 31)
    assert timeline.send(days * DAYS, *BAD) is None
    with pytest.raises(Gone):
        timeline.runs.execute("r", commands.report(claim()))
    assert timeline.count("facts_dropped", "purged", workflow="agent") == 3
    assert timeline.count("false_complete") == 1


def test_a_purged_id_can_be_used_again_and_replays_do_not_touch_the_new_run(timeline):
    timeline.send(60, *GOOD)
    stored_at(timeline, now := 31 * DAYS)
    timeline.send(now, freeze(seconds=now), claim(now))
    assert timeline.send(now, *GOOD).verdict.state == "false_complete"


def test_a_late_run_that_was_never_seen_still_counts(timeline_with):
    timeline = timeline_with(retention=Retention(SECOND, SECOND))
    timeline.send(60, *GOOD)
    assert stored_at(timeline, DAYS) == []
    timeline.send(DAYS, *BAD, run_id="held up")
    timeline.until(2 * DAYS)
    assert timeline.count("false_complete") == 1


def test_a_policys_run_is_not_derived_again(timeline_with):
    timeline = timeline_with(retention=Retention(SECOND, SECOND))
    timeline.adopt({"name": "review", "timeout": "1m", "branches": [{"id": "tests"}]})
    export = spans.to_protobuf([spans.span(name="review", start=at(0), end=at(5))])
    for seconds in (5, 200, 3 * DAYS):
        timeline.ingest(decode(export), seconds)
        assert stored_at(timeline, seconds + 150) == []
    assert timeline.count("false_complete") == 1


def test_purging_the_last_run_does_not_make_a_schedule_look_missed(timeline_with):
    timeline = timeline_with(retention=Retention(complete=SECOND))
    expect = {"every": "24h", "grace": "1h"}
    timeline.adopt(
        {"name": "review", "timeout": "15m", "expect": expect, "branches": [{"id": "a"}]}
    )
    now = DAYS / 2
    timeline.send(now, freeze(manifest("a"), now), receipt("a", now), claim(now))
    assert stored_at(timeline, 0.6 * DAYS) == stored_at(timeline, 1.5 * DAYS) == []
    timeline.until(1.6 * DAYS)
    assert timeline.endings() == [("incomplete", "never_started")]


def test_the_daemon_purges_by_its_settings(start, database_url):
    daemon = start(database=database_url, environment={"OTELQUORUM_RETENTION": "1s"})
    when = format_time(time.time_ns())
    daemon.post("manifests", run_id="r", manifest=manifest(timeout="1s"), frozen_at=when)
    daemon.post("claims", run_id="r", status="success", observed_at=when)
    eventually(lambda: daemon.run("r") is None)
    daemon.post("claims", 410, run_id="r", status="success", observed_at=when)
    assert (daemon.metric("false_complete_total"), daemon.metric("runs")) == (1, 0)
