"""Floods of names: what gets a node, what ages out, and what a restart keeps."""

import random
from itertools import count

import pytest

from otelquorum.graph.build import admission, aggregator, eviction, joiner
from otelquorum.graph.build.admission import MAX_NEW_PER_SERVICE
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.build.joiner import Joiner
from otelquorum.graph.series.resolutions import HIGHEST_TOTALS, TOTALS
from otelquorum.metrics.graph import EdgeMetrics
from tests.support.facts import at
from tests.support.world import CLIENT, CONSUMER, PRODUCER, SERVER, Graph, queue, span

HOUR = 3600


def gen_ai(operation, key):
    return lambda name: {"gen_ai.operation.name": operation, f"gen_ai.{key}": name}


CALLS = {
    "external": (CLIENT, lambda name: {"server.address": name}),
    "service": (CLIENT, lambda name: {"peer.service": name}),
    "database": (CLIENT, lambda name: {"db.system": name}),
    "queue": (PRODUCER, queue),
    "queue, consumed": (CONSUMER, queue),
    "agent": (1, gen_ai("invoke_agent", "agent.name")),
    "tool": (1, gen_ai("execute_tool", "tool.name")),
    "model": (CLIENT, gen_ai("chat", "request.model")),
}


def call(name, start, kind="external", service="bot", **fields):
    span_kind, attributes = CALLS[kind]
    return span(service, span_kind, attributes(name), start=start, **fields)


def crawl(start, kind="external", size=300):
    return [call(f"site-{start}-{n}", start, kind) for n in range(size)]


def requests(graph, *window):
    return {node.name: node.requests for node in graph.snapshot(*window).nodes}


