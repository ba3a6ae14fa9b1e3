"""HTTP routes to file, list, cancel, approve and retry tasks."""

import asyncio
import json
from functools import partial
from typing import Annotated, get_args

from fastapi import APIRouter, Path, Query, Request
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller, needs
from otelquorum.api.json_route import JsonRoute, OptionalJsonRoute
from otelquorum.api.long_poll import WaitQuery
from otelquorum.api.problems import documented
from otelquorum.api.requests import Conditional, NonBlankText
from otelquorum.api.runs import MAX_PAGE
from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.auth import Caller
from otelquorum.common.models import Name, StrictModel, check_text
from otelquorum.common.task_states import ACTIVE, TaskState
from otelquorum.common.times import format_time
from otelquorum.settings.supervisor import LEAD
from otelquorum.store.snapshot import Snapshot
from otelquorum.store.tasks import Task
from otelquorum.supervise.tasks.operator_actions import OperatorActions
from otelquorum.supervise.tasks.store import TaskStore

MAX_BODY = 100_000
_ALWAYS = Conditional()

Serial = Annotated[int, Field(ge=0, lt=2**63)]
Key = Annotated[Serial, Path(alias="id")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


def _one_line(title: str) -> str:
    return check_text(" ".join(title.split()))


class NewTask(StrictModel):
    """The request that files a task."""

    title: Annotated[str, AfterValidator(_one_line)]
    body: (
        Annotated[str, AfterValidator(lambda body: body and check_text(body, MAX_BODY))] | None
    ) = None
    idempotency_key: Name | None = None


class Retry(Conditional):
    """The request that sends a task back to its agent, with an optional note."""

    note: NonBlankText | None = None


class TaskQuery(StrictModel):
    """Selects a page of tasks."""

    state: Annotated[TaskState | None, EmptyAsNone] = None
    limit: Limit = 50
    cursor: Annotated[Serial | None, EmptyAsNone] = None


class TaskSummary(TypedDict):
    """A task as it appears in a list."""

    id: int
    title: str
    state: TaskState
    agent: str | None
    branch: str
    run_id: str
    created_at: str
    updated_at: str
    turns: int
    retries: int
    awaits_approval: bool
    commit: str | None  # the one that passed the checks
    fingerprint: str


class TaskView(TaskSummary):
    """A task in full."""

    body: str
    note: str | None
    base: str | None
    deadline: str | None
    failed_checks: dict[str, str]  # why each branch failed when it was last checked


class TaskPage(TypedDict):
    """A page of tasks, with the number of tasks in each state."""

    tasks: list[TaskSummary]
    counts: dict[str, int]
    next: str | None


def token_name(agent: str) -> str:
    return f"agent:{agent}"


def who(caller: Caller) -> str:
    return caller.name or "a person"


def routers(actions: OperatorActions, store: TaskStore, stopping: asyncio.Event) -> list[APIRouter]:
    errors = documented(
        not_found="No task has that id.",
        conflict="The task's state forbids it, or `if_match` is out of date.",
    )
    plain = APIRouter(tags=["supervisor"], responses=errors)
    with_body = APIRouter(route_class=JsonRoute, tags=["supervisor"], responses=errors)
    optional_body = APIRouter(route_class=OptionalJsonRoute, tags=["supervisor"], responses=errors)

    @with_body.post("/tasks", dependencies=[needs("read")])
    async def add_task(task: NewTask, caller: CurrentCaller) -> TaskView:
        """File a task. It needs the scope `operate`, or the lead agent's token."""
        if caller.name != token_name(LEAD):
            caller.require_scope("operate")
        filed = await actions.add(task.title, task.body or "", who(caller), task.idempotency_key)
        return _detail(filed)

    @plain.get("/tasks")
    async def list_tasks(query: Annotated[TaskQuery, Query()]) -> TaskPage:
        """Tasks, newest first, and how many there are in each state."""

        def page(stored: Snapshot) -> TaskPage:
            found = stored.tasks.newest(query.state, query.cursor, query.limit + 1)
            counts = dict.fromkeys(get_args(TaskState), 0)
            for _, state, count in stored.tasks.counts():
                counts[state] += count
            return {
                "tasks": [_summary(task) for task in found[: query.limit]],
                "counts": counts,
                "next": str(found[query.limit - 1].id) if found[query.limit :] else None,
            }

        return await store.read(page)

    @plain.get("/tasks/{id}")
    async def get_task(
        key: Key, query: Annotated[WaitQuery, Query()], request: Request
    ) -> TaskView:
        """One task. `wait` holds the reply, for at most that long, while it is `open` or
        `working`."""
        read_task = partial(store.task, key)
        return _detail(
            await query.until(lambda t: t.state not in ACTIVE, read_task, request, stopping)
        )

    @optional_body.post("/tasks/{id}/cancel")
    async def cancel_task(key: Key, caller: CurrentCaller, body: Conditional = _ALWAYS) -> TaskView:
        """Stop a task. Its branch and files are kept."""
        return _detail(await asyncio.shield(actions.cancel(key, who(caller), body.if_match)))

    @optional_body.post("/tasks/{id}/approve")
    async def approve_task(
        key: Key, caller: CurrentCaller, body: Conditional = _ALWAYS
    ) -> TaskView:
        """Accept the changes to protected paths in the commit that passed the checks."""
        return _detail(await asyncio.shield(actions.approve(key, who(caller), body.if_match)))

    @with_body.post("/tasks/{id}/retry")
    async def retry_task(key: Key, retry: Retry, caller: CurrentCaller) -> TaskView:
        """Send a task that needs a person back to its agent, with new limits."""
        return _detail(await actions.retry(key, retry.note, who(caller), retry.if_match))

    return [plain, with_body, optional_body]


def _summary(task: Task) -> TaskSummary:
    return {
        "id": task.id,
        "title": task.title,
        "state": task.state,
        "agent": task.agent,
        "branch": task.branch,
        "run_id": task.run_id,
        "created_at": format_time(task.created_at),
        "updated_at": format_time(task.updated_at),
        "turns": task.turns,
        "retries": task.retries,
        "awaits_approval": task.awaits_approval,
        "commit": task.checked_commit,
        "fingerprint": task.fingerprint,
    }


def _detail(task: Task) -> TaskView:
    return {
        **_summary(task),
        "body": task.body,
        "note": task.note,
        "base": task.base,
        "deadline": format_time(task.deadline) if task.deadline else None,
        "failed_checks": json.loads(task.failed_checks or "{}") if task.state != "done" else {},
    }
