"""What a person may decide about a task."""

import asyncio
from typing import Any

from otelquorum.checks.outcome import Outcome
from otelquorum.common.errors import Conflict
from otelquorum.settings.supervisor import PROTECTED
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.session import House
from otelquorum.supervise.tasks.dispatcher import Dispatcher
from otelquorum.supervise.tasks.finish import Closer, End
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import new_run_id
from otelquorum.supervise.workspace.repository import Repository


class Decisions:
    def __init__(
        self,
        dispatcher: Dispatcher,
        house: House,
        repository: Repository,
        runs: TaskRuns,
        closer: Closer,
    ) -> None:
        self._dispatcher, self._board, self._transcript = dispatcher, house.board, house.transcript
        self._repository, self._runs, self._closer = repository, runs, closer
        # Each writes a run and a row, and two at once would leave them disagreeing.
        self._deciding = asyncio.Lock()

    async def add(self, title: str, body: str, by: str) -> Task:
        task = await self._board.add(title, body)
        self._tell(task, f"Filed by {by}: {title}")
        self._dispatcher.look_again()
        return task

    async def cancel(self, key: int, by: str) -> Task:
        """A repeat does what an outage or a crash left undone."""
        async with self._deciding:
            if task := await self._dispatcher.withdraw(key):
                self._tell(task, f"Cancelled by {by}")
            elif (task := await self._board.task(key)).state != "cancelled":
                raise Conflict(f"task {key} is {task.state}")
            await self._runs.give_up(task.run_id, cancelled_by=by)
        return task

    async def retry(self, key: int, note: str | None, by: str) -> Task:
        """With new limits, and for the same agent if that is still in the settings."""
        async with self._deciding:
            task = await self._board.task(key)
            fresh: dict[str, Any] = {"turns": 0, "retries": 0, "awaits_approval": False}
            if task.agent not in self._dispatcher.workers:
                fresh["agent"] = None
            if task.terms and not await self._runs.is_stored(task.run_id):
                fresh["run_id"] = new_run_id(key)  # the old one has passed its retention
            said = "\n".join(filter(None, [task.note, note and f"A person says: {note}"])) or None
            sent = await self._board.change(
                key, ["needs_person"], state="open", note=said, checked_commit=None, **fresh
            )
        if not sent:
            raise Conflict(f"task {key} does not need a person")
        self._tell(sent, f"Sent back by {by}")
        self._dispatcher.look_again()
        return sent

    async def approve(self, key: int, by: str) -> Task:
        """Accepts the changes to protected paths in the commit that passed the checks."""
        async with self._deciding:
            task = await self._board.task(key)
            if task.state != "needs_person" or not task.awaits_approval:
                raise Conflict(f"task {key} is not waiting for approval of a protected path")
            if await asyncio.to_thread(self._repository.tip, task.branch) != task.checked_commit:
                raise Conflict(f"{task.branch} has moved since it was checked; retry the task")
            approval = Outcome("person", True, "", f"git:{task.checked_commit}")
            verdict = await self._runs.report(task.run_id, {PROTECTED: approval}, claims=True)
            if verdict.state != "complete":
                raise Conflict(f"the task's run is {verdict.state}: {verdict.explanation}")
            self._tell(task, f"Approved by {by}")
            await self._closer.close(key, End("done", None, task.checked_commit), [task.state])
        return await self._board.task(key)

    def _tell(self, task: Task, text: str) -> None:
        self._transcript.tell(task.agent, task.id, text)
