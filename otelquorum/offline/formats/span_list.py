"""Reads spans that are written one JSON object each, with OpenTelemetry's field names.

The Python SDK's console exporter, Phoenix, and many hand-written exporters use this shape. They
differ only in where they put each field.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from otelquorum.offline.formats import phoenix
from otelquorum.offline.formats.span import (
    Event,
    FileSpan,
    Link,
    Status,
    hex_id,
    snake_case_keys,
    span_kind,
    status_code,
    timestamp,
    validated,
)
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES

# Where each field may be. A dot is a nested object, or part of a table's column name.
_PATHS = {
    "trace_id": ("context.trace_id", "trace_id"),
    "span_id": ("context.span_id", "span_id"),
    "parent_id": ("parent_id", "parent_span_id", "parent.span_id"),
    "start_time": ("start_time", "start_time_unix_nano"),
    "end_time": ("end_time", "end_time_unix_nano"),
    "status_code": ("status_code", "status.status_code", "status.code", "status"),
    "status_message": ("status_message", "status.description", "status.message"),
    "events": ("events", "span_events"),
    "resource": ("resource.attributes", "resource"),
    "scope": ("scope.name", "instrumentation_scope.name"),
    "trace_state": ("context.trace_state", "trace_state"),
}
_Attributes = dict[str, Any] | list[Any] | None


class _Event(msgspec.Struct):
    name: str = ""
    event_name: str = ""
    attributes: _Attributes = None


class _Span(msgspec.Struct):
    trace_id: str
    span_id: str
    name: str
    start_time: str | int | float
    end_time: str | int | float | None = None
    parent_id: str | None = None
    kind: Any = None
    span_kind: Any = None
    status_code: Any = None
    status_message: str | None = None
    attributes: _Attributes = None
    events: list[_Event] | None = None
    links: list[dict[str, Any]] | None = None
    resource: _Attributes = None
    scope: Any = None
    trace_state: Any = None


def matches(record: dict[str, Any]) -> bool:
    fields = snake_case_keys(record)
    has_attributes = "span_kind" in fields or "attributes" in fields or "status" in fields
    has_time = not fields.keys().isdisjoint(_PATHS["start_time"])
    return has_attributes and _find(fields, "span_id") is not None and has_time


def spans(record: dict[str, Any]) -> Iterator[FileSpan]:
    fields = snake_case_keys(record)
    given = validated(fields | {key: _find(fields, key) for key in _PATHS}, _Span, "span")
    code = None if isinstance(given.status_code, dict) else given.status_code
    span = FileSpan(
        trace_id=hex_id(given.trace_id, TRACE_ID_BYTES),
        span_id=hex_id(given.span_id, SPAN_ID_BYTES),
        parent_span_id=hex_id(given.parent_id, SPAN_ID_BYTES),
        name=given.name,
        kind=span_kind(given.kind),
        start_time_unix_nano=timestamp(given.start_time),
        end_time_unix_nano=timestamp(given.end_time or given.start_time),
        attributes=_mapping(given.attributes),
        resource=_mapping(given.resource),
        scope=given.scope if isinstance(given.scope, str) else "",
        status=Status(status_code(code), given.status_message or ""),
        events=[Event(e.name or e.event_name, _mapping(e.attributes)) for e in given.events or ()],
        links=[_link(snake_case_keys(link)) for link in given.links or ()],
        # The console exporter prints it as `['{key=ot, value=th:8}']`.
        trace_state=str(given.trace_state or "")
        .replace("{key=ot, value=", ",ot=")
        .replace("}", ","),
    )
    if "span_kind" in fields or isinstance(given.attributes, list):
        span.attributes = phoenix.original_attributes(record, span.attributes)
    if not given.end_time:
        span.mark_unfinished()
    yield span


def _find(fields: dict[str, Any], name: str) -> Any:
    for path in _PATHS[name]:
        outer, _, inner = path.partition(".")
        found, nested = fields.get(path), fields.get(outer)
        if found is None and inner and isinstance(nested, dict):
            found = snake_case_keys(nested).get(inner)
        if found is not None:
            return found
    return None


def _link(fields: dict[str, Any]) -> Link:
    trace_id, span_id = (str(_find(fields, key)) for key in ("trace_id", "span_id"))
    return Link(hex_id(trace_id, TRACE_ID_BYTES), hex_id(span_id, SPAN_ID_BYTES))


def _mapping(attributes: _Attributes) -> dict[str, Any]:
    """Accepts a JSON object, or OTLP's list of keys and typed values."""
    if not isinstance(attributes, list):
        return attributes or {}
    pairs = validated(attributes, list[dict[str, Any]], "list of attributes")
    return {str(pair.get("key")): _untyped(pair.get("value")) for pair in pairs}


def _untyped(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(((k, v) for k, v in value.items() if v is not None), ("", None))
    if kind.startswith(("array", "kvlist")) and isinstance(inner, dict):
        items = validated(inner.get("values") or [], list[Any], "attribute value")
        return list(map(_untyped, items)) if kind.startswith("array") else _mapping(items)
    return inner
