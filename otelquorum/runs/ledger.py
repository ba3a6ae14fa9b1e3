"""The three ways in which a run changes: spans arrive, the API amends it, or time passes."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from otelquorum.quorum.facts import MAX_FACTS, Fact
from otelquorum.quorum.states import Tolerances
from otelquorum.refusals import Conflict
from otelquorum.runs.labels import BranchLabels
from otelquorum.runs.posting import Posting, Rules
from otelquorum.runs.record import RunRecord, read_run
from otelquorum.store.database import Contended, Database
from otelquorum.store.writes import Transaction

T = TypeVar("T")
Arrivals = Mapping[str, list[Fact]]
# Sees a run's stored facts under its lock, and gives the facts to add or raises a Refusal.
Amendment = Callable[[list[Fact], Tolerances], list[Fact]]

_SWEEP_SIZE = 200
_TRIES_WHEN_CONTENDED = 10


class Ledger:
    """Each call is one transaction. One thread makes all the calls."""

    def __init__(
        self, database: Database, rules: Rules, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self._database, self._rules, self.clock = database, rules, clock
        self._labels = BranchLabels()

    def record(self, arrivals: Arrivals) -> None:
        self._transact(lambda tx: self._post(tx, list(arrivals), lambda run, _: arrivals[run]))

    def amend(self, run_id: str, amendment: Amendment) -> RunRecord:
        def admit(_: str, stored: list[Fact]) -> list[Fact]:
            if len(stored) >= MAX_FACTS:
                raise Conflict(f"the run has reached the limit of {MAX_FACTS:,} facts")
            return amendment(stored, self._rules.tolerances)

        def work(transaction: Transaction) -> RunRecord:
            self._post(transaction, [run_id], admit)
            return read_run(transaction, run_id)

        return self._transact(work)

    def sweep(self) -> bool:
        """Judges runs whose deadline, `max_age` or settling is due. Says if more may be."""
        with self._database.read() as snapshot:
            due_at = snapshot.next_due()
        if due_at is None or due_at > self.clock():
            return False
        return self._transact(self._review_due) == _SWEEP_SIZE

    def mark_disturbed(self, at: int) -> None:
        """Holds back settling in every replica: exporters are about to resend out of order."""
        self._transact(lambda transaction: transaction.mark_disturbed(at))

    def _post(
        self,
        transaction: Transaction,
        run_ids: list[str],
        admit: Callable[[str, list[Fact]], list[Fact]],
    ) -> None:
        runs = transaction.lock_runs(run_ids)
        stored = transaction.facts_of(runs.values())
        keys = iter(transaction.new_run_keys(len(run_ids) - len(runs)))
        posting = Posting(transaction, self._rules, self._labels, self.clock())
        for run_id in run_ids:
            if run := runs.get(run_id):
                posting.extend(run, stored[run.id], admit(run_id, stored[run.id]))
            else:
                posting.open(next(keys), run_id, admit(run_id, []))
        posting.write()

    def _review_due(self, transaction: Transaction) -> int:
        runs = transaction.lock_due_runs(self.clock(), _SWEEP_SIZE)
        stored = transaction.facts_of(runs)
        posting = Posting(transaction, self._rules, self._labels, self.clock())
        for run in runs:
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
