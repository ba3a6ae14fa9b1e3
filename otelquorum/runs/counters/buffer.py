"""Buffers one transaction's changes to the stored metrics, and writes them together."""

from collections import Counter, defaultdict
from itertools import islice

from otelquorum.quorum.context import RunContext
from otelquorum.runs.counters import rules
from otelquorum.store.facets import FacetKey, Outcome, facets_of
from otelquorum.store.rows import UNKNOWN_WORKFLOW, CounterKey, RunRow
from otelquorum.store.run_counts import PERIOD, PeriodKey
from otelquorum.store.transaction import Transaction

_MAX_GAPS_PER_RUN = 200
# A run's workflow, its key in the counters, its state, its period, and whether it needs a person.
_GaugeKey = tuple[str | None, str, str, int, bool]
# A run's workflow, its period, its context, whether it was repaired, and its outcome.
_ContextKey = tuple[str | None, int, RunContext, bool, Outcome]


class CounterBuffer:
    """Pending counter changes. Its reads include those that are not written yet."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._stored: dict[tuple[str, str], int] = {}
        self._branches: dict[tuple[str, str], set[str]] = {}
        self._totals: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._amounts: Counter[CounterKey] = Counter()
        self._timestamps: dict[CounterKey, int] = {}
        self._gauges: defaultdict[_GaugeKey, int] = defaultdict(int)
        self._period_counts: Counter[PeriodKey] = Counter()
        self._contexts: defaultdict[_ContextKey, int] = defaultdict(int)

    def total(self, metric: str, service: str) -> int:
        """Returns a service's total. It takes no lock, so each replica may pass a cap by one
        commit."""
        key = metric, service
        if key not in self._stored:
            self._stored[key] = self._transaction.counters.value(CounterKey(*key))
        return self._stored[key] + self._totals.get(key, 0)

    def add_to_total(self, metric: str, service: str, amount: int) -> None:
        self._totals[metric, service] += amount

    def has(self, metric: str, owner: str) -> bool:
        return bool(self.branches(metric, owner))

    def branches(self, metric: str, workflow: str) -> set[str]:
        key = metric, workflow
        if key not in self._branches:
            self._branches[key] = self._transaction.counters.branch_labels(*key)
        return self._branches[key]

    def add(self, series: CounterKey, amount: int) -> None:
        self._amounts[series] += amount

    def set_time(self, series: CounterKey, at: int) -> None:
        self._timestamps[series] = at

    def move(self, run: RunRow, by: int) -> None:
        """Adds a run to the gauges (`by` is 1), or removes it from them (-1)."""
        verdict, period = run.verdict, run.created_at // PERIOD
        is_bad = run.settled and verdict.alarming
        needs_person = is_bad and run.needs_person
        self._gauges[
            verdict.workflow, rules.workflow_label(run), verdict.state, period, needs_person
        ] += by
        outcome = rules.breakdown_outcome(run)
        self._contexts[verdict.workflow, period, verdict.context, verdict.repaired, outcome] += by
        if run.open_facts and run.service:
            self._totals[rules.OPEN_RUNS, run.service] += by
            self._totals[rules.OPEN_FACTS, run.service] += by * run.open_facts
        if is_bad:
            name = verdict.workflow or UNKNOWN_WORKFLOW
            for gap in islice(verdict.required_gaps, _MAX_GAPS_PER_RUN):
                self._period_counts[period * PERIOD, name, gap.id, gap.status] += by

    def write(self) -> None:
        amounts, period_counts = self._amounts, self._period_counts
        amounts.update({CounterKey(*key): amount for key, amount in self._totals.items()})
        for (workflow, label, state, period, needs_person), amount in self._gauges.items():
            if amount:
                amounts[CounterKey(rules.RUNS, label, "", state)] += amount
                if needs_person:
                    amounts[CounterKey(rules.UNACKNOWLEDGED_RUNS, label, "", state)] += amount
                period_counts[period * PERIOD, workflow or UNKNOWN_WORKFLOW, "", state] += amount
        self._transaction.counters.add(amounts)
        self._transaction.counters.set_times(self._timestamps)
        self._transaction.run_counts.add(period_counts)
        self._transaction.facet_counts.add(self._facet_counts())

    def _facet_counts(self) -> Counter[FacetKey]:
        counts: Counter[FacetKey] = Counter()
        for (workflow, period, context, is_repaired, outcome), amount in self._contexts.items():
            for kind, name in facets_of(context, is_repaired) if amount else ():
                key = FacetKey(workflow or UNKNOWN_WORKFLOW, kind, period * PERIOD, name, outcome)
                counts[key] += amount
        return counts
