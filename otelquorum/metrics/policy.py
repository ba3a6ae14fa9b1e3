"""Metrics that show whether the policy loaded, and whether its entries match any span."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.policy.state.status import PolicyStatus


class PolicyMetrics(Collector):
    """Reports the policy's status. `marks` holds the stored times at which each rule last
    matched a span, and is None while the database is down."""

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
        never: defaultdict[tuple[str, str], bool] = defaultdict(bool)
        for workflow, branch, matched_at in self._status.entries(self._marks):
            never[workflow, branch or "(parent)"] |= matched_at is None  # scopes may share a name
        labels = {workflow.name: workflow.labels for workflow in self._status.policy.workflows}
        for series, value in never.items():
            unmatched.add_metric(series, value)
            unmatched.samples[-1].labels.update(labels[series[0]])
        yield unmatched
