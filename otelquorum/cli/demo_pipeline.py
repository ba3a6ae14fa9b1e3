"""A pipeline for the demo whose second stage stopped a minute ago, as back-dated SDK spans."""

import time

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, Span, SpanKind, set_span_in_context

from otelquorum.common.times import MILLISECOND, SECOND

_SECONDS, _STOPPED_FOR = 400, 60
_DATABASE = {"db.system.name": "mongodb", "db.namespace": "telemetry"}


def _queue(name: str) -> dict[str, str]:
    return {"messaging.system": "mqtt", "messaging.destination.name": name}


class StalledPipeline:
    """gateway -> telemetry.raw -> normalizer -> telemetry.clean -> store -> MongoDB"""

    def __init__(self) -> None:
        self._kept, self._tracers = InMemorySpanExporter(), {}
        for service in ("gateway", "normalizer", "store"):
            provider = TracerProvider(resource=Resource({"service.name": service}))
            provider.add_span_processor(SimpleSpanProcessor(self._kept))
            self._tracers[service] = provider.get_tracer("demo")
        now = time.time_ns()
        self._at, self._stopped_at = now - _SECONDS * SECOND, now - _STOPPED_FOR * SECOND

    def new_spans(self) -> tuple[ReadableSpan, ...]:
        """Those of one message a second, since the last call."""
        self._kept.clear()
        step = self._step
        while self._at < time.time_ns() - SECOND:
            last = step("gateway", SpanKind.PRODUCER, _queue("telemetry.raw"), None)
            if self._at < self._stopped_at:
                last = step("normalizer", SpanKind.CONSUMER, _queue("telemetry.raw"), last)
                last = step("normalizer", SpanKind.PRODUCER, _queue("telemetry.clean"), last)
                last = step("store", SpanKind.CONSUMER, _queue("telemetry.clean"), last)
                step("store", SpanKind.CLIENT, _DATABASE, last)
            self._at += SECOND
        return self._kept.get_finished_spans()

    def _step(
        self, service: str, kind: SpanKind, attributes: dict[str, str], after: Span | None
    ) -> Span:
        is_linked = kind == SpanKind.CONSUMER and after
        span = self._tracers[service].start_span(
            kind.name.lower(),
            set_span_in_context(after) if after and not is_linked else None,
            kind,
            attributes,
            links=[Link(after.get_span_context())] if after and is_linked else None,
            start_time=self._at,
        )
        span.end(self._at + 5 * MILLISECOND)
        return span
