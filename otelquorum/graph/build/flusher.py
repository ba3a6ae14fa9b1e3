"""Stores what the recorder has gathered, on the writer's thread, for as long as the daemon runs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.graph.build.aggregator import Aggregator, Gathered
from otelquorum.runs.writer import Writer
from otelquorum.store.database import Database
from otelquorum.store.graph import GraphTables

_SECONDS_BETWEEN_STORES = 1.0
_SECONDS_BETWEEN_TIDYING = 3600


class Flusher:
    def __init__(self, recorder: Aggregator, database: Database, writer: Writer) -> None:
        self._recorder, self._database, self._writer = recorder, database, writer
        self._unstored: Gathered | None = None  # it waits out an outage

    async def start(self) -> None:
        await self._write(self._recorder.start)

    async def run(self) -> None:
        tidied_at = time.monotonic()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_STORES)
            await self.store()
            if time.monotonic() - tidied_at > _SECONDS_BETWEEN_TIDYING:
                with suppress(Unavailable):
                    await self._write(self._recorder.tidy)
                    tidied_at = time.monotonic()

    async def store(self, is_last: bool = False) -> None:
        with suppress(Unavailable):
            if self._unstored:
                await self._write(partial(self._recorder.store, self._unstored), self._unstored)
            self._unstored = batch = self._recorder.take(is_last)
            if batch:
                await self._write(partial(self._recorder.store, batch), batch)
            self._unstored = None

    async def _write(
        self, work: Callable[[GraphTables, int], None], batch: Gathered | None = None
    ) -> None:
        def transact() -> None:
            if batch and batch.is_stored:  # it was committed after we had stopped waiting
                return
            try:
                with self._database.write() as transaction:
                    work(transaction.graph, clock.now())
            except Exception:
                self._recorder.forget()
                raise
            if batch:
                batch.is_stored = True

        await self._writer.run_exclusive(transact)
