"""The ways in which a run changes: spans arrive, the API amends it, or time passes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar

from otelquorum.clock import clock as daemon_clock
from otelquorum.policy.chains import facts_of
from otelquorum.policy.model import Policy
from otelquorum.quorum.facts import MAX_FACTS, Fact, Freeze, Origin
from otelquorum.quorum.settling import can_settle
from otelquorum.quorum.states import Tolerances
from otelquorum.quorum.times import HOUR, MINUTE, SECOND
from otelquorum.refusals import Conflict, DatabaseDown, Invalid, NotFound
from otelquorum.runs.admission import Admission
from otelquorum.runs.arrivals import Arrivals
from otelquorum.runs.derivation import Derivation
from otelquorum.runs.inbox import Inbox
from otelquorum.runs.labels import Labels
from otelquorum.runs.observing import store_observations
from otelquorum.runs.policies import Adopted, Policies
from otelquorum.runs.posting import Posting
from otelquorum.runs.record import RunRecord, read_run
from otelquorum.runs.retention import purge, purge_services
from otelquorum.runs.rules import Rules
from otelquorum.runs.schedules import adopt_schedules, has_started_after_all, missed_runs
from otelquorum.runs.sources import SourceLearner
from otelquorum.runs.trace_expiry import expire_traces
from otelquorum.runs.watermarks import Progress, advance
from otelquorum.store.database import Contended, Database
from otelquorum.store.rows import RunRow, TraceRow
from otelquorum.store.writes import Transaction

T = TypeVar("T")
# Sees a run's stored facts under its lock, and gives the facts to add or raises a Refusal.
Amendment = Callable[[list[Fact], Tolerances], list[Fact]]

_SWEEP_SIZE, _REVIEW_SIZE = 400, 1000
_BETWEEN_PURGES = _A_WHILE = 2 * SECOND
_TRIES_WHEN_CONTENDED = 10
_CLOCK_WENT_BACK = MINUTE  # replicas' clocks may differ by less


class Ledger:
    """Each step is one transaction. One thread makes all the calls."""

    def __init__(
        self, database: Database, rules: Rules, clock: Callable[[], int] = daemon_clock.now
    ) -> None:
        self.database, self._rules, self.clock = database, rules, clock
        self._labels = Labels(rules.caps)
        self._learner = SourceLearner()
        self._purge_at = self._purge_services_at = self._swept_at = 0
        self.watermark_seconds = rules.patience.settle / SECOND / 15  # between two updates
        self.is_at_rest = False  # the last sweep found nothing due for a while
        self.inbox = Inbox(self._transact, self._record, clock)
        self._policies = Policies(rules.tolerances.max_pause)

    def record(self, arrivals: Arrivals) -> None:
        """At once, and not by way of the inbox."""
        self._transact(lambda transaction: self._record(transaction, arrivals))

    def amend(self, run_id: str, amendment: Amendment, sender: str | None = None) -> RunRecord:
        service = f"(api) {sender}" if sender else "(api)"

        def admit(_: str, stored: list[Fact]) -> list[Fact]:
            if len(stored) >= MAX_FACTS:
                raise Conflict(f"the run has reached the limit of {MAX_FACTS:,} facts")
            return amendment(stored, self._rules.tolerances)

        def work(transaction: Transaction) -> RunRecord:
            self._post(transaction, {run_id: service}, admit, "api")
            return read_run(transaction, run_id)

        self.inbox.catch_up()
        return self._transact(work)

    def adopt(self, policy: Policy | None) -> Adopted:
        """With no `policy`, it follows the newest that any replica has adopted."""

        def work(transaction: Transaction) -> Adopted:
            adopted = self._policies.adopt(policy, transaction.traces, self.clock())
            self._labels.in_policy = {workflow.name for workflow in adopted.policy.workflows}
            if policy is None:
                return adopted
            adopt_schedules(policy, transaction, self.clock())
            posting = self._posting(transaction, self.clock())
            for workflow in policy.workflows:
                posting.introduce(workflow.manifest)
            posting.write()
            return adopted

        self.inbox.catch_up(waits=False)
        return self._transact(work)

    def sweep(self) -> bool:
        """Does some of what is due, and says whether more may be."""
        if self.clock() + _CLOCK_WENT_BACK < self._swept_at:
            self.recover_from_clock()
        self._swept_at = self.clock()
        with self.database.read() as snapshot:
            due = snapshot.next_due()
        self.inbox.sweep(due.inbox)
        now = self.clock()
        more, self.is_at_rest = False, all(at > now + _A_WHILE for at in due if at is not None)
        if due.derivation is not None and due.derivation <= now:
            # All of it: exports wait meanwhile, so they cannot outrun their verdicts.
            while self.derive(now):
                pass
        if due.schedule is not None and due.schedule <= now:
            self.inbox.catch_up()
            self._transact(self._find_missed)
        if due.review is not None and due.review <= now:
            more |= self._transact(self._review_due) == _REVIEW_SIZE
        if due.purge is not None and due.purge <= now:
            more |= self._transact(lambda tx: expire_traces(tx, self._policies, now))
        if self._purge_at <= now:
            is_behind = self._transact(lambda tx: purge(tx, self._rules.retention, now))
            self._purge_at = now if is_behind else now + _BETWEEN_PURGES
            more |= is_behind
        if self._purge_services_at <= now:
            self._transact(partial(purge_services, now=now))
            self._purge_services_at = now + HOUR
        return more

    def recover_from_clock(self) -> None:
        """Undoes the times that a clock which was ahead has stored, if there are any."""

        def work(transaction: Transaction) -> bool:
            if not transaction.has_times_after(self.clock() + _CLOCK_WENT_BACK):
                return False
            now = self.clock()
            posting = self._posting(transaction, now)
            runs = transaction.lock_runs_created_after(now, _REVIEW_SIZE)
            for run in runs:
                posting.backdate(run)
            posting.write()
            transaction.bring_times_back(now)
            return bool(runs)

        self._purge_at = self._purge_services_at = 0
        while self._transact(work):
            pass

    def derive(self, until: int) -> bool:
        """Derives the facts of some changed traces, and says whether there were any."""

        def due(transaction: Transaction) -> list[TraceRow]:
            return transaction.traces.lock_due(until, _SWEEP_SIZE)

        def alone(key: int, transaction: Transaction) -> None:
            self._derive(
                transaction, [trace for trace in due(transaction) if trace.id == key], until
            )

        try:
            return self._transact(
                lambda transaction: self._derive(transaction, due(transaction), until)
            )
        except DatabaseDown:
            raise
        except Exception:  # no run would settle while this trace is due
            for trace in self._transact(due):
                if not self.inbox.aside.succeeds(partial(alone, trace.id)):
                    self.inbox.aside.add_trace(trace.trace_id)
            return True

    def mark(self, times: Mapping[str, int]) -> None:
        self._transact(lambda transaction: transaction.move_marks(times))

    def advance_watermarks(self, news: Mapping[Origin, Progress]) -> None:
        self._transact(lambda transaction: advance(transaction, news, self._rules.patience))

    def _posting(self, transaction: Transaction, now: int) -> Posting:
        return Posting(transaction, self._rules, self._labels, self._learner, now)

    def _derive(self, transaction: Transaction, traces: list[TraceRow], until: int) -> bool:
        if not traces:
            return False
        tolerance = self._rules.tolerances.clock_tolerance
        segments = Derivation(transaction, self._policies, tolerance, self.clock()).run(
            traces, until
        )

        def derived(run_id: str, stored: list[Fact]) -> list[Fact]:
            # A manifest whose spans have expired stands, even if they are sent again.
            kept = {segment.start_received_at for segment in segments[run_id]}
            freezes = (f for f in stored if isinstance(f, Freeze) and f.derived)
            frozen = (f.manifest for f in freezes if f.received_at not in kept)
            return facts_of(segments[run_id], next(frozen, None), tolerance)

        services = {name: each[0].service if each else "" for name, each in segments.items()}
        kept_since = {each.trace_id: each.kept_since for own in segments.values() for each in own}
        self._post(transaction, services, derived, kept_since=kept_since)
        return True

    def _record(self, transaction: Transaction, arrivals: Arrivals) -> None:
        if arrivals.traces:
            store_observations(arrivals, transaction.traces, self._policies, self.clock())
        if arrivals.facts:
            services = dict.fromkeys(arrivals.facts, "") | arrivals.services
            self._post(transaction, services, lambda run_id, _: arrivals.facts[run_id])

    def _post(
        self,
        transaction: Transaction,
        services: Mapping[str, str],
        facts_for: Callable[[str, list[Fact]], list[Fact]],
        source: Literal["spans", "api"] = "spans",
        kept_since: Mapping[str, int] | None = None,
    ) -> None:
        """`services` has the runs' ids, each with the service that would open it. With
        `kept_since`, the facts are all that the policy now derives for each run."""
        runs = transaction.lock_runs(services)
        stored, now = transaction.facts_of(runs.values()), self.clock()
        posting = self._posting(transaction, now)
        gate = Admission(
            transaction, services, posting.tally, self._rules.caps, now, source == "api"
        )
        add = (
            partial(posting.replace_derived, kept_since)
            if kept_since is not None
            else posting.extend
        )
        for run in runs.values():
            known = stored[run.id]
            add(run, known, gate.for_stored(run, known, facts_for(run.run_id, known)))
        new = [run_id for run_id in services if run_id not in runs]
        for key, run_id in zip(transaction.new_run_keys(len(new)), new, strict=True):
            if facts := facts_for(run_id, []):
                service = services[run_id] and self._labels.service(services[run_id], posting.tally)
                if facts := gate.for_new(run_id, service, facts):
                    posting.open(key, run_id, service, facts)
        gate.write()
        posting.write()

    def _find_missed(self, transaction: Transaction) -> None:
        missed = dict(missed_runs(transaction, self.clock()))
        self._post(transaction, dict.fromkeys(missed, ""), lambda run_id, _: missed[run_id])

    def _review_due(self, transaction: Transaction) -> int:
        # Only as far as the inbox and the derivations have come: they may yet change these runs.
        due = transaction.next_due()
        until = min(filter(None, (self.clock(), due.inbox, due.derivation)))
        runs, now = transaction.lock_due_runs(until, _REVIEW_SIZE), self.clock()
        posting = self._posting(transaction, now)
        # One replica may have shed a run's facts while another opened it.
        run_ids = (run.run_id for run in runs)
        gate = Admission(transaction, run_ids, posting.tally, self._rules.caps, now)
        stale = {
            run.id: run
            for run in runs
            if gate.is_remembered(run.run_id) or not _holds(run, now) or posting.may_lack_facts(run)
        }
        stored = transaction.facts_of(stale.values())
        for run in runs:
            is_in_doubt = run.verdict.reason == "never_started" and not run.is_firm
            if run.id not in stale:
                posting.let_stand(run)
            elif is_in_doubt and has_started_after_all(run, stored[run.id], transaction):
                posting.withdraw(run)
            else:
                posting.reconsider(run, stored[run.id], gate.doubts(run.run_id, stored[run.id]))
        posting.write()
        return len(runs)

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        for _ in range(_TRIES_WHEN_CONTENDED - 1):
            with suppress(Contended):
                return self._try(work)
        return self._try(work)

    def _try(self, work: Callable[[Transaction], T]) -> T:
        try:
            return self.database.transact(work)
        except (Conflict, Invalid, NotFound):  # an amendment's own, before any label
            raise
        except Exception:
            self._labels.forget()
            self._learner.forget()
            raise


def _holds(run: RunRow, now: int) -> bool:
    """It is due only because it may settle, so its facts need no new reading."""
    verdict = run.verdict
    is_settling = run.standing_since is not None and not run.settled and can_settle(verdict, now)
    return is_settling and now <= (verdict.valid_until or now) and verdict.reason != "never_started"
