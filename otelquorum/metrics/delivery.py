"""Metrics that show whether spans arrive and runs get judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.common.times import SECOND
from otelquorum.store.marks import LAST_SPAN
from otelquorum.store.rows import Due


@dataclass(frozen=True)
class DeliveryMetrics(Collector):
    """Reports the database's watermarks and backlogs at one moment."""

    marks: dict[str, int]
    due: Due
    set_aside: int
    now: int

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "otelquorum_last_span_timestamp_seconds",
            "When any replica last acknowledged a span, to within 10 s.",
            self.marks[LAST_SPAN] / SECOND if LAST_SPAN in self.marks else None,
        )
        yield GaugeMetricFamily(
            "otelquorum_clock_seconds",
            "The current time on this daemon's clock.",
            self.now / SECOND,
        )
        oldest = min(filter(None, (self.now, self.due.inbox, self.due.derivation, self.due.review)))
        yield GaugeMetricFamily(
            "otelquorum_judging_delay_seconds",
            "How long the oldest work on a run has been due.",
            (self.now - oldest) / SECOND,
        )
        yield GaugeMetricFamily(
            "otelquorum_set_aside", "Parts of exports that could not be judged.", self.set_aside
        )
