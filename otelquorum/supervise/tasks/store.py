"""Reads and writes the supervisor's tables. Tasks are kept only there, never in memory."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from otelquorum.api.extension import Context
from otelquorum.common.errors import Conflict, NotFound, OverCap
from otelquorum.common.task_states import UNFINISHED, TaskState
from otelquorum.store.snapshot import Snapshot
from otelquorum.store.tasks import Task
from otelquorum.store.transaction import Transaction
from otelquorum.supervise.text import storable
from otelquorum.supervise.workspace.repository import BRANCHES

MAX_UNFINISHED = 10_000
_SECONDS_BETWEEN_PURGES = 3600

T = TypeVar("T")


def new_run_id(key: int) -> str:
    return f"task-{key}-{secrets.token_hex(4)}"


class TaskStore:
    """Async access to tasks, through the daemon's reader and writer."""

    def __init__(self, context: Context) -> None:
        self._reader, self.write = context.reader, context.writer.transact

    async def read(self, query: Callable[[Snapshot], T]) -> T:
        return await self._reader.read(query, "stale")

    async def add(self, title: str, body: str, idempotency_key: str | None) -> tuple[Task, bool]:
        """Returns the task, and False if a request with the same key has already filed it."""

        def add(transaction: Transaction) -> tuple[Task, bool]:
            tasks, now = transaction.tasks, time.time_ns()
            if idempotency_key and (filed := tasks.with_idempotency_key(idempotency_key)):
                if (filed.title, filed.body) != (title, body):
                    raise Conflict(f"this request already filed task {filed.id}, with other text")
                return filed, False
            if tasks.count(UNFINISHED) >= MAX_UNFINISHED:
                raise OverCap(f"there are {MAX_UNFINISHED:,} unfinished tasks; cancel some")
            key = tasks.add(title, body, now)
            # The random suffix avoids a branch that an earlier database made for the same id and
            # title.
            words = [str(key), *re.findall("[a-z0-9]{1,16}", title.lower())[:4]]
            branch = f"{BRANCHES}{'-'.join(words)}-{secrets.token_hex(2)}"
            task = tasks.change(
                key,
                ["open"],
                now,
                branch=branch,
                run_id=new_run_id(key),
                idempotency_key=idempotency_key,
            )
            assert task
            return task, True

        return await self.write(add)

    async def purge_periodically(self, retention: int) -> None:
        def purge(transaction: Transaction) -> None:
            before = time.time_ns() - retention
            transaction.tasks.purge(before)
            transaction.agents.purge(before)

        while True:
            await self.write(purge)
            await asyncio.sleep(_SECONDS_BETWEEN_PURGES)

    async def task(self, key: int) -> Task:
        if task := await self.read(lambda stored: stored.tasks.get(key)):
            return task
        raise NotFound(f"no task has the id {key}")

    async def change(self, key: int, when: Collection[TaskState], **values: Any) -> Task | None:
        if values.get("note"):
            values["note"] = storable(values["note"], 32_000)
        return await self.write(lambda tx: tx.tasks.change(key, when, time.time_ns(), **values))
