"""Decodes OTLP/JSON. protobuf's own reader would take hex ids for base64, and fail a whole batch
for one bad span."""

import base64
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Attributes, Batch, Scalar
from otelquorum.refusals import Malformed

_UNREADABLE = -1
_STATUS_CODES: dict[object, int] = {None: 0} | {
    spelling: code for name, code in Status.StatusCode.items() for spelling in (name, str(code))
}
# Unknown keys are ignored, as the protocol asks. Ignoring these would drop spans in silence.
_MISSPELT = {
    "resourceSpans": ("resource_spans", "batches"),
    "scopeSpans": ("scope_spans", "instrumentationLibrarySpans"),
}


class _Status(msgspec.Struct):
    code: int


class _Span:
    """Most spans carry no fact, so only what every span is asked for is read at once."""

    __slots__ = ("_fields", "attributes", "span_id", "trace_id")

    def __init__(self, given: Any) -> None:
        self._fields: dict[str, Any] = given if isinstance(given, dict) else {}
        self.attributes = _attributes(self._fields)
        self.trace_id = _id(self._fields.get("traceId"), TRACE_ID_BYTES)
        self.span_id = _id(self._fields.get("spanId"), SPAN_ID_BYTES)

    @property
    def start_time_unix_nano(self) -> int:
        return _time(self._fields.get("startTimeUnixNano"))

    @property
    def end_time_unix_nano(self) -> int:
        return _time(self._fields.get("endTimeUnixNano"))

    @property
    def status(self) -> _Status:
        status = self._fields.get("status") or {}
        try:
            return _Status(_STATUS_CODES[status.get("code")])
        except (AttributeError, KeyError, TypeError):
            return _Status(_UNREADABLE)


def decode(body: bytes) -> Batch:
    try:
        # Integers stay text, which the protocol allows anyway, so none is too long to parse.
        request = json.loads(body.decode("utf-8-sig", "surrogateescape"), parse_int=str)
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None
    return Batch(list(_groups(request)), _read)


def _groups(request: Any) -> Iterator[tuple[Attributes, Iterator[_Span]]]:
    for resource in _list(request, "resourceSpans"):
        for scope in _list(resource, "scopeSpans"):
            yield _attributes(resource.get("resource")), map(_Span, _list(scope, "spans"))


def _list(holder: Any, key: str) -> list[Any]:
    if not isinstance(holder, dict):
        raise Malformed(f"expected a JSON object that holds {key}")
    items = holder.get(key)
    if items is None:
        for misspelt in _MISSPELT.get(key, ()):
            if misspelt in holder:
                raise Malformed(f"OTLP/JSON has {key} where this request has {misspelt}")
        return []
    if not isinstance(items, list):
        raise Malformed(f"{key} must be a list")
    return items


def _attributes(holder: Any) -> Attributes:
    pairs = holder.get("attributes") if isinstance(holder, dict) else None
    if isinstance(pairs, dict):
        raise Malformed('attributes must be a list of {"key": ..., "value": ...}')
    return {
        key: pair.get("value")
        for pair in (pairs if isinstance(pairs, list) else ())
        if isinstance(pair, dict) and isinstance(key := pair.get("key"), str)
    }


def _id(text: Any, size: int) -> bytes:
    """Hex, as the protocol says, or base64, as protobuf's printer writes. The lengths differ."""
    try:
        if len(text) == 2 * size:
            return bytes.fromhex(text)
        return base64.b64decode(text, altchars="-_", validate=True)
    except (TypeError, ValueError):
        return b""


def _time(given: Any) -> int:
    try:
        number = Decimal(given)
        return int(number) if 0 <= number < 2**64 else _UNREADABLE
    except (ArithmeticError, TypeError, ValueError):
        return _UNREADABLE


def _read(value: Any) -> Scalar:
    if isinstance(value, dict):
        for kind in ("stringValue", "boolValue", "intValue", "doubleValue"):
            if isinstance(found := value.get(kind), Scalar) and found is not None:
                return found
    return None
