"""What meets a fault of ours stays in the inbox until the next start, and holds up nothing else."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import DecodeError

from otelquorum.policy.observation import Chunk
from otelquorum.quorum.facts import BadFact
from otelquorum.refusals import DatabaseDown
from otelquorum.runs.arrivals import Arrivals, pack, unpack
from otelquorum.store.writes import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")
Record = Callable[[Transaction, Arrivals], Any]


class Transact(Protocol):
    def __call__(self, work: Callable[[Transaction], T], /) -> T: ...


class Aside:
    def __init__(self, transact: Transact, record: Record) -> None:
        self._transact, self._record = transact, record
        self._has_retried = False  # an upgrade may have cured the fault
        self._failed: set[int] = set()

    def succeeds(self, work: Callable[[Transaction], object]) -> bool:
        try:
            self._transact(work)
        except DatabaseDown:
            raise
        except Exception:
            log.exception("judging failed")
            return False
        return True

    def add_rows(self, rows: list[bytes], transaction: Transaction) -> None:
        """Each run and trace in them is then tried alone."""
        for row in rows:
            for packed in _pieces(row):
                transaction.inbox.add(packed, 1, None)
        self._has_retried = False

    def add_trace(self, trace_id: str) -> None:
        """One whose facts cannot be derived. A repeat of one span will make it due again."""

        def work(transaction: Transaction) -> Arrivals:
            repeats = Arrivals()
            for trace in transaction.traces.lock([trace_id]).values():
                trace.due_at = None
                transaction.traces.update([trace])
                chunks = transaction.traces.chunks_of([trace.id])[trace.id]
                first = [span for chunk in chunks for span in chunk.observations][:1]
                repeats.policy = trace.policy
                repeats.traces[bytes.fromhex(trace_id)] = Chunk(observations=first)
                transaction.inbox.add(pack([repeats]), 1, None)
            return repeats

        log.error("trace %s stays set aside until the next start", trace_id)
        self.succeeds(partial(self._doubt, self._transact(work)))

    def retry(self) -> None:
        def judge(key: int, transaction: Transaction) -> None:
            self._record(transaction, unpack(transaction.inbox.remove([key])))

        def doubt(key: int, transaction: Transaction) -> None:
            self._doubt(unpack(transaction.inbox.read(key)), transaction)

        if self._has_retried:
            return
        for key in self._transact(lambda transaction: transaction.inbox.set_aside()):
            if key not in self._failed and not self.succeeds(partial(judge, key)):
                log.error("row %d of the inbox stays set aside until the next start", key)
                self.succeeds(partial(doubt, key))
                self._failed.add(key)
        self._has_retried = True

    def _doubt(self, unjudged: Arrivals, transaction: Transaction) -> None:
        """What was not judged may have been a failure, so its run must not be complete."""
        doubts = Arrivals()
        for run_id, (fact, *_) in unjudged.facts.items():
            doubts.add(run_id, [_fault(fact.at, fact.received_at)], unjudged.services[run_id])
        traces = transaction.traces.lock(trace_id.hex() for trace_id in unjudged.traces)
        for row in transaction.traces.segments_of_traces([each.id for each in traces.values()]):
            start = row.segment.start
            doubts.add(row.run_id, [_fault(start, start)], row.segment.service)
        self._record(transaction, doubts)


def _fault(at: int, received_at: int) -> BadFact:
    problem = "the daemon met a fault, which is in its log"
    return BadFact(at=at, received_at=received_at, about="receipt", problem=problem)


def _pieces(row: bytes) -> list[bytes]:
    try:
        return [pack([piece]) for piece in unpack([row]).apart()]
    except DecodeError:
        return [row]
