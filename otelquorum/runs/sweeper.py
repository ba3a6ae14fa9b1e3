"""Time-driven jobs: deadlines, settling, schedules, retention. They run between exports."""

from msgspec.structs import replace

from otelquorum.common.times import HOUR, MINUTE, SECOND
from otelquorum.policy.state.expiry import expire_pages, expire_traces
from otelquorum.quorum.settling import can_settle
from otelquorum.runs.pipeline import RunUpdate
from otelquorum.runs.retention import purge_runs, purge_services
from otelquorum.runs.schedules import arrived_late, missed_runs
from otelquorum.runs.service import RunService
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import Due, RunRow
from otelquorum.store.transaction import Transaction

_BATCH_SIZE = 1000
_PURGE_INTERVAL = 2 * SECOND
_IDLE_IF_NOTHING_DUE_FOR = 2 * SECOND
_MAX_CLOCK_SKEW = MINUTE  # between replicas; more than this means that the clock went back


class Sweeper:
    """Runs the periodic jobs on the writer thread."""

    def __init__(self, service: RunService) -> None:
        self._service, self._transact, self._clock = service, service.transact, service.clock
        self._swept_at = self._expire_pages_at = self._purge_runs_at = self._purge_services_at = 0
        self.is_idle = False

    def sweep(self) -> bool:
        """Runs each job once. Returns whether any of them has more to do."""
        jobs = (
            self._drain_inbox,
            self._derive_traces,
            self._find_missed_runs,
            self._review_runs,
            self._expire_traces,
            self._expire_span_pages,
            self._purge_runs,
            self._purge_services,
        )
        if self._clock() + _MAX_CLOCK_SKEW < self._swept_at:
            self.recover_from_clock(went_back=True)
        self._swept_at = self._clock()
        with self._service.database.read() as snapshot:
            due = snapshot.next_due()
        self.is_idle = not any(_is_due(at, self._swept_at + _IDLE_IF_NOTHING_DUE_FOR) for at in due)
        has_more = [job(due, self._clock()) for job in jobs]
        return any(has_more)

    def recover_from_clock(self, went_back: bool = False) -> None:
        """Repairs the times that were stored while the clock was ahead, if there are any."""

        def work(transaction: Transaction) -> bool:
            if not went_back and not transaction.has_times_after(self._clock() + _MAX_CLOCK_SKEW):
                return False
            now = self._clock()
            runs = transaction.runs.lock_created_after(now, _BATCH_SIZE)
            changes = [(run, replace(run, created_at=now, backdated=True)) for run in runs]
            counters = self._service.pipeline(transaction).counters
            for before, run in changes:
                counters.count(run, before)
            transaction.runs.update(changes)
            counters.write()
            transaction.clamp_times(now)
            return bool(runs)

        self._expire_pages_at = self._purge_runs_at = self._purge_services_at = 0
        while self._transact(work):
            pass

    def _drain_inbox(self, due: Due, now: int) -> bool:
        if self._service.inbox.should_drain(due.inbox, now):
            self._service.drain_inbox(waits=False, may_hold=True)
        self._service.retry_dead_letters()
        return False

    def _derive_traces(self, due: Due, now: int) -> bool:
        # Derive all that are due. Exports wait meanwhile, which is the backpressure.
        while _is_due(due.derivation, now) and self._service.derive(now):
            pass
        return False

    def _find_missed_runs(self, due: Due, now: int) -> bool:
        def work(transaction: Transaction) -> None:
            missed = IngestBatch(dict(missed_runs(transaction, self._clock())))
            self._service.apply(missed, transaction)

        if _is_due(due.schedule, now):
            self._service.drain_inbox()
            self._transact(work)
        return False

    def _review_runs(self, due: Due, now: int) -> bool:
        return _is_due(due.review, now) and self._transact(self._review_some) == _BATCH_SIZE

    def _expire_traces(self, due: Due, now: int) -> bool:
        policies = self._service.policies
        return _is_due(due.purge, now) and self._transact(
            lambda tx: expire_traces(tx, policies, now)
        )

    def _expire_span_pages(self, _: Due, now: int) -> bool:
        if now < self._expire_pages_at:
            return False
        policies, pages = self._service.policies, self._service.span_pages
        is_behind = self._transact(lambda tx: expire_pages(tx, policies, pages, now))
        self._expire_pages_at = now if is_behind else now + _PURGE_INTERVAL
        return is_behind

    def _purge_runs(self, _: Due, now: int) -> bool:
        if now < self._purge_runs_at:
            return False
        is_behind = self._transact(lambda tx: purge_runs(tx, self._service.config.retention, now))
        self._purge_runs_at = now if is_behind else now + _PURGE_INTERVAL
        return is_behind

    def _purge_services(self, _: Due, now: int) -> bool:
        if self._purge_services_at <= now:
            self._transact(lambda transaction: purge_services(transaction, now))
            self._purge_services_at = now + HOUR
        return False

    def _review_some(self, transaction: Transaction) -> int:
        """Judges and settles the runs that are due, and returns their number."""
        # Only up to the oldest inbox row and underived trace, which may yet change these runs.
        due = transaction.next_due()
        until = min(filter(None, (self._clock(), due.inbox, due.derivation)))
        runs = transaction.runs.lock_due(until, _BATCH_SIZE)
        pipeline = self._service.pipeline(transaction)
        # One replica may have shed a run's facts while another opened it.
        with_tombstones = pipeline.admission.read_tombstones([run.run_id for run in runs])
        stale = {
            run.id: run
            for run in runs
            if run.run_id in with_tombstones
            or not _is_only_settling(run, pipeline.now)
            or (not run.has_ever_settled and pipeline.delivery.losses(run.verdict, run.created_at))
        }
        stored, updates = transaction.runs.facts_of(stale.values()), []
        for run in runs:
            facts = stored[run.id] if run.id in stale else None
            may_have_started = run.verdict.missed and not run.has_ever_settled
            if facts and may_have_started and arrived_late(run, facts, transaction):
                pipeline.withdraw(run)
            else:
                updates.append(RunUpdate(run.run_id, run.id, run.service, run, facts, is_due=True))
        pipeline.apply(updates)
        return len(runs)


def _is_due(at: int | None, now: int) -> bool:
    return at is not None and at <= now


def _is_only_settling(run: RunRow, now: int) -> bool:
    """Whether the run is due only because it may settle, so that its facts need not be read."""
    verdict = run.verdict
    is_settling = run.settling_since is not None and not run.settled and can_settle(verdict, now)
    return is_settling and now <= (verdict.valid_until or now) and not verdict.missed
