"""Handles OTLP exports: decodes them, extracts their data, and commits before the replies."""

import logging
import time
from collections.abc import Sequence
from functools import partial

from otelquorum.common.clock import clock
from otelquorum.common.errors import RequestError, Unavailable
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.ingest.coalescer import MAX_EXPORT_BYTES, Coalescer
from otelquorum.ingest.extract import ExportResult, ExtractResult, extract
from otelquorum.ingest.lag import Lag
from otelquorum.ingest.models import ModelJoiner
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.otlp.columns import Decoder
from otelquorum.otlp.request_body import off_loop_if_large
from otelquorum.otlp.spans import Rejections
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.chunk import SpanListener
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.runs.delivery.watermarks import progress_of
from otelquorum.runs.writer import Writer
from otelquorum.store.marks import LAST_MATCH, LAST_SPAN, LAST_SPAN_WITHOUT_POLICY

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_WARNINGS = 10


class IngestPipeline:
    """The export handler that both OTLP receivers call."""

    def __init__(
        self,
        writer: Writer,
        metrics: ProcessMetrics,
        graph: Aggregator,
        frameworks: FrameworkTable,
        listeners: Sequence[SpanListener] = (),
    ) -> None:
        self._writer, self._metrics, self._graph = writer, metrics, graph
        self._listeners = listeners
        self._lag = Lag()
        self._coalescers: dict[Decoder, Coalescer] = {}
        self._models = ModelJoiner()
        metrics.ingest_lag.set_function(lambda: self._lag.worst_seconds(clock.now()))
        self._next_warning_at = 0.0
        self.version = 0  # of the policy
        self._matcher: Matcher | None = None
        self.frameworks = frameworks
        self._marked_at: dict[str, int] = {}
        self._last_span_without_policy = 0

    async def adopt(self, policy: Policy | None) -> Policy:
        """Switches to `policy`, or with None to the newest version that any replica has stored."""
        self.version, policy, in_use = await self._writer.adopt(policy)
        self._matcher = Matcher(in_use) if in_use else None
        if self._last_span_without_policy:
            self._writer.set_mark(LAST_SPAN_WITHOUT_POLICY, self._last_span_without_policy)
        return policy

    async def export(self, body: bytes, decode: Decoder) -> Rejections:
        if len(body) <= MAX_EXPORT_BYTES:
            if decode not in self._coalescers:
                self._coalescers[decode] = Coalescer(partial(self._handle, decode))
            return await self._coalescers[decode].export(body)
        bodies = [body]
        del body
        [rejections] = await self._handle(decode, bodies)
        return rejections

    async def _handle(self, decode: Decoder, bodies: list[bytes]) -> list[Rejections]:
        """Empties `bodies` once they are decoded, so that a large one can be freed."""
        now, extracted = await self._extract(bodies, decode)
        if clock.confirm_step(extracted.ends):
            now, extracted = await self._extract(bodies, decode)
        count = len(bodies)
        bodies.clear()
        with_models = self._models.join(extracted.model_calls, extracted.batch, now)
        try:
            if extracted.batch:
                await self._writer.record(extracted.batch)
        except BaseException:
            self._models.report_again(with_models)
            raise
        self._graph.add(extracted.seen, now)
        self._update_marks(extracted, now)
        self._metrics.spans_received.inc(extracted.spans)
        return [self._finish(extracted.exports[number], now) for number in range(count)]

    async def _extract(self, bodies: Sequence[bytes], decode: Decoder) -> tuple[int, ExtractResult]:
        now, extracted, matcher = clock.now(), ExtractResult(), self._matcher
        extracted.batch.policy = self.version
        given = now, matcher, extracted, self._graph.names, self.frameworks
        on_chunk = [listener.add for listener in self._listeners]
        try:
            await off_loop_if_large(
                max(map(len, bodies)), lambda: extract(decode(*bodies), *given, on_chunk)
            )
        finally:
            for listener in self._listeners:
                listener.end_export(sum(map(len, bodies)))
        return now, extracted

    def _finish(self, export: ExportResult, now: int) -> Rejections:
        if export.ends:
            self._writer.note_progress(progress_of(export.ends, now))
            self._lag.record(now - min(export.ends.values()), now)
        if (rejections := export.rejections()).spans:
            self._metrics.spans_rejected.inc(rejections.spans)
            self._warn("rejected %s", rejections.message)
        return rejections

    def on_refusal(self, refusal: RequestError) -> None:
        self._metrics.exports_refused.labels(refusal.cause).inc()
        if isinstance(refusal, Unavailable):
            self._writer.note_disruption()
        self._warn("refused an export: %s", str(refusal))

    def _update_marks(self, extracted: ExtractResult, now: int) -> None:
        if extracted.spans:
            self._set_mark_throttled(LAST_SPAN, now, every=10 * SECOND)
        if self._matcher is None and extracted.spans:
            self._last_span_without_policy = now
            self._set_mark_throttled(LAST_SPAN_WITHOUT_POLICY, now, every=SECOND)
        for rule_id in extracted.rule_ids:
            self._set_mark_throttled(LAST_MATCH + rule_id, now, every=MINUTE)

    def _set_mark_throttled(self, mark: str, now: int, every: int) -> None:
        if abs(now - self._marked_at.get(mark, 0)) > every:
            self._marked_at[mark] = now
            self._writer.set_mark(mark, now)

    def _warn(self, template: str, cause: str) -> None:
        if (now := time.monotonic()) >= self._next_warning_at:
            self._next_warning_at = now + _SECONDS_BETWEEN_WARNINGS
            log.warning(template, cause)
