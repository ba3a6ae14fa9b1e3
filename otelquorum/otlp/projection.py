"""A reduced copy of OTLP's protobuf schema, for the spans that are read one at a time.

This projection has the same wire format, but declares unused fields as bytes and attributes as
`map<string, bytes>`. Keys are then looked up in C, and values are parsed only on demand. It is
proto2, which does not validate UTF-8, so a prompt cut inside a character cannot fail the batch.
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
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from otelquorum.common.errors import Malformed
from otelquorum.otlp.spans import Scalar, Value
from otelquorum.otlp.split import NOT_OTLP

_PACKAGE = "otelquorum.projection"
_WITH_ATTRIBUTES = tuple(message.DESCRIPTOR for message in (Resource, Span, Span.Event))
_OTHER_MESSAGES = (
    ExportTraceServiceRequest,
    ResourceSpans,
    ScopeSpans,
    InstrumentationScope,
    Status,
    Span.Link,
)
_PROJECTED = (
    *_WITH_ATTRIBUTES,
    *(message.DESCRIPTOR for message in (*_OTHER_MESSAGES, AnyValue, ArrayValue)),
)
_MAX_CACHED_VALUE_BYTES = 64
_MAX_CACHED_VALUES = 20_000
_SCALARS = ("string_value", "bool_value", "int_value", "double_value")
_Field = FieldDescriptorProto


def _project(source: Descriptor, as_maps: bool) -> DescriptorProto:
    official = DescriptorProto()
    source.CopyToProto(official)
    message = DescriptorProto(name=source.name, oneof_decl=official.oneof_decl)
    for field in official.field:
        inner = source.fields_by_name[field.name].message_type
        if field.name == "attributes" and source in _WITH_ATTRIBUTES:
            entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": as_maps})
            entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
            entry.field.add(name="value", number=2, type=_Field.TYPE_BYTES)
            field.type_name = f".{_PACKAGE}.{source.name}.AttributesEntry"
        elif inner in _PROJECTED:
            field.type_name = f".{_PACKAGE}.{field.type_name.rpartition('.')[2]}"
        elif field.type_name:
            field.type = _Field.TYPE_BYTES if inner else _Field.TYPE_INT32
            field.ClearField("type_name")
        message.field.append(field)
    return message


def _message_class(source: Descriptor, as_maps: bool = True) -> Any:
    pool = descriptor_pool.DescriptorPool()
    messages = [_project(each, as_maps) for each in _PROJECTED]
    pool.Add(FileDescriptorProto(name="projection.proto", package=_PACKAGE, message_type=messages))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{source.name}"))


_Request = _message_class(ExportTraceServiceRequest.DESCRIPTOR, as_maps=False)
_Value = _message_class(AnyValue.DESCRIPTOR)
REQUEST: Descriptor = _Request.DESCRIPTOR
parse_span = _message_class(Span.DESCRIPTOR).FromString
parse_resource = _message_class(Resource.DESCRIPTOR).FromString


def normalised(body: bytes) -> bytes:
    """Returns a request as protobuf itself would write it, with no unknown or repeated fields."""
    try:
        request = _Request.FromString(body)
    except DecodeError:
        raise Malformed(NOT_OTLP) from None
    request.DiscardUnknownFields()
    rewritten: bytes = request.SerializeToString()
    return rewritten


class _ValueCache(dict[bytes, Value]):
    """A cache of parsed attribute values. Names and flags repeat, and a hit runs no Python code."""

    def __missing__(self, raw: bytes) -> Value:
        value = _parse(raw)
        if len(raw) <= _MAX_CACHED_VALUE_BYTES:
            if len(self) >= _MAX_CACHED_VALUES:
                self.clear()
            self[raw] = value
        return value


read = _ValueCache().__getitem__


def _parse(raw: bytes) -> Value:
    try:
        value = _Value.FromString(raw)
        if (text := value.string_value) and isinstance(text, str):
            return text
        if value.HasField("array_value"):
            return tuple(map(_scalar, value.array_value.values))
        return _scalar(value)
    except (DecodeError, UnicodeDecodeError):
        return None


def read_nested(raw: bytes) -> object:
    try:
        value = AnyValue.FromString(raw)
    except DecodeError:
        return None
    return value.string_value or _nested(value)


def _nested(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return list(map(_nested, value.array_value.values))
    if kind == "kvlist_value":
        return {pair.key: _nested(pair.value) for pair in value.kvlist_value.values}
    return _scalar(value)


def _scalar(value: Any) -> Scalar:
    kind = value.WhichOneof("value")
    found = getattr(value, kind) if kind in _SCALARS else None
    # protobuf returns a string that is not valid UTF-8 as bytes.
    return found if isinstance(found, Scalar) else None
