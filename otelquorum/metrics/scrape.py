"""Collects every metric, for `/metrics` and for remote write."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.common.clock import clock
from otelquorum.common.errors import DatabaseDown
from otelquorum.graph.query import GraphQueries
from otelquorum.metrics.delivery import DeliveryMetrics
from otelquorum.metrics.graph import EdgeMetrics
from otelquorum.metrics.policy import PolicyMetrics
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.stored import StoredMetrics
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.store.snapshot import Snapshot

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _FixedCollector(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@dataclass(frozen=True)
class Scraper:
    """Combines the metrics in the database with those of this process."""

    reader: Reader
    process: ProcessMetrics
    policy: PolicyStatus
    graph_queries: GraphQueries
    exported_edges: int
    extension_metrics: Sequence[Callable[[Snapshot], Collector]] = ()

    async def scrape(self) -> bytes:
        # One family at a time: as objects, the series of 1,000 workflows take 50 MB.
        texts = (generate_latest(_FixedCollector([each])) for each in await self._collect())
        return await asyncio.to_thread(b"".join, texts)

    async def families(self) -> list[Metric]:
        return await asyncio.to_thread(list, await self._collect())

    async def _collect(self) -> Iterator[Metric]:
        """Returns every metric family, each built when it is asked for. While the database is down
        its metrics are omitted: zeros would look like a counter reset, and the return to the true
        values like new events."""
        try:
            parts, is_up = await self.reader.read(self._read, "best_effort"), True
        except DatabaseDown:
            parts, is_up = [PolicyMetrics(self.policy, None)], False
        up = GaugeMetricFamily(
            "otelquorum_database_up", "1 if this scrape could read the database.", is_up
        )
        parts.append(self.process.registry)
        return chain([up], (family for part in parts for family in part.collect()))

    def _read(self, stored: Snapshot) -> list[Collector]:
        marks = stored.marks.all()
        parts: list[Collector] = [
            StoredMetrics(stored.counter_values(), stored.label_sets()),
            PolicyMetrics(self.policy, marks),
            DeliveryMetrics(marks, stored.next_due(), stored.count_dead_letters(), clock.now()),
            *(read(stored) for read in self.extension_metrics),
        ]
        if self.exported_edges:
            parts.append(
                EdgeMetrics(self.graph_queries, stored.graph, clock.now(), self.exported_edges)
            )
        return parts
