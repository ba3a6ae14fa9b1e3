"""Decodes binary OTLP through a projection of the official schema, which has the same wire form.

The projection keeps only the fields that we read, and declares attributes as `map<string, bytes>`:
keys are then looked up in C, and values are not parsed. It is proto2, which does not check UTF-8,
so a prompt cut inside a character cannot fail the batch.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from otelquorum.otlp.spans import Batch, Scalar
from otelquorum.refusals import Malformed

_PACKAGE = "otelquorum.projection"
_KEPT: dict[Descriptor, tuple[str, ...]] = {
    ExportTraceServiceRequest.DESCRIPTOR: ("resource_spans",),
    ResourceSpans.DESCRIPTOR: ("resource", "scope_spans"),
    Resource.DESCRIPTOR: ("attributes",),
    ScopeSpans.DESCRIPTOR: ("spans",),
    Span.DESCRIPTOR: (
        "trace_id",
        "span_id",
        "start_time_unix_nano",
        "end_time_unix_nano",
        "attributes",
        "status",
    ),
    Status.DESCRIPTOR: ("code",),
    AnyValue.DESCRIPTOR: ("string_value", "bool_value", "int_value", "double_value"),
}
_Field = FieldDescriptorProto


def _project(source: Descriptor, kept: tuple[str, ...]) -> DescriptorProto:
    official = DescriptorProto()
    source.CopyToProto(official)
    message = DescriptorProto(name=source.name, oneof_decl=official.oneof_decl)
    for field in official.field:
        if field.name not in kept:
            continue
        if field.name == "attributes":
            entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": True})
            entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
            entry.field.add(name="value", number=2, type=_Field.TYPE_BYTES)
            field.type_name = f".{_PACKAGE}.{source.name}.AttributesEntry"
        elif field.type == _Field.TYPE_ENUM:
            field.type = _Field.TYPE_INT32
            field.ClearField("type_name")
        elif field.type == _Field.TYPE_MESSAGE:
            field.type_name = f".{_PACKAGE}.{field.type_name.rpartition('.')[2]}"
        message.field.append(field)
    return message


def _classes(*sources: Descriptor) -> list[Any]:
    pool = descriptor_pool.DescriptorPool()
    messages = [_project(source, kept) for source, kept in _KEPT.items()]
    pool.Add(FileDescriptorProto(name="projection.proto", package=_PACKAGE, message_type=messages))
    return [
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{source.name}"))
        for source in sources
    ]


_Request, _Value = _classes(ExportTraceServiceRequest.DESCRIPTOR, AnyValue.DESCRIPTOR)


def decode(body: bytes) -> Batch:
    try:
        request = _Request.FromString(body)
    except DecodeError:
        hint = " (it looks like JSON: send application/json)" if body[:1] == b"{" else ""
        raise Malformed(f"the body is not a protobuf ExportTraceServiceRequest{hint}") from None
    groups = (
        (resource.resource.attributes, scope.spans)
        for resource in request.resource_spans
        for scope in resource.scope_spans
    )
    return Batch(groups, _read)


def _read(raw: bytes) -> Scalar:
    try:
        value = _Value.FromString(raw)
        kind = value.WhichOneof("value")
        found = getattr(value, kind) if kind else None
    except (DecodeError, UnicodeDecodeError):
        return None
    # protobuf hands over a string that is not UTF-8 as bytes.
    return None if isinstance(found, bytes) else found
