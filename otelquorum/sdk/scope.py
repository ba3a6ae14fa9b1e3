"""A block of work in the application's own trace, and the run that is current inside it."""

import os
from typing import TYPE_CHECKING, cast

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, StatusCode

from otelquorum.attributes import ERROR_TYPE, RUN_ID

if TYPE_CHECKING:
    from otelquorum.sdk.handle import RunHandle

_CURRENT_RUN = context.create_key("otelquorum.run")
_tracer = trace.get_tracer("otelquorum")


def current_run() -> "RunHandle | None":
    return cast("RunHandle | None", context.get_value(_CURRENT_RUN))


class Scope:
    """Its span is for people to look at. It carries no fact, so it may be sampled or cut."""

    def __init__(self, name: str, run: "RunHandle", parent: Context | None = None) -> None:
        self._span = _tracer.start_span(name, parent, attributes={RUN_ID: run.id})
        self.context = context.set_value(_CURRENT_RUN, run, trace.set_span_in_context(self._span))
        self._token = context.attach(self.context)
        self._process = os.getpid()
        found = self._span.get_span_context()
        self.span_context: SpanContext | None = found if found.is_valid else None

    @property
    def is_inherited(self) -> bool:
        """A forked child that leaves its parent's block must not report the parent's end."""
        return os.getpid() != self._process

    def close(self, failure: str | None) -> None:
        context.detach(self._token)
        if failure:
            self._span.set_attribute(ERROR_TYPE, failure)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()
