"""Gives an agent one task at a time, and cleans up after each, however it ends."""

import asyncio
import logging
import time
from collections.abc import Callable

from otelquorum.common.errors import Unavailable
from otelquorum.supervise.tasks.finish import TaskFinisher, TaskOutcome
from otelquorum.supervise.tasks.runner import TaskRunner

log = logging.getLogger(__name__)

_SECONDS_AFTER_ERROR = 2


class Worker:
    """One agent's slot in the dispatcher: idle, or running one task in the background."""

    def __init__(self, runner: TaskRunner, finisher: TaskFinisher) -> None:
        self.agent, self.runner, self._finisher = runner.agent, runner, finisher
        self._attempt: asyncio.Task[TaskOutcome | None] | None = None
        self._finishing: asyncio.Task[None] | None = None
        self.task: int | None = None
        self.idle_since = 0.0

    def take(self, key: int, then: Callable[[], None]) -> None:
        self.task = key
        self._attempt = asyncio.create_task(self.runner.attempt(key))
        self._finishing = asyncio.create_task(self._finish_task(key, self._attempt, then))

    async def drop(self) -> None:
        """Stops work on a task that was cancelled, and waits for the cleanup."""
        if self._attempt and self._finishing:
            self._attempt.cancel()
            await asyncio.wait([self._finishing])

    async def close(self) -> None:
        """Stops for shutdown. The task stays `working`, with its worktree attached, for the next
        start."""
        if self._attempt and self._finishing:
            self._finishing.cancel()
            self._attempt.cancel()
            await asyncio.wait([self._finishing, self._attempt])
        await self.agent.stop()

    async def _finish_task(
        self, key: int, work: asyncio.Task[TaskOutcome | None], then: Callable[[], None]
    ) -> None:
        try:
            await asyncio.wait([work])
            await self.agent.interrupt()
            outcome = None if work.cancelled() else work.result()
            await self.agent.kill_task_processes()
            self.agent.is_briefed = False
            try:
                await asyncio.to_thread(self.agent.workspace.clear)
            except OSError as error:
                log.error("cannot clear %s: %s", self.agent.workspace.path, error)
            if outcome:
                await self._finisher.close(key, outcome)
        except Exception as error:  # the task's row is unchanged, so it will be dispatched again
            if not isinstance(error, Unavailable):
                log.exception("task %d failed with an internal error, and will be retried", key)
            self.agent.backoff_until = time.monotonic() + _SECONDS_AFTER_ERROR
        finally:
            self.task = self._finishing = self._attempt = None
            self.idle_since = time.monotonic()
            then()
