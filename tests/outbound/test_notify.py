"""The real Apprise, against local mocks of each service that are built from its documentation."""

import asyncio
import email
import email.policy
import json
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.controller import Controller
from apprise.plugins import pagerduty
from apprise.plugins.slack import NotifySlack
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common.errors import StartupError
from otelquorum.common.times import DAY, SECOND
from otelquorum.outbound import messages
from otelquorum.outbound.apprise_notifier import AppriseNotifier
from otelquorum.runs.config import Route
from otelquorum.settings import load_settings
from otelquorum.settings.outbound import Destination
from otelquorum.store.database import Database
from otelquorum.store.notifications import Subscription
from otelquorum.store.rows import NotificationRow
from tests.support import facts
from tests.support.helpers import COMMAND, eventually, execute, manifest
from tests.support.sink import Sink
from tests.support.spans import claim, freeze, receipt

SITE = "https://quorum.example.com"
MARKUP = "<!channel> <at>Ann</at> @here *b* _i_ `c` [x](https://a.example) :fire:\n# h"
SLACK = "https://hooks.slack.com/services/T000/B000/secretpart"


def row(number=1, kind="run.bad", **fields):
    notification = {
        "type": kind,
        "run_id": f"release-{number}",
        "workflow": "review",
        "state": "false_complete" if kind == "run.bad" else "complete",
        "reason": "missing_required",
        "claim": "success",
        "explanation": "The parent claimed success.",
        "branches": [{"id": "security_review", "required": True, "status": "missing"}],
        "labels": {},
        "trace_ids": [],
        "context": {"service": "reviewer", "environment": None, "version": "2.4", "models": ["m"]},
        "error_types": [],
    }
    return NotificationRow(number, 0, 0, json.dumps(notification | fields))


ODD_ROW = row(run_id=MARKUP, workflow=MARKUP, explanation=MARKUP, error_types=[MARKUP])


def deliver(url, *rows):
    notifier = AppriseNotifier(Destination(name="test", url=url), SITE)
    notifier._service.request_rate_per_sec = 0
    return asyncio.run(notifier.deliver(list(rows)))


def failures(url, *rows):
    return [str(each.failure) for each in deliver(url, *rows) if each.failure]


def assert_useful(text):
    for part in ("security_review (missing)", "version 2.4", f"{SITE}/runs/release-1"):
        assert part in text


def assert_inert(text):
    assert "channel" in text
    assert not re.search(r"[<>@*`]|\b_|\[x\]|://a\.example|:fire:|\n#", text)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def slack(monkeypatch):
    """An incoming webhook answers `ok` to JSON that has text or attachments."""
    with Sink(
        lambda body: 200 if json.loads(body).keys() & {"text", "attachments"} else 400
    ) as sink:
        sink.reply = b"ok"
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{sink.url}/services")
        yield sink


def test_slack(slack):
    assert failures(SLACK, row(), ODD_ROW) == []
    assert slack.posts[0].path == "/services/T000/B000/secretpart"
    [plain], [odd] = (json.loads(post.body)["attachments"] for post in slack.posts)
    assert plain["title"] == "Run release-1 of review is false_complete"
    assert_useful(plain["text"])
    assert_inert(odd["title"] + odd["text"])


def test_a_failure_names_its_cause_and_no_secret(slack):
    slack.status, slack.reply = 404, b"no_service secretpart"
    [failure] = failures(SLACK, row())
    assert "404" in failure
    assert "secretpart" not in failure


