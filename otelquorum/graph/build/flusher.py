"""The background task that stores the aggregator's pending data, on the writer's thread."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.graph.build.aggregator import Aggregator, PendingBatch
from otelquorum.runs.writer import Writer
from otelquorum.store.database import Database
from otelquorum.store.graph import GraphTables

_SECONDS_BETWEEN_STORES = 1.0
_SECONDS_BETWEEN_PURGES = 3600


class Flusher:
    """Stores the graph every second, and purges it every hour."""

    def __init__(self, aggregator: Aggregator, database: Database, writer: Writer) -> None:
        self._aggregator, self._database, self._writer = aggregator, database, writer
        self._unstored: PendingBatch | None = None  # kept while the database is down

    async def start(self) -> None:
        await self._write(self._aggregator.start)

    async def run(self) -> None:
        purged_at = time.monotonic()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_STORES)
            await self.store()
            if time.monotonic() - purged_at > _SECONDS_BETWEEN_PURGES:
                with suppress(Unavailable):
                    await self._write(self._aggregator.purge)
                    purged_at = time.monotonic()

    async def store(self, is_last: bool = False) -> None:
        with suppress(Unavailable):
            if self._unstored:
                await self._write(partial(self._aggregator.store, self._unstored), self._unstored)
            self._unstored = batch = self._aggregator.take(is_last)
            if batch:
                await self._write(partial(self._aggregator.store, batch), batch)
            self._unstored = None

    async def _write(
        self, work: Callable[[GraphTables, int], None], batch: PendingBatch | None = None
    ) -> None:
        def transact() -> None:
            if batch and batch.is_stored:  # it was committed after we had stopped waiting
                return
            try:
                with self._database.write() as transaction:
                    work(transaction.graph, clock.now())
            except Exception:
                self._aggregator.reset_ids()
                raise
            if batch:
                batch.is_stored = True

        await self._writer.run_exclusive(transact)
