"""The text of `/metrics`."""

import asyncio

from prometheus_client import generate_latest

from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.stored import StoredMetrics
from otelquorum.refusals import DatabaseDown
from otelquorum.runs.reader import Reader

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


async def scrape(reader: Reader, process: ProcessMetrics) -> bytes:
    try:
        stored = StoredMetrics(await reader.counters())
    except DatabaseDown:
        stored = StoredMetrics(None)
    return await asyncio.to_thread(generate_latest, stored) + generate_latest(process.registry)
