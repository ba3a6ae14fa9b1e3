import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelquorum.graph.build.admission import MAX_NEW_PER_SERVICE
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.build.joiner import Joiner
from otelquorum.metrics.graph import EdgeMetrics
from otelquorum.otlp import decode_json
from tests.support.captures import FRAMEWORKS, Capture, body_of
from tests.support.facts import at
from tests.support.world import CLIENT, CONSUMER, PRODUCER, SERVER, Graph, queue, span

ONLY_MODEL_SPANS = {
    "anthropic_traceloop",
    "bedrock",
    "google_genai",
    "litellm",
    "openai_logfire",
    "openai_openinference",
}


@pytest.fixture
def graph(database_url):
    made = Graph(database_url)
    with made.closing():
        yield made


def agent_trace():
    def named(operation, key, name):
        return {"gen_ai.operation.name": operation, key: name}

    root = span("bot", SERVER, took=300)
    agent = span("bot", 1, named("invoke_agent", "gen_ai.agent.name", "review"), root, took=299)
    twin = span("bot", 1, named("invoke_agent", "gen_ai.agent.name", "review"), agent, took=298)
    chat = span("bot", CLIENT, named("chat", "gen_ai.request.model", "m"), twin)
    transport = span("bot", CLIENT, {"url.full": "https://models.example/v1"}, chat)
    tool = span("bot", 1, named("execute_tool", "gen_ai.tool.name", "search"), chat, 200)
    step = span("bot", 1, None, tool, 200)
    client = span("bot", CLIENT, {"server.address": "index"}, step, 200)
    server = span("search", SERVER, None, client, 200, failed=True)
    query = span("search", CLIENT, {"db.system": "postgresql", "db.name": "docs"}, server, 200)
    outside = span("bot", CLIENT, {"http.url": "https://Git.example/x"}, root)
    return [root, agent, twin, chat, transport, tool, step, client, server, query, outside]


AGENT_EDGES = {
    "service:bot->agent:review": (1, 0),
    "agent:review->model:m": (1, 0),
    "agent:review->tool:search": (1, 0),
    "tool:search->service:search": (1, 1),
    "service:search->database:postgresql/docs": (1, 0),
    "service:bot->external:git.example": (1, 0),
}


@settings(max_examples=40)
@given(st.data())
def test_any_order_any_batches_and_repeats_give_one_graph(tmp_path_factory, data):
    graph, sent = Graph(f"sqlite:///{tmp_path_factory.mktemp('graph')}/db"), agent_trace()
    sent = data.draw(st.permutations(sent + data.draw(st.lists(st.sampled_from(sent), max_size=4))))
    with graph.closing():
        while sent:
            size = data.draw(st.integers(1, 4))
            graph.send(sent[:size])
            sent = sent[size:]
        assert graph.edges() == AGENT_EDGES
        nodes = {node.id: node.requests for node in graph.snapshot().nodes}
        assert (len(nodes), set(nodes.values())) == (7, {1})


def test_a_call_shows_before_its_parent_arrives(graph):
    assert graph.send(agent_trace()[3:4]).edges() == {"service:bot->model:m": (1, 0)}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_real_frameworks_give_the_same_graph_in_any_order(tmp_path, framework):
    samples, found = Capture(framework, "ok").spans(at(0)), []
    for name, order in [
        ("exported", samples),
        ("shuffled", random.Random(0).sample(samples, len(samples))),
    ]:
        graph = Graph(f"sqlite:///{tmp_path}/{name}")
        with graph.closing():
            for entry in order:
                graph.ingest(decode_json.decode(body_of([entry])))
            found.append(graph.edges())
    assert found[0] == found[1]
    if framework in ONLY_MODEL_SPANS:
        assert any("->model:" in edge for edge in found[0])
    elif not framework.startswith("langgraph"):  # whose nodes are neither agents nor tools
        assert any("security_review" in edge for edge in found[0])


