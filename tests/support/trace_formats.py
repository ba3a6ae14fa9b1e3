"""Writes OTLP/JSON spans in other trace formats, as each format's documentation or source does.

The console format comes from the SDK's real exporter. No Jaeger, Zipkin, Tempo, Langfuse or
Phoenix server produced the others.
"""

import io
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode

from otelquorum.otlp import decode_json


def _plain_spans(entries):
    batch = decode_json.batch_of(decode_json.groups_of({"resourceSpans": entries}))

    def plain(attributes):
        values = {key: batch.read_nested(value) for key, value in attributes.items()}
        return {key: value for key, value in values.items() if value is not None}

    for resource, scope, spans in batch.groups:
        for span in spans:
            yield SimpleNamespace(
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex() or None,
                name=span.name,
                kind=SpanKind(max(span.kind, 1) - 1),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                status=StatusCode(span.status.code),
                message=span.status.message,
                attributes=plain(span.attributes),
                events=[(event.name, plain(event.attributes)) for event in span.events],
                links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
                resource=plain(resource),
                scope=scope,
            )


def _iso(nanoseconds):
    return (
        datetime.fromtimestamp(0, UTC) + timedelta(microseconds=nanoseconds // 1000)
    ).isoformat()


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _otel_tags(span):
    status = {} if span.status == StatusCode.UNSET else {"otel.status_code": span.status.name}
    return span.attributes | status | {"otel.scope.name": span.scope}


def jaeger(entries):
    def tags(mapping):
        return [
            {"key": key, "value": _text(value) if isinstance(value, list | dict) else value}
            for key, value in mapping.items()
        ]

    traces = {}
    for span in _plain_spans(entries):
        trace = traces.setdefault(span.trace, {"traceID": span.trace, "spans": [], "processes": {}})
        process = f"p{len(trace['processes'])}"
        service = span.resource.pop("service.name", "unknown_service")
        trace["processes"][process] = {"serviceName": service, "tags": tags(span.resource)}
        more = {"span.kind": span.kind.name.lower()}
        if span.status == StatusCode.ERROR:
            more |= {"error": True, "otel.status_description": span.message}
        references = [("FOLLOWS_FROM", *link) for link in span.links]
        references += [("CHILD_OF", span.trace, span.parent)] if span.parent else []
        trace["spans"].append(
            {
                "traceID": span.trace.lstrip("0"),
                "spanID": span.id.lstrip("0"),
                "operationName": span.name,
                "references": [{"refType": r, "traceID": t, "spanID": s} for r, t, s in references],
                "startTime": span.start // 1000,
                "duration": (span.end - span.start) // 1000,
                "tags": tags(_otel_tags(span) | more),
                "logs": [{"fields": tags({"event": name} | each)} for name, each in span.events],
                "processID": process,
            }
        )
    return json.dumps({"data": list(traces.values()), "total": 0, "errors": None}, indent=1)


def zipkin(entries):
    traces = {}
    for span in _plain_spans(entries):
        error = {"error": span.message} if span.status == StatusCode.ERROR else {}
        tags = span.resource | _otel_tags(span) | error
        traces.setdefault(span.trace, []).append(
            {
                "traceId": span.trace,
                "parentId": span.parent,
                "id": span.id,
                "kind": None if span.kind == SpanKind.INTERNAL else span.kind.name,
                "name": span.name,
                "timestamp": span.start // 1000,
                "duration": max(1, (span.end - span.start) // 1000),
                "localEndpoint": {"serviceName": tags.pop("service.name", None)},
                "annotations": [{"value": json.dumps({name: each})} for name, each in span.events],
                "tags": {key: _text(value) for key, value in tags.items()},
            }
        )
    return json.dumps(list(traces.values()))


def tempo(entries):
    return json.dumps({"trace": {"resourceSpans": entries}, "metrics": {"inspectedBytes": "1"}})


def grafana(entries):
    def early_otlp(scope):
        return {"spans": scope["spans"], "instrumentationLibrary": scope.get("scope")}

    batches = [
        {
            "resource": each["resource"],
            "instrumentationLibrarySpans": list(map(early_otlp, each["scopeSpans"])),
        }
        for each in entries
    ]
    return json.dumps({"batches": batches})


def console(entries):
    def context(trace_id, span_id):
        return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False)

    out = io.StringIO()
    for span in _plain_spans(entries):
        out.write('The agent says:\n{\n    "name": "no span"\n}\nand goes on')
        readable = ReadableSpan(
            span.name,
            context(span.trace, span.id),
            span.parent and context(span.trace, span.parent),
            Resource(span.resource),
            span.attributes,
            [Event(*each) for each in span.events],
            [Link(context(*each)) for each in span.links],
            span.kind,
            status=Status(span.status, span.message if span.status == StatusCode.ERROR else None),
            start_time=span.start,
            end_time=span.end,
        )
        ConsoleSpanExporter(out=out).export([readable])
    return out.getvalue()


def langfuse(entries):
    observations = []
    for span in _plain_spans(entries):
        own = {
            key.removeprefix("langfuse.observation."): span.attributes.pop(key)
            for key in list(span.attributes)
            if key.startswith("langfuse.observation.")
        }
        if choices := [each for name, each in span.events if name == "gen_ai.choice"]:
            messages = [(name.split("."), each) for name, each in span.events]
            own["input"] = [{"role": n[1]} | each for n, each in messages if n[-1] == "message"]
            own["output"] = choices[0]
        metadata = {
            "attributes": {key: _text(value) for key, value in span.attributes.items()},
            "resourceAttributes": span.resource,
            "scope": {"name": span.scope},
        }
        observations.append(
            {
                "id": span.id,
                "traceId": span.trace,
                "parentObservationId": span.parent,
                "type": own.get("type", "span").upper(),
                "name": span.name,
                "startTime": _iso(span.start),
                "endTime": _iso(span.end),
                "level": "ERROR"
                if span.status == StatusCode.ERROR
                else own.get("level", "DEFAULT"),
                "statusMessage": span.message or None,
                "input": own.get("input"),
                "output": own.get("output"),
                "model": own.get("model.name"),
                "metadata": json.dumps(metadata),
            }
        )
    return json.dumps({"data": observations, "meta": {"page": 1}})


def phoenix(entries):
    spans = []
    for span in _plain_spans(entries):
        metadata = json.loads(span.attributes.pop("metadata", "{}"))
        spans.append(
            {
                "name": span.name,
                "context": {"trace_id": span.trace, "span_id": span.id},
                "span_kind": span.attributes.pop("openinference.span.kind", "UNKNOWN"),
                "parent_id": span.parent,
                "start_time": _iso(span.start),
                "end_time": _iso(span.end),
                "status_code": span.status.name,
                "status_message": span.message,
                "attributes": span.attributes | {f"metadata.{k}": v for k, v in metadata.items()},
                "events": [{"name": name, "attributes": each} for name, each in span.events],
            }
        )
    return json.dumps({"data": spans, "next_cursor": None})


WRITERS = {
    each.__name__: each for each in (jaeger, zipkin, tempo, grafana, console, langfuse, phoenix)
}
