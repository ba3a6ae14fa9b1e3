"""Deletes the stored spans of expired traces, unless a run may still need them."""

from otelquorum.policy.core.observation import ROOT, TraceFragment
from otelquorum.policy.state.persist import store_fragments
from otelquorum.policy.state.span_pages import UNMATCHED_RETENTION, SpanPages
from otelquorum.policy.state.versions import PolicyVersions
from otelquorum.store.rows import TraceRow
from otelquorum.store.transaction import Transaction

_BATCH_SIZE = 1000


def expire_traces(transaction: Transaction, policies: PolicyVersions, now: int) -> bool:
    """Deletes or extends one batch of expired traces. Returns whether more may be due."""
    store = transaction.traces
    expired = store.lock_expired(now, _BATCH_SIZE)
    resumable = _resumable(transaction, [trace for trace in expired if trace.has_parent])
    slow = {
        trace.id: trace
        for trace in expired
        if not trace.has_match and policies.longest_run(trace.policy, store) > UNMATCHED_RETENTION
    }
    of_slow = zip(slow, store.fragments_of([*slow]), strict=True)
    unfinished = {key for key, own in of_slow if _lacks_a_parent(own)}
    kept = [trace for trace in expired if trace.id in resumable or trace.id in unfinished]
    for trace in kept:
        longer = policies.longest_run if trace.id in unfinished else policies.horizon
        trace.expires_at, trace.has_match = now + longer(trace.policy, store), True
    store.update(kept, with_expiry=True)
    store.delete(sorted({trace.id for trace in expired} - resumable - unfinished))
    return len(expired) == _BATCH_SIZE


def expire_pages(
    transaction: Transaction, policies: PolicyVersions, pages: SpanPages, now: int
) -> bool:
    """Deletes one batch of span pages. A trace among them that may still matter gets a row, and
    from then on expires as other rows do. Returns whether more may be due."""
    if (kept := pages.expire(transaction.span_pages, now)) is None:
        return False
    fragments = [pair for block in kept for pair in block.fragments()]
    with_rows = transaction.traces.lock({trace_id.hex() for trace_id, _ in fragments})
    new = (pair for pair in fragments if pair[0].hex() not in with_rows)
    store_fragments(new, {}, transaction.traces, policies, now)
    return True


def _resumable(transaction: Transaction, traces: list[TraceRow]) -> set[int]:
    """Returns the traces whose runs could still resume after an approval or a restart."""
    rows = [
        row
        for row in transaction.segments.of_traces([trace.id for trace in traces])
        if row.segment.thread and (row.segment.named or row.segment.ending != "success")
    ]
    runs = transaction.runs.lock({row.run_id for row in rows})
    unfinished = {name for name, run in runs.items() if run.verdict.state != "complete"}
    return {row.trace for row in rows if row.run_id in unfinished}


def _lacks_a_parent(fragments: list[TraceFragment]) -> bool:
    """Whether some span's parent has not arrived. That parent may be a slow run's, and these spans
    may link it to a branch that is still running."""
    parents = {
        key: parent for fragment in fragments for key, parent in fragment.parent_ids().items()
    }
    return any(parent != ROOT and parent not in parents for parent in parents.values())
