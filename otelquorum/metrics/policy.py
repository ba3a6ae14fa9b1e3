"""The metrics that say whether the policy works."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.runs.policy_status import PolicyStatus


class PolicyMetrics(Collector):
    def __init__(self, status: PolicyStatus, marks: dict[str, int] | None) -> None:
        self._status, self._marks = status, marks

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "otelquorum_policy_ok",
            "0 while the settings file is bad, so that an earlier policy is in force.",
            self._status.error is None,
        )
        if self._marks is None:
            return
        unmatched = GaugeMetricFamily(
            "otelquorum_policy_unmatched",
            "1 if no span has ever matched this branch or, as (parent), the workflow's parent.",
            labels=("workflow", "branch"),
        )
        for workflow, branch, matched_at in self._status.entries(self._marks):
            unmatched.add_metric([workflow, branch or "(parent)"], matched_at is None)
        yield unmatched
