"""`instrument()`: a span processor that tells the daemon what ended spans cannot show, such as a
hung parent or a cancelled call."""

import sys
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, finalize

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor, TracerProvider

from otelquorum.common import semconv as keys
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.evidence import checked_name
from otelquorum.sdk.span_attributes import own_attributes, set_own_attributes

MAX_QUEUED_SPANS = 20_000
# Long results and messages are queued in full up to this many characters, which fit one request.
MAX_QUEUED_CONTENT = 48 * 2**20
# Truncation keeps both ends of a value, where a framework's marker of a pause would be.
_KEPT_AT_EACH_END = 1024
_NEVER_TRUNCATED = (keys.MANIFEST, keys.ITEMS)
_INTERRUPTIONS = (CancelledError, KeyboardInterrupt, SystemExit)

_run_id_attributes: ContextVar[dict[str, str | bool] | None] = ContextVar(
    "otelquorum.run_id", default=None
)
_processors: WeakKeyDictionary[TracerProvider, "_Processor"] = WeakKeyDictionary()


def instrument(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Sends the daemon each span as it starts and as it ends, so that it sees a parent that hangs
    and a call that is cancelled. Call it after setting up tracing; with none, it sets some up."""
    _processor_of(tracer_provider).users += 1


def is_instrumented() -> bool:
    """Whether `instrument()` is sending this process's spans to the daemon."""
    return any(processor.users for processor in list(_processors.values()))


def instrument_temporarily(tracer_provider: trace.TracerProvider | None) -> Callable[[], None]:
    """Like `instrument`, until the returned function is called."""
    processor = _processor_of(tracer_provider)
    processor.users += 1

    def undo() -> None:
        processor.users -= 1

    return undo


@contextmanager
def run_id(name: str, *, resume: bool = False) -> Iterator[None]:
    """Names the run of the parent that starts inside. It joins a pause and its resume, even across
    processes. Pass `resume=True` for the resume, if the framework's spans do not show the pause."""
    attributes: dict[str, str | bool] = {keys.RUN_ID: checked_name("run_id", name)}
    before = _run_id_attributes.get()
    _run_id_attributes.set(attributes | ({keys.RESUME: True} if resume else {}))
    try:
        yield
    finally:
        _run_id_attributes.set(before)


def _processor_of(given: trace.TracerProvider | None) -> "_Processor":
    if given is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    provider = given or trace.get_tracer_provider()
    provider = getattr(provider, "provider", provider)  # Logfire wraps the SDK's
    if not isinstance(provider, TracerProvider):
        raise TypeError(
            f"instrument() needs the SDK's TracerProvider, not {type(provider).__name__}"
        )
    if provider not in _processors:
        _processors[provider] = _Processor()
        provider.add_span_processor(_processors[provider])
    return _processors[provider]


class _Started(NamedTuple):
    group: int
    span: Span
    may_complete: bool = False

    def to_span(self) -> ReadableSpan | None:
        """Copies the span at export time, because frameworks name a span after starting it."""
        if self.span.end_time is not None:
            return None
        return _copy(self.span, {keys.OPEN: True}, longest=2 * _KEPT_AT_EACH_END)


class _Ended(NamedTuple):
    group: int
    span: ReadableSpan
    may_complete: bool = True

    def to_span(self) -> ReadableSpan:
        return self.span


class _Processor(SpanProcessor):
    def __init__(self) -> None:
        self.users = 0
        # A span that starts while an interruption is being handled is clean-up; it was not cut off.
        self._started_during: dict[int, int] = {}
        self._budget, self._budget_lock = MAX_QUEUED_CONTENT, threading.RLock()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not self.users:
            return
        if inherited := _run_id_attributes.get():
            set_own_attributes(span, inherited)
        ids = span.get_span_context()
        if isinstance(in_flight := sys.exception(), _INTERRUPTIONS):
            self._started_during[ids.span_id] = id(in_flight)
        delivery.send(_Started(ids.trace_id, span), MAX_QUEUED_SPANS)

    def on_end(self, span: ReadableSpan) -> None:
        if not self.users or span.context is None:
            return
        in_flight, more = sys.exception(), {}
        handled = self._started_during.pop(span.context.span_id, None)
        if isinstance(in_flight, _INTERRUPTIONS) and id(in_flight) != handled:
            more = {keys.ERROR_TYPE: type(in_flight).__name__}
        delivery.send(_Ended(span.context.trace_id, self._ended_copy(span, more)), MAX_QUEUED_SPANS)
        if (span.parent is None or span.parent.is_remote) and delivery.waits_after_trace:
            delivery.wait_briefly()

    def _ended_copy(self, span: ReadableSpan, more: Mapping[str, Any]) -> ReadableSpan:
        """Copies an ended span. The daemon reads results and messages, so they are truncated only
        when too much content is queued."""
        holders = (span.attributes, *(event.attributes for event in span.events))
        sizes = (len(v) for each in holders for v in (each or {}).values() if isinstance(v, str))
        size = sum(n for n in sizes if 2 * _KEPT_AT_EACH_END < n <= keys.MAX_CONTENT)
        if not size or not self._reserve(size):
            return _copy(span, more, longest=2 * _KEPT_AT_EACH_END)
        copy = _copy(span, more, longest=keys.MAX_CONTENT)
        finalize(copy, self._reserve, -size)
        return copy

    def _reserve(self, size: int) -> bool:
        with self._budget_lock:
            fits = size <= self._budget
            self._budget -= size * fits
            return fits

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return delivery.outbox.flush(timeout_millis / 1000, through_failures=False)


def _copy(span: ReadableSpan, more: Mapping[str, Any], longest: int) -> ReadableSpan:
    own = own_attributes(span.context.span_id) if span.context else {}
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=_truncated(span.attributes, longest) | own | dict(more),
        events=[Event(e.name, _truncated(e.attributes, longest), e.timestamp) for e in span.events],
        links=span.links,
        kind=span.kind,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time or span.start_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _truncated(attributes: Mapping[str, Any] | None, longest: int) -> dict[str, Any]:
    return {
        key: f"{value[:_KEPT_AT_EACH_END]}…{value[-_KEPT_AT_EACH_END:]}"
        if isinstance(value, str) and len(value) > longest and key not in _NEVER_TRUNCATED
        else value
        for key, value in (attributes or {}).items()
    }
