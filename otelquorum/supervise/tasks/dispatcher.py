"""Gives tasks to workers."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from otelquorum.common.task_states import UNFINISHED
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.session import House, Resident
from otelquorum.supervise.tasks.finish import Closer, End
from otelquorum.supervise.tasks.runner import Foreman
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.scheduler import Waiting, assign
from otelquorum.supervise.tasks.verify import Examiner
from otelquorum.supervise.tasks.worker import Worker
from otelquorum.supervise.workspace.repository import Repository

_SECONDS_BETWEEN_LOOKS = 15.0


class Dispatcher:
    def __init__(
        self,
        agents: Sequence[Resident],
        house: House,
        repository: Repository,
        examiner: Examiner,
        runs: TaskRuns,
        closer: Closer,
    ) -> None:
        self._settings, self._board, self._closer = house.settings, house.board, closer
        self.workers: Mapping[str, Worker] = {
            agent.name: Worker(
                Foreman(agent, house, repository, examiner, runs, self._no_agent_works),
                self._closer,
            )
            for agent in agents
        }
        self._has_news = asyncio.Event()
        # Held while the queue is read and given out, so that no task is given from a stale read.
        self._dispatching = asyncio.Lock()

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            async with self._dispatching:
                await self._dispatch()
            now = time.monotonic()
            rests = [w.agent.rests_until - now for w in self.workers.values()]
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    min([_SECONDS_BETWEEN_LOOKS, *(r for r in rests if r > 0)])
                ):
                    await self._has_news.wait()

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self.workers.values()))

    def look_again(self) -> None:
        self._has_news.set()

    async def withdraw(self, key: int) -> Task | None:
        """Cancels a task, and waits for its worker to let go. None if it had finished."""
        async with self._dispatching:
            task = await self._board.change(
                key, UNFINISHED, state="cancelled", awaits_approval=False
            )
        if task:
            await asyncio.gather(*(w.drop() for w in self.workers.values() if w.task == key))
        return task

    async def _dispatch(self) -> None:
        # Before the read: a task that ends meanwhile may still be in what was read.
        taken = {worker.task for worker in self.workers.values()} - {None}
        idle = [worker for worker in self.workers.values() if worker.task is None]
        queue = [Waiting(*row) for row in await self._board.read(lambda s: s.tasks.queue())]
        for orphan in [task for task in queue if task.agent and task.agent not in self.workers]:
            note = f"Its agent, {orphan.agent}, is no longer in the settings."
            await self._closer.close(orphan.id, End("needs_person", note))
        idle.sort(key=lambda worker: (worker.agent.failures, worker.free_since))
        free = [w.agent.name for w in idle if w.agent.rests_until <= time.monotonic()]
        waiting = (task for task in queue if task.id not in taken)
        for name, key in assign(waiting, free, self._settings.max_active - len(taken)).items():
            self.workers[name].take(key, then=self.look_again)

    def _no_agent_works(self) -> bool:
        return all(w.agent.failures > self._settings.max_retries for w in self.workers.values())
