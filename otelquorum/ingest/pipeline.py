"""An export's way from bytes to a commit."""

import logging
import time

from otelquorum.ingest.scan import scan
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.otlp.spans import Decoder, Rejections
from otelquorum.refusals import Refusal, Unavailable
from otelquorum.runs.writer import Writer
from otelquorum.transport import off_loop_if_large

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_WARNINGS = 10


class Pipeline:
    def __init__(self, writer: Writer, metrics: ProcessMetrics) -> None:
        self._writer, self._metrics = writer, metrics
        self._quiet_until = 0.0

    async def export(self, body: bytes, decode: Decoder) -> Rejections:
        received_at = time.time_ns()
        harvest = await off_loop_if_large(len(body), lambda: scan(decode(body), received_at))
        if harvest.arrivals:
            await self._writer.record(harvest.arrivals)
        self._metrics.spans_received.inc(harvest.spans)
        if not harvest.problems:
            return Rejections()
        rejections = harvest.rejections()
        self._metrics.spans_rejected.inc(rejections.spans)
        self._warn("rejected %s", rejections.message)
        return rejections

    def on_refusal(self, refusal: Refusal) -> None:
        self._metrics.exports_refused.labels(refusal.cause).inc()
        if isinstance(refusal, Unavailable):
            self._writer.disturb()
        self._warn("refused an export: %s", str(refusal))

    def _warn(self, template: str, cause: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            log.warning(template, cause)
