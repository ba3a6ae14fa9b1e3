"""Agents' requests for permission. Each waits for a person, unless a rule answers it."""

import asyncio
from logging import WARNING

from otelquorum.common.errors import NotFound
from otelquorum.settings.supervisor import PermissionRules
from otelquorum.store.agents import Permission
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.tasks.store import TaskStore


class Permissions:
    """Answers a request by the configured rules, or holds it until a person answers."""

    def __init__(self, rules: PermissionRules, store: TaskStore, transcript: Transcript) -> None:
        self._rules, self._store, self._transcript = rules, store, transcript
        self._answers: dict[int, asyncio.Future[tuple[bool, str]]] = {}

    async def ask(self, request: Permission) -> bool:
        agent, task, kind, title = request.agent, request.task, request.kind, request.title
        if kind in self._rules.deny or kind in self._rules.allow:
            allowed = kind not in self._rules.deny
            self._transcript.add(agent, task, "tool", f"{_word(allowed)} by a rule: {title}")
            return allowed
        key = await self._store.write(
            lambda transaction: transaction.agents.add_permission(request)
        )
        self._answers[key] = asyncio.get_running_loop().create_future()
        self._transcript.add_event(
            agent, task, f"Asks for permission {key} ({kind}): {title}", WARNING
        )
        try:
            allowed, by = await self._answers[key]
        finally:
            del self._answers[key]
            await self._store.write(lambda transaction: transaction.agents.remove_permission(key))
        self._transcript.add_event(agent, task, f"{_word(allowed)} by {by}: {title}")
        return allowed

    async def answer(self, key: int, allow: bool, by: str) -> None:
        if key not in self._answers or self._answers[key].done():
            raise NotFound(f"no request for permission with the id {key} is waiting")
        self._answers[key].set_result((allow, by))
        await self._store.write(lambda transaction: transaction.agents.remove_permission(key))

    async def withdraw_all(self, agent: str) -> None:
        await self._store.write(lambda transaction: transaction.agents.remove_permissions(agent))


def _word(allowed: bool) -> str:
    return "Allowed" if allowed else "Denied"
