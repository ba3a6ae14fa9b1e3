"""Signatures are checked by the Standard Webhooks project's own library."""

import base64
import json
import time

import pytest
import standardwebhooks

from otelquorum.common.times import DAY, format_time
from otelquorum.runs.config import Route
from otelquorum.store.rows import WEBHOOK
from tests.support import facts
from tests.support.helpers import eventually, manifest, outside_engine

SECRET = "whsec_" + base64.b64encode(b"a key of twenty-four bytes").decode()


def hooked(sink, secret=SECRET):
    return {
        "OTELQUORUM_WEBHOOK_URL": f"{sink.url}/hook/private-path",
        "OTELQUORUM_WEBHOOK_SECRET": secret,
        "OTELQUORUM_PUBLIC_URL": "https://quorum.example.com/",
    }


def skip_security(daemon, run_id):
    daemon.post("manifests", run_id=run_id, manifest=manifest(labels={"team": "release"}))
    daemon.receipt(run_id, "tests")
    daemon.post("claims", run_id=run_id, status="success", observed_at=now())


def heal(daemon, run_id):
    daemon.receipt(run_id, "security")
    daemon.post("claims", run_id=run_id, status="success", observed_at=now())


def now():
    return format_time(time.time_ns())


def events(sink, count, secret=SECRET):
    eventually(lambda: len(sink.accepted) >= count)
    return [standardwebhooks.Webhook(secret).verify(p.body, p.headers) for p in sink.accepted]


def test_a_bad_run_is_announced_and_so_is_its_healing(start, database_url, sink):
    daemon = start(database=database_url, environment=hooked(sink))
    skip_security(daemon, "release/7 ü?")
    [bad] = events(sink, 1)
    assert bad["type"] == "run.bad"
    assert bad["data"] | {"explanation": ""} == {
        "run_id": "release/7 ü?",
        "workflow": "review",
        "state": "false_complete",
        "reason": "missing_required",
        "claim": "success",
        "explanation": "",
        "branches": [{"id": "security", "required": True, "status": "missing"}],
        "labels": {"team": "release"},
        "trace_ids": [],
        "context": {"service": None, "environment": None, "version": None, "models": []},
        "error_types": [],
        "url": "https://quorum.example.com/runs/release%2F7%20%C3%BC%3F",
    }
    heal(daemon, "release/7 ü?")
    healed = events(sink, 2)[1]
    assert (healed["type"], healed["data"]["state"]) == ("run.healed", "complete")
    eventually(lambda: daemon.metric("webhook_pending") == 0)
    assert len(sink.posts) == 2


def test_notices_outlast_a_failing_receiver_and_a_restart_in_their_order(start, database_url, sink):
    sink.status = 500
    daemon = start(database=database_url, environment=hooked(sink))
    skip_security(daemon, "r")
    eventually(lambda: len(sink.posts) >= 2)
    heal(daemon, "r")
    assert daemon.metric("webhook_pending") == 2
    assert daemon.metric("webhook_oldest_pending_seconds") > 0
    daemon.stop()
    assert "the webhook failed" in daemon.log
    assert "private-path" not in daemon.log
    assert len({post.headers["webhook-id"] for post in sink.posts}) == 1

    sink.status = 200
    with outside_engine(database_url).begin() as connection:
        connection.exec_driver_sql("UPDATE notices SET due_at = 0")  # in place of waiting
    start(database=database_url, environment=hooked(sink))
    assert [event["type"] for event in events(sink, 2)] == ["run.bad", "run.healed"]


def test_replicas_send_each_notice_once(start, postgres, sink):
    url = postgres.new_database()
    replicas = [start(database=url, environment=hooked(sink)) for _ in range(2)]
    for number in range(40):
        skip_security(replicas[number % 2], f"r{number}")
    events(sink, 40)
    eventually(lambda: replicas[0].metric("webhook_pending") == 0)
    announced = sorted(json.loads(post.body)["data"]["run_id"] for post in sink.posts)
    assert announced == sorted(f"r{number}" for number in range(40))


@pytest.mark.parametrize("secret", [SECRET.removeprefix("whsec_"), SECRET.rstrip("=")])
def test_a_secret_means_what_it_means_to_the_receivers_library(start, sink, secret):
    skip_security(start(environment=hooked(sink, secret)), "..")
    assert events(sink, 1, secret)[0]["data"]["url"] == "https://quorum.example.com/runs?id=.."


def test_it_gives_up_after_three_days(start, database_url, sink):
    sink.status = 404
    daemon = start(database=database_url, environment=hooked(sink))
    skip_security(daemon, "r")
    eventually(lambda: sink.posts)
    with outside_engine(database_url).begin() as connection:
        connection.exec_driver_sql(f"UPDATE notices SET created_at = created_at - {3 * DAY}")
    eventually(lambda: daemon.metric("webhook_pending") == 0)
    assert "gave up" in daemon.log


def queued(timeline):
    with outside_engine(timeline.url).connect() as connection:
        rows = connection.exec_driver_sql("SELECT notice FROM notices ORDER BY id").scalars()
        return [(notice["type"], notice["state"]) for notice in map(json.loads, rows)]


def test_each_bad_state_is_announced_once_and_only_when_settled(timeline_with):
    timeline = timeline_with(routes=(Route(WEBHOOK),))
    timeline.send(0, facts.freeze(), facts.receipt("tests"))
    timeline.until(914)
    assert queued(timeline) == []
    timeline.send(1000, facts.claim(1000))
    timeline.send(1100, facts.claim(1100))
    timeline.send(1200, facts.receipt("security", 1200), facts.claim(1200))
    timeline.until(2000)
    assert queued(timeline) == [
        ("run.bad", "incomplete"),
        ("run.bad", "false_complete"),
        ("run.healed", "complete"),
    ]


def test_good_and_shadow_runs_are_not_announced(timeline_with):
    timeline = timeline_with(routes=(Route(WEBHOOK),))
    timeline.send(60, facts.freeze(manifest("a")), facts.receipt("a"), facts.claim())
    timeline.send(60, facts.freeze(manifest(mode="shadow")), facts.claim(), run_id="shadow")
    timeline.until(100)
    assert [row.settled for row in timeline.rows()] == [True, True]
    assert queued(timeline) == []
