"""The metrics that live in the database: the same after a restart, and on every replica."""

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

_ENDINGS = tuple(state for state in STATES if state not in OPEN_STATES)


@dataclass(frozen=True)
class _Declared:
    stored_as: str
    help: str
    labels: tuple[str, ...]
    outcomes: tuple[str, ...]  # the values of the label after `workflow` and `branch`
    family: type[CounterMetricFamily | GaugeMetricFamily] = CounterMetricFamily
    known_from: str = rules.RUNS  # a series of this metric starts the workflow's at 0


_METRICS = (
    _Declared(
        rules.FALSE_COMPLETE,
        "Settled runs whose parent claimed success while work that it owed was not covered.",
        ("workflow",),
        ("",),
    ),
    _Declared(
        rules.UNSUPPORTED_CLAIMS,
        "Settled runs that claimed success in any state but complete.",
        ("workflow", "state"),
        BAD_STATES,
    ),
    _Declared(
        rules.VERDICTS,
        "Settled runs that reached a state other than waiting and ready_to_finalize.",
        ("workflow", "state"),
        _ENDINGS,
    ),
    _Declared(
        rules.UNCOVERED_BRANCHES,
        "Settled runs that ended with this required branch not covered.",
        ("workflow", "branch", "status"),
        tuple(status for status in BRANCH_STATUSES if status != "covered"),
        known_from=rules.UNCOVERED_BRANCHES,
    ),
    _Declared(
        rules.MISSED_RUNS,
        "Settled runs that passed their deadline with no claim, or never started.",
        ("workflow", "reason"),
        rules.MISSED_REASONS,
    ),
    _Declared(
        rules.SHADOW_VERDICTS,
        "Settled runs in shadow mode, which the other counters leave out.",
        ("workflow", "state"),
        _ENDINGS,
        known_from=rules.SHADOW_VERDICTS,
    ),
    _Declared(
        rules.BLIND_RUNS,
        "Settled runs whose spans were sampled, had a hole, or were lost in a restore.",
        ("workflow", "cause"),
        rules.BLIND_CAUSES,
    ),
    _Declared(
        rules.UNACKNOWLEDGED_RUNS,
        "Settled bad runs that nobody has acknowledged.",
        ("workflow", "state"),
        BAD_STATES,
        GaugeMetricFamily,
    ),
    _Declared(
        rules.RUNS,
        "Stored runs, by their state now, settled or not.",
        ("workflow", "state"),
        STATES,
        GaugeMetricFamily,
    ),
    _Declared(
        rules.OPEN_RUNS,
        "A service's runs that have no claim, and are not past their deadline.",
        ("service",),
        ("",),
        GaugeMetricFamily,
        known_from=rules.OPEN_RUNS,
    ),
    _Declared(
        rules.FACTS_DROPPED,
        "Facts that were not stored: their service was over a cap, or their run was purged.",
        ("service", "cause"),
        ("open_runs", "receipts", "purged"),
        known_from=rules.OPEN_RUNS,
    ),
)


@dataclass(frozen=True)
class StoredMetrics(Collector):
    """One reading of the counters."""

    values: dict[CounterKey, int]
    label_sets: dict[str, LabelSet]

    def collect(self) -> Iterator[Metric]:
        known: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        for series in self.values:
            known[series.metric].add((series.workflow, series.branch))
        labels = self._labels({key for key, _ in known[rules.RUNS]})
        for declared in _METRICS:
            yield self._family(declared, sorted(known[declared.known_from]), labels)
        yield self._alarms(labels)

    def _labels(self, keys: set[str]) -> _LabelsByKey:
        """A workflow's further sets of labels get `label_set` too, so that a query can add them up
        without knowing their names."""
        found, workflows = {}, set()
        for key in sorted(keys):
            workflow, labels = self.label_sets.get(key) or (key, {})
            further = {"label_set": key.rpartition("#")[2]} if workflow in workflows else {}
            found[key] = {"workflow": workflow, **labels, **further}
            workflows.add(workflow)
        return found

    def _family(
        self, declared: _Declared, known: list[tuple[str, str]], labels: _LabelsByKey
    ) -> Metric:
        """Every series of a known workflow is there from 0: `increase()` misses one born at 1."""
        family = declared.family(
            f"otelquorum_{declared.stored_as}", declared.help, labels=declared.labels
        )
        for owner, branch in known:
            own = labels.get(owner) if "workflow" in declared.labels else None
            for outcome in declared.outcomes:
                value = self.values.get(CounterKey(declared.stored_as, owner, branch, outcome), 0)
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
