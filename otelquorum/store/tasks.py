"""Queries on the supervisor's tasks."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select, update

from otelquorum.common.fingerprint import fingerprint
from otelquorum.common.task_states import ACTIVE, UNFINISHED, TaskState
from otelquorum.store.task_schema import tasks


class Task(NamedTuple):
    """A row of the `tasks` table."""

    id: int
    title: str
    body: str
    state: TaskState
    branch: str
    run_id: str
    created_at: int
    updated_at: int
    agent: str | None
    base: str | None  # the commit that its branch started from
    terms: str | None  # its `AcceptanceCriteria` as JSON, frozen with its manifest
    deadline: int | None
    turns: int
    retries: int
    is_claimed: bool  # its agent said "done", and the checks have yet to run
    awaits_approval: bool
    checked_commit: str | None
    note: str | None  # the message for its agent's next prompt, or for a person
    failed_checks: str | None = None  # JSON: why each branch failed when it was last checked
    idempotency_key: str | None = None  # from the request that filed it

    @property
    def fingerprint(self) -> str:
        """Changes when the task comes to need a person or stops needing one, not with each turn."""
        is_active = self.state in ACTIVE
        return fingerprint(self.id, is_active or (self.state, self.checked_commit, self.updated_at))


class Tasks:
    """The queries on the `tasks` table."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, title: str, body: str, now: int) -> int:
        texts = {"title": title, "body": body, "state": "open", "branch": "", "run_id": ""}
        zeros = {"turns": 0, "retries": 0, "is_claimed": False, "awaits_approval": False}
        new = tasks.insert().values(**texts, **zeros, created_at=now, updated_at=now)
        key: int = self._connection.execute(new.returning(tasks.c.id)).scalar_one()
        return key

    def change(self, key: int, when: Collection[TaskState], now: int, **values: Any) -> Task | None:
        """Updates and returns a task if its state is one of `when`. Otherwise returns None."""
        change = update(tasks).where(tasks.c.id == key, tasks.c.state.in_(when))
        found = self._connection.execute(change.values(**values, updated_at=now).returning(tasks))
        return next(map(Task._make, found.all()), None)

    def get(self, key: int) -> Task | None:
        found = self._connection.execute(select(tasks).where(tasks.c.id == key)).first()
        return Task(*found) if found else None

    def with_idempotency_key(self, key: str) -> Task | None:
        query = select(tasks).where(tasks.c.idempotency_key == key)
        found = self._connection.execute(query).first()
        return Task(*found) if found else None

    def newest(self, state: str | None, before: int | None, limit: int) -> list[Task]:
        query = select(tasks).order_by(tasks.c.id.desc()).limit(limit)
        if state is not None:
            query = query.where(tasks.c.state == state)
        if before is not None:
            query = query.where(tasks.c.id < before)
        return [Task(*row) for row in self._connection.execute(query)]

    def queue(self) -> list[tuple[int, str | None, bool]]:
        """Returns the id and agent of each task that needs an agent, and whether it has started."""
        query = select(tasks.c.id, tasks.c.agent, tasks.c.state == "working")
        found = self._connection.execute(query.where(tasks.c.state.in_(ACTIVE)))
        return [(key, agent, is_started) for key, agent, is_started in found]

    def counts(self) -> list[tuple[str | None, str, int]]:
        """Returns the number of tasks for each agent and state."""
        groups = (tasks.c.agent, tasks.c.state)
        found = self._connection.execute(select(*groups, func.count()).group_by(*groups))
        return [(agent, state, count) for agent, state, count in found]

    def count(self, states: Collection[TaskState]) -> int:
        return self._connection.scalar(select(func.count()).where(tasks.c.state.in_(states))) or 0

    def purge(self, before: int) -> None:
        is_old = tasks.c.state.not_in(UNFINISHED) & (tasks.c.updated_at < before)
        self._connection.execute(delete(tasks).where(is_old))
