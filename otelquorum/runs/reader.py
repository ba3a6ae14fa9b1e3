"""Async database reads. They run in a thread pool and have a timeout."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Literal, TypeVar

from otelquorum.common.errors import DatabaseDown, Unavailable
from otelquorum.runs.queries import RunRecord, read_run
from otelquorum.store.database import Database
from otelquorum.store.rows import RunFilter, RunRow
from otelquorum.store.snapshot import Snapshot

T = TypeVar("T")

# strong: the read sees the verdicts on all facts that were acknowledged before it.
# stale: runs may be half a second behind. best_effort: strong if the writer keeps up, else stale.
Consistency = Literal["strong", "best_effort", "stale"]

_READ_TIMEOUT = 8.0  # below Prometheus's scrape timeout


class Reader:
    """Runs read-only queries for the event loop, at the consistency that the caller chooses."""

    def __init__(self, database: Database, drain_inbox: Callable[[], Awaitable[None]]) -> None:
        self._database, self._drain_inbox = database, drain_inbox
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="reader")

    async def run(self, run_id: str) -> RunRecord:
        return await self.read(lambda snapshot: read_run(snapshot, run_id))

    async def state_of(self, run_id: str) -> tuple[str, bool] | None:
        return await self.read(lambda snapshot: snapshot.state_of(run_id))

    async def newest(self, among: RunFilter, before: int | None, limit: int) -> list[RunRow]:
        return await self.read(lambda s: s.newest_runs(among, before, limit))

    async def marks(self) -> dict[str, int]:
        return await self.read(lambda snapshot: snapshot.marks.all())

    async def ping(self) -> None:
        await self._snapshot(Snapshot.next_due)

    async def read(self, query: Callable[[Snapshot], T], consistency: Consistency = "strong") -> T:
        if consistency == "stale":
            return await self._snapshot(query)
        if consistency == "strong":
            if found := await self._if_inbox_is_empty(query):
                return found[0]
            await self._drain_inbox()
            return await self._snapshot(query)
        async with _read_timeout():
            if found := await self._if_inbox_is_empty(query):
                return found[0]
            with suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self._drain_inbox(), _READ_TIMEOUT / 2)
            return await self._snapshot(query)

    async def _snapshot(self, query: Callable[[Snapshot], T]) -> T:
        def work() -> T:
            with self._database.read() as snapshot:
                return query(snapshot)

        async with _read_timeout():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _if_inbox_is_empty(self, query: Callable[[Snapshot], T]) -> list[T]:
        """Returns the query's result in a list, or an empty list if the inbox has unjudged rows."""
        return await self._snapshot(lambda s: [query(s)] if s.newest_in_inbox() is None else [])


@asynccontextmanager
async def _read_timeout() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_READ_TIMEOUT):
            yield
    except TimeoutError:
        raise DatabaseDown("the database is not answering") from None
