"""Run metrics that are stored in the database, so they survive restarts and agree on replicas."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.common.times import SECOND
from otelquorum.quorum.states import BAD_STATES, BRANCH_STATUSES, OPEN_STATES, STATES
from otelquorum.runs.counters import rules
from otelquorum.store.rows import CounterKey, LabelSet

_LabelsByKey = dict[str, dict[str, str]]

_FINAL_STATES = tuple(state for state in STATES if state not in OPEN_STATES)


@dataclass(frozen=True)
class _MetricSpec:
    stored_as: str
    help: str
    labels: tuple[str, ...]
    outcomes: tuple[str, ...]  # the values of the label after `workflow` and `branch`
    family: type[CounterMetricFamily | GaugeMetricFamily] = CounterMetricFamily
    known_from: str = rules.RUNS  # the metric whose series say which ones to start at 0


_METRICS = (
    _MetricSpec(
        rules.FALSE_COMPLETE,
        "Settled runs whose parent claimed success while work that it owed was not covered.",
        ("workflow",),
        ("",),
    ),
    _MetricSpec(
        rules.UNSUPPORTED_CLAIMS,
        "Settled runs that claimed success in any state but complete.",
        ("workflow", "state"),
        BAD_STATES,
    ),
    _MetricSpec(
        rules.VERDICTS,
        "Settled runs that reached a state other than waiting and ready_to_finalize.",
        ("workflow", "state"),
        _FINAL_STATES,
    ),
    _MetricSpec(
        rules.REPAIRED_RUNS,
        "Settled complete runs that first ended with work missing, then did it and ended again.",
        ("workflow",),
        ("",),
    ),
    _MetricSpec(
        rules.UNCOVERED_BRANCHES,
        "Settled runs that ended with this required branch not covered.",
        ("workflow", "branch", "status"),
        tuple(status for status in BRANCH_STATUSES if status != "covered"),
        known_from=rules.UNCOVERED_BRANCHES,
    ),
    _MetricSpec(
        rules.MISSED_RUNS,
        "Settled runs that passed their deadline with no claim, or never started.",
        ("workflow", "reason"),
        rules.MISSED_REASONS,
    ),
    _MetricSpec(
        rules.SHADOW_VERDICTS,
        "Settled runs in shadow mode, which the other counters leave out.",
        ("workflow", "state"),
        _FINAL_STATES,
        known_from=rules.SHADOW_VERDICTS,
    ),
    _MetricSpec(
        rules.BLIND_RUNS,
        "Settled runs whose spans were sampled, had a hole, were withheld or were lost.",
        ("workflow", "cause"),
        rules.BLIND_CAUSES,
    ),
    _MetricSpec(
        rules.UNACKNOWLEDGED_RUNS,
        "Settled bad runs that nobody has acknowledged.",
        ("workflow", "state"),
        BAD_STATES,
        GaugeMetricFamily,
    ),
    _MetricSpec(
        rules.RUNS,
        "Stored runs, by their state now, settled or not.",
        ("workflow", "state"),
        STATES,
        GaugeMetricFamily,
    ),
    _MetricSpec(
        rules.OPEN_RUNS,
        "A service's runs that have no claim, and are not past their deadline.",
        ("service",),
        ("",),
        GaugeMetricFamily,
        known_from=rules.OPEN_RUNS,
    ),
    _MetricSpec(
        rules.FACTS_DROPPED,
        "Facts that were not stored: their service was over a cap, or their run was purged.",
        ("service", "cause"),
        ("open_runs", "receipts", "purged"),
        known_from=rules.OPEN_RUNS,
    ),
)


@dataclass(frozen=True)
class StoredMetrics(Collector):
    """Reports the stored counters as read at one moment."""

    values: dict[CounterKey, int]
    label_sets: dict[str, LabelSet]

    def collect(self) -> Iterator[Metric]:
        known: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        for series in self.values:
            known[series.metric].add((series.workflow, series.branch))
        labels = self._labels({key for key, _ in known[rules.RUNS]})
        for spec in _METRICS:
            yield self._family(spec, sorted(known[spec.known_from]), labels)
        yield self._alarms(labels)

    def _labels(self, keys: set[str]) -> _LabelsByKey:
        """Returns the labels for each counter key. When a workflow has several label sets, all but
        the oldest also get `label_set`, so that a query can sum them without knowing the names."""
        found, workflows = {}, set()
        for key in sorted(keys, key=lambda key: (rules.FIRST_LABEL_SET not in key, key)):
            workflow, labels = self.label_sets.get(key) or (key, {})
            further = {"label_set": _suffix(key, workflow)} if workflow in workflows else {}
            found[key] = {"workflow": workflow, **labels, **further}
            workflows.add(workflow)
        return found

    def _family(
        self, spec: _MetricSpec, known: list[tuple[str, str]], labels: _LabelsByKey
    ) -> Metric:
        """Builds one family. Every series of a known workflow is exported from 0, because
        `increase()` misses a series that first appears at 1."""
        family = spec.family(f"otelquorum_{spec.stored_as}", spec.help, labels=spec.labels)
        for owner, branch in known:
            own = labels.get(owner) if "workflow" in spec.labels else None
            for outcome in spec.outcomes:
                value = self.values.get(CounterKey(spec.stored_as, owner, branch, outcome), 0)
                family.add_metric([label for label in (owner, branch, outcome) if label], value)
                if own:
                    family.samples[-1].labels.update(own)
        return family

    def _alarms(self, labels: _LabelsByKey) -> Metric:
        family = GaugeMetricFamily(
            f"otelquorum_{rules.LAST_ALARM}",
            "When a run last settled with this alarm, and this required branch not covered.",
            labels=("workflow", "alarm", "branch"),
        )
        for (metric, key, branch, alarm), at in self.values.items():
            if metric == rules.LAST_ALARM:
                family.add_metric([key, alarm, *filter(None, [branch])], at / SECOND)
                family.samples[-1].labels.update(labels.get(key, {}))
        return family


def _suffix(key: str, workflow: str) -> str:
    return "plain" if key == workflow else key.rpartition("#")[2]
