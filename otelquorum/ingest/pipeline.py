"""An export's way from bytes to a commit."""

import logging
import time

from otelquorum.clock import clock
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.graph.recorder import Recorder
from otelquorum.ingest.lag import Lag
from otelquorum.ingest.matcher import Matcher
from otelquorum.ingest.scan import Harvest, scan
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.otlp.spans import Decoder, Rejections
from otelquorum.policy.model import Policy
from otelquorum.quorum.times import MINUTE, SECOND
from otelquorum.refusals import Refusal, Unavailable
from otelquorum.runs.marks import BLIND, HEARD, MATCHED
from otelquorum.runs.watermarks import progress_of
from otelquorum.runs.writer import Writer
from otelquorum.transport import off_loop_if_large

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_WARNINGS = 10


class Pipeline:
    def __init__(
        self,
        writer: Writer,
        metrics: ProcessMetrics,
        graph: Recorder,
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
            self._writer.note(BLIND, self._blind_at)
        return policy

    async def export(self, body: bytes, decode: Decoder) -> Rejections:
        now, harvest = await self._scan(body, decode)
        if clock.compare(harvest.ends.values()):
            now, harvest = await self._scan(body, decode)
        if harvest.arrivals:
            await self._writer.record(harvest.arrivals)
        if harvest.ends:
            self._writer.note_progress(progress_of(harvest.ends, now))
            self._lag.note(now - min(harvest.ends.values()), now)
        self._graph.add(harvest.seen, now)
        self._note_matches(harvest, now)
        self._metrics.spans_received.inc(harvest.spans)
        if not harvest.problems:
            return Rejections()
        rejections = harvest.rejections()
        self._metrics.spans_rejected.inc(rejections.spans)
        self._warn("rejected %s", rejections.message)
        return rejections

    async def _scan(self, body: bytes, decode: Decoder) -> tuple[int, Harvest]:
        now, harvest, matcher = clock.now(), Harvest(), self._matcher
        harvest.arrivals.policy = self.version
        names, frameworks = self._graph.names, self.frameworks
        await off_loop_if_large(
            len(body), lambda: scan(decode(body), now, matcher, harvest, names, frameworks)
        )
        return now, harvest

    def on_refusal(self, refusal: Refusal) -> None:
        self._metrics.exports_refused.labels(refusal.cause).inc()
        if isinstance(refusal, Unavailable):
            self._writer.disturb()
        self._warn("refused an export: %s", str(refusal))

    def _note_matches(self, harvest: Harvest, now: int) -> None:
        if harvest.spans:
            self._note(HEARD, now, every=10 * SECOND)
        if self._matcher is None and harvest.spans:
            self._blind_at = now
            self._note(BLIND, now, every=SECOND)
        for label in harvest.arrivals.labels():
            self._note(MATCHED + label, now, every=MINUTE)

    def _note(self, mark: str, now: int, every: int) -> None:
        if abs(now - self._noted_at.get(mark, 0)) > every:
            self._noted_at[mark] = now
            self._writer.note(mark, now)

    def _warn(self, template: str, cause: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            log.warning(template, cause)
