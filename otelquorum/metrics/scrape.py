"""The text of `/metrics`."""

import asyncio
from dataclasses import dataclass

from prometheus_client import generate_latest

from otelquorum.graph.atlas import Atlas
from otelquorum.metrics.graph import EdgeMetrics
from otelquorum.metrics.policy import PolicyMetrics
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.stored import StoredMetrics
from otelquorum.refusals import DatabaseDown
from otelquorum.runs.policy_status import PolicyStatus
from otelquorum.runs.reader import Reader

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class Scraper:
    reader: Reader
    process: ProcessMetrics
    policy: PolicyStatus
    atlas: Atlas

    async def scrape(self) -> bytes:
        try:
            labels = await self.reader.labels()
            stored = StoredMetrics(await self.reader.counters(), labels)
            policy = PolicyMetrics(self.policy, await self.reader.marks())
            edges = [await self.reader.read(lambda stored: EdgeMetrics(self.atlas, stored.graph))]
        except DatabaseDown:
            edges = []
            stored, policy = StoredMetrics(None, {}), PolicyMetrics(self.policy, None)
        parts = (stored, policy, *edges, self.process.registry)
        return await asyncio.to_thread(lambda: b"".join(map(generate_latest, parts)))
