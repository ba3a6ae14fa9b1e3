"""Spans built with the official protobuf classes, and their two encodings."""

import base64
import json
import os
import time

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

TRACE_ID = bytes.fromhex("0af7651916cd43dd8448eb211c80319c")
_KINDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def _value(given):
    if isinstance(given, dict):
        return AnyValue(kvlist_value={"values": _pairs(given)})
    if isinstance(given, list):
        return AnyValue(array_value={"values": list(map(_value, given))})
    return given if isinstance(given, AnyValue) else AnyValue(**{_KINDS[type(given)]: given})


def _pairs(attributes):
    return [KeyValue(key=key, value=_value(v)) for key, v in attributes.items() if v is not None]


def span(attributes=None, *, failed=False, start=None, end=None, **fields):
    end = time.time_ns() if end is None else end
    return Span(
        **{"name": "work", "trace_id": TRACE_ID, "span_id": os.urandom(8)} | fields,
        start_time_unix_nano=end if start is None else start,
        end_time_unix_nano=end,
        status=Status(code=Status.STATUS_CODE_ERROR) if failed else None,
        attributes=_pairs(attributes or {}),
    )


def freeze(run_id, manifest, **fields):
    text = manifest if isinstance(manifest, str) else json.dumps(manifest)
    return span({"otelquorum.run.id": run_id, "otelquorum.manifest": text}, **fields)


def receipt(run_id, branch_id, more=None, **fields):
    attributes = {
        "otelquorum.run.id": run_id,
        "otelquorum.branch.id": branch_id,
        "otelquorum.receipt.digest": "sha256:result",
        "otelquorum.receipt.verified": True,
    }
    return span(attributes | (more or {}), **fields)


def claim(run_id, **fields):
    return span({"otelquorum.run.id": run_id, "otelquorum.parent": True}, **fields)


def _request(spans, resource, scope=""):
    attributes = _pairs({"service.name": "agent", **(resource or {})})
    group = {
        "resource": {"attributes": attributes},
        "scope_spans": [{"scope": {"name": scope}, "spans": spans}],
    }
    return ExportTraceServiceRequest(resource_spans=[group])


def to_protobuf(spans, resource=None, scope=""):
    return _request(spans, resource, scope).SerializeToString()


def shapes_in(batch):
    """Each span's shape."""
    chunks = batch.columns(_no_keys)
    return [columns.shapes[number] for columns in chunks for number in columns.shape_of]


def _no_keys(*_):
    return ()


def to_json(spans, resource=None, edit=lambda span: None):
    request = MessageToDict(_request(spans, resource), use_integers_for_enums=True)
    for each in request["resourceSpans"][0]["scopeSpans"][0].get("spans", []):
        for key in ("traceId", "spanId", "parentSpanId"):
            each[key] = base64.b64decode(each.get(key, "")).hex()
        edit(each)
    return json.dumps(request).encode()
