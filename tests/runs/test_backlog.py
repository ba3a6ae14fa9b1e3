"""A Collector's queue, on a test clock, under the default settings."""

import random
from collections import defaultdict

import pytest

from otelquorum.common.times import SECOND
from otelquorum.otlp.decode_protobuf import decode
from tests.support import spans
from tests.support.facts import at
from tests.support.helpers import manifest

AWAY_FROM, AWAY_UNTIL = 600, 1800
SKIPPED = {"r10", "r40", "r70"}
ALL = {f"r{number}" for number in range(90)}


def traffic():
    """A run every 30 s, which takes 6 minutes of its 8. Exports, by their time and service."""
    exports = defaultdict(list)
    for number in range(len(ALL)):
        run_id, start = f"r{number}", number * 30
        exports[start, "parent"].append(spans.freeze(run_id, manifest(timeout="8m"), end=at(start)))
        for branch, end in (("tests", start + 120), ("security", start + 355)):
            if branch == "tests" or run_id not in SKIPPED:
                exports[end, "worker"].append(spans.receipt(run_id, branch, end=at(end)))
        exports[start + 360, "parent"].append(spans.claim(run_id, end=at(start + 360)))
    return exports


def drained(sent, times_as_fast, chance):
    """When an export arrives. Retries shuffle those in the queue by up to 45 s."""
    queued = AWAY_UNTIL + (sent - AWAY_FROM) / times_as_fast
    return queued + chance.uniform(0, 45) if AWAY_FROM <= sent < queued else sent + 1


def play(timeline, arrival, restart_at=None):
    arrivals = [(arrival(*key), key[1], each) for key, each in sorted(traffic().items())]
    for seconds, service, export in sorted(arrivals, key=lambda each: each[0]):
        if restart_at and timeline.seconds < restart_at <= seconds:
            timeline.restart(restart_at)
        timeline.ingest(decode(spans.to_protobuf(export, {"service.name": service})), seconds)
    timeline.until(timeline.seconds + 1000)


def check(timeline):
    assert {
        row.run_id for row in timeline.rows() if row.verdict.state == "complete"
    } == ALL - SKIPPED
    counted = {s.outcome: n for s, n in timeline.counters().items() if s.metric == "verdicts"}
    assert counted == {"complete": len(ALL - SKIPPED), "false_complete": len(SKIPPED)}


@pytest.mark.parametrize(("parent", "worker"), [(4, 4), (20, 4)], ids=["one queue", "two queues"])
def test_no_false_alarm_after_twenty_minutes_away(timeline, parent, worker):
    chance, speed = random.Random(1), {"parent": parent, "worker": worker}
    play(timeline, lambda sent, service: drained(sent, speed[service], chance), AWAY_UNTIL)
    check(timeline)


def test_no_false_alarm_while_spans_are_steadily_twenty_minutes_late(timeline):
    play(timeline, lambda sent, _: sent + 1200)
    check(timeline)


def test_the_lag_is_exported(start):
    daemon = start()
    assert daemon.metric("ingest_lag_seconds") == 0
    assert daemon.metric("last_span_timestamp_seconds") is None
    late = spans.span()
    late.end_time_unix_nano -= 1200 * SECOND
    daemon.export(late)
    assert 1200 <= daemon.metric("ingest_lag_seconds") < 1500
