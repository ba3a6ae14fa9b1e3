"""Builds the benchmarks' spans, and packs them into OTLP export requests."""

import random
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

Values = Mapping[str, str | int | bool]
_IN_FLIGHT = 50
_STEP = 1000  # nanoseconds between a trace's events


class Ended(NamedTuple):
    service: str
    span: Span
    claim: str | None = None  # the run whose parent it is


@dataclass
class Export:
    body: bytes
    spans: int
    claims: list[str] = field(default_factory=list)


@dataclass
class Workload:
    """Export requests, with the verdicts and edges that the daemon must derive from them."""

    exports: list[Export]
    verdicts: Mapping[str, int]
    edges: Mapping[tuple[str, str], int]
    settings: str = ""

    @property
    def spans(self) -> int:
        return sum(export.spans for export in self.exports)


def pairs(values: Values) -> list[KeyValue]:
    kinds = {str: "string_value", int: "int_value", bool: "bool_value"}
    return [
        KeyValue(key=key, value=AnyValue(**{kinds[type(value)]: value}))  # type: ignore[arg-type]
        for key, value in values.items()
    ]


def template(name: str, kind: "Span.SpanKind.ValueType", values: Values) -> Span:
    return Span(name=name, kind=kind, attributes=pairs(values))


class Trace:
    def __init__(self, chance: random.Random) -> None:
        self._chance, self._id = chance, chance.randbytes(16)
        self._clock = count(time.time_ns(), _STEP)

    def start(self, like: Span, parent: Span | None) -> Span:
        span = Span()
        span.CopyFrom(like)
        span.trace_id, span.span_id = self._id, self._chance.randbytes(8)
        span.parent_span_id = parent.span_id if parent else b""
        span.start_time_unix_nano = next(self._clock)
        return span

    def end(self, service: str, span: Span, claim: str | None = None) -> Ended:
        span.end_time_unix_nano = next(self._clock)
        return Ended(service, span, claim)


def interleaved(
    traces: Iterator[Iterator[Ended]], chance: random.Random, in_flight: int = _IN_FLIGHT
) -> Iterator[Ended]:
    active = list(islice(traces, in_flight))
    while active:
        index = chance.randrange(len(active))
        if (ended := next(active[index], None)) is not None:
            yield ended
        else:
            active[index : index + 1] = islice(traces, 1)


def batched(spans: Iterable[Ended], size: int) -> Iterator[Export]:
    unsent = iter(spans)
    while batch := list(islice(unsent, size)):
        request = ExportTraceServiceRequest()
        for service in sorted({each.service for each in batch}):
            resource = request.resource_spans.add()
            resource.resource.attributes.extend(pairs({"service.name": service}))
            resource.scope_spans.add().spans.extend(e.span for e in batch if e.service == service)
        claims = [each.claim for each in batch if each.claim]
        yield Export(request.SerializeToString(), len(batch), claims)
