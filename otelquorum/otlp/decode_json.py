"""Decodes OTLP/JSON into a span batch.

protobuf's own JSON parser is not used: it reads hex ids as base64, and fails a whole batch for one
bad span.
"""

import base64
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otelquorum.common.errors import Malformed
from otelquorum.otlp.request_body import check_json_density
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Attributes, Batch, Scalar, Value

_UNREADABLE = -1
# An enum may be sent by name or by number. _PARSER returns 2 as text, and 2.0 as a float.
_STATUS_CODES, _SPAN_KINDS = (
    {None: 0} | {spelling: n for name, n in enum.items() for spelling in (name, str(n), float(n))}
    for enum in (Status.StatusCode, Span.SpanKind)
)
# Unknown keys are ignored, as the protocol asks. Ignoring these would silently drop spans.
_MISSPELT = {
    "resourceSpans": ("resource_spans", "batches"),
    "scopeSpans": ("scope_spans", "instrumentationLibrarySpans"),
}


class _Status(msgspec.Struct):
    code: int
    message: str = ""


class _Event(msgspec.Struct):
    name: str
    attributes: Attributes


class _Span:
    """A JSON span. Only its ids and attributes are read up front, as most spans need no more."""

    __slots__ = ("_fields", "attributes", "span_id", "trace_id")

    def __init__(self, given: Any) -> None:
        self._fields: dict[str, Any] = given if isinstance(given, dict) else {}
        self.attributes = _attributes(self._fields)
        self.trace_id = decode_id(self._fields.get("traceId"), TRACE_ID_BYTES)
        self.span_id = decode_id(self._fields.get("spanId"), SPAN_ID_BYTES)

    @property
    def parent_span_id(self) -> bytes:
        given = self._fields.get("parentSpanId")
        # An unreadable id must not make the span a root.
        return (decode_id(given, SPAN_ID_BYTES) or b"?") if given else b""

    @property
    def trace_state(self) -> str:
        return _text(self._fields, "traceState")

    @property
    def name(self) -> str:
        return _text(self._fields, "name")

    @property
    def kind(self) -> int:
        return _enum(_SPAN_KINDS, self._fields.get("kind"), 0)

    @property
    def flags(self) -> int:
        return _unsigned(self._fields.get("flags", 0))

    @property
    def dropped_attributes_count(self) -> int:
        return _unsigned(self._fields.get("droppedAttributesCount", 0))

    @property
    def links(self) -> "list[_Span]":
        given = self._fields.get("links")
        return list(map(_Span, given)) if isinstance(given, list) else []

    @property
    def events(self) -> list[_Event]:
        given = self._fields.get("events")
        events = given if isinstance(given, list) else []
        return [_Event(_text(event, "name"), _attributes(event)) for event in events]

    @property
    def start_time_unix_nano(self) -> int:
        return _unsigned(self._fields.get("startTimeUnixNano"))

    @property
    def end_time_unix_nano(self) -> int:
        return _unsigned(self._fields.get("endTimeUnixNano"))

    @property
    def status(self) -> _Status:
        status = self._fields.get("status") or {}
        if not isinstance(status, dict):
            return _Status(_UNREADABLE)
        code = _enum(_STATUS_CODES, status.get("code"), _UNREADABLE)
        return _Status(code, _text(status, "message"))


# Integers are kept as text, which OTLP allows, so a huge one cannot hit Python's digit limit.
_PARSER = json.JSONDecoder(parse_int=str)


def decode(body: bytes) -> Batch:
    check_json_density(body)
    try:
        request = _PARSER.decode(body.decode("utf-8-sig", "surrogateescape"))
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None
    return batch_of(request)


def batch_of(request: Any) -> Batch:
    """Wraps an export request that is already parsed."""
    return Batch(_groups(request), _read, _read_nested)


def _groups(request: Any) -> Iterator[tuple[Attributes, str, Iterator[_Span]]]:
    for resource in _list(request, "resourceSpans"):
        scopes = _list(resource, "scopeSpans")
        attributes = _attributes(resource.get("resource"))
        for scope in scopes:
            spans = map(_Span, _list(scope, "spans"))
            yield attributes, _text(scope.get("scope"), "name"), spans


def _text(parent: Any, key: str) -> str:
    found = parent.get(key) if isinstance(parent, dict) else None
    return found if isinstance(found, str) else ""


def _enum(known: dict[Any, int], given: Any, otherwise: int) -> int:
    return otherwise if isinstance(given, bool | list | dict) else known.get(given, otherwise)


def _list(parent: Any, key: str) -> list[Any]:
    if not isinstance(parent, dict):
        raise Malformed(f"expected a JSON object that holds {key}")
    items = parent.get(key)
    if items is None:
        for misspelt in _MISSPELT.get(key, ()):
            if misspelt in parent:
                raise Malformed(f"OTLP/JSON has {key} where this request has {misspelt}")
        return []
    if not isinstance(items, list):
        raise Malformed(f"{key} must be a list")
    return items


def _attributes(parent: Any) -> Attributes:
    pairs = parent.get("attributes") if isinstance(parent, dict) else None
    if isinstance(pairs, dict):
        return pairs  # not valid OTLP, but unambiguous
    return {
        key: pair.get("value")
        for pair in (pairs if isinstance(pairs, list) else ())
        if isinstance(pair, dict) and isinstance(key := pair.get("key"), str)
    }


def decode_id(text: Any, size: int) -> bytes:
    """Decodes a trace or span id from hex (as OTLP specifies) or base64 (as protobuf prints it).
    The text's length tells them apart."""
    try:
        if len(text) == 2 * size:
            return bytes.fromhex(text)
        return base64.b64decode(text, altchars="-_", validate=True)
    except (TypeError, ValueError):
        return b""


def _unsigned(given: Any) -> int:
    try:
        number = Decimal(given)
        return int(number) if 0 <= number < 2**64 else 0
    except (ArithmeticError, TypeError, ValueError):
        return 0


def _read(value: Any) -> Value:
    array = value.get("arrayValue") if isinstance(value, dict) else None
    if isinstance(array, dict) and isinstance(items := array.get("values", []), list):
        return tuple(map(_scalar, items))
    return _scalar(value)


def _read_nested(value: Any) -> object:
    try:
        return _nested(value)
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return None


def _nested(value: Any) -> object:
    match value:
        case {"stringValue": str(text)}:
            return text
        case {"intValue": number}:
            return int(number)
        case {"doubleValue": number}:
            return float(number)
        case {"arrayValue": array}:
            return list(map(_nested, array.get("values", ())))
        case {"kvlistValue": pairs}:
            return {str(p["key"]): _nested(p.get("value")) for p in pairs.get("values", ())}
    return _scalar(value)


def _scalar(value: Any) -> Scalar:
    if isinstance(value, dict):
        for kind in ("stringValue", "boolValue", "intValue", "doubleValue"):
            if isinstance(found := value.get(kind), Scalar) and found is not None:
                return found
    return value if isinstance(value, Scalar) else None
