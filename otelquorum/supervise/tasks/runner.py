"""Takes a task through one agent's turns and the checks, to an end."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec

from otelquorum.checks.safe_git import GitError
from otelquorum.common.errors import RequestError, Unavailable
from otelquorum.common.task_states import ACTIVE
from otelquorum.common.times import SECOND
from otelquorum.settings.supervisor import PROTECTED
from otelquorum.store.tasks import Task
from otelquorum.supervise import prompts
from otelquorum.supervise.acp.session import Failed, House, Resident
from otelquorum.supervise.acp.turn_result import read_ending
from otelquorum.supervise.tasks.finish import End
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.scheduler import why_stuck
from otelquorum.supervise.tasks.verify import Examiner, TaskEvidence, Terms
from otelquorum.supervise.text import quoted
from otelquorum.supervise.workspace.repository import Repository

log = logging.getLogger(__name__)


class _Withdrawn(Exception):
    """The task is no longer this worker's."""


class Foreman:
    def __init__(
        self,
        agent: Resident,
        house: House,
        repository: Repository,
        examiner: Examiner,
        runs: TaskRuns,
        is_hopeless: Callable[[], bool],
    ) -> None:
        self.agent, self._repository, self._examiner, self._runs = agent, repository, examiner, runs
        self._settings, self._board = house.settings, house.board
        self._transcript = house.transcript
        self._is_hopeless = is_hopeless
        self.is_checking = False

    async def attempt(self, key: int) -> End | None:
        try:
            return await self._work_on(await self._board.task(key))
        except _Withdrawn:
            return None
        except Unavailable:
            raise
        except (GitError, OSError, RequestError) as error:
            return End("needs_person", f"The supervisor could not go on: {error}")
        except Exception:
            log.exception("task %d met a fault", key)
            return End("needs_person", "The supervisor met a fault; its log has the cause.")

    async def _work_on(self, task: Task) -> End | None:
        agent = self.agent
        if task.state not in ACTIVE:
            return None
        await asyncio.to_thread(agent.desk.seat, task.branch)
        if task.agent is None:
            # The task is bound only to an agent that starts, so a broken one spoils none.
            try:
                await agent.wake()
            except Failed as failure:
                note = f"No agent starts. {agent.name} {failure}"
                return End("needs_person", note) if self._is_hopeless() else None
        if task.state == "open":
            task = await self._begin(task)
        while True:
            if task.is_claimed:
                step = await self._check(task, is_claim=True)
            elif limit := why_stuck(task, self._settings, time.time_ns()):
                step = End("needs_person", "\n".join(filter(None, [limit, task.note])))
            else:
                step = await self._turn(task)
            if isinstance(step, End):
                return step
            task = step

    async def _begin(self, task: Task) -> Task:
        terms = Terms(self._settings.checks, self._settings.protected)
        base = task.base or await asyncio.to_thread(self._repository.tip, task.branch)
        deadline = time.time_ns() + self._settings.task_timeout
        await self._runs.freeze(task.run_id, terms, deadline)
        task = await self._change(
            task,
            state="working",
            agent=self.agent.name,
            base=base,
            terms=msgspec.json.encode(terms).decode(),
            deadline=deadline,
        )
        self._tell(task.id, f"Started: {task.title}")
        return task

    async def _turn(self, task: Task) -> Task | End:
        agent = self.agent
        try:
            await agent.wake()
            before = await asyncio.to_thread(agent.desk.fingerprint)
            task = await self._change(task, turns=task.turns + 1)
            briefing = prompts.briefing(task, _terms(task), agent.desk.path)
            blocks, agent.is_briefed = prompts.go_on(task) if agent.is_briefed else briefing, True
            self._transcript.add(agent.name, task.id, "prompt", "\n".join(blocks))
            turn = await agent.turn(blocks, task.id, task.deadline)
        except Failed as failure:
            agent.is_briefed = False
            self._tell(task.id, f"The agent {failure}")
            note = f"The last turn did not finish, so some work may be there. The agent {failure}"
            return await self._change(task, retries=task.retries + 1, note=note)

        ending = read_ending(turn.stop_reason, turn.reply)
        if ending == "blocked":
            return End("needs_person", f"The agent says:\n{quoted(turn.reply[-1000:].strip())}")
        if ending == "done":
            return await self._change(task, is_claimed=True)
        after = await asyncio.to_thread(agent.desk.fingerprint)
        if ending == "unclear" and after == before:  # it may have nothing left to do
            step = await self._check(task, is_claim=False)
        else:
            step = await self._change(task, note=None) if task.note else task
        if isinstance(step, Task):
            await asyncio.sleep(self._settings.tick / SECOND)
        return step

    async def _check(self, task: Task, *, is_claim: bool) -> Task | End:
        """If the agent made no claim, a lack of evidence is not held against it."""
        terms, evidence = _terms(task), await self._examine(task)
        owed = await self._runs.owed(task.run_id)
        gaps = {name: gap for name, gap in evidence.gaps().items() if name in owed}
        found = {name: evidence.found.get(name) for name in terms.branches}
        if evidence.commit and gaps.keys() == {PROTECTED}:
            await self._runs.report(task.run_id, found, claims=False)
            note = f"Its checks pass, but {gaps[PROTECTED]}."
            return End("needs_person", note, evidence.commit, awaits_approval=True)
        if evidence.commit and not gaps:
            verdict = await self._runs.report(task.run_id, found, claims=True)
            if verdict.state == "complete":
                return End("done", None, evidence.commit)
            return End("needs_person", f"Its checks pass, but: {verdict.explanation}")

        gaps = gaps or evidence.gaps()
        note = "\n".join(["The task is not done:", *(f"- {n}: {gap}" for n, gap in gaps.items())])
        if not is_claim:
            return await self._change(task, note=note)
        await self._runs.report(task.run_id, found, claims=True)
        self._tell(task.id, f"Claimed to be done without {', '.join(gaps)}")
        return await self._change(task, note=note, is_claimed=False, retries=task.retries + 1)

    async def _examine(self, task: Task) -> TaskEvidence:
        assert task.base
        self.is_checking = True
        try:
            return await self._examiner.examine(
                task.branch, task.base, _terms(task), self.agent.desk.path
            )
        finally:
            self.is_checking = False

    async def _change(self, task: Task, **values: Any) -> Task:
        if changed := await self._board.change(task.id, [task.state], **values):
            return changed
        raise _Withdrawn

    def _tell(self, key: int, text: str) -> None:
        self._transcript.tell(self.agent.name, key, text)


def _terms(task: Task) -> Terms:
    return msgspec.json.decode(task.terms or "", type=Terms)
