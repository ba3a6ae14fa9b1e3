"""A decoded export, the same for both encodings. Attribute values stay unread until asked for, so
prompts cost nothing, and a broken one harms no other span."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

# None: an empty value, a list, a map, bytes, or one that cannot be read.
Scalar = str | int | float | bool | None
Attributes = Mapping[str, Any]

STATUS_ERROR = 2
TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8


class Status(Protocol):
    @property
    def code(self) -> int: ...


class Span(Protocol):
    """A field that could not be read holds a value that is out of range."""

    @property
    def trace_id(self) -> bytes: ...
    @property
    def span_id(self) -> bytes: ...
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
    groups: Iterable[tuple[Attributes, Iterable[Span]]]  # a resource's attributes, and spans
    read: Callable[[Any], Scalar]  # reads one value out of the attributes


@dataclass(frozen=True)
class Rejections:
    """What a partial success reports."""

    spans: int = 0
    message: str = ""


Decoder = Callable[[bytes], Batch]
# Returns once the facts are committed, or raises a Refusal.
Export = Callable[[bytes, Decoder], Awaitable[Rejections]]
