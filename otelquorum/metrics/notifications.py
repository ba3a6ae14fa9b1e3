"""Metrics of the notification queue, for the webhook and for each destination under `notify`."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.common.clock import clock
from otelquorum.common.times import SECOND
from otelquorum.store.notifications import Backlog
from otelquorum.store.rows import WEBHOOK
from otelquorum.store.snapshot import Snapshot


class NotificationMetrics(Collector):
    """Reports how many notifications wait, and for how long."""

    def __init__(self, destinations: Sequence[str], snapshot: Snapshot) -> None:
        self._destinations = destinations
        self._backlogs, self._now = snapshot.notifications.backlogs(), clock.now()

    def collect(self) -> Iterator[Metric]:
        count, age = self._backlog(WEBHOOK)
        yield GaugeMetricFamily(
            "otelquorum_webhook_pending", "Notifications not yet delivered to the webhook.", count
        )
        yield GaugeMetricFamily(
            "otelquorum_webhook_oldest_pending_seconds",
            "The age of the oldest notification not yet delivered to the webhook.",
            age,
        )
        pending = GaugeMetricFamily(
            "otelquorum_notify_pending",
            "Notifications not yet delivered to this destination.",
            labels=["destination"],
        )
        oldest = GaugeMetricFamily(
            "otelquorum_notify_oldest_pending_seconds",
            "The age of the oldest notification not yet delivered to this destination.",
            labels=["destination"],
        )
        for name in self._destinations:
            count, age = self._backlog(name)
            pending.add_metric([name], count)
            oldest.add_metric([name], age)
        yield from (pending, oldest)

    def _backlog(self, destination: str) -> tuple[int, float]:
        count, oldest = self._backlogs.get(destination, Backlog())
        return count, max(0, self._now - (oldest or self._now)) / SECOND
