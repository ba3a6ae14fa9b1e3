"""Records that a task is done or needs a person: in its run, in its row, and to the person."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from otelquorum.common.task_states import ACTIVE, TaskState
from otelquorum.store.tasks import Task
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import Board


class End(NamedTuple):
    state: TaskState
    note: str | None = None
    commit: str | None = None
    awaits_approval: bool = False


class Closer:
    def __init__(
        self, board: Board, runs: TaskRuns, transcript: Transcript, release: Callable[[str], None]
    ) -> None:
        self._board, self._runs, self._transcript = board, runs, transcript
        self._release = release

    async def close(self, key: int, end: End, when: Collection[TaskState] = ACTIVE) -> Task | None:
        if end.state == "needs_person" and not end.awaits_approval:
            await self._runs.give_up((await self._board.task(key)).run_id)
        task = await self._board.change(
            key,
            when,
            state=end.state,
            note=end.note,
            checked_commit=end.commit,
            awaits_approval=end.awaits_approval,
            is_claimed=False,
        )
        if task and end.state == "done":
            await asyncio.to_thread(self._release, task.branch)
            self._transcript.tell(task.agent, key, f"Done, on the branch {task.branch}")
        elif task:
            self._transcript.tell(task.agent, key, f"Needs a person. {task.note}", logging.WARNING)
        return task
