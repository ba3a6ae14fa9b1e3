"""Web traffic with no agents: 12 spans a request, over five services, a database and a queue."""

import random
from collections.abc import Iterator
from itertools import pairwise

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.exports import Ended, Trace, Workload, batched, interleaved, template
from benchmarks.traffic import Agents

_BACKENDS = ("cart", "search", "prices")
_HTTP = {"http.request.method": "GET", "network.protocol.version": "1.1", "url.scheme": "http"}
_QUERY = template(
    "SELECT items",
    Span.SPAN_KIND_CLIENT,
    {"db.system": "mysql", "db.name": "shop", "db.statement": "SELECT * FROM items WHERE id = ?"},
)
_QUEUE = {"messaging.system": "kafka", "messaging.destination.name": "views"}
_SEND = template("send views", Span.SPAN_KIND_PRODUCER, _QUEUE | {"messaging.operation": "publish"})
_TAKE = template(
    "process views", Span.SPAN_KIND_CONSUMER, _QUEUE | {"messaging.operation": "process"}
)


def workload(requests: int) -> Workload:
    chance = random.Random(0)
    spans = interleaved((_request(chance) for _ in range(requests)), chance)
    edges = [("service:front", "queue:views"), ("queue:views", "service:stats")]
    edges += [("service:front", f"service:{name}") for name in _BACKENDS]
    edges += [(f"service:{name}", "database:mysql/shop") for name in _BACKENDS]
    return Workload(list(batched(spans, 512)), {}, dict.fromkeys(edges, requests), Agents(0).policy)


def linked(requests: int) -> Workload:
    """Two spans a trace: a request sends a message, and another trace, linked to it, stores it."""
    chance = random.Random(0)
    spans = interleaved((_linked_pair(chance) for _ in range(requests)), chance)
    nodes = "service:front", "queue:views", "service:stats", "database:mysql/shop"
    edges = dict.fromkeys(pairwise(nodes), requests)
    return Workload(list(batched(spans, 512)), {}, edges, Agents(0).policy)


def _linked_pair(chance: random.Random) -> Iterator[Ended]:
    sender, receiver = Trace(chance), Trace(chance)
    route = {"http.route": "/views", "url.path": f"/views/{chance.randrange(10**6)}"}
    root = sender.start(template("GET /views", Span.SPAN_KIND_SERVER, _HTTP | route), None)
    yield sender.end("front", message := sender.start(_SEND, root))
    yield sender.end("front", root)
    work = receiver.start(_TAKE, None)
    work.links.add(trace_id=message.trace_id, span_id=message.span_id)
    yield receiver.end("stats", receiver.start(_QUERY, work))
    yield receiver.end("stats", work)


def _request(chance: random.Random) -> Iterator[Ended]:
    trace, path = Trace(chance), f"/items/{chance.randrange(10**6)}"
    status = {"http.response.status_code": 200}
    route = {"http.route": "/items/{id}", "url.path": path, "user_agent.original": "shop/4.2"}
    served = template("GET /items/{id}", Span.SPAN_KIND_SERVER, {**_HTTP, **route, **status})
    root = trace.start(served, None)
    for name in _BACKENDS:
        peer = {"server.address": name, "server.port": "80", "url.full": f"http://{name}{path}"}
        call = template("GET", Span.SPAN_KIND_CLIENT, {**_HTTP, **peer, **status})
        client = trace.start(call, root)
        server = trace.start(served, client)
        yield trace.end(name, trace.start(_QUERY, server))
        yield trace.end(name, server)
        yield trace.end("front", client)
    message = trace.start(_SEND, root)
    yield trace.end("front", message)
    yield trace.end("front", root)
    yield trace.end("stats", trace.start(_TAKE, message))
