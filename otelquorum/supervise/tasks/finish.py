"""Records that a task is done or needs a person: in its run, its row and the transcript."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from otelquorum.common.task_states import ACTIVE, TaskState
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import TaskStore


class TaskOutcome(NamedTuple):
    """How an attempt at a task ended."""

    state: TaskState
    note: str | None = None
    commit: str | None = None
    awaits_approval: bool = False


class TaskFinisher:
    """Stores a task's outcome, and reports it to the person."""

    def __init__(
        self,
        store: TaskStore,
        runs: TaskRuns,
        transcript: Transcript,
        release: Callable[[str], None],
    ) -> None:
        self._store, self._runs, self._transcript = store, runs, transcript
        self._release = release

    async def close(
        self, key: int, outcome: TaskOutcome, when: Collection[TaskState] = ACTIVE
    ) -> Task | None:
        if outcome.state == "needs_person" and not outcome.awaits_approval:
            await self._runs.give_up((await self._store.task(key)).run_id)
        task = await self._store.change(
            key,
            when,
            state=outcome.state,
            note=outcome.note,
            checked_commit=outcome.commit,
            awaits_approval=outcome.awaits_approval,
            is_claimed=False,
        )
        if task and outcome.state == "done":
            await asyncio.to_thread(self._release, task.branch)
            self._transcript.add_event(task.agent, key, f"Done, on the branch {task.branch}")
        elif task:
            self._transcript.add_event(
                task.agent, key, f"Needs a person. {task.note}", logging.WARNING
            )
        return task
