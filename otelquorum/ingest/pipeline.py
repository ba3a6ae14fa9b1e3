"""An export's way from bytes to a commit."""

import logging
import time

from otelquorum.common.clock import clock
from otelquorum.common.errors import RequestError, Unavailable
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.ingest.extract import ExtractResult, extract
from otelquorum.ingest.lag import Lag
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.otlp.request_body import off_loop_if_large
from otelquorum.otlp.spans import Decoder, Rejections
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.runs.delivery.watermarks import progress_of
from otelquorum.runs.writer import Writer
from otelquorum.store.marks import LAST_MATCH, LAST_SPAN, LAST_SPAN_WITHOUT_POLICY

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_WARNINGS = 10


class IngestPipeline:
    def __init__(
        self,
        writer: Writer,
        metrics: ProcessMetrics,
        graph: Aggregator,
        frameworks: FrameworkTable,
    ) -> None:
        self._writer, self._metrics, self._graph = writer, metrics, graph
        self._lag = Lag()
        metrics.ingest_lag.set_function(lambda: self._lag.worst_seconds(clock.now()))
        self._quiet_until = 0.0
        self.version = 0  # of the policy
        self._matcher: Matcher | None = None
        self.frameworks = frameworks
        self._noted_at: dict[str, int] = {}
        self._blind_at = 0

    async def adopt(self, policy: Policy | None) -> Policy:
        """With no `policy`, it follows the newest that any replica has adopted."""
        self.version, policy, in_use = await self._writer.adopt(policy)
        self._matcher = Matcher(in_use) if in_use else None
        if self._blind_at:
            self._writer.set_mark(LAST_SPAN_WITHOUT_POLICY, self._blind_at)
        return policy

    async def export(self, body: bytes, decode: Decoder) -> Rejections:
        now, extracted = await self._scan(body, decode)
        if clock.compare(extracted.ends.values()):
            now, extracted = await self._scan(body, decode)
        if extracted.batch:
            await self._writer.record(extracted.batch)
        if extracted.ends:
            self._writer.note_progress(progress_of(extracted.ends, now))
            self._lag.note(now - min(extracted.ends.values()), now)
        self._graph.add(extracted.seen, now)
        self._note_matches(extracted, now)
        self._metrics.spans_received.inc(extracted.spans)
        if not extracted.problems:
            return Rejections()
        rejections = extracted.rejections()
        self._metrics.spans_rejected.inc(rejections.spans)
        self._warn("rejected %s", rejections.message)
        return rejections

    async def _scan(self, body: bytes, decode: Decoder) -> tuple[int, ExtractResult]:
        now, extracted, matcher = clock.now(), ExtractResult(), self._matcher
        extracted.batch.policy = self.version
        names, frameworks = self._graph.names, self.frameworks
        await off_loop_if_large(
            len(body), lambda: extract(decode(body), now, matcher, extracted, names, frameworks)
        )
        return now, extracted

    def on_refusal(self, refusal: RequestError) -> None:
        self._metrics.exports_refused.labels(refusal.cause).inc()
        if isinstance(refusal, Unavailable):
            self._writer.note_disruption()
        self._warn("refused an export: %s", str(refusal))

    def _note_matches(self, extracted: ExtractResult, now: int) -> None:
        if extracted.spans:
            self._note(LAST_SPAN, now, every=10 * SECOND)
        if self._matcher is None and extracted.spans:
            self._blind_at = now
            self._note(LAST_SPAN_WITHOUT_POLICY, now, every=SECOND)
        for rule_id in extracted.batch.rule_ids():
            self._note(LAST_MATCH + rule_id, now, every=MINUTE)

    def _note(self, mark: str, now: int, every: int) -> None:
        if abs(now - self._noted_at.get(mark, 0)) > every:
            self._noted_at[mark] = now
            self._writer.set_mark(mark, now)

    def _warn(self, template: str, cause: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            log.warning(template, cause)
