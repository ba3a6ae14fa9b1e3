"""The span interface that both decoders produce.

Attribute values are parsed only on demand, so prompts cost nothing and a broken value does not
affect other spans.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from otelquorum.common.models import MAX_NAME
from otelquorum.common.semconv import ERROR_TYPE
from otelquorum.common.times import EARLIEST, LATEST

# None: an empty value, a map, bytes, or one that cannot be read.
Scalar = str | int | float | bool | None
Value = Scalar | tuple[Scalar, ...]
Attributes = Mapping[str, Any]
Read = Callable[[Any], Value]  # parses one raw value of `Attributes`

STATUS_ERROR = 2
BAD_STATUS = "its status code must be 0, 1 or 2"
KIND_SERVER, KIND_CLIENT, KIND_PRODUCER, KIND_CONSUMER = 2, 3, 4, 5
FLAG_PARENT_IS_REMOTE = 0x200
TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
LONGEST_NAME = 5 * MAX_NAME  # bounds the caches that are keyed by names
# The `ot` entry of a tracestate, with a non-zero threshold (`th`) or its older form (`p`).
_SAMPLED = re.compile(r"(?:^|,)\s*ot=(?:[^,;]*;)*(?:th:0*[1-9a-f]|p:0*[1-9])")


class Status(Protocol):
    """A span's status."""

    @property
    def code(self) -> int: ...
    @property
    def message(self) -> str | bytes: ...


class Event(Protocol):
    """A span event."""

    @property
    def name(self) -> str | bytes: ...
    @property
    def attributes(self) -> Attributes: ...


class Link(Protocol):
    """A link from a span to another span."""

    @property
    def trace_id(self) -> bytes: ...
    @property
    def span_id(self) -> bytes: ...


class SpanBody(Protocol):
    """What a span says, apart from its ids and times. An unreadable field holds an out-of-range
    value, and text that is not valid UTF-8 is bytes."""

    @property
    def trace_state(self) -> str | bytes: ...
    @property
    def name(self) -> str | bytes: ...
    @property
    def kind(self) -> int: ...
    @property
    def flags(self) -> int: ...
    @property
    def dropped_attributes_count(self) -> int: ...
    @property
    def links(self) -> Sequence[Link]: ...
    @property
    def events(self) -> Sequence[Event]: ...
    @property
    def status(self) -> Status: ...
    @property
    def attributes(self) -> Attributes: ...


class Span(SpanBody, Protocol):
    """The span fields that the daemon reads."""

    @property
    def trace_id(self) -> bytes: ...
    @property
    def span_id(self) -> bytes: ...
    @property
    def parent_span_id(self) -> bytes: ...
    @property
    def start_time_unix_nano(self) -> int: ...
    @property
    def end_time_unix_nano(self) -> int: ...


@dataclass(frozen=True)
class Rejections:
    """The rejected spans of an export, as reported in an OTLP partial success."""

    spans: int = 0
    message: str = ""


def is_sampled(span: SpanBody) -> bool:
    """Returns whether the trace state shows a sampling probability below 1."""
    return bool(span.trace_state and _SAMPLED.search(text_of(span.trace_state)))


def text_of(given: str | bytes) -> str:
    return given if isinstance(given, str) else given.decode(errors="replace")


def start_of(span: Span) -> int | None:
    """Returns the span's start time, or its end time if the start is out of range."""
    for time in (span.start_time_unix_nano, span.end_time_unix_nano):
        if EARLIEST <= time < LATEST:
            return time
    return None


def has_failed(status_code: int, attributes: Attributes) -> bool:
    return status_code == STATUS_ERROR or ERROR_TYPE in attributes


def bad_time(which: str) -> str:
    """Returns the rejection message for a start or end time that is out of range."""
    return f"its {which} time must be in nanoseconds, between the years 2000 and 2199"
