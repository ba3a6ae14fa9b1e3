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

from otelquorum.common.errors import DatabaseDown, Overloaded, RequestError, Stopping, Unavailable
from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.policy.core.model import Policy
from otelquorum.policy.state.persist import LONGEST_DELAY
from otelquorum.policy.state.versions import Adopted
from otelquorum.quorum.facts import Origin
from otelquorum.runs.commands import Command
from otelquorum.runs.counters.cardinality import MAX_SERVICES
from otelquorum.runs.delivery.watermarks import Progress
from otelquorum.runs.queries import RunRecord
from otelquorum.runs.service import RunService
from otelquorum.runs.sweeper import Sweeper
from otelquorum.store.batch import IngestBatch
from otelquorum.store.marks import LAST_DISRUPTION
from otelquorum.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

_SWEEP_INTERVAL = 0.1
_SWEEP_INTERVAL_WHEN_IDLE = 1.0  # with nothing due, or in an outage
_PROGRESS_UPDATES_PER_SETTLE = 15
_MAX_JOBS_PER_LOOP = 500
# Below the 5 s that a Collector gives an export, so that it receives our error.
_QUEUE_TIMEOUT = 4.0
_COMMIT_TIMEOUT = 5.0
_COMMIT_TIMEOUT_PER_FACT = 0.001
_FACTS_OF_A_HUGE_RUN = 50_000
_MAX_TIME_BETWEEN_SWEEPS = 2500 * MILLISECOND
_STALLED_AFTER = 300.0


@dataclass
class _Job:
    batch: IngestBatch = field(default_factory=IngestBatch)
    exclusive: Callable[[], Any] | None = None  # work that needs a transaction of its own
    done: Future[Any] = field(default_factory=Future)


