"""The background task that keeps the incidents up to date."""

import asyncio
import math
import time
from contextlib import suppress

from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.graph.incidents import detection
from otelquorum.graph.incidents.progress import Progress
from otelquorum.graph.query import GraphQueries
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.database import Database

_SECONDS_BETWEEN_CHECKS = 2
_SECONDS_TO_CATCH_UP = 5
# Long spans always arrive late, so evaluating past ticks again has a budget of CPU time.
_REPLAY_SHARE = 0.02
_MAX_REPLAY_SECONDS = 20.0
_MAX_DEBT_SECONDS = 2.0
_SECONDS_BETWEEN_REPLAYS = 10  # unless a reader waits; a backfill may have more to come


class Detector:
    """Makes detection passes whenever ticks are due, or late spans have changed past ones."""

    def __init__(
        self, database: Database, reader: Reader, writer: Writer, graph_queries: GraphQueries
    ) -> None:
        self._database, self._reader, self._writer = database, reader, writer
        self._graph_queries = graph_queries
        self._budget, self._budget_at = _MAX_REPLAY_SECONDS, time.monotonic()
        self._replayed_at = -math.inf
        self._wake = asyncio.Event()
        self._waiters: list[asyncio.Event] = []

    async def run(self) -> None:
        while True:
            self._wake.clear()
            waiters, self._waiters = self._waiters, []
            try:
                while await self._make_pass(is_awaited=bool(waiters)):
                    waiters += self._waiters
                    self._waiters = []
            finally:
                for each in waiters:
                    each.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _SECONDS_BETWEEN_CHECKS)

    async def catch_up(self) -> None:
        """Wait, for a few seconds at most, until the spans stored so far have been evaluated."""
        self._waiters.append(done := asyncio.Event())
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), _SECONDS_TO_CATCH_UP)

    async def _make_pass(self, is_awaited: bool) -> bool:
        """Return whether a pass was made. A database outage is reported elsewhere."""
        is_time = is_awaited or time.monotonic() - self._replayed_at > _SECONDS_BETWEEN_REPLAYS
        now, may_replay = clock.now(), self._refill() > 0 and is_time
        with suppress(Unavailable):
            if await self._reader.read(
                lambda stored: detection.is_due(stored.graph, now, may_replay), "stale"
            ) and (
                claimed := await self._writer.transact(
                    lambda stored: detection.claim(stored.graph, now, may_replay)
                )
            ):
                before = claimed.cursor
                result = await asyncio.to_thread(self._evaluate, claimed, now)
                await self._writer.transact(lambda stored: detection.commit(stored.graph, result))
                return result.progress.cursor != before
        return False

    def _evaluate(self, claimed: Progress, now: int) -> detection.Result:
        is_replay, started = claimed.cursor < claimed.head, time.thread_time()
        with self._database.read() as stored:
            index, declared = (
                self._graph_queries.series_index(stored.graph),
                self._graph_queries.declared,
            )
            result = detection.evaluate(stored.graph, index, declared, claimed, now)
        if is_replay:
            self._replayed_at = time.monotonic()
            self._budget = max(self._budget - (time.thread_time() - started), -_MAX_DEBT_SECONDS)
        return result

    def _refill(self) -> float:
        elapsed, self._budget_at = time.monotonic() - self._budget_at, time.monotonic()
        self._budget = min(self._budget + elapsed * _REPLAY_SHARE, _MAX_REPLAY_SECONDS)
        return self._budget
