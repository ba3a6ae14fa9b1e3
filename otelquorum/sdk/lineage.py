"""Which asyncio tasks stand between a block and the code that runs now, and which of them loop.

A task inherits its creator's context for life, and asyncio does not record who that was. So a
task factory notes it, on each loop in which a run is opened.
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

from otelquorum.sdk.control_flow import outlook

Task = asyncio.Task[Any]

_PLUMBING = ("asyncio.", "contextlib", "otelquorum.sdk.")

tick = itertools.count(1).__next__  # orders events in this process


class _Birth:
    __slots__ = ("at", "task")

    def __init__(self) -> None:
        self.at = tick()
        self.task: Callable[[], Task | None] = running_task  # while it starts eagerly


# The current task and its living ancestors. None: no run has been opened above it.
_births: ContextVar[tuple[_Birth, ...] | None] = ContextVar("otelquorum.tasks", default=None)


class _Factory:
    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        ancestors = _births.get() if context is None else context.get(_births)
        if ancestors is None:
            return self._create(loop, coro, options)
        birth = _Birth()
        births = (*(each for each in ancestors if (t := each.task()) and not t.done()), birth)
        if context is not None:
            with suppress(RuntimeError):  # the context is in use
                context.run(_births.set, births)
        token = _births.set(births)
        try:
            task = self._create(loop, coro, options)
        finally:
            _births.reset(token)
        birth.task = weakref.ref(task)
        return task

    def _create(self, loop: asyncio.AbstractEventLoop, coro: Any, options: dict[str, Any]) -> Any:
        if self._inner:
            return self._inner(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)


class Mark(NamedTuple):
    """Where and when a block named its run. What ran by then is known to work for it."""

    at: int
    task: Task | None


def mark() -> Mark:
    if (loop := asyncio._get_running_loop()) is None:
        return Mark(tick(), None)
    factory = loop.get_task_factory()
    # AnyIO must be able to recognise asyncio's eager factory, so that one is left as it is.
    if not isinstance(factory, _Factory) and getattr(factory, "__module__", "") != "asyncio.tasks":
        loop.set_task_factory(_Factory(factory))
    if _births.get() is None:
        _births.set(())
    return Mark(tick(), asyncio.current_task(loop))


def running_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def tasks_since(start: Mark) -> list[Task]:
    """The tasks that were started after `start`, and that led to the code that runs now."""
    tasks = [task for each in _births.get() or () if each.at > start.at and (task := each.task())]
    current = running_task()
    if current and current is not start.task and current not in tasks:
        is_traced = isinstance(current.get_loop().get_task_factory(), _Factory)
        if not is_traced or _births.get() is None:
            tasks.append(current)
    return tasks


def may_serve_again(task: Task) -> bool:
    """Whether it is in a loop, as a worker that takes one job after another is."""
    if task.done() or task.cancelling():
        return False
    coro: Any = task.get_coro()
    root = getattr(coro, "cr_frame", None)
    is_current = task is running_task()
    if root is None or (coro.cr_running and not is_current):
        return True  # there is no telling
    return any(
        outlook(frame.f_code, frame.f_lasti).may_repeat
        for frame in (_running_frames(root) if is_current else _waiting_frames(coro))
        if not str(frame.f_globals.get("__name__")).startswith(_PLUMBING)
    )


def is_joined_by(task: Task, parents: Collection[Task | None]) -> bool:
    """Whether it is a part of a `gather`, or of a TaskGroup of one of `parents`."""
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