def test_teams(tmp_path, monkeypatch):
    """A Workflows webhook answers 202 to a message of Adaptive Cards, of at most 28 KB."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))

    def status(body):
        [card] = json.loads(body)["attachments"]
        is_card = card["contentType"] == "application/vnd.microsoft.card.adaptive"
        return 202 if is_card and len(body) < 28_000 else 400

    with Sink(status, tls) as teams:
        assert failures(teams.url.replace("https", "workflows") + "/flow/sig", row(), ODD_ROW) == []
    plain, odd = (json.loads(post.body)["attachments"][0]["content"] for post in teams.posts)
    assert_useful(plain["body"][-1]["text"])
    assert plain["body"][-1]["text"].endswith(f"]({SITE}/runs/release-1)")
    assert_inert(" ".join(block["text"] for block in odd["body"]))
    assert "entities" not in odd["msteams"]


def test_pagerduty_has_one_incident_for_a_run_and_a_recovery_resolves_it(monkeypatch):
    """The Events API keeps one incident for a `dedup_key`, and limits a summary's length."""
    incidents = {}

    def status(body):
        event = json.loads(body)
        if event["event_action"] == "resolve":
            incidents.pop(event["dedup_key"], None)
        elif len(event["payload"]["summary"]) > 1024 or event["routing_key"] != "routing":
            return 400
        else:
            incidents[event["dedup_key"]] = event["payload"]["summary"]
        return 202

    with Sink(status) as sink:
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", sink.url)
        url, long = "pagerduty://routing@any", "é" * 200
        branches = [{"id": long, "required": True, "status": "missing"}] * 1000
        huge = row(2, run_id=long, workflow=long, branches=branches, explanation=long * 9)
        assert failures(url, row(), huge) == failures(url, row(state="incomplete")) == []
        first, second = incidents.values()
        assert_useful(first)
        assert second.endswith(f"{SITE}/runs")
        assert failures(url, *(row(number, "run.healed") for number in (1, 3, 4, 5))) == []
        assert list(incidents.values()) == [second]


def test_email():
    received = []

    async def handle(server, session, envelope):
        received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(SimpleNamespace(handle_DATA=handle), "127.0.0.1", port, ready_timeout=60)
    server.start()
    try:
        url = f"mailto://127.0.0.1:{port}?from=q@example.com&to=team@example.com"
        assert failures(url, row(), ODD_ROW) == []
    finally:
        server.stop()
    assert received[0]["To"] == "team@example.com"
    assert received[0].get_content_type() == "text/plain"
    assert_useful(received[0].get_content())
    assert_inert(received[1]["Subject"] + received[1].get_content())


def test_a_run_that_recovered_while_it_waited_pages_nobody(slack):
    [outcome] = deliver(SLACK, row(), row(2, "run.healed", run_id="release-1"))
    assert len(outcome.rows) == 2
    assert "has recovered" in json.loads(slack.posts[0].body)["attachments"][0]["title"]


@given(st.text(st.sampled_from("<>@*_~`[]()|&\\:/#\n\u202e aé1")))
def test_no_text_keeps_its_markup(text):
    shown = messages.inert(text)
    assert shown.isprintable()
    assert not re.search(r"[<>@*~`\[\]|&\\]|\b_|_\b|__|://|:\w+:", shown)


def test_runs_are_routed_by_their_labels(timeline_with):
    routes = (
        Route("all"),
        Route("release", (("team", ("release", "platform")),), wants_recoveries=False),
        Route("both", (("team", ("release",)), ("severity", ("critical",)))),
    )
    timeline = timeline_with(routes=routes)
    timeline.send(60, facts.freeze(manifest("a", labels={"team": "release"})), facts.claim())
    timeline.send(60, facts.freeze(manifest("a")), facts.claim(), run_id="unlabelled")
    timeline.send(200, facts.receipt("a", 200), facts.claim(200))
    timeline.until(300)
    with timeline.database.read() as snapshot:
        pending = {name: each.pending for name, each in snapshot.notifications.backlogs().items()}
    assert pending == {"all": 3, "release": 1}