def test_each_message_counts_once_whatever_spans_show_it(graph):
    made = [span("shop", PRODUCER, queue("orders", "create")) for _ in range(2)]
    batch = queue("orders", "send") | {"messaging.batch.message_count": 2}
    old = {
        "messaging.system": "mqtt",
        "messaging.destination": "old",
        "messaging.operation": "publish",
    }
    published = span("shop", PRODUCER, old)
    graph.send(
        [
            span("billing", CLIENT, queue("orders", "receive"), link=made),
            span("billing", CLIENT, queue("orders", "receive")),
            *(span("billing", CONSUMER, queue("orders", "process"), link=[each]) for each in made),
            span("billing", CLIENT, queue("orders", "settle")),
            span("audit", CONSUMER, link=[published]),
            span("archive", CONSUMER, parent=published),
        ]
    )
    assert graph.send([*made, published, span("shop", CLIENT, batch, link=made)]).edges() == {
        "service:shop->queue:orders": (2, 0),
        "queue:orders->service:billing": (2, 0),
        "service:shop->queue:old": (1, 0),
        "queue:old->service:audit": (1, 0),
        "queue:old->service:archive": (1, 0),
    }


def test_an_edge_outlasts_its_silence_and_a_restart_and_so_does_its_address(graph, database_url):
    address = {"net.peer.name": "10.1.2.3", "net.peer.port": 8080}
    client = span("web", CLIENT, address, start=5)
    graph.send([client, span("cart", SERVER, None, client, 5)])
    later = Graph(database_url, [("queue:q", "service:cart"), ("service:web", "service:cart")])
    with later.closing():
        later.send([span("web", CLIENT, address, start=3000, failed=True)])
        assert later.edges(100, 200) == {
            "service:web->service:cart": (0, 0),
            "queue:q->service:cart": (0, 0),
        }
        assert later.edges()["service:web->service:cart"] == (2, 1)
        assert [edge.origin for edge in later.snapshot().edges] == ["declared", "observed"]


def test_windows_are_exact_to_ten_seconds_and_steps_roll_up_with_age(graph):
    graph.now = 7200
    graph.send(
        [span("a", CLIENT, {"db.system": "d"}, start=s, took=s / 1000) for s in range(1, 7200, 5)]
    )
    [edge] = graph.snapshot(50, 7130).edges
    assert edge.requests == (7130 - 50) // 5
    assert edge.latency_ms.p95 == pytest.approx(0.95 * 7200, rel=0.1)
    assert graph.edges(-4000, -10) == {}

    for days, requests in [(20, 1440), (40, None)]:
        graph.now = days * 86_400
        with graph.database.write() as transaction:
            graph.aggregator.purge(transaction.graph, at(graph.now))
        assert next((edge.requests for edge in graph.snapshot(50, 7130).edges), None) == requests


def test_ten_thousand_reply_queues_make_a_bounded_graph_and_no_hypothesis(graph):
    graph.send([span("rpc", PRODUCER, queue(f"reply-{n}"), start=n * 0.36) for n in range(10_000)])
    admitted = MAX_NEW_PER_SERVICE + 10  # the allowance refills by that many in an hour
    assert len(graph.snapshot().nodes) == admitted + 2
    assert graph.aggregator.admission.overflowed == 10_000 - admitted
    assert graph.diagnose().hypotheses == []


def test_memory_is_capped_and_joins_that_are_given_up_are_counted(tmp_path):
    joiner = Joiner(generation=10)
    graph, lost = Graph(f"sqlite:///{tmp_path}/db", aggregator=Aggregator(joiner)), span("a")
    with graph.closing():
        for _ in range(200):
            graph.send([span("a", CLIENT, {"db.system": "d"}, lost)])
        assert graph.edges() == {"service:a->database:d": (200, 0)}
    assert joiner.abandoned > 100
    assert joiner.buffer.size <= 121


