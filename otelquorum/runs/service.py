"""The ways in which runs change: spans arrive, the API sends a command, or the policy is loaded.

Each method makes its own transactions, and feeds `pipeline.py`. One thread makes all the calls.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from otelquorum.common.clock import clock as daemon_clock
from otelquorum.common.errors import Conflict, DatabaseDown, Invalid, NotFound
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.segments import Segment
from otelquorum.policy.core.stitch import facts_of
from otelquorum.policy.state.derive import Derivation
from otelquorum.policy.state.persist import store_spans
from otelquorum.policy.state.span_pages import SpanPages
from otelquorum.policy.state.versions import Adopted, PolicyVersions
from otelquorum.quorum.facts import MAX_FACTS, Fact, Freeze, Origin
from otelquorum.runs import dead_letter
from otelquorum.runs.commands import Command, check_unchanged
from otelquorum.runs.config import RunConfig
from otelquorum.runs.counters.cardinality import SeriesLimiter
from otelquorum.runs.delivery.sources import SourceLearner
from otelquorum.runs.delivery.watermarks import Progress, advance
from otelquorum.runs.inbox import FULL_SIZE, InboxPacer, OwnRows
from otelquorum.runs.merge import unseen_facts
from otelquorum.runs.pipeline import Caches, RunPipeline, RunUpdate
from otelquorum.runs.queries import RunRecord, read_run
from otelquorum.runs.schedules import adopt_schedules
from otelquorum.store.batch import IngestBatch, pack, unpack
from otelquorum.store.database import Database, WriteConflict
from otelquorum.store.rows import TraceRow
from otelquorum.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

_TRACE_BATCH_SIZE = 400
_TRIES_ON_CONFLICT = 10


class RunService:
    """The entry point for every write to runs. Only the writer thread calls it."""

    def __init__(
        self, database: Database, config: RunConfig, clock: Callable[[], int] = daemon_clock.now
    ) -> None:
        self.database, self.config, self.clock = database, config, clock
        self.inbox, self._own_rows = InboxPacer(), OwnRows()
        self.policies = PolicyVersions(config.tolerances.max_pause)
        self.span_pages = SpanPages()
        self._caches = Caches(SeriesLimiter(config.caps), SourceLearner())
        self._has_untried_dead_letters = True  # an upgrade may have fixed the bug
        self._failed_dead_letters: set[int] = set()

    def accept(self, exports: list[IngestBatch]) -> None:
        """Commits exports to the inbox. Their senders get their reply after this."""
        packed, size = pack(exports), sum(map(len, exports))
        self.transact(lambda transaction: transaction.inbox.add(packed, size, self.clock()))
        self.inbox.note_added(size)
        self._own_rows.add(packed, exports)

    def drain_inbox(self, waits: bool = True, may_hold: bool = False) -> None:
        """Judges all that was accepted so far. With `waits`, that includes other replicas' rows.
        With `may_hold`, the newest rows may be left for the next call."""

        def judge_some(last: int, transaction: Transaction) -> bool:
            rows, has_more = transaction.inbox.take(last, 2 * FULL_SIZE, waits)
            batch = unpack(rows, self._own_rows.take)
            self.inbox.note_taken(batch)
            self._own_rows.look_ahead(batch)
            self.apply(batch, transaction)
            return has_more

        started = time.thread_time_ns()
        newest = self.transact(Transaction.newest_in_inbox)
        last = self.inbox.last_to_take(newest, self.clock(), may_hold)
        try:
            while last is not None and self.transact(partial(judge_some, last)):
                pass
        except DatabaseDown:
            raise
        except Exception:
            log.exception("judging failed, so each run and trace is tried alone")
            self.transact(partial(dead_letter.from_inbox, last or 0))
            self._has_untried_dead_letters = True
            self.retry_dead_letters()
        if last == newest:
            self._own_rows.clear()
        self.inbox.note_drained(time.thread_time_ns() - started)

    def record(self, batch: IngestBatch) -> None:
        """Applies a batch at once, without the inbox."""
        self.transact(partial(self.apply, batch))

    def apply(self, batch: IngestBatch, transaction: Transaction) -> None:
        """Stores a batch's spans for the policy, and judges the runs that its facts name."""
        if batch.blocks or batch.traces:
            store_spans(batch, transaction, self.policies, self.span_pages, self.clock())
        if batch.facts:
            services = dict.fromkeys(batch.facts, "") | batch.services
            pipeline, updates = self._lock(services, transaction)
            for update in updates:
                update.incoming = batch.facts[update.run_id]
            pipeline.apply(updates)

    def execute(
        self, run_id: str, command: Command, sender: str | None = None, if_match: str | None = None
    ) -> RunRecord:
        """Applies a command of the API, and returns the run. With `if_match`, a command that would
        add a fact is refused unless that is the verdict's fingerprint. A resend adds none."""

        def work(transaction: Transaction) -> RunRecord:
            service = f"(api) {sender}" if sender else "(api)"
            pipeline, [update] = self._lock({run_id: service}, transaction, from_api=True)
            if len(stored := update.facts or []) >= MAX_FACTS:
                raise Conflict(f"the run has reached the limit of {MAX_FACTS:,} facts")
            update.incoming = command(stored, self.config.tolerances)
            if if_match and update.before and unseen_facts(stored, update.incoming):
                check_unchanged(update.before, if_match)
            pipeline.apply([update])
            return read_run(transaction, run_id)

        self.drain_inbox()
        return self.transact(work)

    def adopt(self, policy: Policy | None) -> Adopted:
        """Puts a policy in force. With None, it follows the newest that any replica has adopted."""

        def work(transaction: Transaction) -> Adopted:
            adopted = self.policies.adopt(policy, transaction.traces, self.clock())
            self._caches.series.in_policy = {each.name for each in adopted.policy.workflows}
            if policy is not None:
                adopt_schedules(policy, transaction, self.clock())
                counters = self.pipeline(transaction).counters
                for workflow in policy.workflows:
                    counters.initialize(workflow.manifest)
                counters.write()
            return adopted

        self.drain_inbox(waits=False)
        return self.transact(work)

    def derive(self, until: int) -> bool:
        """Derives the facts of a batch of changed traces. Returns whether there were any."""

        def due(transaction: Transaction) -> list[TraceRow]:
            return transaction.traces.lock_due(until, _TRACE_BATCH_SIZE)

        def only(key: int, transaction: Transaction) -> None:
            self._derive([each for each in due(transaction) if each.id == key], until, transaction)

        try:
            return self.transact(
                lambda transaction: self._derive(due(transaction), until, transaction)
            )
        except DatabaseDown:
            raise
        except Exception:  # no run would settle while the faulty trace is due
            for trace in self.transact(due):
                if not self._succeeds(partial(only, trace.id)):
                    log.error("trace %s is set aside until the next start", trace.trace_id)
                    unjudged = self.transact(partial(dead_letter.from_trace, trace.trace_id))
                    self._succeeds(partial(self._mark_uncertain, unjudged))
            return True

    def retry_dead_letters(self) -> None:
        """Tries each dead letter once in the life of this process."""

        def judge(key: int, transaction: Transaction) -> None:
            self.apply(unpack(transaction.inbox.remove([key])), transaction)

        def give_up(key: int, transaction: Transaction) -> None:
            self._mark_uncertain(unpack(transaction.inbox.read(key)), transaction)

        if self._has_untried_dead_letters:
            for key in self.transact(lambda transaction: transaction.inbox.dead_letters()):
                if key not in self._failed_dead_letters and not self._succeeds(partial(judge, key)):
                    log.error("inbox row %d is set aside until the next start", key)
                    self._succeeds(partial(give_up, key))
                    self._failed_dead_letters.add(key)
            self._has_untried_dead_letters = False

    def set_marks(self, times: Mapping[str, int]) -> None:
        self.transact(lambda transaction: transaction.marks.set(times))

    def advance_watermarks(self, progress: Mapping[Origin, Progress]) -> None:
        self.transact(lambda transaction: advance(transaction, progress, self.config.settling))

    def pipeline(self, transaction: Transaction, from_api: bool = False) -> RunPipeline:
        return RunPipeline(transaction, self.config, self._caches, self.clock(), from_api)

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` in a transaction, and again if another replica's write got in its way."""
        for _ in range(_TRIES_ON_CONFLICT - 1):
            with suppress(WriteConflict):
                return self._transact_once(work)
        return self._transact_once(work)

    def _transact_once(self, work: Callable[[Transaction], T]) -> T:
        try:
            return self.database.transact(work)
        except Exception as error:
            self._own_rows.clear()
            if not isinstance(error, Conflict | Invalid | NotFound):  # these have cached nothing
                self._caches.clear()
                self.span_pages.forget()
            raise

    def _lock(
        self, services: Mapping[str, str], transaction: Transaction, from_api: bool = False
    ) -> tuple[RunPipeline, list[RunUpdate]]:
        """Locks runs and reads their facts. `services` has the service that would open each."""
        runs = transaction.runs.lock(services)
        stored = transaction.runs.facts_of(runs.values())
        updates = [RunUpdate(r.run_id, r.id, r.service, r, stored[r.id]) for r in runs.values()]
        new = [run_id for run_id in services if run_id not in runs]
        for key, run_id in zip(transaction.runs.new_keys(len(new)), new, strict=True):
            updates.append(RunUpdate(run_id, key, services[run_id], None, []))
        pipeline = self.pipeline(transaction, from_api)
        pipeline.admission.read_tombstones(services)
        return pipeline, updates

    def _derive(self, traces: list[TraceRow], until: int, transaction: Transaction) -> bool:
        if not traces:
            return False
        tolerance = self.config.tolerances.clock_tolerance
        by_run = Derivation(transaction, self.policies, tolerance, self.clock()).run(traces, until)
        services = {run_id: own[0].service if own else "" for run_id, own in by_run.items()}
        pipeline, updates = self._lock(services, transaction)
        kept_since = {each.trace_id: each.kept_since for own in by_run.values() for each in own}
        for update in updates:
            segments = by_run[update.run_id]
            frozen = _expired_manifest(update.facts or [], segments)
            update.incoming = facts_of(segments, frozen, tolerance)
            update.spans_kept_since = kept_since
        pipeline.apply(updates)
        return True

    def _mark_uncertain(self, unjudged: IngestBatch, transaction: Transaction) -> None:
        self.apply(dead_letter.bad_facts_for(unjudged, transaction), transaction)

    def _succeeds(self, work: Callable[[Transaction], object]) -> bool:
        try:
            self.transact(work)
        except DatabaseDown:
            raise
        except Exception:
            log.exception("judging failed")
            return False
        return True


def _expired_manifest(stored: list[Fact], segments: list[Segment]) -> str | None:
    """Returns the derived manifest whose spans have expired, if any. It stays in force even if
    those spans are sent again."""
    kept = {segment.start_received_at for segment in segments}
    freezes = (fact for fact in stored if isinstance(fact, Freeze) and fact.derived)
    return next((freeze.manifest for freeze in freezes if freeze.received_at not in kept), None)