def test_a_group_waits_for_a_pause_and_is_leased_whole_by_one_replica(database_url):
    database, chat = Database(database_url), Subscription("chat", 1000, 100 * SECOND, 10 * SECOND)

    def on_queue(work):
        return database.transact(lambda tx: work(tx.notifications))

    for at in range(1, 60, 5):
        on_queue(lambda queue, at=at: queue.add([("chat", f"r{at}", "{}")], at * SECOND))
        assert not on_queue(lambda queue, at=at: queue.is_due(chat, (at + 4) * SECOND))
    assert on_queue(lambda queue: queue.is_due(chat, 61 * SECOND))
    with ThreadPoolExecutor(2) as pool:
        leases = pool.map(on_queue, [lambda queue: queue.lease(chat, 61 * SECOND)] * 2)
        assert sorted(map(len, leases)) == [0, 12]
    assert [on_queue(lambda q, at=at: q.is_due(chat, at * SECOND)) for at in (160, 161)] == [0, 1]

    on_queue(lambda queue: queue.delete_abandoned(["chat"], DAY))
    on_queue(lambda queue: queue.delete_abandoned(["other"], 30 * SECOND))
    assert on_queue(lambda queue: queue.backlogs())["chat"].pending == 6
    database.close()


def test_a_burst_outlasts_a_restart_as_one_digest_and_a_dead_destination_delays_no_other(
    start, tmp_path
):
    with Sink(200) as live, Sink(None) as hung, Sink(500) as failing:
        sinks, file = {"hung": hung, "failing": failing, "live": live}, tmp_path / "notify.yaml"

        def start_with(group_wait):
            urls = {name: sink.url.replace("http", "json") for name, sink in sinks.items()}
            notify = [
                {"name": name, "url": f"{url}/private-path", "group_wait": group_wait}
                for name, url in urls.items()
            ]
            file.write_text(json.dumps({"notify": notify}))
            return start(config=file)

        daemon, spans = start_with("1m"), []
        for run in map(str, range(500)):
            spans += [freeze(run, manifest()), receipt(run, "tests"), claim(run)]
        daemon.export(*spans)
        eventually(lambda: daemon.metric("notify_pending", destination="live") == 500)
        daemon.stop()
        assert not live.posts

        daemon = start_with("100ms")
        eventually(lambda: live.posts and daemon.metric("notify_pending", destination="live") == 0)
        [digest] = (json.loads(post.body) for post in live.posts)
        assert digest["title"] == "500 bad runs in review"
        assert "gaps: security (missing); service agent" in digest["message"]
        assert digest["message"].endswith(f"{daemon.url}/runs?workflow=review")

        eventually(lambda: "the destination 'failing' failed" in daemon.log)
        assert daemon.metric("notify_pending", destination="hung") == 500
        failing.status = 200
        eventually(lambda: failing.accepted)
        assert json.loads(failing.accepted[0].body) == digest
        assert "private-path" not in daemon.log

        failing.status = 500
        tried = execute(*COMMAND, "notify", "live", "failing", "--config", file)
        assert tried.returncode == 1
        assert re.fullmatch("live: sent\nfailing: failed: .*500.*\n", tried.stdout)


def test_bad_destinations_are_refused_without_quoting_the_url(tmp_path, monkeypatch):
    with pytest.raises(StartupError, match="'test' has a URL that Apprise cannot use") as refusal:
        deliver("nosuch://secretpart")
    assert "secretpart" not in str(refusal.value)
    (tmp_path / "s.yaml").write_text("notify: [{name: chat, url_env: CHAT_URL}]")
    with pytest.raises(StartupError, match="url_env: must name an environment variable"):
        load_settings(tmp_path / "s.yaml", {}, {})
    monkeypatch.setenv("CHAT_URL", SLACK)
    assert load_settings(tmp_path / "s.yaml", {}, {}).destinations[0].secret_url() == SLACK
    (tmp_path / "url").write_text(f"\ufeff{SLACK}\r\n")
    (tmp_path / "s.yaml").write_text(f"notify: [{{name: default, url_file: {tmp_path}/url}}]")
    assert load_settings(tmp_path / "s.yaml", {}, {}).destinations[0].secret_url() == SLACK
    with pytest.raises(StartupError, match=r"notify\[0\].name: 'default' is taken"):
        load_settings(tmp_path / "s.yaml", {"OTELQUORUM_NOTIFY_URL": SLACK}, {})