class Writer:
    """Queues writes from the event loop, and runs them in order on the writer thread."""

    def __init__(self, service: RunService) -> None:
        self._service, self.config = service, service.config
        self.sweeper = Sweeper(service)
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._stopping = False
        self._marks: dict[str, int] = {}
        self._progress: dict[Origin, Progress] = {}
        self._progress_lock = threading.Lock()
        self._progress_stored_at = 0.0
        self._progress_interval = (
            service.config.settling.settle / SECOND / _PROGRESS_UPDATES_PER_SETTLE
        )
        self._disrupted_at = self._marked_at = 0
        self._looped_at = time.monotonic()
        self.outage: str | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Finishes the queued jobs, then ends the thread."""
        self._stopping = True
        self._thread.join(timeout)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._looped_at < _STALLED_AFTER

    def note_disruption(self) -> None:
        """Notes a restart or a retryable refusal. It is stored before any run is judged again."""
        self._disrupted_at = self._service.clock()

    def set_mark(self, mark: str, at: int) -> None:
        """Queues an update of a mark (a named timestamp). The next sweep stores it."""
        self._marks[mark] = at

    def note_progress(self, updates: Mapping[Origin, Progress]) -> None:
        """Queues updates of services' watermarks. A sweep stores them."""
        with self._progress_lock:
            for origin, progress in updates.items():
                if earlier := self._progress.get(origin):
                    self._progress[origin] = earlier.followed_by(progress)
                elif len(self._progress) < MAX_SERVICES:
                    self._progress[origin] = progress

    async def adopt(self, policy: Policy | None) -> Adopted:
        adopted: Adopted = await self._submit(
            _Job(exclusive=lambda: self._service.adopt(policy)), len(policy.rules) if policy else 0
        )
        return adopted

    async def run_exclusive(self, work: Callable[[], T]) -> T:
        """Runs `work` alone on the writer thread. It must open its own transaction."""
        result: T = await self._submit(_Job(exclusive=work), 0)
        return result

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        return await self.run_exclusive(partial(self._service.database.transact, work))

    async def drain_inbox(self) -> None:
        """Returns once all that any replica has acknowledged is judged."""
        await self._submit(_Job(exclusive=self._service.drain_inbox), _FACTS_OF_A_HUGE_RUN)

    async def derive_changed_traces(self) -> None:
        """Derives a batch of traces without the usual delay."""
        job = _Job(exclusive=lambda: self._service.derive(self._service.clock() + LONGEST_DELAY))
        await self._submit(job, _FACTS_OF_A_HUGE_RUN)

    async def record(self, batch: IngestBatch) -> None:
        """Returns once the facts are committed."""
        await self._submit(_Job(batch), len(batch))

    async def execute(
        self, run_id: str, command: Command, sender: str | None = None, if_match: str | None = None
    ) -> RunRecord:
        job = _Job(exclusive=lambda: self._service.execute(run_id, command, sender, if_match))
        record: RunRecord = await self._submit(job, _FACTS_OF_A_HUGE_RUN)
        return record

    async def _submit(self, job: _Job, facts: int) -> Any:
        if self._stopping:
            raise Stopping("the daemon is stopping")
        if job.exclusive and not self._thread.ident:
            # Before the start. A time limit would refuse, at every start, what a crash left to do.
            return await asyncio.to_thread(self._attempt, job.exclusive)
        self._jobs.put(job)
        result = asyncio.wrap_future(job.done)
        await asyncio.wait([result], timeout=_QUEUE_TIMEOUT)
        if job.done.cancel():
            job.batch = IngestBatch()  # it stays queued for as long as the database hangs
            if self.outage:
                raise DatabaseDown(self.outage)
            raise Overloaded("the daemon is overloaded: writes are queued for the database")
        try:
            # It may yet commit after this; the resend is then a repeat, which changes nothing.
            async with asyncio.timeout(_COMMIT_TIMEOUT + facts * _COMMIT_TIMEOUT_PER_FACT):
                return await result
        except TimeoutError:
            raise DatabaseDown("the database is not answering") from None

    def _run(self) -> None:
        clock = self._service.clock  # the monotonic one stops in a laptop's sleep
        next_sweep, swept_at = 0.0, clock()
        while not (self._stopping and self._jobs.empty()):
            self._looped_at = time.monotonic()
            jobs = self._take(max(0.0, next_sweep - self._looped_at))
            if exports := [job for job in jobs if not job.exclusive]:
                arrived = [job.batch for job in exports]
                self._finish(exports, partial(self._service.accept, arrived))
            for job in jobs:
                if job.exclusive:
                    self._finish([job], job.exclusive)
            if jobs and not self.outage:
                next_sweep = min(next_sweep, self._looped_at + _SWEEP_INTERVAL)
            is_due = time.monotonic() >= next_sweep or (exports and self._service.inbox.is_full)
            if is_due and not self._stopping:
                if clock() - swept_at > _MAX_TIME_BETWEEN_SWEEPS:
                    self.note_disruption()  # we were paused or held up, and exports are waiting
                swept_at = clock()
                next_sweep = self._sweep() + time.monotonic()
        with suppress(Unavailable):
            self._store_marks()
            self._store_progress()

    def _take(self, timeout: float) -> list[_Job]:
        jobs: list[_Job] = []
        with suppress(queue.Empty):
            while len(jobs) < _MAX_JOBS_PER_LOOP:
                job = self._jobs.get(block=timeout > 0 and not jobs, timeout=timeout)
                if job.done.set_running_or_notify_cancel():
                    jobs.append(job)
        return jobs

    def _finish(self, jobs: list[_Job], work: Callable[[], Any]) -> None:
        try:
            result = self._attempt(work)
        except RequestError as error:
            for job in jobs:
                job.done.set_exception(type(error)(*error.args))
        else:
            for job in jobs:
                job.done.set_result(result)

    def _sweep(self) -> float:
        """Runs one sweep, and returns the seconds until the next."""
        try:
            self._store_marks()
            if time.monotonic() - self._progress_stored_at >= self._progress_interval:
                self._store_progress()
            if self._attempt(self.sweeper.sweep):
                return 0.0
            return _SWEEP_INTERVAL_WHEN_IDLE if self.sweeper.is_idle else _SWEEP_INTERVAL
        except Unavailable:
            return _SWEEP_INTERVAL_WHEN_IDLE

    def _store_marks(self) -> None:
        if marks := self._marks.copy():
            self._attempt(lambda: self._service.set_marks(marks))
            for mark, at in marks.items():
                if self._marks[mark] == at:
                    del self._marks[mark]

    def _store_progress(self) -> None:
        with self._progress_lock:
            updates, self._progress = self._progress, {}
        if updates:
            self._progress_stored_at = time.monotonic()
            self._attempt(lambda: self._service.advance_watermarks(updates))

    def _attempt(self, work: Callable[[], Any]) -> Any:
        """Runs a write, tracks database outages, and turns unexpected errors into `Unavailable`."""
        try:
            if (disrupted_at := self._disrupted_at) != self._marked_at:
                self._service.set_marks({LAST_DISRUPTION: disrupted_at})
                self._marked_at = disrupted_at
            result = work()
        except DatabaseDown as outage:
            if not self.outage:
                log.error("%s; exports are refused, and exporters will retry them", outage)
            self.outage = str(outage)
            self.note_disruption()
            raise
        except RequestError:
            raise
        except Exception as error:
            log.exception("a write failed")
            raise Unavailable("a write failed; the daemon's log has the cause") from error
        if self.outage:
            log.info("the database is back")
            self.outage = None
            self.note_disruption()
        return result
