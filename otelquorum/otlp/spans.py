"""A decoded export, the same for both encodings. Attribute values stay unread until asked for, so
prompts cost nothing, and a broken one harms no other span."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from otelquorum.common.semconv import ERROR_TYPE
from otelquorum.common.times import EARLIEST, LATEST

# None: an empty value, a map, bytes, or one that cannot be read.
Scalar = str | int | float | bool | None
Value = Scalar | tuple[Scalar, ...]
Attributes = Mapping[str, Any]
Read = Callable[[Any], Value]  # reads one value out of the attributes

STATUS_ERROR = 2
BAD_STATUS = "its status code must be 0, 1 or 2"
KIND_SERVER, KIND_CLIENT, KIND_PRODUCER, KIND_CONSUMER = 2, 3, 4, 5
FLAG_PARENT_IS_REMOTE = 0x200
TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8
# OpenTelemetry's entry, with a rejection threshold or the older power of two that is not 0.
_SAMPLED = re.compile(r"(?:^|,)\s*ot=(?:[^,;]*;)*(?:th:0*[1-9a-f]|p:0*[1-9])")


class Status(Protocol):
    @property
    def code(self) -> int: ...
    @property
    def message(self) -> str | bytes: ...


class Event(Protocol):
    @property
    def name(self) -> str | bytes: ...
    @property
    def attributes(self) -> Attributes: ...


class Link(Protocol):
    @property
    def trace_id(self) -> bytes: ...
    @property
    def span_id(self) -> bytes: ...


class Span(Protocol):
    """A field that could not be read holds a value that is out of range, and text that is
    not UTF-8 comes as bytes."""

    @property
    def trace_id(self) -> bytes: ...
    @property
    def span_id(self) -> bytes: ...
    @property
    def parent_span_id(self) -> bytes: ...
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
    def start_time_unix_nano(self) -> int: ...
    @property
    def end_time_unix_nano(self) -> int: ...
    @property
    def status(self) -> Status: ...
    @property
    def attributes(self) -> Attributes: ...


@dataclass(frozen=True)
class Batch:
    groups: Iterable[tuple[Attributes, str | bytes, Iterable[Span]]]  # resource, scope's name
    read: Read
    # The same, with maps and nested lists, as JSON would give them. None: it cannot be read.
    read_nested: Callable[[Any], object]


@dataclass(frozen=True)
class Rejections:
    """What a partial success reports."""

    spans: int = 0
    message: str = ""


Decoder = Callable[[bytes], Batch]
# Returns once the facts are committed, or raises a Refusal.
Export = Callable[[bytes, Decoder], Awaitable[Rejections]]


def is_sampled(span: Span) -> bool:
    """Its trace state says that a sampler kept it with a probability below 1."""
    return bool(span.trace_state and _SAMPLED.search(text_of(span.trace_state)))


def text_of(given: str | bytes) -> str:
    return given if isinstance(given, str) else given.decode(errors="replace")


def start_of(span: Span) -> int | None:
    for time in (span.start_time_unix_nano, span.end_time_unix_nano):
        if EARLIEST <= time < LATEST:
            return time
    return None


def has_failed(span: Span, attributes: Attributes) -> bool:
    return span.status.code == STATUS_ERROR or ERROR_TYPE in attributes


def bad_time(which: str) -> str:
    return f"its {which} time must be in nanoseconds, between the years 2000 and 2199"
