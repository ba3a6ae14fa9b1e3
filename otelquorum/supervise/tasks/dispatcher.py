"""Assigns queued tasks to idle workers."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from otelquorum.common.task_states import UNFINISHED
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.session import AgentContext, AgentSession
from otelquorum.supervise.tasks.finish import TaskFinisher, TaskOutcome
from otelquorum.supervise.tasks.runner import TaskRunner
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.scheduler import QueuedTask, assign
from otelquorum.supervise.tasks.verify import Verifier
from otelquorum.supervise.tasks.worker import Worker
from otelquorum.supervise.workspace.repository import Repository

_POLL_SECONDS = 15.0


class Dispatcher:
    """Owns the workers, and reads the task queue whenever something changes."""

    def __init__(
        self,
        agents: Sequence[AgentSession],
        shared: AgentContext,
        repository: Repository,
        verifier: Verifier,
        runs: TaskRuns,
        finisher: TaskFinisher,
    ) -> None:
        self._settings, self._store, self._finisher = shared.settings, shared.store, finisher
        self.workers: Mapping[str, Worker] = {
            agent.name: Worker(
                TaskRunner(agent, shared, repository, verifier, runs, self._no_agent_starts),
                self._finisher,
            )
            for agent in agents
        }
        self._wakeup = asyncio.Event()
        # Held while the queue is read and assigned, so that no task is assigned from a stale read.
        self._dispatching = asyncio.Lock()

    async def run(self) -> None:
        while True:
            self._wakeup.clear()
            async with self._dispatching:
                await self._dispatch()
            now = time.monotonic()
            backoffs = [w.agent.backoff_until - now for w in self.workers.values()]
            with suppress(TimeoutError):
                async with asyncio.timeout(min([_POLL_SECONDS, *(r for r in backoffs if r > 0)])):
                    await self._wakeup.wait()

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self.workers.values()))

    def wake(self) -> None:
        self._wakeup.set()

    async def withdraw(self, key: int) -> Task | None:
        """Cancels a task, and waits for its worker to stop. Returns None if it had finished."""
        async with self._dispatching:
            task = await self._store.change(
                key, UNFINISHED, state="cancelled", awaits_approval=False
            )
        if task:
            await asyncio.gather(*(w.drop() for w in self.workers.values() if w.task == key))
        return task

    async def _dispatch(self) -> None:
        # Taken before the read, whose result may still list a task that ends meanwhile.
        taken = {worker.task for worker in self.workers.values()} - {None}
        idle = [worker for worker in self.workers.values() if worker.task is None]
        queue = [QueuedTask(*row) for row in await self._store.read(lambda s: s.tasks.queue())]
        for orphan in [task for task in queue if task.agent and task.agent not in self.workers]:
            note = f"Its agent, {orphan.agent}, is no longer in the settings."
            await self._finisher.close(orphan.id, TaskOutcome("needs_person", note))
        idle.sort(key=lambda worker: (worker.agent.failures, worker.idle_since))
        free = [w.agent.name for w in idle if w.agent.backoff_until <= time.monotonic()]
        waiting = (task for task in queue if task.id not in taken)
        for name, key in assign(waiting, free, self._settings.max_active - len(taken)).items():
            self.workers[name].take(key, then=self.wake)

    def _no_agent_starts(self) -> bool:
        return all(w.agent.failures > self._settings.max_retries for w in self.workers.values())
