"""Runs, storage, scopes and caps."""

import asyncio
import json
import re
import time

import sqlalchemy
import yaml
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from otelquorum.common.times import DAY, HOUR, SECOND, format_time
from tests.investigate.fake_backends import Loki
from tests.investigate.recorded_lab import ask
from tests.support.facts import at
from tests.support.helpers import COMMAND, eventually, manifest, outside_engine
from tests.support.world import encoded, shop


def configured(start, tmp_path, **settings):
    (tmp_path / "settings").write_text(yaml.safe_dump(settings))
    return start(config=tmp_path / "settings")


def get(daemon, path=""):
    return daemon.request("GET", f"/api/v1/investigations{path}").json()


def send_shop(daemon, faults):
    end = (time.time_ns() - at(0)) / SECOND
    daemon.send_grpc(encoded(shop((end - 900, end), lambda t: faults if t > end - 90 else {})))
    eventually(lambda: daemon.request("GET", "/api/v1/hypotheses").json()["hypotheses"])
    return format_time(at(end))


def test_a_run_leads_to_the_fault_behind_its_gap_and_reports_are_kept(start, database_url):
    daemon = start(database=database_url)
    send_shop(daemon, {"db": "failing"})
    for run_id, branch in (("a/b", "cart"), ("..", "search")):
        daemon.post("manifests", run_id=run_id, manifest=manifest(branch, workflow=branch + "-job"))
        daemon.post("claims", run_id=run_id, status="success")

    first = ask(daemon, run_id="a/b")
    assert first["cause"] == "database:db"
    assert first["answer"].startswith("Run a/b is false_complete.")
    assert first["facts"][0]["link"] == f"{daemon.url}/runs/a%2Fb"
    other = ask(daemon, run_id="..")
    assert other["facts"][0]["link"] == f"{daemon.url}/runs?id=.."
    assert (other["cause"], other["open"]) == (None, [other["open"][0]])
    assert "database:db (failing)" in other["open"][0]
    assert ask(daemon, question="why did the cart job go wrong?")["run_id"] == "a/b"
    assert ask(daemon, question="Why did run a/b fail?")["cause"] == "database:db"
    counted = ask(daemon, question="How many runs of cart-job were false completions?")
    assert counted["facts"][0]["rows"] == [{"labels": {"state": "false_complete"}, "value": 1}]

    alerts = [{"status": "firing", "labels": {"alertname": "A", "workflow": "cart-job"}}]
    assert daemon.post("investigations/alertmanager", alerts=alerts, version="4")["run_id"] == "a/b"
    assert daemon.post("investigations/alertmanager", alerts=[{"status": "resolved"}]) is None
    daemon.stop()

    with outside_engine(database_url).begin() as connection:
        age = sqlalchemy.text("UPDATE investigations SET asked_at = :at WHERE id = :id")
        connection.execute(age, {"at": time.time_ns() - 31 * DAY, "id": other["id"]})
    daemon = start(database=database_url)
    assert get(daemon, f"/{first['id']}") == first
    eventually(lambda: get(daemon, f"/{other['id']}").get("status") == 404)
    page = get(daemon, "?limit=4")
    [last] = get(daemon, f"?limit=3&cursor={page['next']}")["investigations"]
    assert (len(page["investigations"]), last["id"], last["cause"]) == (
        4,
        first["id"],
        "database:db",
    )


def test_two_separate_faults_are_both_named(start):
    daemon = start()
    end = send_shop(daemon, {"db": "failing", "search": "slow"})
    report = ask(daemon, question="what happened?", end=end)
    assert report["cause"] == "database:db"
    assert "Separately, service:search has been slow since" in report["answer"]

    plain = ask(daemon, question="What is the p95 latency of search?")
    assert re.fullmatch(
        r"In 5m, service:search had \d+ requests, with p95 [\d.]+ ms.", plain["answer"]
    )
    assert "it needs Mimir" in ask(daemon, question="What is the p90 of search?")["answer"]

    typed = daemon.cli(
        "investigate", "--tool=requests", "--measure=failures", "--client=cart", "--node=db"
    )
    assert re.match(r"In 5m, service:cart → database:db had \d+ requests, of which", typed.stdout)
    assert daemon.cli("investigate", "--node=search").stdout.startswith(
        "Likely cause: service:search"
    )
    assert "--level needs --tool" in daemon.cli("investigate", "--level=error").stderr


