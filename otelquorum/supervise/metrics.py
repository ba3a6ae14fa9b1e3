"""The supervisor's metric. A task that never started has no run, so the run metrics miss it."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.store.snapshot import Snapshot


class TaskMetrics(Collector):
    """Counts the tasks that wait for a person."""

    def __init__(self, stored: Snapshot) -> None:
        self._stuck = stored.tasks.count(["needs_person"])

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "otelquorum_tasks_needing_person",
            "The supervisor's tasks that wait for a person's decision.",
            self._stuck,
        )
