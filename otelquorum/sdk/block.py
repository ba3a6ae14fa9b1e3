"""A block of work in the application's own trace, and the run that is current inside it."""

import gc
import inspect
import os
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType, GeneratorType
from typing import TYPE_CHECKING

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, StatusCode

from otelquorum.common.semconv import ERROR_TYPE, RUN_ID
from otelquorum.sdk.lineage import Mark, mark, running_task
from otelquorum.sdk.scope import Scope

if TYPE_CHECKING:
    from otelquorum.sdk.handle import RunHandle

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_tracer = trace.get_tracer("otelquorum")
_current: ContextVar["Block | None"] = ContextVar("otelquorum.block", default=None)
# A generator has no context of its own: what it sets leaks to its consumer, and is lost when
# another task steps it. So a block that a generator holds open is found by the call stack.
_in_generators: dict[FrameType, "Block"] = {}


class Block:
    """Its span is for people to look at. It carries no fact, so it may be sampled or cut."""

    def __init__(
        self, name: str, run: "RunHandle", scope: Scope, start: Mark, parent: Context | None = None
    ) -> None:
        self.run, self.scope, self.start, self.process = run, scope, start, os.getpid()
        self.outer, self.stepped_by = _current.get(), _stepping()
        generator = _entering_generator()
        # A @contextmanager means to lend its context to its caller.
        caller = generator and generator.f_back
        self.is_lent = bool(caller and _module(caller) == "contextlib")
        self.generator = None if self.is_lent else generator
        self.owner = _task_or_thread() if self.generator else None
        self.has_rival = False  # another generator's run has shared its context
        if self.generator:
            if self.outer and self.outer.generator and self.outer is not self.stepped_by:
                self.has_rival = self.outer.has_rival = self.outer.run is not run
            self._shadowed = _in_generators.get(self.generator)
            _in_generators[self.generator] = self
        _current.set(self)

        self._span = _tracer.start_span(name, parent, attributes={RUN_ID: run.id})
        self._context_before = context.get_current()
        self.context = trace.set_span_in_context(self._span)
        context.attach(self.context)
        found = self._span.get_span_context()
        self.span_context: SpanContext | None = found if found.is_valid else None

    @property
    def is_inherited(self) -> bool:
        """A forked child that leaves its parent's block must not report the parent's end."""
        return os.getpid() != self.process

    def start_for_branch(self) -> Mark:
        """Code in the generator itself works for its run, whichever task steps it."""
        return mark() if self.generator and self is _stepping() else self.start

    def close(self, failure: str | None) -> None:
        # No tokens: they fail when a generator ends in another context than it began in.
        if _current.get() is self:
            _current.set(self.outer)
        if context.get_current() is self.context:
            context.attach(self._context_before)
        if self.generator:
            _in_generators.pop(self.generator, None)
            if self._shadowed:
                _in_generators[self.generator] = self._shadowed
        if failure:
            self._span.set_attribute(ERROR_TYPE, failure)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


def current_block() -> Block | None:
    """None where it could be the wrong one: a receipt must never cover for another run."""
    block, stepping = _current.get(), _stepping()
    if stepping and not (block and block.stepped_by is stepping and not block.generator):
        block = stepping
    elif block and block.generator:
        if block.has_rival:
            return None
        if block.outer and block.owner == _task_or_thread():
            block = block.outer  # we are the generator's consumer, in a run of our own
    # A pool's forked worker outlives the run in which it was forked.
    return block if block and not block.is_inherited else None


def close_streams() -> None:
    """Python closes a generator that is still suspended only after the sender has stopped."""
    if any(not block.is_inherited for block in list(_in_generators.values())):
        for each in gc.get_objects():
            if type(each) is GeneratorType and each.gi_frame in _in_generators:
                with suppress(Exception):  # it runs in another thread, or its clean-up raises
                    each.close()


def _stepping() -> Block | None:
    """The block of the nearest generator on the call stack."""
    frame: FrameType | None = sys._getframe() if _in_generators else None
    while frame and frame not in _in_generators:
        frame = frame.f_back
    return _in_generators.get(frame) if frame else None


def _entering_generator() -> FrameType | None:
    frame = sys._getframe(2)
    while frame.f_back and _module(frame).startswith("otelquorum.sdk"):
        frame = frame.f_back
    return frame if frame.f_code.co_flags & _GENERATOR else None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _task_or_thread() -> int:
    return id(task) if (task := running_task()) else threading.get_ident()
