"""Tracks the open `with` blocks of runs and branches, so that code can find its current run."""

import gc
import inspect
import os
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType, GeneratorType

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, StatusCode

from otelquorum.common.semconv import ERROR_TYPE, RUN_ID
from otelquorum.sdk.lineage import Checkpoint, checkpoint, running_task
from otelquorum.sdk.reporter import Reporter
from otelquorum.sdk.scope import RunScope

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_tracer = trace.get_tracer("otelquorum")
_current: ContextVar["Block | None"] = ContextVar("otelquorum.block", default=None)
# A generator has no context of its own: what it sets leaks to its consumer, and is lost when
# another task steps it. So a block that a generator holds open is found by the call stack.
_in_generators: dict[FrameType, "Block"] = {}


class Block:
    """An open `with` block: it makes its run current, and has a span in the application's trace.
    That span is only for people to read. It carries no fact, so it may be sampled or truncated."""

    def __init__(
        self,
        name: str,
        run: Reporter,
        scope: RunScope,
        start: Checkpoint,
        parent: Context | None = None,
    ) -> None:
        self.run, self.scope, self.start, self.process = run, scope, start, os.getpid()
        self.outer, self.opened_under = _current.get(), _running_generator_block()
        generator = _entering_generator()
        # A @contextmanager is a generator too, but its caller is meant to share its context.
        caller = generator and generator.f_back
        self.in_contextmanager = bool(caller and _module(caller) == "contextlib")
        self.generator = None if self.in_contextmanager else generator
        self.owner = _task_or_thread() if self.generator else None
        self.is_ambiguous = False  # another generator's run has shared its context
        if self.generator:
            if self.outer and self.outer.generator and self.outer is not self.opened_under:
                self.is_ambiguous = self.outer.is_ambiguous = self.outer.run is not run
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
        """Whether this process is a fork of the one that opened it, and so must not report its
        end."""
        return os.getpid() != self.process

    def start_for_branch(self) -> Checkpoint:
        """Returns the point after which a new asyncio task might be working for another run. A
        generator's own code always works for its run, whichever task advances it."""
        return checkpoint() if self.generator and self is _running_generator_block() else self.start

    def close(self, failure: str | None) -> None:
        # Context tokens are not used: they fail if a generator ends in a different context.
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
    """Returns the innermost open block, or None if that is ambiguous: a receipt must never be
    credited to the wrong run."""
    block, stepping = _current.get(), _running_generator_block()
    if stepping and not (block and block.opened_under is stepping and not block.generator):
        block = stepping
    elif block and block.generator:
        if block.is_ambiguous:
            return None
        if block.outer and block.owner == _task_or_thread():
            block = block.outer  # we are the generator's consumer, in a run of our own
    # A pool's forked worker outlives the run in which it was forked.
    return block if block and not block.is_inherited else None


def close_streams() -> None:
    """Closes suspended generators that hold a block open, so that their runs end. At exit, Python
    would close them only after the sender thread has stopped."""
    if any(not block.is_inherited for block in list(_in_generators.values())):
        for each in gc.get_objects():
            if type(each) is GeneratorType and each.gi_frame in _in_generators:
                with suppress(Exception):  # it runs in another thread, or its clean-up raises
                    each.close()


def _running_generator_block() -> Block | None:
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
