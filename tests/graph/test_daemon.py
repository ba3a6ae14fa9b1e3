"""The graph through the real daemon: its API, metrics and commands."""

import json
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.common.times import SECOND, format_time, parse_time
from tests.support import spans
from tests.support.facts import at
from tests.support.helpers import eventually, manifest
from tests.support.world import CLIENT, SERVER, encoded, shop, span

ODD = 'a"] --> b\\ <i>\x1b[2J'


def now():
    return (time.time_ns() - at(0)) / SECOND


def get(daemon, path):
    return daemon.request("GET", f"/api/v1/{path}").json()


def test_a_fault_from_spans_to_the_run_that_it_broke(start, database_url):
    daemon, end = start(database=database_url), now()
    sent = shop((end - 900, end), lambda time: {"db": "failing"} if time > end - 60 else {})
    for _ in range(2):
        daemon.send_grpc(encoded(sent))
    daemon.stop()
    daemon = start(database=database_url)

    edges = {edge["id"]: edge for edge in get(daemon, "graph")["edges"]}
    calls = sum(service == "search" for service, _ in sent)
    assert edges["service:web->service:search"]["requests"] == calls
    [found] = get(daemon, "hypotheses?symptom=billing")["hypotheses"]
    assert (found["node"], found["kind"]) == ("database:db", "failing")
    assert "1. database:db: failing, since" in daemon.cli("why").stdout
    assert "the nearest is 'service:billing'" in daemon.cli("why", "service:biling").stderr
    assert daemon.cli("why", "--start=10m", "--end=5m").stdout == "Nothing has changed.\n"

    daemon.post("manifests", run_id="r", manifest=manifest("cart", "search"))
    daemon.post("claims", run_id="r", status="success")
    assert [(each["node"], each["branches"]) for each in daemon.run("r")["hypotheses"]] == [
        ("database:db", ["cart"])
    ]
    assert "1. database:db" in daemon.cli("runs", "show", "r").stdout

    text = daemon.request("GET", "/metrics").data.decode()
    values = {
        (
            sample.name.removeprefix("traces_service_graph_request_"),
            sample.labels.get("le"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels.get("server") == "search" and sample.labels["client"] == "web"
    }
    assert (values["total", None], values["failed_total", None]) == (calls, 0)
    assert values["server_seconds_bucket", "0.1"] == values["client_seconds_count", None] == calls
    assert 0 < values["server_seconds_sum", None] < values["client_seconds_sum", None]


def test_every_format_keeps_an_odd_name_as_text(start, tmp_path):
    (tmp_path / "settings").write_text(
        "graph: {edges: [{source: 'Queue: q', target: 'service:web'}]}"
    )
    daemon, client = start(config=tmp_path / "settings"), span("web", CLIENT, start=now())
    daemon.send_grpc(encoded([client, span(ODD, SERVER, None, client, now())]))
    daemon.send_grpc(
        spans.to_protobuf([spans.span(end=0), spans.span()], {"service.name": "nul\0"})
    )
    eventually(lambda: len(get(daemon, "graph")["nodes"]) == 4)

    assert get(daemon, "graph")["edges"][0]["origin"] == "declared"
    mermaid, dot, table = (
        daemon.cli("graph", f"--format={f}").stdout for f in ("mermaid", "dot", "table")
    )
    assert (mermaid.count("-->"), mermaid.count("<"), dot.count("\n")) == (1, 0, 9)
    assert r'"service:a\"] --> b\\ <i>\\x1b[2J"' in dot
    assert "\x1b" not in mermaid + dot + table
    frames = json.loads(daemon.cli("graph", "--format=grafana").stdout)
    ends = {edge[end] for edge in frames["edges"] for end in ("source", "target")}
    assert f"service:{ODD}" in ends <= {node["id"] for node in frames["nodes"]}


def test_any_window_gets_an_answer_or_a_reason(one_daemon):
    soon = format_time(time.time_ns() + 3600 * SECOND)
    for path in ("graph", "hypotheses", "incidents"):
        for query, status in [
            (f"start={soon}", 200),
            ("start=2000-01-01T00:00:00+01:00&end=2001-01-01T00:00:00Z", 422),
            ("start=2001-01-01T00:00:00+01:00&end=2002-01-01T00:00:00Z", 200),
            ("start=2001-01-01T00:00:00Z&end=2199-01-01T00:00:00Z", 200),
            (f"start={soon}&end=2020-01-01T00:00:00Z", 422),
            ("start=yesterday", 422),
        ]:
            assert one_daemon.request("GET", f"/api/v1/{path}?{query}").status == status, query
    for baseline in ("0", "3650d"):
        assert "hypotheses" in get(one_daemon, f"hypotheses?baseline={baseline}")


@pytest.mark.parametrize("first", ["servers", "clients"])
def test_a_clean_restart_between_a_call_s_two_spans_loses_no_join(start, database_url, first):
    daemon, began = start(database=database_url), now()
    clients = [span("front", CLIENT, {"server.address": "back"}, start=began) for _ in range(50)]
    servers = [span("back", SERVER, None, client, began) for client in clients]
    before, after = (servers, clients) if first == "servers" else (clients, servers)
    daemon.send_grpc(encoded(before))
    daemon.stop()
    start(database=database_url).stop()  # one that hears nothing passes them on

    daemon = start(database=database_url)
    daemon.send_grpc(encoded(after + before[:10]))
    edges = eventually(
        lambda: [e for e in get(daemon, "graph")["edges"] if e["target"] == "service:back"]
    )
    assert [(edge["source"], edge["requests"]) for edge in edges] == [("service:front", 50)]
    assert {node["id"]: node["requests"] for node in get(daemon, "graph")["nodes"]} == {
        "service:front": 50,
        "service:back": 50,
    }


def test_edge_series_can_be_turned_off(start):
    daemon = start(environment={"OTELQUORUM_GRAPH_EXPORTED_EDGES": "0"})
    daemon.send_grpc(encoded([span("a", CLIENT, {"db.system": "d"}, start=now())]))
    eventually(lambda: get(daemon, "graph")["edges"])
    assert b"traces_service_graph" not in daemon.request("GET", "/metrics").data


def test_incidents_from_spans_to_the_metric_and_their_closing(start):
    daemon, end = start(), now()

    def faults(time):
        healed = {"search": "failing"} if 900 < end - time < 1080 else {}
        return healed | ({"billing": "down"} if time > end - 500 else {})

    def versioned(service, each):
        version = "2.0" if each.start_time_unix_nano > at(end - 1100) else "1.9"
        return spans.to_protobuf([each], {"service.name": service, "service.version": version})

    sent = shop((end - 1500, end), faults, per_second=0.5)
    daemon.send_grpc(b"".join(versioned(*each) for each in sent))
    eventually(lambda: get(daemon, "graph")["edges"])
    daemon.stop()
    daemon = start()

    def listed():
        found = [
            each for each in get(daemon, "incidents")["incidents"] if each["kind"] != "telemetry"
        ]
        return len(found) == 2 and found

    lasting, healed = eventually(listed)
    assert (lasting["node"], lasting["state"], lasting["ended_at"]) == (
        "service:billing",
        "open",
        None,
    )
    assert (healed["node"], healed["state"]) == ("service:search", "recovered")
    assert abs(parse_time(healed["ended_at"]) - at(end - 900)) < 30 * SECOND
    assert "search changed from version 1.9 to 2.0" in healed["evidence"][-1]
    assert get(daemon, f"incidents/{healed['id']}") == healed
    assert lasting["id"] in daemon.cli("incidents").stdout
    assert f"incident {healed['id']}" in daemon.cli("why", "search", "--start=6h").stdout
    series = f'incident="{lasting["id"]}"'
    assert series in daemon.request("GET", "/metrics").data.decode()

    assert (
        "service:billing" in daemon.cli("incidents", "close", lasting["id"], "--reason=gone").stdout
    )
    assert get(daemon, f"incidents/{lasting['id']}")["state"] == "accepted"
    assert series not in daemon.request("GET", "/metrics").data.decode()
    daemon.post(f"incidents/{healed['id']}/close", 409, reason="again")
    daemon.post("incidents/unknown/close", 404, reason="none")
