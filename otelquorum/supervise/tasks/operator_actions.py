"""What a person can do to a task: add, cancel, retry or approve it."""

import asyncio
from typing import Any

from otelquorum.checks.outcome import Outcome
from otelquorum.common.errors import Conflict, changed
from otelquorum.settings.supervisor import PROTECTED
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.session import AgentContext
from otelquorum.supervise.tasks.dispatcher import Dispatcher
from otelquorum.supervise.tasks.finish import TaskFinisher, TaskOutcome
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import new_run_id
from otelquorum.supervise.workspace.repository import Repository


class OperatorActions:
    """Applies a person's action to both the task's row and its run."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        shared: AgentContext,
        repository: Repository,
        runs: TaskRuns,
        finisher: TaskFinisher,
    ) -> None:
        self._dispatcher, self._store, self._transcript = (
            dispatcher,
            shared.store,
            shared.transcript,
        )
        self._repository, self._runs, self._finisher = repository, runs, finisher
        # Each action writes a run and a row, and two at once would leave them disagreeing.
        self._lock = asyncio.Lock()

    async def add(self, title: str, body: str, by: str, idempotency_key: str | None) -> Task:
        task, is_new = await self._store.add(title, body, idempotency_key)
        if is_new:
            self._add_event(task, f"Filed by {by}: {title}")
        self._dispatcher.wake()
        return task

    async def cancel(self, key: int, by: str, if_match: str | None) -> Task:
        """Cancels a task. Repeating it finishes what an outage or a crash left undone."""
        async with self._lock:
            if (seen := await self._store.task(key)).state != "cancelled":
                _check_unchanged(seen, if_match)
            if task := await self._dispatcher.withdraw(key):
                self._add_event(task, f"Cancelled by {by}")
            elif (task := await self._store.task(key)).state != "cancelled":
                raise Conflict(f"task {key} is {task.state}")
            await self._runs.give_up(task.run_id, cancelled_by=by)
        return task

    async def retry(self, key: int, note: str | None, by: str, if_match: str | None) -> Task:
        """Requeues a task with fresh limits, for the same agent if it is still in the settings."""
        async with self._lock:
            task = await self._store.task(key)
            _check_unchanged(task, if_match)
            fresh: dict[str, Any] = {"turns": 0, "retries": 0, "awaits_approval": False}
            if task.agent not in self._dispatcher.workers:
                fresh["agent"] = None
            if task.terms and not await self._runs.is_stored(task.run_id):
                fresh["run_id"] = new_run_id(key)  # the old one has passed its retention
            said = "\n".join(filter(None, [task.note, note and f"A person says: {note}"])) or None
            sent = await self._store.change(
                key, ["needs_person"], state="open", note=said, checked_commit=None, **fresh
            )
        if not sent:
            raise Conflict(f"task {key} does not need a person")
        self._add_event(sent, f"Sent back by {by}")
        self._dispatcher.wake()
        return sent

    async def approve(self, key: int, by: str, if_match: str | None) -> Task:
        """Accepts the changes to protected paths in the commit that passed the checks."""
        async with self._lock:
            task = await self._store.task(key)
            _check_unchanged(task, if_match)
            if task.state != "needs_person" or not task.awaits_approval:
                raise Conflict(f"task {key} is not waiting for approval of a protected path")
            if await asyncio.to_thread(self._repository.tip, task.branch) != task.checked_commit:
                raise Conflict(f"{task.branch} has moved since it was checked; retry the task")
            approval = Outcome("person", True, "", f"git:{task.checked_commit}")
            verdict = await self._runs.report(task.run_id, {PROTECTED: approval}, claims=True)
            if verdict.state != "complete":
                raise Conflict(f"the task's run is {verdict.state}: {verdict.explanation}")
            self._add_event(task, f"Approved by {by}")
            await self._finisher.close(
                key, TaskOutcome("done", None, task.checked_commit), [task.state]
            )
        return await self._store.task(key)

    def _add_event(self, task: Task, text: str) -> None:
        self._transcript.add_event(task.agent, task.id, text)


def _check_unchanged(task: Task, if_match: str | None) -> None:
    if if_match not in (None, task.fingerprint):
        commit = f", at the commit {task.checked_commit[:12]}" if task.checked_commit else ""
        raise changed(f"task {task.id}", f"its state is {task.state}{commit}.")
