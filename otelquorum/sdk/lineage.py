"""Finds the asyncio tasks between a run's block and the running code, and which are workers.

A task inherits its creator's context for life, and asyncio does not record the creator. So a task
factory records it, on each event loop in which a run is opened.
"""

import asyncio
import itertools
import sys
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

from otelquorum.sdk.control_flow import names_itself, reachable_from

Task = asyncio.Task[Any]

_IGNORED_MODULES = ("asyncio.", "contextlib", "otelquorum.sdk.")

next_sequence = itertools.count(1).__next__  # orders events in this process


class TaskRecord:
    """A task, with the unfinished tasks that it led to. The record outlasts the task."""

    __slots__ = ("at", "descendants", "name", "restarts", "sibling_restarts", "task")

    def __init__(self, name: str, task: Callable[[], Task | None]) -> None:
        self.at, self.name, self.task = next_sequence(), name, task  # `name` is its coroutine's
        self.descendants: dict[TaskRecord, None] = {}
        # The tasks that a callback in its context started, and those in its creator's context.
        self.restarts: dict[TaskRecord, None] = {}
        self.sibling_restarts: dict[TaskRecord, None] = {}

    def live_task(self) -> Task | None:
        """Returns the task, unless it has ended or is being cancelled."""
        task = self.task()
        return task if task and not task.done() and not task.cancelling() else None

    def live_descendant(self) -> Task | None:
        return next(filter(None, map(TaskRecord.live_task, list(self.descendants))), None)

    def worker(self) -> Task | None:
        """Returns a task that may take another job: this one if it loops, or a later one that runs
        the same coroutine in its place."""
        if (task := self.live_task()) and _is_looping(task):
            return task
        for each in (*list(self.descendants), *list(self.sibling_restarts)):
            if each.name == self.name and each.at > self.at and (task := each.task()):
                # One that a callback started counts until its own callbacks have run.
                is_live = each in self.sibling_restarts or not task.done()
                if is_live and not task.cancelling():
                    return task
        return None


# The current task and its ancestors, after a root that has no task. Of the finished ancestors with
# one name, only the last is kept. None if no run was opened in any of them.
_ancestry: ContextVar[tuple[TaskRecord, ...] | None] = ContextVar("otelquorum.tasks", default=None)
_run_opened_at = ContextVar("otelquorum.run_opened_at", default=0)  # a sequence number


class _TaskFactory:
    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        ancestors = _ancestry.get() if context is None else context.get(_ancestry)
        if ancestors is None:
            return self._create(loop, coro, options)
        # Until it is created, an eager task can be found only as the running one.
        record = TaskRecord(getattr(coro, "__qualname__", type(coro).__name__), running_task)
        record.sibling_restarts = ancestors[-1].restarts
        run_opened_at = _run_opened_at.get() if context is None else context.get(_run_opened_at, 0)
        kept = []
        for each in ancestors:
            if each.name == record.name and each.at > run_opened_at:
                # Shared, so that the first task of a chain sees the last without those between.
                record.descendants = each.descendants
            if each.name != record.name or each.live_task():
                kept.append(each)
        ancestry = (*kept, record)
        if context is not None:
            with suppress(RuntimeError):  # the context is in use
                context.run(_ancestry.set, ancestry)
        token = _ancestry.set(ancestry)
        try:
            task = self._create(loop, coro, options)
        finally:
            _ancestry.reset(token)
        record.task = weakref.ref(task)

        groups = [each.descendants for each in ancestors[1:]]
        if running_task() is None:
            groups.append(record.sibling_restarts)
        for group in groups:
            group[record] = None
        if groups:
            task.add_done_callback(lambda _: [group.pop(record, None) for group in groups])
        return task

    def _create(self, loop: asyncio.AbstractEventLoop, coro: Any, options: dict[str, Any]) -> Any:
        if self._inner:
            return self._inner(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)


class Checkpoint(NamedTuple):
    """The moment and the task in which a block was opened. Only tasks that start later can inherit
    its run by accident."""

    at: int
    task: Task | None


def checkpoint(*, opens_a_run: bool = False) -> Checkpoint:
    """Returns a checkpoint for now, and installs the task factory if the loop lacks it."""
    if (loop := asyncio._get_running_loop()) is None:
        return Checkpoint(next_sequence(), None)
    factory = loop.get_task_factory()
    # AnyIO must be able to recognise asyncio's eager factory, so that one is left as it is.
    if (
        not isinstance(factory, _TaskFactory)
        and getattr(factory, "__module__", "") != "asyncio.tasks"
    ):
        loop.set_task_factory(_TaskFactory(factory))
    if opens_a_run:
        _run_opened_at.set(next_sequence())
    if _ancestry.get() is None:
        _ancestry.set((TaskRecord("", lambda: None),))
    return Checkpoint(next_sequence(), asyncio.current_task(loop))


def running_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def tasks_since(start: Checkpoint) -> list[TaskRecord]:
    """The tasks that were started after `start`, and that led to the code that runs now."""
    records = [each for each in (_ancestry.get() or ())[1:] if each.at > start.at]
    current = running_task()
    if (
        current
        and current is not start.task
        and all(each.task() is not current for each in records)
    ):
        is_traced = isinstance(current.get_loop().get_task_factory(), _TaskFactory)
        if not is_traced or _ancestry.get() is None:
            records.append(TaskRecord("", weakref.ref(current)))
    return records


def _is_looping(task: Task) -> bool:
    """Whether the task is in a loop or may call itself, like a worker that takes one job after
    another."""
    coro: Any = task.get_coro()
    root = getattr(coro, "cr_frame", None)
    is_current = task is running_task()
    if root is None or (coro.cr_running and not is_current):
        return True  # its frames cannot be read, so assume the worst
    return any(
        reachable_from(frame.f_code, frame.f_lasti).may_repeat or names_itself(frame.f_code)
        for frame in (_running_frames(root) if is_current else _waiting_frames(coro))
        if not str(frame.f_globals.get("__name__")).startswith(_IGNORED_MODULES)
    )


def is_joined_by(task: Task, parents: Collection[Task | None], or_any_gather: bool = True) -> bool:
    """Whether the task is part of a `gather`, or of a TaskGroup in one of `parents`."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        parent = getattr(getattr(callback, "__self__", None), "_parent_task", None)
        is_gathered = getattr(callback, "__qualname__", "").startswith("gather.")
        if (is_gathered and or_any_gather) or (parent and parent in parents):
            return True
    return False


def is_awaited_by(task: Task, parents: Collection[Task | None]) -> bool:
    """Whether one of `parents` waits for the task: directly, in a `gather` or in a TaskGroup."""
    waiters = [getattr(parent, "_fut_waiter", None) for parent in parents]
    is_gathering = any(hasattr(waiter, "_children") for waiter in waiters)
    return task in waiters or is_joined_by(task, parents, or_any_gather=is_gathering)


def _running_frames(root: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = None if frame is root else frame.f_back


def _waiting_frames(coro: Any) -> Iterator[FrameType]:
    while frame := getattr(coro, "cr_frame", None):
        yield frame
        coro = coro.cr_await
