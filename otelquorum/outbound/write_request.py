"""Encodes samples as Prometheus remote write 1.0 requests (snappy-compressed protobuf)."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import cramjam
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from prometheus_client.core import Metric

Labels = tuple[tuple[str, str], ...]

STALE: float = struct.unpack(">d", bytes.fromhex("7ff0000000000002"))[0]  # the stale marker
_SAMPLES_PER_REQUEST = 2000
_Field = FieldDescriptorProto
# Each message's fields, numbered from 1. A type given by name is a repeated message.
_MESSAGES: dict[str, dict[str, Any]] = {
    "WriteRequest": {"timeseries": "TimeSeries"},
    "TimeSeries": {"labels": "Label", "samples": "Sample"},
    "Label": {"name": _Field.TYPE_STRING, "value": _Field.TYPE_STRING},
    "Sample": {"value": _Field.TYPE_DOUBLE, "timestamp": _Field.TYPE_INT64},
}


def _request_class() -> Any:
    file = FileDescriptorProto(name="remote.proto", package="prometheus", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, kind) in enumerate(fields.items(), 1):
            if isinstance(kind, str):
                message.field.add(name=name, number=number, type_name=kind, label="LABEL_REPEATED")
            else:
                message.field.add(name=name, number=number, type=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("prometheus.WriteRequest"))


WriteRequest = _request_class()


def samples_of(families: Iterable[Metric], common: Mapping[str, str]) -> dict[Labels, float]:
    """Flattens metric families into one value per series, adding the `common` labels."""
    samples = {}
    for family in families:
        for sample in family.samples:
            labels = {**sample.labels, **common, "__name__": sample.name}
            samples[tuple(sorted(pair for pair in labels.items() if pair[1]))] = sample.value
    return samples


def bodies(samples: Mapping[Labels, float], milliseconds: int) -> list[bytes]:
    """Returns the request bodies for these samples, all with the same timestamp."""
    pairs, made = list(samples.items()), []
    for first in range(0, len(pairs), _SAMPLES_PER_REQUEST):
        request = WriteRequest()
        for labels, value in pairs[first : first + _SAMPLES_PER_REQUEST]:
            series = request.timeseries.add()
            for name, text in labels:
                series.labels.add(name=name, value=text)
            series.samples.add(value=value, timestamp=milliseconds)
        made.append(bytes(cramjam.snappy.compress_raw(request.SerializeToString())))
    return made
