"""Decodes OTLP/JSON into a span batch.

protobuf's own JSON parser is not used: it reads hex ids as base64, and fails a whole batch for one
bad span.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otelquorum.common.errors import Malformed
from otelquorum.otlp.json_text import Pair, parse_request, parse_value
from otelquorum.otlp.parsed import EXPORT_END, ParsedBatch, ScopeSpans
from otelquorum.otlp.request_body import check_json_density
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Attributes, Scalar, Value

_UNREADABLE = -1
# An enum may be sent by name or by number.
_STATUS_CODES, _SPAN_KINDS = (
    {None: 0} | {spelling: n for name, n in enum.items() for spelling in (name, str(n), n)}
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


class _Link(msgspec.Struct):
    trace_id: bytes
    span_id: bytes


class _Span(msgspec.Struct):
    trace_id: bytes
    span_id: bytes
    parent_span_id: bytes
    name: str
    kind: int
    start_time_unix_nano: int
    end_time_unix_nano: int
    attributes: Attributes
    status: _Status
    trace_state: str = ""
    flags: int = 0
    dropped_attributes_count: int = 0
    links: Sequence[_Link] = ()
    events: Sequence[_Event] = ()


_UNSET = _Status(0)


def _span(given: Any) -> _Span:
    fields: dict[str, Any] = given if isinstance(given, dict) else {}
    parent_id, status = fields.get("parentSpanId"), fields.get("status")
    has_parent, has_status = parent_id or type(parent_id) is int, status or type(status) is int
    span = _Span(
        decode_id(fields.get("traceId"), TRACE_ID_BYTES),
        decode_id(fields.get("spanId"), SPAN_ID_BYTES),
        # An unreadable id must not make the span a root.
        (decode_id(parent_id, SPAN_ID_BYTES) or b"?") if has_parent else b"",
        _text(fields, "name"),
        _enum(_SPAN_KINDS, fields.get("kind"), 0),
        _unsigned(fields.get("startTimeUnixNano")),
        _unsigned(fields.get("endTimeUnixNano")),
        _attributes(fields),
        _status(status) if has_status else _UNSET,
    )
    if "traceState" in fields:
        span.trace_state = _text(fields, "traceState")
    if flags := fields.get("flags"):
        span.flags = _unsigned(flags)
    if dropped := fields.get("droppedAttributesCount"):
        span.dropped_attributes_count = _unsigned(dropped)
    if isinstance(links := fields.get("links"), list):
        span.links = [_link(link if isinstance(link, dict) else {}) for link in links]
    if isinstance(events := fields.get("events"), list):
        span.events = [_Event(_text(event, "name"), _attributes(event)) for event in events]
    return span


def _status(given: Any) -> _Status:
    if not isinstance(given, dict):
        return _Status(_UNREADABLE)
    return _Status(_enum(_STATUS_CODES, given.get("code"), _UNREADABLE), _text(given, "message"))


def _link(given: dict[str, Any]) -> _Link:
    trace_id = decode_id(given.get("traceId"), TRACE_ID_BYTES)
    return _Link(trace_id, decode_id(given.get("spanId"), SPAN_ID_BYTES))


def decode(*bodies: bytes) -> ParsedBatch:
    """Decodes one request of any size, or several small ones together."""
    for body in bodies:
        check_json_density(body)
    if len(bodies) == 1:
        return batch_of(groups_of(parse_request(bodies[0])))
    # All are parsed now, so that a bad one fails before any span of the others is read.
    return batch_of([e for body in bodies for e in (*groups_of(parse_request(body)), EXPORT_END)])


def batch_of(groups: Iterable[ScopeSpans]) -> ParsedBatch:
    return ParsedBatch(groups, _read, _read_nested)


def groups_of(request: Any) -> Iterator[ScopeSpans]:
    """Yields the spans of an export request that is already parsed."""
    for resource in _list(request, "resourceSpans"):
        scopes = _list(resource, "scopeSpans")
        attributes = _attributes(resource.get("resource"))
        for scope in scopes:
            if spans := _list(scope, "spans"):
                yield attributes, _text(scope.get("scope"), "name"), map(_span, spans)


def _text(parent: Any, key: str) -> str:
    found = parent.get(key) if isinstance(parent, dict) else None
    return found if isinstance(found, str) else str(found) if type(found) is int else ""


def _enum(known: dict[Any, int], given: Any, otherwise: int) -> int:
    return otherwise if isinstance(given, (bool, list, dict)) else known.get(given, otherwise)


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
    if not pairs or not isinstance(pairs, list):
        return {}
    if type(pairs[0]) is Pair:  # copied, or a remembered value would keep its whole request
        return {pair.key: bytes(pair.value) for pair in pairs}
    return {
        key: pair.get("value")
        for pair in pairs
        if isinstance(pair, dict) and isinstance(key := pair.get("key"), str)
    }


def decode_id(text: Any, size: int) -> bytes:
    """Decodes a trace or span id from hex (as OTLP specifies) or base64 (as protobuf prints it).
    The text's length tells them apart."""
    text = str(text) if type(text) is int else text
    try:
        if len(text) == 2 * size:
            return bytes.fromhex(text)
        return base64.b64decode(text, altchars="-_", validate=True)
    except (TypeError, ValueError):
        return b""


def _unsigned(given: Any) -> int:
    if type(given) is str and len(given) < 20 and given.isdecimal():
        return int(given)
    try:
        number = given if type(given) is int else Decimal(given)
        return int(number) if 0 <= number < 2**64 else 0
    except (ArithmeticError, TypeError, ValueError):
        return 0


def _read(value: Any) -> Value:
    value = parse_value(value) if type(value) is bytes else value
    array = value.get("arrayValue") if isinstance(value, dict) else None
    if isinstance(array, dict) and isinstance(items := array.get("values", []), list):
        return tuple(map(_scalar, items))
    return _scalar(value)


def _read_nested(value: Any) -> object:
    try:
        return _nested(parse_value(value) if type(value) is bytes else value)
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return None


def _nested(value: Any) -> object:
    if type(value) is dict and type(text := value.get("stringValue")) is str:
        return text
    match value:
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
