"""Decodes OTLP protobuf into a span batch, through a reduced copy of the official schema.

This projection has the same wire format, but declares unused fields as bytes and attributes as
`map<string, bytes>`. Keys are then looked up in C, and values are parsed only on demand. It is
proto2, which does not validate UTF-8, so a prompt cut inside a character cannot fail the batch.
"""

import io
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from otelquorum.common.errors import Malformed
from otelquorum.otlp.spans import Batch, Scalar, Value
from otelquorum.otlp.split import NOT_OTLP, PIECE_BYTES, pieces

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


_Request = _message_class(ExportTraceServiceRequest.DESCRIPTOR)
_RequestWithLists = _message_class(ExportTraceServiceRequest.DESCRIPTOR, as_maps=False)
_Value = _message_class(AnyValue.DESCRIPTOR)


def decode(body: bytes) -> Batch:
    if body.startswith((b'{"', b"{\n", b"{ ")):
        raise Malformed(f"{NOT_OTLP} (it looks like JSON: send application/json)")
    if len(body) <= PIECE_BYTES:
        return decode_piece(body)
    parts = map(decode_piece, pieces(io.BytesIO(body), 0, len(body)))
    return Batch((group for part in parts for group in part.groups), _read, _read_nested)


def decode_piece(body: bytes) -> Batch:
    """Decodes a request that is small enough to parse at once; see `split.pieces`."""
    try:
        request = _Request.FromString(body)
        if _has_unknown_fields(groups := _groups(request)):
            # A protobuf map drops an entry that has an unknown field, so strip such fields first.
            request = _RequestWithLists.FromString(body)
            request.DiscardUnknownFields()
            groups = _groups(_Request.FromString(request.SerializeToString()))
    except DecodeError:
        raise Malformed(NOT_OTLP) from None
    unpacked = [(resource.attributes, scope, spans) for resource, scope, spans in groups]
    return Batch(unpacked, _read, _read_nested)


def _groups(request: Any) -> list[tuple[Any, str | bytes, list[Any]]]:
    """Groups spans by resource and scope. Equal groups are merged, because each has a fixed cost
    and a Collector's batch repeats them."""
    groups: dict[object, tuple[Any, str | bytes, list[Any]]] = {}
    for each in request.resource_spans[:]:
        resource = each.resource
        packed = resource.SerializeToString()
        for scope in each.scope_spans[:]:
            name, spans = scope.scope.name, scope.spans[:]
            key = (packed, name) if spans else len(groups)  # empty ones count towards the limit
            groups.setdefault(key, (resource, name, []))[2].extend(spans)
    return list(groups.values())


def _has_unknown_fields(groups: list[tuple[Any, str | bytes, list[Any]]]) -> bool:
    """Returns whether any resource, span or event has a field that the schema lacks."""
    messages = []
    for resource, _, spans in groups:
        messages.append(resource)
        messages += spans
        messages += [event for span in spans if span.events for event in span.events[:]]
    return any(map(UnknownFieldSet, messages))


class _ValueCache(dict[bytes, Value]):
    """A cache of parsed attribute values. Names and flags repeat, and a hit runs no Python code."""

    def __missing__(self, raw: bytes) -> Value:
        value = _parse(raw)
        if len(raw) <= _MAX_CACHED_VALUE_BYTES:
            if len(self) >= _MAX_CACHED_VALUES:
                self.clear()
            self[raw] = value
        return value


_read = _ValueCache().__getitem__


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


def _read_nested(raw: bytes) -> object:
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
