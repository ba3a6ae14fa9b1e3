"""Discovery as the daemon runs it, on a real database and a clock that the test moves."""

import json
from functools import partial
from io import BytesIO

from otelquorum.common.times import DAY, SECOND
from otelquorum.common.yaml_loader import parse_document
from otelquorum.discovery.draft import document
from otelquorum.discovery.learner import Learner
from otelquorum.discovery.sampler import Sampler
from otelquorum.ingest.extract import extract
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.store.database import Database
from tests.support.agents import agent, tool
from tests.support.facts import at
from tests.support.spans import to_protobuf


class Discovery:
    """One replica."""

    def __init__(self, url, matcher=None):
        self.database, self.seconds, self._matcher = Database(url, durable=False), 1000, matcher
        self.sampler, self._learner = Sampler(), Learner(15 * SECOND, 30 * DAY)

    def ingest(self, batch):
        extract(batch, at(self.seconds), self._matcher, on_chunk=[self.sampler.add])
        self.sampler.end_export(1000)

    def export(self, spans):
        self.ingest(decode(to_protobuf(spans)))
        return self

    def wait(self, seconds=60):
        """Stores what was read, lets time pass, and returns the workflows by name."""
        sampled, transact = self.sampler.take(at(self.seconds)), self.database.transact
        transact(partial(self._learner.store, sampled=sampled, now=at(self.seconds)))
        self.seconds += seconds
        for delay in (0, 5):  # reports are due a little after the analysis
            while transact(partial(self._learner.learn, now=at(self.seconds + delay))):
                pass
        transact(partial(self._learner.purge, now=at(self.seconds)))
        with self.database.read() as snapshot:
            rows = snapshot.discovery.reports(None, with_details=True)
        return {name: json.loads(summary) | json.loads(details) for name, summary, details in rows}


def runs(*routes, name="review", first=0):
    """Returns the spans of one run for each route, which lists the tools that it calls in turn. A
    name that ends in `!` fails."""
    sent = []
    for number, route in enumerate(routes, first):
        trace = f"{name} {number}"
        for n, step in enumerate(route):
            path = f"{name}/{step.removesuffix('!')}#{n}"
            sent.append(tool(path, 2 * n + 1, 2 * n + 2, trace=trace, failed=step.endswith("!")))
        sent.append(agent(name, 0, 2 * len(route) + 1, trace=trace))
    return sent


def entries_in(*drafts):
    """Parses drafts' YAML as a settings file is parsed."""
    file = BytesIO(document(drafts).encode())
    file.name = "draft"
    return parse_document(file)["workflows"]
