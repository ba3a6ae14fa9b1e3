"""The span that every format is converted to, and the conversions that the formats share."""

import json
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from otelquorum.common.errors import Malformed
from otelquorum.common.semconv import OPEN
from otelquorum.common.times import EARLIEST, LATEST, MILLISECOND, SECOND, parse_time
from otelquorum.otlp.decode_json import decode_id
from otelquorum.otlp.parsed import ParsedBatch
from otelquorum.otlp.spans import STATUS_ERROR, Scalar, Value

T = TypeVar("T")

MICROSECOND = 1000
_KINDS = {"INTERNAL": 1, "SERVER": 2, "CLIENT": 3, "PRODUCER": 4, "CONSUMER": 5}
_STATUS_CODES = {"UNSET": 0, "OK": 1, "ERROR": STATUS_ERROR}


class Status(msgspec.Struct):
    """A span's status, with OTLP's codes."""

    code: int = 0
    message: str = ""


class Event(msgspec.Struct):
    """A span event."""

    name: str
    attributes: dict[str, Any]


class Link(msgspec.Struct):
    """A link from a span to another span."""

    trace_id: bytes
    span_id: bytes


class FileSpan(msgspec.Struct, kw_only=True):
    """A span with the fields of `otlp.spans.Span`, whose attributes are plain JSON values."""

    trace_id: bytes
    span_id: bytes
    parent_span_id: bytes
    name: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    attributes: dict[str, Any]
    resource: dict[str, Any]
    scope: str = ""
    kind: int = 0
    status: Status = msgspec.field(default_factory=Status)
    events: list[Event] = []
    links: list[Link] = []
    trace_state: str = ""
    flags: int = 0
    dropped_attributes_count: int = 0
    shares_id: bool = False  # a Zipkin server span that has its client's id

    def mark_unfinished(self) -> None:
        """Marks a span that has no end time, so that it is neither a success nor a claim."""
        self.end_time_unix_nano = self.start_time_unix_nano
        self.attributes[OPEN] = True


def batch_of(spans: list[FileSpan]) -> ParsedBatch:
    groups = groupby(spans, lambda span: (span.resource, span.scope))
    return ParsedBatch([(*owners, list(group)) for owners, group in groups], _read, _read_nested)


def _read_nested(value: Any) -> object:
    return value


def _read(value: Any) -> Value:
    if isinstance(value, list):
        return tuple(each if isinstance(each, Scalar) else None for each in value)
    return value if isinstance(value, Scalar) else None


def validated(record: Any, schema: type[T], description: str) -> T:
    try:
        return msgspec.convert(record, schema, strict=False)
    except msgspec.ValidationError as error:
        raise Malformed(f"it is not a valid {description}: {error}") from None


def hex_id(given: str | None, size: int) -> bytes:
    """Decodes an id that may have `0x` before it, or lack its leading zeros. A bad id gets a wrong
    length, so that its span is rejected and is never taken for a root."""
    if not given:
        return b""
    digits = given.lower().removeprefix("0x").replace("-", "")
    return decode_id(digits.zfill(2 * size), size) or decode_id(given, size) or b"?"


def timestamp(given: str | int | float) -> int:
    """Returns nanoseconds from ISO 8601 text (UTC if it has no zone), or from a Unix time in any
    unit. Only one unit puts a number between the years 2000 and 2199."""
    with suppress(ArithmeticError, ValueError):
        for unit in (1, MICROSECOND, MILLISECOND, SECOND):
            if EARLIEST <= (nanoseconds := Decimal(str(given)) * unit) < LATEST:
                return int(nanoseconds)
    with suppress(ValueError):
        text = str(given).strip().upper()
        return parse_time(text if datetime.fromisoformat(text).tzinfo else text + "Z")
    raise Malformed("a span's time must be ISO 8601 or a Unix time, in the years 2000 to 2199")


def span_kind(given: object) -> int:
    return _enum(_KINDS, given) or 0


def status_code(given: object) -> int:
    code = _enum(_STATUS_CODES, given or 0)
    if code is None:
        raise Malformed("a span's status must be UNSET, OK or ERROR")
    return code


def _enum(numbers: dict[str, int], given: object) -> int | None:
    """Reads a number, or a name such as `error`, `StatusCode.ERROR` or `STATUS_CODE_ERROR`."""
    name = str(given).strip().upper().replace(".", "_").rpartition("_")[2]
    return next((number for key, number in numbers.items() if name in (key, str(number))), None)


def parsed_json(given: Any) -> Any:
    """Returns the value of JSON text, and anything else unchanged."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(given)
    return given


def snake_case_keys(record: dict[str, Any]) -> dict[str, Any]:
    return {_snake_case(key): value for key, value in record.items()}


@lru_cache(1024)
def _snake_case(key: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def restore_lists(attributes: dict[str, Any]) -> None:
    """Parses finish reasons back into lists, for formats that store a list as JSON text. Other
    attributes are left alone, because they may have been JSON text from the start."""
    for key, value in attributes.items():
        if key.endswith("reasons") and isinstance(parsed := parsed_json(value), list):
            attributes[key] = parsed


def move_tags_to_fields(span: FileSpan) -> None:
    """Reverses OpenTelemetry's mapping to Jaeger and Zipkin, which stores span fields as tags."""
    tags = span.attributes
    span.status = Status(
        status_code(tags.pop("otel.status_code", 0)), str(tags.pop("otel.status_description", ""))
    )
    error = tags.pop("error", None)  # in Zipkin, the message, which may be empty
    if error is not None and str(error).lower() != "false":
        span.status = Status(STATUS_ERROR, span.status.message or str(error))
    span.kind = span.kind or span_kind(tags.pop("span.kind", None))
    span.scope = str(tags.get("otel.scope.name") or tags.get("otel.library.name") or "")
    span.trace_state = str(tags.pop("w3c.tracestate", ""))
    span.dropped_attributes_count = int(
        tags.get("otel.dropped_attributes_count", 0) not in (0, "0")
    )
    restore_lists(tags)