def test_two_strong_hypotheses_call_a_team_and_both_stand(start):
    daemon = start()
    end = send_shop(daemon, {"search": "down", "billing": "down"})
    report = ask(daemon, question="what happened?", end=end)
    assert report["team"].startswith("several hypotheses above 0.7")
    standing = {each["node"] for each in report["hypotheses"] if each["status"] == "supported"}
    assert standing == {"service:search", "service:billing"}

    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env={"OTELQUORUM_URL": daemon.url}
    )

    async def over_mcp():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (
                await session.call_tool("investigate", {"question": "why is billing idle?"}),
                await session.call_tool("query_traffic", {"node": "bank", "last": "10m"}),
            )

    cause, traffic = (json.loads(each.content[0].text) for each in asyncio.run(over_mcp()))
    assert cause["cause"] == "service:billing"
    assert traffic["text"].startswith("In 10m, service:billing → external:bank had")


def test_a_fault_older_than_the_graphs_baseline_is_found_by_looking_further_back(start):
    daemon, end = start(), (time.time_ns() - at(0)) / SECOND
    yesterday = shop((end - 86400 - 900, end - 86400), lambda _: {})
    daemon.send_grpc(encoded(yesterday + shop((end - 900, end), lambda _: {"billing": "down"})))
    eventually(lambda: daemon.request("GET", "/api/v1/graph").json()["nodes"])
    report = ask(daemon, question="why is billing idle?", end=format_time(at(end)))
    # By the detector if it has caught up, or else by round three's comparison with yesterday.
    assert report["cause"] == "service:billing", report["text"]


def test_bad_questions_are_refused_with_the_cause(one_daemon):
    soon = format_time(time.time_ns() + HOUR)
    for status, words, asked in [
        (422, "give a question", {"question": "  "}),
        (422, "2000 characters", {"question": "x" * 2001}),
        (422, "NUL", {"question": "a\0"}),
        (422, "'question'", {"qestion": "why?"}),
        (422, "alert.alerts", {"alert": {"alerts": []}}),
        (422, "future", {"question": "why?", "start": soon}),
        (422, "7d", {"question": "what happened in the last 9999 days?"}),
        (404, "no run has the id 'absent'", {"run_id": "absent"}),
    ]:
        assert words in one_daemon.post("investigations", expect=status, **asked)["detail"]
    assert one_daemon.cli("investigate").returncode == 2
    assert "is not JSON" in one_daemon.cli("investigate", "--alert=-", stdin="{").stderr
    odd = {"labels": {"alertname": "\x1b[2J\0\ud800", "workflow": "\0"}}
    result = one_daemon.cli(
        "investigate", "--alert=-", "--json", stdin=json.dumps({"alerts": [odd]})
    )
    assert json.loads(result.stdout)["question"] == r"Why did \x1b[2J\x00\ud800 fire?"


def test_a_crash_fails_its_investigations_at_the_next_start_but_not_a_replicas(start, tmp_path):
    with Loki([]) as loki:
        loki.trouble, settings = "hang", {"loki": {"url": loki.url, "timeout": "2m"}}
        crashed, replica = (configured(start, tmp_path, **settings) for _ in range(2))
        lost, kept = (d.post("investigations", question="why?")["id"] for d in (crashed, replica))
        crashed.kill()
        restarted = start()
        assert "its daemon crashed" in get(restarted, f"/{lost}?wait=25s")["answer"]
        states = {each["id"]: each["state"] for each in get(restarted)["investigations"]}
        assert states == {lost: "failed", kept: "running"}


def test_a_token_may_ask_within_the_caps_and_a_stop_is_recorded(start, tmp_path):
    with Loki([]) as loki:
        settings = {
            "investigate_token": "r" * 32,
            "read_token": "i" * 32,
            "investigations": {"per_hour": 2, "at_once": 1},
            "loki": {"url": loki.url, "timeout": "2m"},
        }
        loki.trouble, daemon = "hang", configured(start, tmp_path, **settings)

        def request(token="r", method="POST", path=""):
            return daemon.request(
                method,
                f"/api/v1/investigations{path}",
                json={"question": "why?"} if method == "POST" else None,
                headers={"Authorization": f"Bearer {token * 32}"},
            ).json()

        assert request("i")["status"] == 403
        held = request()
        assert held["asked_by"]
        assert "investigations.at_once" in request()["detail"]
        alert = {"json": {"alerts": [{}]}, "headers": {"Authorization": f"Bearer {'r' * 32}"}}
        assert daemon.request("POST", "/api/v1/investigations/alertmanager", **alert).status == 503
        assert daemon.stop() == 0

        loki.trouble, daemon = None, configured(start, tmp_path, **settings)
        assert "the daemon stopped" in request("r", "GET", f"/{held['id']}")["answer"]
        assert request("r", "GET", f"/{request()['id']}?wait=60s")["state"] == "done"
        assert "investigations.per_hour" in eventually(
            lambda: "at_once" not in (detail := request()["detail"]) and detail
        )
