"""Sends fact spans straight to the daemon.

The stock OTLP exporter would add the headers of OTEL_EXPORTER_OTLP_*, which are another backend's
secrets, and would hide why an export failed.
"""

import logging
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otelquorum.client import Client, DaemonError

log = logging.getLogger("otelquorum")

_PERMANENT_ERRORS = (400, 413)


class DaemonExporter(SpanExporter):
    """An OTLP/HTTP exporter that raises the cause of each failure."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        body = encode_spans(spans).SerializeToString()
        response = self._client.send("POST", "/v1/traces", body, "application/x-protobuf")
        answer = f"{self._client.address} answered with HTTP {response.status}"
        if response.status in _PERMANENT_ERRORS and len(spans) == 1:
            raise SpanRefused(answer)
        if response.status == 401:
            raise DaemonError(f"{answer}: set its token in OTELQUORUM_TOKEN")
        if response.status == 403:
            raise DaemonError(f"{answer}: OTELQUORUM_TOKEN needs the scope 'ingest'")
        if response.status != 200:
            raise DaemonError(answer)
        try:
            rejected = ExportTraceServiceResponse.FromString(response.data).partial_success
        except DecodeError:
            raise DaemonError(f"{answer}, but not in OTLP: check OTELQUORUM_URL") from None
        if rejected.rejected_spans:
            log.warning("the daemon rejected facts: %r", rejected.error_message)
        return SpanExportResult.SUCCESS


class SpanRefused(DaemonError):
    """The daemon refused a single span permanently, so a retry cannot help."""