def test_a_send_still_joins_its_consumer_after_a_flood_of_other_spans(tmp_path):
    joiner = Joiner(generation=10)
    graph, message = (
        Graph(f"sqlite:///{tmp_path}/db", aggregator=Aggregator(joiner)),
        span("a", PRODUCER),
    )
    with graph.closing():
        graph.send([message])
        for _ in range(20):
            graph.send([span("busy", SERVER) for _ in range(11)])
        graph.send([span("b", CONSUMER, None, message, start=180)])
        assert graph.edges() == {"service:a->service:b": (1, 0)}
        for _ in range(10):
            graph.send([span("busy", CLIENT) for _ in range(11)])
    assert joiner.buffer.size <= 111


def test_a_child_finds_a_parent_that_overtook_it_in_a_collector_s_ten_requests(graph):
    agent = span(
        "a", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "x"}
    )
    graph.send([agent])
    for _ in range(10):
        graph.send([span("busy", SERVER) for _ in range(8192)])
    graph.send([span("a", CLIENT, {"db.system": "d"}, agent)])
    assert graph.edges()["agent:x->database:d"] == (1, 0)


@pytest.mark.parametrize("operation", ["create_agent", "retrieval"])
def test_a_call_that_only_mentions_a_model_is_no_request_to_it(graph, operation):
    said = {
        "gen_ai.operation.name": operation,
        "gen_ai.request.model": "m",
        "server.address": "api",
    }
    assert graph.send([span("bot", CLIENT, said)]).edges() == {"service:bot->external:api": (1, 0)}


def test_a_tool_call_over_mcp_counts_once_for_its_three_spans(graph):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    over_mcp = tool | {"mcp.method.name": "tools/call"}
    outer = span("bot", 1, tool)
    client = span("bot", CLIENT, over_mcp, outer)
    assert graph.send([span("index", SERVER, over_mcp, client), client, outer]).edges() == {
        "service:bot->tool:search": (1, 0),
        "tool:search->service:index": (1, 0),
    }


def exported(graph, name):
    with graph.database.read() as stored:
        families = EdgeMetrics(graph.graph_queries, stored.graph, at(graph.now), 1000).collect()
        samples = [sample for family in families for sample in family.samples]
    return [each.value for each in samples if each.name == f"traces_service_graph_request_{name}"]


@pytest.mark.parametrize("both", [("receive", "process"), ("process", "receive")])
def test_an_edges_counter_takes_each_message_once_as_its_instrumentation_changes(graph, both):
    totals, graph.now = [], 5 * 3600
    for hour, operations in enumerate([both, ["receive"], ["process"], both]):
        for operation in operations:
            said = queue("orders", operation) | {"messaging.message.id": "m"}
            graph.send([span("billing", CONSUMER, said, start=hour * 3600 + n) for n in range(3)])
            totals += exported(graph, "total")
    assert totals == [3, 3, 6, 9, 12, 12]
    assert exported(graph, "client_seconds_count") == [12]


def test_scattered_times_count_in_their_own_steps_or_are_dropped(graph):
    kept = [-n * 7001 for n in range(400)]  # over 32 days
    beyond = [sign * (40 * 86400 + n * 86400) for n in range(2500) for sign in (1, -1)]
    graph.send([span("a", CLIENT, {"db.system": "d"}, start=each) for each in kept + beyond])
    assert exported(graph, "total") == [400]
    assert graph.edges(-7010, -7000) == {"service:a->database:d": (1, 0)}
    assert graph.edges(-7001 * 50, 10) == {"service:a->database:d": (51, 0)}
    assert graph.aggregator.dropped == 2 * len(beyond)  # a call, and the service's own count


def test_spans_that_are_their_own_ancestors_count_once(graph):
    ring = [span("a", CLIENT, {"db.system": "d"}), span("a"), span("a")]
    for (_, child), (_, parent) in zip(ring, [ring[1], ring[2], ring[1]], strict=True):
        child.trace_id, child.parent_span_id = ring[0][1].trace_id, parent.span_id
    assert graph.send(ring).send(ring).edges() == {"service:a->database:d": (1, 0)}


def test_a_huge_name_is_not_kept_in_memory(graph):
    graph.send([span("a", CLIENT, {"db.system": "d" * 10_000})])
    assert len(graph.edges()) == 1
    assert not graph.aggregator.names.shapes_of("service:a")
