"""Runs one task on one agent: prompts it turn by turn, and verifies the work when it says
"done"."""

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
from otelquorum.supervise.acp.session import AgentContext, AgentError, AgentSession
from otelquorum.supervise.acp.turn_result import classify_turn
from otelquorum.supervise.tasks.finish import TaskOutcome
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.scheduler import limit_reached
from otelquorum.supervise.tasks.verify import AcceptanceCriteria, TaskEvidence, Verifier
from otelquorum.supervise.text import quoted, storable
from otelquorum.supervise.workspace.repository import Repository

log = logging.getLogger(__name__)

_MAX_FAILURE_LENGTH = 8000


class _TaskWithdrawn(Exception):
    """The task's state was changed elsewhere, for example by a cancellation."""


class TaskRunner:
    """The loop of turns and checks for one agent's current task."""

    def __init__(
        self,
        agent: AgentSession,
        shared: AgentContext,
        repository: Repository,
        verifier: Verifier,
        runs: TaskRuns,
        no_agent_starts: Callable[[], bool],
    ) -> None:
        self.agent, self._repository, self._verifier, self._runs = agent, repository, verifier, runs
        self._settings, self._store = shared.settings, shared.store
        self._transcript = shared.transcript
        self._no_agent_starts = no_agent_starts
        self.is_checking = False

    async def attempt(self, key: int) -> TaskOutcome | None:
        """Works on a task until it has an outcome. Returns None if it was withdrawn or requeued."""
        try:
            return await self._work_on(await self._store.task(key))
        except _TaskWithdrawn:
            return None
        except Unavailable:
            raise
        except (GitError, OSError, RequestError) as error:
            return TaskOutcome("needs_person", f"The supervisor could not go on: {error}")
        except Exception:
            log.exception("task %d failed with an internal error", key)
            return TaskOutcome(
                "needs_person", "The supervisor had an internal error; its log has the cause."
            )

    async def _work_on(self, task: Task) -> TaskOutcome | None:
        agent = self.agent
        if task.state not in ACTIVE:
            return None
        await asyncio.to_thread(agent.workspace.attach, task.branch)
        if task.agent is None:
            # A task is bound only to an agent that has started, so a broken agent blocks no task.
            try:
                await agent.ensure_started()
            except AgentError as failure:
                note = f"No agent starts. {agent.name} {failure}"
                return TaskOutcome("needs_person", note) if self._no_agent_starts() else None
        if task.state == "open":
            task = await self._begin(task)
        while True:
            if task.is_claimed:
                step = await self._check(task, is_claim=True)
            elif limit := limit_reached(task, self._settings, time.time_ns()):
                step = TaskOutcome("needs_person", "\n".join(filter(None, [limit, task.note])))
            else:
                step = await self._turn(task)
            if isinstance(step, TaskOutcome):
                return step
            task = step

    async def _begin(self, task: Task) -> Task:
        criteria = AcceptanceCriteria(self._settings.checks, self._settings.protected)
        base = task.base or await asyncio.to_thread(self._repository.tip, task.branch)
        deadline = time.time_ns() + self._settings.task_timeout
        await self._runs.freeze(task.run_id, criteria, deadline)
        task = await self._change(
            task,
            state="working",
            agent=self.agent.name,
            base=base,
            terms=msgspec.json.encode(criteria).decode(),
            deadline=deadline,
        )
        self._add_event(task.id, f"Started: {task.title}")
        return task

    async def _turn(self, task: Task) -> Task | TaskOutcome:
        agent = self.agent
        try:
            await agent.ensure_started()
            before = await asyncio.to_thread(agent.workspace.fingerprint)
            task = await self._change(task, turns=task.turns + 1)
            briefing = prompts.briefing(task, _criteria_of(task), agent.workspace.path)
            blocks, agent.is_briefed = (
                prompts.continuation(task) if agent.is_briefed else briefing,
                True,
            )
            self._transcript.add(agent.name, task.id, "prompt", "\n".join(blocks))
            turn = await agent.turn(blocks, task.id, task.deadline)
        except AgentError as failure:
            agent.is_briefed = False
            self._add_event(task.id, f"The agent {failure}")
            note = f"The last turn did not finish, so some work may be there. The agent {failure}"
            return await self._change(task, retries=task.retries + 1, note=note)

        ending = classify_turn(turn.stop_reason, turn.reply)
        if ending == "blocked":
            return TaskOutcome(
                "needs_person", f"The agent says:\n{quoted(turn.reply[-1000:].strip())}"
            )
        if ending == "done":
            return await self._change(task, is_claimed=True)
        after = await asyncio.to_thread(agent.workspace.fingerprint)
        if ending == "unclear" and after == before:  # it may have nothing left to do
            step = await self._check(task, is_claim=False)
        else:
            step = await self._change(task, note=None) if task.note else task
        if isinstance(step, Task):
            await asyncio.sleep(self._settings.tick / SECOND)
        return step

    async def _check(self, task: Task, *, is_claim: bool) -> Task | TaskOutcome:
        """Verifies the work. Without a claim from the agent, a failure does not count as a
        retry."""
        criteria, evidence = _criteria_of(task), await self._verify(task)
        owed = await self._runs.owed(task.run_id)
        gaps = {name: gap for name, gap in evidence.gaps().items() if name in owed}
        found = {name: evidence.found.get(name) for name in criteria.branches}
        failed = {name: storable(gap, _MAX_FAILURE_LENGTH) for name, gap in gaps.items()}
        task = await self._change(task, failed_checks=msgspec.json.encode(failed).decode())
        if evidence.commit and gaps.keys() == {PROTECTED}:
            await self._runs.report(task.run_id, found, claims=False)
            note = f"Its checks pass, but {gaps[PROTECTED]}."
            return TaskOutcome("needs_person", note, evidence.commit, awaits_approval=True)
        if evidence.commit and not gaps:
            verdict = await self._runs.report(task.run_id, found, claims=True)
            if verdict.state == "complete":
                return TaskOutcome("done", None, evidence.commit)
            return TaskOutcome("needs_person", f"Its checks pass, but: {verdict.explanation}")

        gaps = gaps or evidence.gaps()
        note = "\n".join(["The task is not done:", *(f"- {n}: {gap}" for n, gap in gaps.items())])
        if not is_claim:
            return await self._change(task, note=note)
        await self._runs.report(task.run_id, found, claims=True)
        self._add_event(task.id, f"Claimed to be done without {', '.join(gaps)}")
        return await self._change(task, note=note, is_claimed=False, retries=task.retries + 1)

    async def _verify(self, task: Task) -> TaskEvidence:
        assert task.base
        self.is_checking = True
        try:
            return await self._verifier.verify(
                task.branch, task.base, _criteria_of(task), self.agent.workspace.path
            )
        finally:
            self.is_checking = False

    async def _change(self, task: Task, **values: Any) -> Task:
        if changed := await self._store.change(task.id, [task.state], **values):
            return changed
        raise _TaskWithdrawn

    def _add_event(self, key: int, text: str) -> None:
        self._transcript.add_event(self.agent.name, key, text)


def _criteria_of(task: Task) -> AcceptanceCriteria:
    return msgspec.json.decode(task.terms or "", type=AcceptanceCriteria)
