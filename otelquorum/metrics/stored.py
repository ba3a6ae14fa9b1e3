"""The metrics that live in the database: the same after a restart, and on every replica."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.quorum.states import BAD_STATES, BRANCH_STATUSES, OPEN_STATES, STATES
from otelquorum.runs import counting
from otelquorum.store.rows import Series

WorkflowLabels = dict[str, dict[str, str]]

_ENDINGS = tuple(state for state in STATES if state not in OPEN_STATES)


@dataclass(frozen=True)
class _Declared:
    stored_as: str
    help: str
    labels: tuple[str, ...]
    outcomes: tuple[str, ...]  # the values of the label after `workflow` and `branch`
    family: type[CounterMetricFamily | GaugeMetricFamily] = CounterMetricFamily
    known_from: str = counting.RUNS  # a series of this metric starts the workflow's at 0


_METRICS = (
    _Declared(
        counting.FALSE_COMPLETE,
        "Settled runs whose parent claimed success while work that it owed was not covered.",
        ("workflow",),
        ("",),
    ),
    _Declared(
        counting.UNSUPPORTED_CLAIMS,
        "Settled runs that claimed success in any state but complete.",
        ("workflow", "state"),
        BAD_STATES,
    ),
    _Declared(
        counting.VERDICTS,
        "Settled runs that reached a state other than waiting and ready_to_finalize.",
        ("workflow", "state"),
        _ENDINGS,
    ),
    _Declared(
        counting.UNCOVERED_BRANCHES,
        "Settled runs that ended with this required branch not covered.",
        ("workflow", "branch", "status"),
        tuple(status for status in BRANCH_STATUSES if status != "covered"),
        known_from=counting.UNCOVERED_BRANCHES,
    ),
    _Declared(
        counting.MISSED_RUNS,
        "Settled runs that passed their deadline with no claim, or never started.",
        ("workflow", "reason"),
        counting.MISSED_REASONS,
    ),
    _Declared(
        counting.SHADOW_VERDICTS,
        "Settled runs in shadow mode, which the other counters leave out.",
        ("workflow", "state"),
        _ENDINGS,
        known_from=counting.SHADOW_VERDICTS,
    ),
    _Declared(
        counting.UNACKNOWLEDGED_RUNS,
        "Settled bad runs that nobody has acknowledged.",
        ("workflow", "state"),
        BAD_STATES,
        GaugeMetricFamily,
    ),
    _Declared(
        counting.RUNS,
        "Stored runs, by their state now, settled or not.",
        ("workflow", "state"),
        STATES,
        GaugeMetricFamily,
    ),
)


class StoredMetrics(Collector):
    """One reading of the counters. With none, it leaves them out: zeros would read as a reset,
    and the return to the true values as new events."""

    def __init__(self, values: dict[Series, int] | None, labels: WorkflowLabels) -> None:
        self._values, self._labels = values, labels

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "otelquorum_database_up",
            "1 if this scrape could read the database.",
            self._values is not None,
        )
        if self._values is not None:
            for declared in _METRICS:
                yield _family(declared, self._values, self._labels)


def _family(declared: _Declared, values: dict[Series, int], labels: WorkflowLabels) -> Metric:
    """Every series of a known workflow is there from 0: `increase()` misses one born at 1."""
    family = declared.family(
        f"otelquorum_{declared.stored_as}", declared.help, labels=declared.labels
    )
    for workflow, branch in sorted({s[1:3] for s in values if s.metric == declared.known_from}):
        for outcome in declared.outcomes:
            value = values.get(Series(declared.stored_as, workflow, branch, outcome), 0)
            family.add_metric([label for label in (workflow, branch, outcome) if label], value)
            family.samples[-1].labels.update(labels.get(workflow, {}))
    return family
