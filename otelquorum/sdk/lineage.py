"""Finds the asyncio tasks between a run's block and the running code, and which of them loop.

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

from otelquorum.sdk.control_flow import reachable_from

Task = asyncio.Task[Any]

_IGNORED_MODULES = ("asyncio.", "contextlib", "otelquorum.sdk.")

next_sequence = itertools.count(1).__next__  # orders events in this process


class _TaskRecord:
    __slots__ = ("at", "task")

    def __init__(self) -> None:
        self.at = next_sequence()
        self.task: Callable[[], Task | None] = running_task  # while it starts eagerly


# The current task and its unfinished ancestors. None if no run was opened in any of them.
_ancestry: ContextVar[tuple[_TaskRecord, ...] | None] = ContextVar("otelquorum.tasks", default=None)


class _TaskFactory:
    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        ancestors = _ancestry.get() if context is None else context.get(_ancestry)
        if ancestors is None:
            return self._create(loop, coro, options)
        record = _TaskRecord()
        ancestry = (*(each for each in ancestors if (t := each.task()) and not t.done()), record)
        if context is not None:
            with suppress(RuntimeError):  # the context is in use
                context.run(_ancestry.set, ancestry)
        token = _ancestry.set(ancestry)
        try:
            task = self._create(loop, coro, options)
        finally:
            _ancestry.reset(token)
        record.task = weakref.ref(task)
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


def checkpoint() -> Checkpoint:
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
    if _ancestry.get() is None:
        _ancestry.set(())
    return Checkpoint(next_sequence(), asyncio.current_task(loop))


def running_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def tasks_since(start: Checkpoint) -> list[Task]:
    """The tasks that were started after `start`, and that led to the code that runs now."""
    tasks = [task for each in _ancestry.get() or () if each.at > start.at and (task := each.task())]
    current = running_task()
    if current and current is not start.task and current not in tasks:
        is_traced = isinstance(current.get_loop().get_task_factory(), _TaskFactory)
        if not is_traced or _ancestry.get() is None:
            tasks.append(current)
    return tasks


def is_looping(task: Task) -> bool:
    """Whether the task is inside a loop, like a worker that takes one job after another."""
    if task.done() or task.cancelling():
        return False
    coro: Any = task.get_coro()
    root = getattr(coro, "cr_frame", None)
    is_current = task is running_task()
    if root is None or (coro.cr_running and not is_current):
        return True  # its frames cannot be read, so assume the worst
    return any(
        reachable_from(frame.f_code, frame.f_lasti).may_repeat
        for frame in (_running_frames(root) if is_current else _waiting_frames(coro))
        if not str(frame.f_globals.get("__name__")).startswith(_IGNORED_MODULES)
    )


def is_joined_by(task: Task, parents: Collection[Task | None]) -> bool:
    """Whether the task is part of a `gather`, or of a TaskGroup in one of `parents`."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        parent = getattr(getattr(callback, "__self__", None), "_parent_task", None)
        is_gathered = getattr(callback, "__qualname__", "").startswith("gather.")
        if is_gathered or (parent and parent in parents):
            return True
    return False


def _running_frames(root: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = None if frame is root else frame.f_back


def _waiting_frames(coro: Any) -> Iterator[FrameType]:
    while frame := getattr(coro, "cr_frame", None):
        yield frame
        coro = coro.cr_await
