"""The ways in which a run changes: spans arrive, the API amends it, or time passes."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import TypeVar

from otelquorum.policy.chains import facts_of
from otelquorum.policy.model import Policy
from otelquorum.quorum.facts import MAX_FACTS, Fact, Freeze
from otelquorum.quorum.states import Tolerances
from otelquorum.refusals import Conflict
from otelquorum.runs.arrivals import Arrivals
from otelquorum.runs.derivation import Derivation
from otelquorum.runs.labels import BranchLabels
from otelquorum.runs.observing import store_observations
from otelquorum.runs.policies import Adopted, Policies
from otelquorum.runs.posting import Posting, Rules
from otelquorum.runs.record import RunRecord, read_run
from otelquorum.runs.schedules import adopt_schedules, has_started_after_all, missed_runs
from otelquorum.store.database import Contended, Database
from otelquorum.store.writes import Transaction

T = TypeVar("T")
# Sees a run's stored facts under its lock, and gives the facts to add or raises a Refusal.
Amendment = Callable[[list[Fact], Tolerances], list[Fact]]

_SWEEP_SIZE = 200
_SPANS_PER_DERIVATION = 50_000
_PURGE_SIZE = 1000
_TRIES_WHEN_CONTENDED = 10


class Ledger:
    """Each step is one transaction. One thread makes all the calls."""

    def __init__(
        self, database: Database, rules: Rules, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self._database, self._rules, self.clock = database, rules, clock
        self._labels = BranchLabels()
        self._policies = Policies(rules.tolerances.max_pause)

    def record(self, arrivals: Arrivals) -> None:
        def work(transaction: Transaction) -> None:
            if arrivals.traces:
                store_observations(arrivals, transaction.traces, self._policies, self.clock())
            if arrivals.facts:
                self._post(transaction, arrivals.facts, lambda run_id, _: arrivals.facts[run_id])

        self._transact(work)

    def amend(self, run_id: str, amendment: Amendment) -> RunRecord:
        def admit(_: str, stored: list[Fact]) -> list[Fact]:
            if len(stored) >= MAX_FACTS:
                raise Conflict(f"the run has reached the limit of {MAX_FACTS:,} facts")
            return amendment(stored, self._rules.tolerances)

        def work(transaction: Transaction) -> RunRecord:
            self._post(transaction, [run_id], admit)
            return read_run(transaction, run_id)

        return self._transact(work)

    def adopt(self, policy: Policy) -> Adopted:
        def work(transaction: Transaction) -> Adopted:
            adopted = self._policies.adopt(policy, transaction.traces, self.clock())
            self._labels.in_policy = {workflow.name for workflow in policy.workflows}
            adopt_schedules(policy, transaction, self.clock())
            posting = Posting(transaction, self._rules, self._labels, self.clock())
            for workflow in policy.workflows:
                posting.introduce(workflow.manifest)
            posting.write()
            return adopted

        return self._transact(work)

    def sweep(self) -> bool:
        """Does some of what is due, and says whether more may be."""
        with self._database.read() as snapshot:
            due = snapshot.next_due()
        now = self.clock()
        more = False
        if due.derivation is not None and due.derivation <= now:
            # All of it: exports wait meanwhile, so they cannot outrun their verdicts.
            while self.derive(now):
                pass
        if due.schedule is not None and due.schedule <= now:
            self._transact(self._find_missed)
        if due.review is not None and due.review <= now:
            more |= self._transact(self._review_due) == _SWEEP_SIZE
        if due.purge is not None and due.purge <= now:
            more |= self._transact(lambda tx: tx.traces.purge(now, _PURGE_SIZE)) == _PURGE_SIZE
        return more

    def derive(self, until: int) -> bool:
        """Derives the facts of some changed traces, and says whether there were any."""
        tolerance = self._rules.tolerances.clock_tolerance

        def work(transaction: Transaction) -> bool:
            traces = transaction.traces.lock_due(until, _SWEEP_SIZE)
            if not traces:
                return False
            sizes = list(accumulate(trace.spans for trace in traces))
            traces = traces[: bisect_left(sizes, _SPANS_PER_DERIVATION) + 1]
            segments = Derivation(transaction, self._policies, tolerance, self.clock()).run(traces)

            def derived(run_id: str, stored: list[Fact]) -> list[Fact]:
                frozen = (f.manifest for f in stored if isinstance(f, Freeze) and f.derived)
                return facts_of(segments[run_id], next(frozen, None), tolerance)

            self._post(transaction, segments, derived, are_derived=True)
            return True

        return self._transact(work)

    def mark(self, times: Mapping[str, int]) -> None:
        self._transact(lambda transaction: transaction.move_marks(times))

    def _post(
        self,
        transaction: Transaction,
        run_ids: Iterable[str],
        facts_for: Callable[[str, list[Fact]], list[Fact]],
        are_derived: bool = False,
    ) -> None:
        runs = transaction.lock_runs(run_ids)
        stored = transaction.facts_of(runs.values())
        posting = Posting(transaction, self._rules, self._labels, self.clock())
        add = posting.replace_derived if are_derived else posting.extend
        for run in runs.values():
            add(run, stored[run.id], facts_for(run.run_id, stored[run.id]))
        new = [
            (name, facts) for name in run_ids if name not in runs and (facts := facts_for(name, []))
        ]
        for key, (run_id, facts) in zip(transaction.new_run_keys(len(new)), new, strict=True):
            posting.open(key, run_id, facts)
        posting.write()

    def _find_missed(self, transaction: Transaction) -> None:
        missed = dict(missed_runs(transaction, self.clock()))
        self._post(transaction, missed, lambda run_id, _: missed[run_id])

    def _review_due(self, transaction: Transaction) -> int:
        # Only as far as the derivations have come: newer spans may yet change these runs.
        until = min(self.clock(), transaction.next_due().derivation or self.clock())
        runs = transaction.lock_due_runs(until, _SWEEP_SIZE)
        stored = transaction.facts_of(runs)
        posting = Posting(transaction, self._rules, self._labels, self.clock())
        for run in runs:
            is_in_doubt = run.verdict.reason == "never_started" and not run.is_firm
            if is_in_doubt and has_started_after_all(run, stored[run.id], transaction):
                posting.withdraw(run)
            else:
                posting.review(run, stored[run.id])
        posting.write()
        return len(runs)

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        for _ in range(_TRIES_WHEN_CONTENDED - 1):
            with suppress(Contended):
                return self._try(work)
        return self._try(work)

    def _try(self, work: Callable[[Transaction], T]) -> T:
        try:
            with self._database.write() as transaction:
                return work(transaction)
        except Exception:
            self._labels.forget()
            raise
