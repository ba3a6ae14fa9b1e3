"""Dead letters: inbox rows that raised an exception while being judged.

They stay in the inbox, hold up no other run, and are tried again at the next start.
"""

from msgspec import DecodeError

from otelquorum.policy.core.observation import TraceFragment
from otelquorum.quorum.facts import BadFact
from otelquorum.runs.inbox import FULL_SIZE
from otelquorum.store.batch import IngestBatch, pack, unpack
from otelquorum.store.transaction import Transaction


def from_inbox(last: int, transaction: Transaction) -> None:
    """Splits the rows up to the key `last` into a dead letter for each run and each trace."""
    has_more = True
    while has_more:
        rows, has_more = transaction.inbox.take(last, FULL_SIZE, waits=True)
        for packed in (piece for row in rows for piece in _split(row)):
            transaction.inbox.add(packed, 1, None)


def from_trace(trace_id: str, transaction: Transaction) -> IngestBatch:
    """Stops deriving a trace that raised an exception, and stores a dead letter for it.

    The dead letter repeats one of its spans, so retrying it derives the trace again.
    """
    repeat = IngestBatch()
    for trace in transaction.traces.lock([trace_id]).values():
        trace.due_at = None
        transaction.traces.update([trace])
        [fragments] = transaction.traces.fragments_of([trace.id])
        first = [span for fragment in fragments for span in fragment.observations][:1]
        repeat.policy = trace.policy
        repeat.traces[bytes.fromhex(trace_id)] = TraceFragment(observations=first)
        transaction.inbox.add(pack([repeat]), 1, None)
    return repeat


def bad_facts_for(unjudged: IngestBatch, transaction: Transaction) -> IngestBatch:
    """Returns a bad fact for each affected run: what was not judged may have been a failure."""
    batch = IngestBatch()
    for run_id, (fact, *_) in unjudged.facts.items():
        batch.add(run_id, [_bad_fact(fact.at, fact.received_at)], unjudged.services[run_id])
    traces = transaction.traces.lock(trace_id.hex() for trace_id, _ in unjudged.fragments())
    for row in transaction.segments.of_traces([each.id for each in traces.values()]):
        start = row.segment.start
        batch.add(row.run_id, [_bad_fact(start, start)], row.segment.service)
    return batch


def _bad_fact(at: int, received_at: int) -> BadFact:
    problem = "an internal error occurred; see the daemon's log"
    return BadFact(at=at, received_at=received_at, about="receipt", problem=problem)


def _split(row: bytes) -> list[bytes]:
    try:
        return [pack([piece]) for piece in unpack([row]).split()]
    except DecodeError:
        return [row]
