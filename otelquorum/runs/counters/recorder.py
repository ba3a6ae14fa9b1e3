"""Records runs in the stored metrics: chooses each run's series, and increments its counters."""

from functools import lru_cache
from operator import attrgetter

from otelquorum.quorum.facts import Fact
from otelquorum.quorum.manifest import Manifest
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.runs.counters.cardinality import SeriesLimiter
from otelquorum.runs.counters.rules import (
    LAST_ALARM,
    RUNS,
    counted_for,
    newly_counted,
    to_store,
    workflow_label,
)
from otelquorum.store.rows import CounterKey, LabelSet, RunRow
from otelquorum.store.transaction import Transaction

_IS_DERIVED = attrgetter("derived")
_counter_key = lru_cache(4096)(CounterKey)


class CounterRecorder:
    """Updates the stored metrics for the runs of one transaction."""

    def __init__(self, transaction: Transaction, limiter: SeriesLimiter, now: int) -> None:
        self._transaction, self._limiter, self._now = transaction, limiter, now
        self._label_sets: dict[str, LabelSet] = {}
        self.buffer = CounterBuffer(transaction)

    def service_label(self, service: str) -> str:
        return service and self._limiter.service(service, self.buffer)

    def initialize(self, manifest: Manifest) -> None:
        """Starts the series of a policy's workflow at 0, before its first run."""
        self.buffer.add(CounterKey(RUNS, manifest.workflow, "", "waiting"), 0)
        self._limiter.initialize(manifest.workflow, manifest.branches, "", self.buffer)
        self._label_sets[manifest.workflow] = LabelSet(manifest.workflow, manifest.labels)
        self._limiter.forget_label_sets(manifest.workflow)

    def assign_series(self, run: RunRow, before: RunRow | None, facts: list[Fact]) -> None:
        verdict = run.verdict
        if (
            before
            and before.verdict.workflow == verdict.workflow
            and before.verdict.labels == verdict.labels
        ):
            run.is_overflow, run.series = before.is_overflow, before.series
        else:
            self._choose_series(run, facts)
        self._limiter.initialize(workflow_label(run), verdict.branches, run.service, self.buffer)

    def count(self, run: RunRow, before: RunRow | None) -> None:
        """Moves the run between gauges and, if it has settled, increments its counters."""
        if run.settled:
            self._increment(run)
        if before:
            self.buffer.move(before, -1)
        self.buffer.move(run, 1)

    def write(self) -> None:
        self._transaction.counters.set_labels(self._label_sets)
        self.buffer.write()

    def _choose_series(self, run: RunRow, facts: list[Fact]) -> None:
        workflow = run.verdict.workflow or ""
        key, is_new, labels = workflow, False, run.verdict.labels
        # A policy's runs have its current labels, even if an older version judges them.
        is_policy_run = workflow in self._limiter.in_policy and not run.verdict.out_of_scope
        if not is_policy_run and not any(map(_IS_DERIVED, facts)):
            key, is_new = self._limiter.key_for(workflow, labels, self._transaction, self.buffer)
        run.is_overflow = not self._limiter.admits(key, run.service, self.buffer)
        if run.is_overflow:
            self._limiter.forget_label_sets(workflow)
        elif key != workflow:
            run.series = key
            if is_new:
                self._label_sets[key] = LabelSet(workflow, labels)

    def _increment(self, run: RunRow) -> None:
        workflow = workflow_label(run)
        new = newly_counted(run.verdict, counted_for(run.verdict, run.counted))
        labelled = set()  # the branches that share the overflow label still count their run once
        for metric, branch, outcome in new:
            label = branch and self._limiter.branch(workflow, branch, self.buffer)
            labelled.add(_counter_key(metric, workflow, label, outcome))
        for series in labelled:
            if series.metric == LAST_ALARM:
                self.buffer.set_time(series, self._now)
            else:
                self.buffer.add(series, 1)
        run.counted |= to_store(run.verdict, new)
