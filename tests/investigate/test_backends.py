"""Backends that fail, hostile names, and what discovery makes of odd replies."""

import asyncio
import json
import time
from dataclasses import asdict
from itertools import product
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import promql_parser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common.times import DAY, MINUTE, SECOND, format_time
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.sources import dashboards, runbooks
from otelquorum.investigate.sources.backends import Backends, servers
from otelquorum.investigate.sources.inventory import Inventory
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.steps import discover
from otelquorum.investigate.steps.discover import types_of
from otelquorum.investigate.tools.base import ANY
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import EDGE_METRIC, Metric, Requests
from otelquorum.investigate.tools.traces import Traces
from otelquorum.settings import Settings
from otelquorum.settings.investigate import InvestigateSettings
from tests.investigate.fake_backends import Grafana, Loki, Tempo
from tests.investigate.grammar import shapes, unparsed
from tests.investigate.recorded_lab import write
from tests.support import spans
from tests.support.prometheus import Prometheus

WHY = "why is nothing reaching MongoDB?"
PERIOD = Period(time.time_ns(), MINUTE)
HOSTILE = ['"} |= "', 'a" || true || "', "\\", '\\"', "`", "a\nb", "# x", ".*", "}[5m]))", "é😀"]
NOWHERE = {"url": "http://127.0.0.1:1"}  # never asked


def case_with(question="longer than 1.5 s", **found):
    settings = InvestigateSettings(loki=NOWHERE, mimir=NOWHERE)
    return SimpleNamespace(
        asked=Question(question=question),
        inventory=Inventory(**found),
        sources=SimpleNamespace(settings=settings),
    )


def investigation(settings, window):
    sources = SimpleNamespace(
        settings=settings, backends=Backends(servers(settings)), public_url=""
    )
    return InvestigationState(Question(question="why?"), sources, None, window.end, window)


def every(tool, state):
    choices = tool.choices(state)
    return [tool(**dict(zip(choices, each, strict=True))) for each in product(*choices.values())]


def test_every_query_that_a_tool_can_write_parses():
    nodes = ["service:a", "database:b/c", "queue:d", "agent:e", "tool:f", "model:g", "external:h"]
    names = dict.fromkeys(("log_services", "trace_services", "clients", "servers"), ("a",))
    metrics = {"sum": "counter", "b": "histogram", "c:d": "gauge"}
    state = case_with('"x" in 1.5 s', nodes=nodes, metrics=metrics, metric_services=["a"], **names)
    period = Period(PERIOD.end, 90 * MINUTE + SECOND)
    assert unparsed("logql", [tool.query(state, period) for tool in every(Logs, state)]) == []
    assert unparsed("traceql", [tool.query() for tool in every(Traces, state)]) == []
    for tool in every(Requests, state):
        promql_parser.parse(tool.query(period))
    for tool in every(Metric, state):
        promql_parser.parse(tool.query(state, period)[0])
    assert unparsed("logql", ['{a="b"} |= ']) and unparsed("traceql", ["{ a = }"])  # noqa: PT018


def test_no_value_changes_the_structure_of_a_query():
    state, values = case_with(), ["plain", *HOSTILE]
    printable = filter(str.isprintable, values)
    logs = [Logs("count", each, "error", each).query(state, PERIOD) for each in values]
    traces = [Traces("count", f"database:{each}", "failed").query() for each in printable]
    for language, queries in (("logql", logs), ("traceql", traces)):
        usual, *others = shapes(language, queries)
        assert [q for q, shape in zip(queries[1:], others, strict=True) if shape != usual] == []


@given(st.text(min_size=1).filter(lambda text: text != ANY and "\ufffd" not in text))
def test_a_promql_value_arrives_as_it_was(value):
    tree = promql_parser.parse(Requests("rate", server=value).query(PERIOD))
    [matcher] = tree.expr.args[0].vector_selector.matchers.matchers
    assert (matcher.name, matcher.value) == ("server", value)


@pytest.mark.parametrize("tool", [Logs(service="b"), Logs(contains="x"), Requests(server="b")])
def test_a_value_that_was_not_discovered_is_refused(tool):
    state = case_with(log_services=["a"], clients=["a"], servers=["a"])
    assert not tool.is_valid(state), asdict(tool)
    assert type(tool)().is_valid(state)


