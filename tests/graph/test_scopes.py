"""Which spans share a node: namespaces, environments, renamed systems and routed queues."""

import pytest

from otelquorum.otlp import decode_protobuf
from tests.support import spans
from tests.support.world import CLIENT, CONSUMER, PRODUCER, SERVER, Graph, queue, span

NOW = 3600
MODEL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


@pytest.fixture
def open_graph(tmp_path):
    opened = []

    def make(url=f"sqlite:///{tmp_path}/db"):
        opened.append(Graph(url))
        return opened[-1]

    yield make
    for each in opened:
        each.database.close()


def query(graph, environment=None, namespace=None, service="cart"):
    resource = {
        "service.name": service,
        "deployment.environment.name": environment,
        "service.namespace": namespace,
    }
    _, made = span(service, CLIENT, {"db.system": "d"})
    graph.ingest(decode_protobuf.decode(spans.to_protobuf([made], resource)))


def calls(graph):
    return {edge: requests for edge, (requests, _) in graph.edges().items()}


@pytest.mark.parametrize(
    ("first", "second", "other"),
    [
        (("prod",), ("staging",), "service:cart@staging->database:d@staging"),
        ((), ("Staging.EU",), "service:cart@staging-eu->database:d@staging-eu"),
        (("staging",), (), "service:cart@default->database:d@default"),
        (("prod", "shop"), ("prod", "blog"), "service:cart@blog->database:d"),
        (("prod", "shop"), ("dev", "blog"), "service:cart@blog/dev->database:d@dev"),
    ],
)
def test_a_clash_gives_a_second_node_and_a_restart_keeps_both(open_graph, first, second, other):
    graph = open_graph()
    for scope in (first, second):
        query(graph, *scope)
    graph = open_graph()
    for scope in (second, second, first):
        query(graph, *scope)
    assert calls(graph) == {"service:cart->database:d": 2, other: 3}
    assert graph.diagnose().named("cart") == {"service:cart", other.partition("->")[0]}
    assert graph.diagnose().named("service:cart") == {"service:cart"}


def test_an_id_stays_when_its_service_starts_to_state_its_scope(open_graph):
    graph = open_graph()
    for scope in [(), ("production",), ("production", "shop"), ()]:
        query(graph, *scope)
    assert calls(graph) == {"service:cart->database:d": 4}
    node = graph.snapshot().nodes[1]
    assert (node.namespace, node.environment) == ("shop", "production")


def test_replicas_that_chose_differently_come_to_agree(open_graph, database_url):
    one, other = open_graph(database_url), open_graph(database_url)
    query(one, "prod")
    for _ in range(3):
        query(other, "staging")
    assert calls(one)["service:cart@staging->database:d@staging"] == 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_renamed_database_system_is_one_node(open_graph, order):
    systems = [{"db.system": "mssql"}, {"db.system.name": "microsoft.sql_server"}][::order]
    open_graph().send([span("a", CLIENT, each) for each in systems])
    graph = open_graph().send([span("a", CLIENT, systems[1])])
    assert list(calls(graph).values()) == [3]
    assert (
        graph.diagnose().named("mssql") == graph.diagnose().named("microsoft.sql_server") != set()
    )


@pytest.mark.parametrize("through_client", [True, False])
def test_a_model_calls_nobody_and_its_gateway_takes_the_blame(open_graph, through_client):
    sent = []
    for time in range(NOW - 600, NOW, 2):
        failed = time > NOW - 100
        root = span("bot", SERVER, start=time)
        sent += [root, above := span("bot", CLIENT, MODEL, root, time, failed=failed)]
        if through_client:
            sent.append(above := span("bot", CLIENT, None, above, time, failed=failed))
        sent.append(span("gateway", SERVER, None, above, time, failed=failed))
    graph = open_graph().send(sent)
    assert set(calls(graph)) == {"service:bot->model:m", "service:bot->service:gateway"}
    assert [each.node for each in graph.diagnose().hypotheses] == ["service:gateway"]


@pytest.mark.parametrize("by_link", [True, False])
@pytest.mark.parametrize("stopped", ["shop", "billing"])
def test_queues_with_two_names_are_joined(open_graph, by_link, stopped):
    sent = [span("clock", SERVER, start=time) for time in range(NOW - 600, NOW, 5)]
    for time in range(NOW - 600, NOW if stopped == "billing" else NOW - 100, 2):
        sent.append(message := span("shop", PRODUCER, queue("x:key"), start=time))
        tie = {"link": [message]} if by_link else {"parent": message}
        if time < NOW - 100:
            sent.append(span("billing", CONSUMER, queue("x:key:bills"), start=time + 0.1, **tie))
    graph = open_graph().send(sent)
    assert calls(graph)["queue:x:key->queue:x:key:bills"] == 250
    for name in ("billing", "x:key:bills"):
        assert [each.node for each in graph.diagnose().about(name)] == [f"service:{stopped}"]
    assert len(graph.diagnose().hypotheses) == 1
