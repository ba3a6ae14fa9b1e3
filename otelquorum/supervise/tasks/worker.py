"""Gives an agent one task at a time, and clears up after each, however it ends."""

import asyncio
import logging
import time
from collections.abc import Callable

from otelquorum.common.errors import Unavailable
from otelquorum.supervise.tasks.finish import Closer, End
from otelquorum.supervise.tasks.runner import Foreman

log = logging.getLogger(__name__)

_SECONDS_AFTER_A_FAULT = 2


class Worker:
    def __init__(self, foreman: Foreman, closer: Closer) -> None:
        self.agent, self.foreman, self._closer = foreman.agent, foreman, closer
        self._work: asyncio.Task[End | None] | None = None
        self._job: asyncio.Task[None] | None = None
        self.task: int | None = None
        self.free_since = 0.0

    def take(self, key: int, then: Callable[[], None]) -> None:
        self.task = key
        self._work = asyncio.create_task(self.foreman.attempt(key))
        self._job = asyncio.create_task(self._see_through(key, self._work, then))

    async def drop(self) -> None:
        """For a task that was cancelled."""
        if self._work and self._job:
            self._work.cancel()
            await asyncio.wait([self._job])

    async def close(self) -> None:
        """Its task stays `working`, with its tree on the desk, for the next start."""
        if self._work and self._job:
            self._job.cancel()
            self._work.cancel()
            await asyncio.wait([self._job, self._work])
        await self.agent.stop()

    async def _see_through(
        self, key: int, work: asyncio.Task[End | None], then: Callable[[], None]
    ) -> None:
        try:
            await asyncio.wait([work])
            await self.agent.interrupt()
            end = None if work.cancelled() else work.result()
            await self.agent.tidy()
            self.agent.is_briefed = False
            try:
                await asyncio.to_thread(self.agent.desk.clear)
            except OSError as error:
                log.error("cannot clear %s: %s", self.agent.desk.path, error)
            if end:
                await self._closer.close(key, end)
        except Exception as error:  # the row still says what is to be done
            if not isinstance(error, Unavailable):
                log.exception("task %d met a fault, and will be taken up again", key)
            self.agent.rests_until = time.monotonic() + _SECONDS_AFTER_A_FAULT
        finally:
            self.task = self._job = self._work = None
            self.free_since = time.monotonic()
            then()
