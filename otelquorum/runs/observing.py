"""Stores what an export shows of each trace, and says when to derive the trace."""

from otelquorum.policy.model import Policy
from otelquorum.policy.observation import ROOT, Chunk
from otelquorum.quorum.times import LATEST, MILLISECOND, MINUTE
from otelquorum.runs.arrivals import Arrivals
from otelquorum.runs.policies import Policies
from otelquorum.store.rows import LoneSpan, TraceRow
from otelquorum.store.traces import Traces

# Ancestors end after their branches, so until a match a trace need only outlast a backlog.
KEPT_WITH_NO_MATCH = 30 * MINUTE
# A trace is long, and gets a row for each span, at the first size if it goes on after a run.
LONG, ALWAYS_LONG = 500, 200_000
_EXPIRY_STEP = 5 * MINUTE  # so that most exports leave the index of expiries alone
# A derivation reads all of a trace that is not long, so a large one waits for more of its changes.
_DELAY_PER_SPAN, _LONGEST_DELAY = MILLISECOND // 50, 400 * MILLISECOND


def store_observations(arrivals: Arrivals, store: Traces, policies: Policies, now: int) -> None:
    arrived = {trace_id.hex(): chunk for trace_id, chunk in arrivals.traces.items()}
    known = store.lock(arrived)
    keys = iter(store.new_keys(len(arrived) - len(known)))
    opened: list[TraceRow] = []
    prolonged: list[TraceRow] = []
    lone: list[LoneSpan] = []
    changed, chunks = [], []
    for trace_id, chunk in arrived.items():
        row = known.get(trace_id)
        chunk.policy = chunk.policy or arrivals.policy
        if not len(chunk):
            continue
        if row is None:
            row = TraceRow(next(keys), trace_id, chunk.policy, 0, False, False, None, 0)
        policy = policies.get(chunk.policy, store)
        chunks.append((row.id, row.spans, chunk))

        labels = {label for each in chunk.observations for label in each.labels}
        row.spans += len(chunk)
        row.has_parent = bool(row.has_parent) or not (
            policy.parents.keys().isdisjoint(labels)
            and policies.get(row.policy, store).parents.keys().isdisjoint(labels)
        )
        is_due = row.has_parent or row.spans >= ALWAYS_LONG
        due_at = 0 if is_due else _earliest_timeout(chunk, policy)
        row.has_match = bool(row.has_match or labels or due_at is not None)
        if due_at is not None:
            soonest = now + min(_to_read(row, chunk) * _DELAY_PER_SPAN, _LONGEST_DELAY)
            row.due_at = min(max(due_at, soonest), row.due_at or LATEST)
        if labels and not row.has_parent:
            lone += _lone_spans(row.id, chunk, policy)
        needed = now + (
            max(policies.horizon(version, store) for version in {row.policy, chunk.policy})
            if row.has_match
            else KEPT_WITH_NO_MATCH
        )
        if row.expires_at >= needed:
            changed.append(row)
        else:
            row.expires_at = needed + _EXPIRY_STEP
            (prolonged if trace_id in known else opened).append(row)
    store.insert(opened)
    store.update(changed)
    store.update(prolonged, with_expiry=True)
    store.insert_chunks(chunks)
    store.insert_lone_spans(lone)


def _to_read(trace: TraceRow, chunk: Chunk) -> int:
    return len(chunk) if trace.is_long else trace.spans


def _earliest_timeout(chunk: Chunk, policy: Policy) -> int | None:
    """If no parent has arrived by then, it may have been killed."""
    times = [
        min(span.start, span.received_at) + timeout
        for span in chunk.observations
        if span.service and (timeout := policy.timeout_of_orphan(span))
    ]
    return min(times, default=None)


def _lone_spans(trace: int, chunk: Chunk, policy: Policy) -> list[LoneSpan]:
    """A call that lost its context, as in a thread pool, is the root of a trace of its own."""
    return [
        LoneSpan(trace, label, span.service, span.start)
        for span in chunk.observations
        if span.parent_id == ROOT
        for label in span.labels
        if label in policy.branch_labels
    ]