def test_a_backend_that_fails_is_unknown_and_never_silence(recorded_lab):
    lab = recorded_lab("healthy")
    with Loki(lab.loki.lines, x_scope_orgid="lab") as loki:
        settings = {"url": loki.url, "tenant": "lab", "token": "loki-secret", "timeout": "3s"}
        daemon = lab.daemon(loki=settings)
        troubles = {
            "hang": "in time",
            503: "answered 503",
            b"<html>": "not its API's",
            401: "401",
        }
        for (trouble, words), healthy_for in product(troubles.items(), (0, 1)):
            loki.asked.clear()
            loki.trouble, loki.healthy_for = trouble, healthy_for  # in discovery, and after it
            report = lab.ask(daemon, WHY)
            assert report["cause"] is None
            assert [result for result in report["facts"] if result["source"] == "logs"] == []
            assert words in report["open"][0]
            assert "unknown" in report["open"][0]
            assert len(loki.asked) <= 5 or trouble == b"<html>"

        loki.trouble, loki.needs = None, {"x_scope_orgid": "other"}
        assert "secret" not in json.dumps(lab.ask(daemon, WHY)) + daemon.log

        leaving = (lab.end - SECOND, "mongodb", "INFO Shutting down on SIGTERM")
        loki.needs, loki.lines = {}, [*lab.loki.lines, leaving]
        assert lab.ask(daemon, WHY)["cause"] is None

        loki.lines = []
        assert lab.ask(daemon, WHY)["open"][0].startswith("Loki has no logs")

        loki.lines = [line for line in lab.loki.lines if line.at < lab.end - MINUTE]
        report = lab.ask(daemon, WHY, start=format_time(lab.end - MINUTE))
        assert report["cause"] is None
        assert "their shipping may have stopped" in report["open"][0]
        daemon.stop()


def test_other_metrics_go_by_their_type_and_links_open_explore(recorded_lab):
    lab = recorded_lab("store-stopped")
    for step in range(13):
        samples = {
            (("__name__", "up"), ("job", "store")): 0.0,
            (("__name__", "jobs_total"), ("job", "store")): 10.0 * step,
            (("__name__", "jobs_total"), ("job", "normalizer")): 5.0 * step,
        }
        write(lab.prometheus, samples, lab.end - MINUTE + 5 * step * SECOND)
    settings = lab.settings("mimir", "grafana")
    settings["mimir"]["datasource"] = "mimir-1"
    with lab.daemon(**settings) as daemon:
        [result] = lab.ask(daemon, "What is jobs_total in the last minute?")["facts"]
        report = lab.ask(daemon, WHY)
    assert result["says"] == "jobs_total, a second: store 2; normalizer 1."
    [pane] = json.loads(parse_qs(urlsplit(result["link"]).query)["panes"][0]).values()
    assert (pane["datasource"], pane["queries"][0]["expr"]) == ("mimir-1", result["query"])
    assert "service:store has been down" in report["answer"]
    assert "up, at its highest instance: store 0." in report["text"]


def test_replicas_count_once_and_tempos_generators_are_added_up(tmp_path):
    now = time.time_ns()

    async def rate(prometheus, *more):
        for step, instance in product(range(13), "ab"):
            own = {"instance": instance, "job": "any-name"}
            edge = {"__name__": f"{EDGE_METRIC}_total", "client": "x", **own, "server": "y"}
            series = [edge, *({"__name__": name, **own} for name in more)]
            samples = {tuple(each.items()): 50.0 * step for each in series[bool(more) :]}
            write(prometheus, samples, now - MINUTE + 5 * step * SECOND)
        settings = Settings(mimir={"url": prometheus.url})
        state = investigation(settings, Period(now, MINUTE))
        await discover._in_mimir(state)
        return round((await Requests().run(state, state.window, None)).rows[0].value)

    with Prometheus(tmp_path) as prometheus:
        assert asyncio.run(rate(prometheus)) == 20
        assert asyncio.run(rate(prometheus, "otelquorum_build_info")) == 10


@pytest.mark.parametrize(("length", "expected"), [(10 * SECOND, 1), (7 * DAY + MINUTE, 3)])
def test_tempo_is_asked_within_its_limits(length, expected):
    now = time.time_ns()
    sent = [spans.span(start=now - age, end=now - age) for age in (45 * SECOND, 2 * DAY, 6 * DAY)]

    async def count(state):
        await discover._in_tempo(state)
        assert (await Traces().run(state, state.window, None)).samples
        return (await Traces("count").run(state, state.window, None)).rows[0].value

    with Tempo([json.loads(spans.to_json(sent, {"service.name": "a"}))]) as tempo:
        state = investigation(InvestigateSettings(tempo={"url": tempo.url}), Period(now, length))
        assert asyncio.run(count(state)) == expected


