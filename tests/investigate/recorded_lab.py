"""Loads a recording of the lab, shifted to end a minute or two ago, into a database and every
backend."""

import json
import time
from contextlib import ExitStack, closing
from functools import cached_property

import urllib3
import yaml

from lab import recordings
from lab.replay import Replay
from otelquorum.common.times import MILLISECOND, MINUTE, SECOND, format_time
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.series.measures import EXPORTED_EDGES
from otelquorum.metrics.graph import EdgeMetrics
from otelquorum.otlp import decode_json
from otelquorum.outbound.write_request import bodies, samples_of
from tests.investigate.fake_backends import Grafana, Loki, Tempo
from tests.support.daemon import Daemon
from tests.support.helpers import ROOT, unique
from tests.support.prometheus import Prometheus

LAB = ROOT / "lab"
_SCRAPE = 5 * SECOND


class RecordedLab(ExitStack):
    def __init__(self, fault, folder):
        super().__init__()
        path = ROOT / f"tests/lab/recordings/{fault}.jsonl.gz"
        exports, label = recordings.read(path)
        shift = (time.time_ns() - label.ended_at - MINUTE) // MINUTE * MINUTE
        for span in (span for export in exports for span in recordings.spans_of(export)):
            for key in ("startTimeUnixNano", "endTimeUnixNano"):
                span[key] = str(int(span[key]) + shift)
        self.folder, self.cause = folder, label.cause
        self.injected_at, self.end = label.injected_at + shift, label.ended_at + shift
        self.database = f"sqlite:///{folder}/lab.db"
        self._scrapes = list(self._replay(exports, label.started_at + shift))

        lines = [line._replace(at=line.at + shift) for line in recordings.read_logs(path)]
        self.loki = self.enter_context(Loki(lines, x_scope_orgid="lab"))
        self.tempo = self.enter_context(
            Tempo(exports, authorization="Basic bGFiOnRlbXBvLXNlY3JldA==")
        )
        dashboard = json.loads((LAB / "dashboard.json").read_text())
        self.grafana = self.enter_context(
            Grafana([dashboard], authorization="Bearer grafana-secret")
        )

    def _replay(self, exports, start):
        """Feeds the spans to the daemon's graph code, and yields what /metrics would have shown at
        each scrape."""
        ends = [max(int(s["endTimeUnixNano"]) for s in recordings.spans_of(e)) for e in exports]
        with closing(Replay(self.database)) as graph:
            for now in range(start + _SCRAPE, self.end + 1, _SCRAPE):
                for export, end in zip(exports, ends, strict=True):
                    if now - _SCRAPE < end <= now:
                        graph.ingest(decode_json.decode(json.dumps(export).encode()), now)
                with graph.stored(now) as tables:
                    families = EdgeMetrics(GraphQueries(), tables, now, EXPORTED_EDGES).collect()
                    yield now, samples_of(families, {"job": "otelquorum"})

    @cached_property
    def prometheus(self):
        server = self.enter_context(Prometheus(self.folder))
        for now, samples in self._scrapes:
            write(server, samples, now)
        return server

    def settings(self, *names):
        every = {
            "loki": lambda: {"url": self.loki.url, "tenant": "lab"},
            "tempo": lambda: {"url": self.tempo.url, "username": "lab", "password": "tempo-secret"},
            "mimir": lambda: {"url": self.prometheus.url},
            "grafana": lambda: {"url": self.grafana.url, "token": "grafana-secret"},
            "runbooks": lambda: str(LAB / "runbooks"),
        }
        return {name: every[name]() for name in names or every}

    def daemon(self, **settings):
        path = self.folder / unique("settings")
        path.write_text(yaml.safe_dump({"database": self.database} | settings))
        return self.enter_context(Daemon(self.folder, config=path))

    @cached_property
    def full(self):
        """A daemon with every backend."""
        return self.daemon(**self.settings())

    def ask(self, daemon, question, **more):
        return ask(daemon, question=question, **{"end": format_time(self.end)} | more)


def write(prometheus, samples, at):
    headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
    for body in bodies(samples, at // MILLISECOND):
        reply = urllib3.request(
            "POST", prometheus.write_url, body=body, headers=headers, timeout=60
        )
        assert reply.status == 204, reply.data


def ask(daemon, **asked):
    key = daemon.post("investigations", **asked)["id"]
    report = daemon.request("GET", f"/api/v1/investigations/{key}?wait=10m", timeout=620).json()
    assert report["state"] == "done", (report, daemon.log)
    return report
