"""One policy, on every capture whose spans can show the truth."""

import random
import time

import pytest

from otelquorum.common.times import MINUTE, SECOND
from otelquorum.otlp import decode_json
from tests.support.captures import (
    FRAMEWORKS,
    POLICY_FILE,
    TELLING,
    WORKFLOW,
    body_of,
    endings_of,
    shuffled_batches,
    span_in,
)
from tests.support.daemon import JSON
from tests.support.facts import at
from tests.support.helpers import ending, eventually


def wrong(sent, runs):
    found = {capture: endings_of(entries, runs) for capture, entries in sent.items()}
    return {str(capture): each for capture, each in found.items() if not capture.is_right(each)}


def runs_in(timeline):
    return [
        (row.verdict.trace_ids, (row.verdict.state, row.verdict.reason)) for row in timeline.rows()
    ]


@pytest.mark.parametrize(
    ("database_url", "stretch", "as_long"),
    [("sqlite", 1, False), ("postgresql", 1000, False), ("sqlite", 1000, True)],
    indirect=["database_url"],
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_any_order_any_batches_twice_and_across_a_restart(
    timeline, framework, stretch, as_long, monkeypatch
):
    if as_long:
        monkeypatch.setattr("otelquorum.policy.state.derive.ALWAYS_LONG", 0)
    timeline.adopt(WORKFLOW)
    chance = random.Random(f"{framework} {stretch}")
    sent = {c: c.spans(at(-36_000), stretch) for c in TELLING if c.framework == framework}
    batches = list(
        shuffled_batches([each for entries in sent.values() for each in entries], chance)
    )
    for number, batch in enumerate(batches):
        if number == len(batches) // 3:
            timeline.restart(timeline.seconds)
        timeline.ingest(decode_json.decode(body_of(batch)))
    timeline.until(1000)

    assert wrong(sent, runs_in(timeline)) == {}
    counted = {s.outcome: n for s, n in timeline.counters().items() if s.metric == "verdicts"}
    states = [state for state, _ in timeline.endings()]
    assert counted == {state: states.count(state) for state in states}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_slow_run_whose_spans_arrive_as_they_end_raises_no_false_alarm(timeline, framework):
    timeline.adopt(WORKFLOW)
    # A static breakpoint leaves no sign, so its truth shows only once the run has resumed.
    captures = [c for c in TELLING if c.framework == framework and c.scenario != "paused__static"]
    sent = {capture: capture.spans(at(0), 1000) for capture in captures}
    timed = [(int(span_in(e)["endTimeUnixNano"]), e) for entries in sent.values() for e in entries]
    for end, entry in sorted(timed, key=lambda each: each[0]):
        timeline.ingest(
            decode_json.decode(body_of([entry])), max(timeline.seconds, (end - at(0)) / SECOND)
        )
    timeline.until(timeline.seconds + 3600)

    assert wrong(sent, runs_in(timeline)) == {}
    for row in timeline.rows():
        alarms = {state for metric, _, state in row.counted if metric == "unsupported_claims"}
        # While another run in its trace is at work, a skipped branch may still be that run's.
        in_doubt = {"uncertain"} if row.verdict.state == "false_complete" else set()
        assert alarms <= {row.verdict.state, *in_doubt}, row.verdict


def test_through_a_real_daemon_that_is_killed_in_mid_run(start, database_url):
    options = {"database": database_url, "config": POLICY_FILE}
    daemon, chance = start(**options), random.Random(0)
    sent = {capture: capture.spans(time.time_ns() - 20 * MINUTE) for capture in TELLING}
    batches = list(
        shuffled_batches([each for entries in sent.values() for each in entries], chance)
    )
    for number, batch in enumerate(batches):
        if number == len(batches) // 2:
            daemon.kill()
            daemon = start(**options)
        assert daemon.send_http(body_of(batch), JSON).data == b"{}"

    def mistakes():
        runs = daemon.request("GET", "/api/v1/runs?limit=1000").json()["runs"]
        return wrong(sent, [(run["trace_ids"], ending(run)) for run in runs])

    eventually(lambda: not mistakes())
    assert daemon.metric("policy_unmatched") == 0