def test_dashboards_are_found_past_the_first_page():
    def panel(title, expr):
        return {"id": 1, "title": title, "targets": [{"expr": expr}]}

    boards = [{"uid": f"u{n}", "title": f"Other {n}"} for n in range(dashboards.PAGE + 1)]
    panels = [panel("Depth", 'depth{queue="$queue"}'), panel("Top", "topk($n, depth)")]
    boards.append({"uid": "last", "title": "Billing", "panels": panels})
    with Grafana(boards) as grafana:
        backends = Backends(servers(InvestigateSettings(grafana={"url": grafana.url + "/"})))
        found = asyncio.run(dashboards.panels(backends, "how is billing?"))
    assert {title: each.queries for title, each in found.items()} == {
        "Depth": ('depth{queue=~".*"}',)
    }
    assert len(grafana.asked) == 2 + dashboards.MAX_DASHBOARDS


def test_runbooks_read_the_same_however_they_were_saved(tmp_path):
    text = "# Flow\n\na --> `b` → c.\n\n## Down\n\n```sh\n# not a heading\n```\n"
    (tmp_path / "a.md").write_text(text)
    (tmp_path / "b.MD").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    sections = runbooks.read(tmp_path)
    assert list(sections) == ["a.md#Flow", "a.md#Down", "b.MD#Flow", "b.MD#Down"]
    assert sections["a.md#Down"] == sections["b.MD#Down"]
    assert list(runbooks.chains(sections.values())) == [["a", "b", "c"]] * 2


def test_panels_as_grafana_stores_them():
    loki = {"type": "loki", "uid": "${logs}"}
    queries = {
        "Search": ({"datasource": loki}, {"expr": '{app="a"} |= "$search"'}),
        "Others": ({}, {"expr": 'up{job!="$job"}'}),
        "Raw": ({"id": None}, {"expr": "up{job=~`${job:regex}`}"}),
        "Mixed": ({"datasource": {"uid": "-- Mixed --"}}, {"expr": '{a="b"}', "datasource": loki}),
        "Old": ({"id": 4, "datasource": "Loki"}, {"expr": '{a="$a", b="$b"}'}),
    }
    panels = [own | {"title": title, "targets": [one]} for title, (own, one) in queries.items()]
    with Grafana([{"uid": "u", "title": "All", "panels": panels}]) as grafana:
        backends = Backends(servers(InvestigateSettings(grafana={"url": grafana.url})))
        found = asyncio.run(dashboards.panels(backends, "all"))
    assert found == {
        "Raw": ("mimir", ('up{job=~".*"}',), f"{grafana.url}/d/u?"),
        "Mixed": ("loki", ('{a="b"}',), f"{grafana.url}/d/u?"),
        "Old": ("loki", ('{a=~".+", b=~".*"}',), f"{grafana.url}/d/u?viewPanel=4"),
    }


def test_a_query_may_give_a_scalar(tmp_path):
    with Prometheus(tmp_path) as prometheus:
        backends = Backends(servers(InvestigateSettings(mimir={"url": prometheus.url})))
        [row] = asyncio.run(backends.vector("mimir", "6 * 7", time.time_ns()))
    assert (row.labels, row.value) == ({}, 42)


def test_a_native_histogram_has_no_bucket_series():
    state = case_with(metrics=types_of(["wait"], {"wait": "histogram"}))
    assert Metric("wait").query(state, PERIOD) == (
        'histogram_quantile(0.95, sum by (job, le) (rate({__name__="wait"}[1m])))',
        "at p95",
    )


@pytest.mark.parametrize(
    ("tool", "attributes"),
    [
        (Traces(outcome="5xx"), {"http.status_code": 503}),
        (Traces(outcome="4xx"), {"http.status_code": 404}),
        (Traces(node="queue:a"), {"messaging.destination": "a"}),
        (Traces(node="agent:a"), {"gen_ai.workflow.name": "a"}),
        (Traces(node="tool:a"), {"tool.name": "a"}),
        (Traces(node="model:a"), {"llm.model_name": "a"}),
    ],
)
def test_tempo_is_asked_in_the_older_and_other_conventions_too(tool, attributes):
    times = dict.fromkeys(("start", "end"), time.time_ns() - 2 * MINUTE)
    sent = [spans.span(attributes, **times), spans.span(trace_id=bytes(16), **times)]
    export = json.loads(spans.to_json(sent))
    with Tempo([export]) as tempo:
        at = tempo.spans[0]["at"] // SECOND
        found = tempo.answer("/api/search", {"q": tool.query(), "start": at - 60, "end": at + 60})
    assert [trace["traceID"].zfill(32) for trace in found["traces"]] == [spans.TRACE_ID.hex()]