@pytest.fixture
def open_graph(tmp_path):
    opened = []

    def open_one(url=f"sqlite:///{tmp_path}/db", **options):
        opened.append(Graph(url, **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.database.close()


@pytest.fixture
def small_caps(monkeypatch):
    for module in (admission, eviction):
        monkeypatch.setattr(module, "MAX_NODES", 100)
    monkeypatch.setattr(eviction, "MAX_SERIES", 300)


@pytest.mark.parametrize("kind", CALLS)
def test_a_busy_name_gets_a_node_straight_after_a_flood(open_graph, kind):
    graph = open_graph().send(crawl(0, kind))
    for second in range(1, 21):
        graph.send([call("payments", second, kind)])
    found = requests(graph)
    assert "(other)" in found
    assert len(found) == MAX_NEW_PER_SERVICE + 3
    assert sum(calls for edge, (calls, _) in graph.edges().items() if "payments" in edge) == 19


def test_the_failing_dependency_is_named_and_a_restart_admits_the_next(open_graph, database_url):
    graph = open_graph(database_url).send(crawl(600))
    graph.send([call("payments", second, failed=second > 3400) for second in range(1200, 3600)])
    assert [each.node for each in graph.diagnose().hypotheses] == ["external:payments"]

    later = open_graph(database_url).send([call("rare", 3599)])
    later.send([*crawl(3599), call("payments", 3599)])
    found = requests(later)
    assert (found["rare"], found["payments"]) == (1, 2401)
    assert len(found) < MAX_NEW_PER_SERVICE + 20


@pytest.mark.parametrize("pages", [1, 20])
def test_an_endless_crawl_stays_small_and_loses_no_call(open_graph, pages):
    graph, sent = open_graph(), 0
    graph.now = 4 * HOUR
    for start in range(0, 4 * HOUR, 600):
        batch = [each for _ in range(pages) for each in crawl(start, size=100)]
        batch += [call("payments", start + n) for n in range(100 * (start >= HOUR))]
        graph.send(batch)
        sent += len(batch)
    edges = graph.edges(0, graph.now)
    assert len(edges) < 2 * MAX_NEW_PER_SERVICE
    assert sum(calls for calls, _ in edges.values()) == sent
    assert edges["service:bot->external:payments"] == (1800, 0)


def test_the_allowance_comes_back_with_time_but_not_for_spans_from_the_future(open_graph):
    graph = open_graph().send(crawl(HOUR))
    graph.send(crawl(30 * HOUR))
    assert graph.aggregator.admission.overflowed == 600 - MAX_NEW_PER_SERVICE
    graph.now = 30 * HOUR
    graph.send(crawl(29 * HOUR, size=MAX_NEW_PER_SERVICE))
    assert graph.aggregator.admission.overflowed == 600 - MAX_NEW_PER_SERVICE


def test_a_name_that_one_replica_admitted_is_known_to_the_others(open_graph, database_url):
    one, other = open_graph(database_url), open_graph(database_url)
    one.send([call("payments", 0)])
    other.send(crawl(1)).send([call("payments", 1)])
    assert requests(one)["payments"] == 2


def test_a_count_under_other_is_taken_back_from_other(open_graph):
    graph, early = open_graph().send(crawl(0)), call("cart.internal", 0)
    graph.send([early]).send([call("cart.internal", 0) for _ in range(5)])
    edges = graph.send([span("cart", SERVER, None, early)]).edges()
    assert edges["service:bot->external:(other)"] == (300 - MAX_NEW_PER_SERVICE, 0)
    assert edges["service:bot->external:cart.internal"] == (5, 0)


@pytest.mark.usefixtures("small_caps")
@pytest.mark.parametrize("flood", ["services", "hosts", "edges"])
def test_a_full_graph_evicts_the_idle_and_keeps_the_busy(open_graph, database_url, flood):
    chance, names = random.Random(0), count()
    replicas = [open_graph(database_url, aggregator=Aggregator(Joiner(20))) for _ in range(2)]

    def one_off(start):
        if flood == "edges":
            return call(f"h{chance.randrange(40)}", start, service=f"s{chance.randrange(40)}")
        name = f"n{next(names)}"
        return span(name, SERVER, start=start) if flood == "services" else call(name, start)

    for hour in range(0, 24 * 10, 6):
        graph = replicas[hour // 6 % 2]
        graph.now = start = (hour + 1) * HOUR
        busy = [call("payments", start, service="shop") for _ in range(10)]
        graph.send([one_off(start) for _ in range(60)] + busy)
        with graph.database.read() as stored:
            series_index = graph.graph_queries.series_index(stored.graph)
            totals = dict(stored.graph.read_steps([TOTALS, HIGHEST_TOTALS], "figures"))
        assert len(series_index.nodes) <= 100
        assert len(series_index) <= 300
        assert max(map(len, totals.values())) <= 300 * 56  # the bytes of one series' statistics

    graph.send([call("new", start, service="shop") for _ in range(5)])
    found = requests(graph, 0, start + 10)
    assert (found["payments"], found["new"]) == (400, 5)
    assert graph.aggregator.dropped > 0
    assert len(graph.aggregator.joiner.buffer.nodes) < 300


@pytest.mark.usefixtures("small_caps")
def test_a_replica_stores_anew_what_another_evicted(open_graph, database_url):
    one, other = open_graph(database_url), open_graph(database_url)
    one.send([call("rare", 0)])
    other.send([call(f"h{n}", 0) for n in range(110) for _ in range(15)])
    assert "rare" not in requests(one)
    assert requests(one.send([call("rare", 1) for _ in range(50)]))["rare"] == 50


def test_a_flood_of_addresses_leaves_room_for_new_ones_and_keeps_the_busy(open_graph, monkeypatch):
    for module in (joiner, aggregator):
        monkeypatch.setattr(module, "MAX_ADDRESSES", 20)
    graph = open_graph()

    def answered(host, service):
        client = call(host, 0)
        return [client, span(service, SERVER, None, client)]

    for n in range(100):
        graph.now += 1
        graph.send(answered(f"pod-{n}", "pods") + answered("busy", "cart"))
    graph.send(answered("new", "search")).send([call(h, 1, failed=True) for h in ("busy", "new")])
    edges = graph.edges()
    assert [edges[f"service:bot->service:{name}"][1] for name in ("cart", "search")] == [1, 1]
    with graph.database.read() as stored:
        assert len(graph.aggregator.joiner.addresses) <= 20
        assert len(stored.graph.addresses()) <= 40


def test_the_exported_edges_are_those_that_are_busy_now(open_graph):
    graph = open_graph().send([call(f"old-{n}", 0) for n in range(5) for _ in range(50)])
    graph.now = 10 * HOUR
    graph.send([*crawl(graph.now, size=5), *(call("payments", graph.now) for _ in range(4))])
    with graph.database.read() as stored:
        [total, *_] = EdgeMetrics(graph.graph_queries, stored.graph, at(graph.now), 2).collect()
    servers = [sample.labels["server"] for sample in total.samples]
    assert (servers[0], len(servers), "site" in servers[1]) == ("external:payments", 2, True)


def test_a_declared_edge_and_a_question_find_a_redacted_node(open_graph):
    graph = open_graph(declared=[("service:bot", "queue:jobs-48151623")])
    graph.send([call("jobs-48151623", 0, "queue")])
    assert graph.edges() == {"service:bot->queue:jobs-{id}": (1, 0)}
    for name in ("jobs-48151623", "queue:jobs-48151623"):
        assert graph.diagnose().named(name) == {"queue:jobs-{id}"}
