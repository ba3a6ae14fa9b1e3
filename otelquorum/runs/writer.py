"""The one thread that writes. It commits concurrent exports together, and sweeps between them."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from otelquorum.policy.model import Policy
from otelquorum.quorum.facts import Origin
from otelquorum.quorum.times import MILLISECOND
from otelquorum.refusals import DatabaseDown, Overloaded, Refusal, Stopping, Unavailable
from otelquorum.runs.arrivals import Arrivals
from otelquorum.runs.labels import MAX_SERVICES
from otelquorum.runs.ledger import Amendment, Ledger
from otelquorum.runs.marks import DISTURBED
from otelquorum.runs.policies import Adopted
from otelquorum.runs.record import RunRecord
from otelquorum.runs.watermarks import Progress
from otelquorum.store.writes import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

_SWEEP_INTERVAL = 0.1
_SWEEP_INTERVAL_AT_REST = 1.0  # with nothing due, or in an outage
_JOBS_AT_ONCE = 500
# Below the 5 s that a Collector gives an export, so that it hears the refusal.
_LONGEST_QUEUE_WAIT = 4.0
_LONGEST_COMMIT = 5.0
_LONGEST_COMMIT_PER_FACT = 0.001
_FACTS_OF_A_HUGE_RUN = 50_000
_LONGEST_ABSENCE = 2500 * MILLISECOND
_STALLED_AFTER = 300.0


@dataclass
class _Job:
    arrivals: Arrivals = field(default_factory=Arrivals)
    alone: Callable[[], Any] | None = None  # work that needs a transaction of its own
    done: Future[Any] = field(default_factory=Future)


class Writer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._stopping = False
        self._notes: dict[str, int] = {}
        self._progress: dict[Origin, Progress] = {}
        self._progress_lock = threading.Lock()
        self._progress_stored_at = 0.0
        self._disturbed_at = self._marked_at = 0
        self._turned_at = time.monotonic()
        self.outage: str | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Finishes the work that was accepted."""
        self._stopping = True
        self._thread.join(timeout)

    @property
    def is_turning(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._turned_at < _STALLED_AFTER

    def disturb(self) -> None:
        """Notes a restart or a retryable refusal. It is stored before any run is judged again."""
        self._disturbed_at = self._ledger.clock()

    def note(self, mark: str, at: int) -> None:
        """Moves a mark, with a sweep to come."""
        self._notes[mark] = at

    def note_progress(self, news: Mapping[Origin, Progress]) -> None:
        """Queues updates of services' watermarks. A sweep stores them."""
        with self._progress_lock:
            for origin, progress in news.items():
                if earlier := self._progress.get(origin):
                    self._progress[origin] = earlier.followed_by(progress)
                elif len(self._progress) < MAX_SERVICES:
                    self._progress[origin] = progress

    async def adopt(self, policy: Policy | None) -> Adopted:
        adopted: Adopted = await self._submit(
            _Job(alone=lambda: self._ledger.adopt(policy)), len(policy.tests) if policy else 0
        )
        return adopted

    async def alone(self, work: Callable[[], T]) -> T:
        """Runs work that makes a transaction of its own."""
        result: T = await self._submit(_Job(alone=work), 0)
        return result

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        return await self.alone(partial(self._ledger.database.transact, work))

    async def catch_up(self) -> None:
        """Returns once all that any replica has acknowledged is judged."""
        await self._submit(_Job(alone=self._ledger.inbox.catch_up), _FACTS_OF_A_HUGE_RUN)

    async def record(self, arrivals: Arrivals) -> None:
        """Returns once the facts are committed."""
        await self._submit(_Job(arrivals), len(arrivals))

    async def amend(
        self, run_id: str, amendment: Amendment, sender: str | None = None
    ) -> RunRecord:
        job = _Job(alone=lambda: self._ledger.amend(run_id, amendment, sender))
        record: RunRecord = await self._submit(job, _FACTS_OF_A_HUGE_RUN)
        return record

    async def _submit(self, job: _Job, facts: int) -> Any:
        if self._stopping:
            raise Stopping("the daemon is stopping")
        if job.alone and not self._thread.ident:
            # Before the start. A time limit would refuse, at every start, what a crash left to do.
            return await asyncio.to_thread(self._attempt, job.alone)
        self._jobs.put(job)
        result = asyncio.wrap_future(job.done)
        await asyncio.wait([result], timeout=_LONGEST_QUEUE_WAIT)
        if job.done.cancel():
            job.arrivals = Arrivals()  # it stays queued for as long as the database hangs
            if self.outage:
                raise DatabaseDown(self.outage)
            raise Overloaded("the daemon is overloaded: writes are queued for the database")
        try:
            # It may yet commit after this; the resend is then a repeat, which changes nothing.
            async with asyncio.timeout(_LONGEST_COMMIT + facts * _LONGEST_COMMIT_PER_FACT):
                return await result
        except TimeoutError:
            raise DatabaseDown("the database is not answering") from None

    def _run(self) -> None:
        clock = self._ledger.clock  # the monotonic one stops in a laptop's sleep
        next_sweep, swept_at = 0.0, clock()
        while not (self._stopping and self._jobs.empty()):
            self._turned_at = time.monotonic()
            jobs = self._take(max(0.0, next_sweep - self._turned_at))
            if exports := [job for job in jobs if not job.alone]:
                arrived = [job.arrivals for job in exports]
                self._finish(exports, partial(self._ledger.inbox.accept, arrived))
            for job in jobs:
                if job.alone:
                    self._finish([job], job.alone)
            if jobs and not self.outage:
                next_sweep = min(next_sweep, self._turned_at + _SWEEP_INTERVAL)
            is_due = time.monotonic() >= next_sweep or (exports and self._ledger.inbox.is_full)
            if is_due and not self._stopping:
                if clock() - swept_at > _LONGEST_ABSENCE:
                    self.disturb()  # we were paused or held up, and exports are waiting
                swept_at = clock()
                next_sweep = self._sweep() + time.monotonic()
        with suppress(Unavailable):
            self._store_notes()
            self._store_progress()

    def _take(self, timeout: float) -> list[_Job]:
        jobs: list[_Job] = []
        with suppress(queue.Empty):
            while len(jobs) < _JOBS_AT_ONCE:
                job = self._jobs.get(block=timeout > 0 and not jobs, timeout=timeout)
                if job.done.set_running_or_notify_cancel():
                    jobs.append(job)
        return jobs

    def _finish(self, jobs: list[_Job], work: Callable[[], Any]) -> None:
        try:
            result = self._attempt(work)
        except Refusal as refusal:
            for job in jobs:
                job.done.set_exception(type(refusal)(*refusal.args))
        else:
            for job in jobs:
                job.done.set_result(result)

    def _sweep(self) -> float:
        """Gives the seconds until the next sweep."""
        try:
            self._store_notes()
            if time.monotonic() - self._progress_stored_at >= self._ledger.watermark_seconds:
                self._store_progress()
            if self._attempt(self._ledger.sweep):
                return 0.0
            return _SWEEP_INTERVAL_AT_REST if self._ledger.is_at_rest else _SWEEP_INTERVAL
        except Unavailable:
            return _SWEEP_INTERVAL_AT_REST

    def _store_notes(self) -> None:
        if notes := self._notes.copy():
            self._attempt(lambda: self._ledger.mark(notes))
            for mark, at in notes.items():
                if self._notes[mark] == at:
                    del self._notes[mark]

    def _store_progress(self) -> None:
        with self._progress_lock:
            news, self._progress = self._progress, {}
        if news:
            self._progress_stored_at = time.monotonic()
            self._attempt(lambda: self._ledger.advance_watermarks(news))

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            if (disturbed_at := self._disturbed_at) != self._marked_at:
                self._ledger.mark({DISTURBED: disturbed_at})
                self._marked_at = disturbed_at
            result = work()
        except DatabaseDown as outage:
            if not self.outage:
                log.error("%s; exports are refused, and exporters will retry them", outage)
            self.outage = str(outage)
            self.disturb()
            raise
        except Refusal:
            raise
        except Exception as error:
            log.exception("a write failed")
            raise Unavailable("a write failed; the daemon's log has the cause") from error
        if self.outage:
            log.info("the database is back")
            self.outage = None
            self.disturb()
        return result
