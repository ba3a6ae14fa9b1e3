"""Made-up traffic for the graph, and a graph to send it to. Times are seconds."""

import random
from contextlib import closing
from itertools import count

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from lab.replay import Replay
from otelquorum.graph.query import GraphQueries
from otelquorum.otlp import decode_protobuf
from tests.support import spans
from tests.support.facts import at

SERVER, CLIENT, PRODUCER, CONSUMER = 2, 3, 4, 5
_numbers = count(1)


def span(service, kind=1, attributes=None, parent=None, start=0, took=0.01, link=None, **fields):
    """Gives the service and the span."""
    made = spans.span(
        attributes,
        kind=kind,
        trace_id=parent[1].trace_id if parent else next(_numbers).to_bytes(16),
        parent_span_id=parent[1].span_id if parent else b"",
        start=at(start),
        end=at(start + took),
        links=[Span.Link(trace_id=s.trace_id, span_id=s.span_id) for _, s in link or ()],
        **fields,
    )
    return service, made


def queue(name, operation=None):
    return {
        "messaging.system": "kafka",
        "messaging.destination.name": name,
        "messaging.operation.type": operation,
    }


def encoded(sent):
    return b"".join(spans.to_protobuf([each], {"service.name": service}) for service, each in sent)


class Graph:
    def __init__(self, url, declared=(), aggregator=None):
        self._replay = Replay(url, aggregator)
        self.database, self.aggregator = self._replay.database, self._replay.aggregator
        self.graph_queries, self.now = GraphQueries(declared), 3600
        with self.database.write() as transaction:
            self.aggregator.start(transaction.graph, at(self.now))

    def send(self, sent):
        self.ingest(decode_protobuf.decode(encoded(sent)))
        return self

    def ingest(self, batch):
        self._replay.ingest(batch, at(self.now))
        with self._replay.stored(at(self.now)):
            pass

    def snapshot(self, start=-10, end=3600):
        with self.database.read() as stored:
            return self.graph_queries.snapshot(stored.graph, at(start), at(end), now=at(self.now))

    def edges(self, *window):
        return {edge.id: (edge.requests, edge.errors) for edge in self.snapshot(*window).edges}

    def diagnose(self, end=None):
        with self.database.read() as stored:
            return self.graph_queries.diagnose(stored.graph, end=end and at(end), now=at(self.now))

    def closing(self):
        return closing(self.database)


def shop(seconds, faults, seed=0, per_second=1.0):
    """web calls cart and search; cart calls a database, and sends orders to a queue for billing,
    which calls a bank. `faults` says, for a time, what is wrong with which."""
    chance, sent, time = random.Random(seed), [], seconds[0]

    def work(service, wrong):
        return chance.lognormvariate(-4.5, 0.4) * (30 if wrong.get(service) == "slow" else 1)

    def outside(service, name, attributes, parent, start, wrong):
        took, failed = work(name, wrong), wrong.get(name) == "failing"
        sent.append(span(service, CLIENT, attributes, parent, start, took, failed=failed))
        return took, failed

    def finish(each, start, took, failed):
        each[1].end_time_unix_nano, each[1].status.code = at(start + took), 2 * failed
        sent.append(each)

    def call(service, parent, start, wrong):
        address = {"server.address": f"{service}.internal", "server.port": 80}
        client, how = span("web", CLIENT, address, parent, start), wrong.get(service)
        if how == "down":
            finish(client, start, 0.001, True)
            return 0.001, True
        server = span(service, SERVER, None, client, start)
        took, failed = work(service, wrong), how == "failing"
        is_refused = wrong.get("web") == "invalid" and service == "cart" and chance.random() < 0.5
        if is_refused:
            client[1].attributes.add(key="http.response.status_code", value={"int_value": 400})
        elif service == "cart" and not failed:
            more, failed = outside("cart", "db", {"db.system": "db"}, server, start, wrong)
            took += more
            if not failed and not (how == "dropping" and chance.random() < 0.8):
                bill(span("cart", PRODUCER, queue("orders"), server, start, 0.001), start, wrong)
        finish(server, start, took, failed)
        took += 0.3 if how == "far" else 0.001
        finish(client, start, took, failed or is_refused)
        return took, failed

    def bill(message, start, wrong):
        sent.append(message)
        if wrong.get("billing") == "down" or (
            wrong.get("billing") == "behind" and chance.random() < 0.7
        ):
            return
        consumer = span("billing", CONSUMER, queue("orders"), None, start + 0.01, link=[message])
        took, failed = outside(
            "billing", "bank", {"server.address": "bank"}, consumer, start + 0.01, wrong
        )
        finish(consumer, start + 0.01, took + work("billing", wrong), failed)

    while (time := time + chance.expovariate(per_second)) < seconds[1]:
        wrong = faults(time)
        if wrong.get("web") != "down":
            root, took, failed = span("web", SERVER, None, None, time), 0.005, False
            for service in ("cart", "search"):
                more, its = call(service, root, time + took, wrong)
                took, failed = took + more, failed or its
            finish(root, time, took, failed)
    return sent
