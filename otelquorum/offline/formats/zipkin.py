"""Reads Zipkin's v2 JSON, as its UI downloads it and `/api/v2/traces` returns it."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from otelquorum.offline.formats.span import (
    MICROSECOND,
    Event,
    FileSpan,
    hex_id,
    move_tags_to_fields,
    parsed_json,
    restore_lists,
    span_kind,
    timestamp,
    validated,
)
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES

# Exporters write an event as `"name":{...}`, `name: {...}` or `name|{...}|0`.
_EVENT = re.compile(r'(?s)"?([^{"|]{1,200}?)"?[:|] ?(\{.*\})(?:\|\d+)?')


class _Endpoint(msgspec.Struct):
    serviceName: str | None = None


class _Annotation(msgspec.Struct):
    value: str


class _Span(msgspec.Struct):
    traceId: str
    id: str
    parentId: str | None = None
    name: str | None = None
    kind: str | None = None
    timestamp: int | None = None
    duration: int | None = None
    shared: bool | None = None
    localEndpoint: _Endpoint | None = None
    annotations: list[_Annotation] | None = None
    tags: dict[str, Any] | None = None


def matches(record: dict[str, Any]) -> bool:
    has_own_key = not record.keys().isdisjoint(("localEndpoint", "duration", "timestamp"))
    return "traceId" in record and "id" in record and has_own_key


def spans(record: dict[str, Any]) -> Iterator[FileSpan]:
    given = validated(record, _Span, "Zipkin v2 span")
    tags = given.tags or {}
    service = given.localEndpoint and given.localEndpoint.serviceName
    start = timestamp(given.timestamp) if given.timestamp else 0
    span = FileSpan(
        trace_id=hex_id(given.traceId, TRACE_ID_BYTES),
        span_id=hex_id(given.id, SPAN_ID_BYTES),
        parent_span_id=hex_id(given.parentId, SPAN_ID_BYTES),
        name=given.name or "",
        kind=span_kind(given.kind),
        start_time_unix_nano=start,
        end_time_unix_nano=start and timestamp(start + (given.duration or 0) * MICROSECOND),
        attributes=tags,
        # Exporters mix the resource's attributes into the tags, so any tag may be one.
        resource={"service.name": service} | tags,
        events=[_event(each.value) for each in given.annotations or ()],
        shares_id=bool(given.shared),
    )
    move_tags_to_fields(span)
    if given.duration is None:
        span.mark_unfinished()
    yield span


def _event(text: str) -> Event:
    name, attributes = text, None
    if isinstance(whole := parsed_json(text), dict) and len(whole) == 1:  # Python's exporter
        [(name, attributes)] = whole.items()
    elif found := _EVENT.fullmatch(text):
        name, attributes = found[1], parsed_json(found[2])
    attributes = attributes if isinstance(attributes, dict) else {}
    restore_lists(attributes)
    return Event(name, attributes)


def separate_shared_spans(spans: list[FileSpan]) -> None:
    """Gives each server span that shares its client's id an id of its own, below the client.

    The children that ran in the server's service move with it.
    """
    clients = {(span.trace_id, span.span_id) for span in spans if not span.shares_id}
    servers = [s for s in spans if s.shares_id and (s.trace_id, s.span_id) in clients]
    if not servers:
        return
    new_ids = {}
    for span in servers:
        key = span.trace_id, span.span_id, str(span.resource.get("service.name"))
        new_ids[key] = hashlib.sha256(ascii(key).encode()).digest()[:SPAN_ID_BYTES]
    for span in spans:
        service = str(span.resource.get("service.name"))
        if span.shares_id and (new_id := new_ids.get((span.trace_id, span.span_id, service))):
            span.parent_span_id, span.span_id = span.span_id, new_id
        elif new_id := new_ids.get((span.trace_id, span.parent_span_id, service)):
            span.parent_span_id = new_id
