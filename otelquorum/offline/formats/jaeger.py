"""Reads Jaeger's JSON, as its UI downloads it and `/api/traces` returns it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from otelquorum.common.errors import Malformed
from otelquorum.offline.formats.span import (
    MICROSECOND,
    Event,
    FileSpan,
    Link,
    hex_id,
    move_tags_to_fields,
    restore_lists,
    timestamp,
    validated,
)
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES


class _Tag(msgspec.Struct):
    key: str
    value: Any = None


class _Log(msgspec.Struct):
    fields: list[_Tag] | None = None


class _Process(msgspec.Struct):
    serviceName: str
    tags: list[_Tag] | None = None


class _Reference(msgspec.Struct):
    traceID: str
    spanID: str
    refType: str = "CHILD_OF"


class _Span(msgspec.Struct):
    traceID: str
    spanID: str
    operationName: str
    startTime: int
    duration: int
    parentSpanID: str | None = None
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    processID: str | None = None
    process: _Process | None = None


class _Trace(msgspec.Struct):
    spans: list[_Span]
    processes: dict[str, _Process] | None = None


def matches(record: dict[str, Any]) -> bool:
    return "spans" in record and ("processes" in record or "traceID" in record)


def spans(record: dict[str, Any]) -> Iterator[FileSpan]:
    trace = validated(record, _Trace, "Jaeger trace")
    for given in trace.spans:
        process = given.process or (trace.processes or {}).get(given.processID or "")
        if process is None:
            raise Malformed("a Jaeger span's processID is not among its trace's processes")
        trace_id, start = hex_id(given.traceID, TRACE_ID_BYTES), timestamp(given.startTime)
        links = [
            Link(hex_id(each.traceID, TRACE_ID_BYTES), hex_id(each.spanID, SPAN_ID_BYTES))
            for each in sorted(given.references or (), key=lambda r: r.refType != "CHILD_OF")
        ]
        # As in Jaeger, a span with no CHILD_OF hangs under a span of its trace that it follows.
        parent = next((link for link in links if link.trace_id == trace_id), None)
        span = FileSpan(
            trace_id=trace_id,
            span_id=hex_id(given.spanID, SPAN_ID_BYTES),
            parent_span_id=parent.span_id if parent else hex_id(given.parentSpanID, SPAN_ID_BYTES),
            name=given.operationName,
            start_time_unix_nano=start,
            end_time_unix_nano=timestamp(start + given.duration * MICROSECOND),
            attributes=_mapping(given.tags),
            resource=_mapping(process.tags) | {"service.name": process.serviceName},
            events=[_event(log) for log in given.logs or ()],
            links=[link for link in links if link is not parent],
        )
        move_tags_to_fields(span)
        yield span


def _mapping(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}


def _event(log: _Log) -> Event:
    fields = _mapping(log.fields)
    restore_lists(fields)
    return Event(str(fields.pop("event" if "event" in fields else "message", "")), fields)
