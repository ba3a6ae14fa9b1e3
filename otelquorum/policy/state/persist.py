"""Stores what an export shows of each trace, and says when to derive the trace."""

from otelquorum.common.times import LATEST, MILLISECOND, MINUTE
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, TraceFragment
from otelquorum.policy.state.versions import PolicyVersions
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import LoneSpan, TraceRow
from otelquorum.store.traces import TraceTable

# Ancestors end after their branches, so until a match a trace need only outlast a backlog.
KEPT_WITH_NO_MATCH = 30 * MINUTE
# A trace is long, and gets a row for each span, at the first size if it goes on after a run.
LONG, ALWAYS_LONG = 500, 200_000
_EXPIRY_STEP = 5 * MINUTE  # so that most exports leave the index of expiries alone
# A derivation reads all of a trace that is not long, so a large one waits for more of its changes.
_DELAY_PER_SPAN, _LONGEST_DELAY = MILLISECOND // 50, 400 * MILLISECOND


def store_observations(
    batch: IngestBatch, store: TraceTable, policies: PolicyVersions, now: int
) -> None:
    arrived = {trace_id.hex(): fragment for trace_id, fragment in batch.traces.items()}
    known = store.lock(arrived)
    keys = iter(store.new_keys(len(arrived) - len(known)))
    opened: list[TraceRow] = []
    prolonged: list[TraceRow] = []
    lone: list[LoneSpan] = []
    changed, fragments = [], []
    for trace_id, fragment in arrived.items():
        row = known.get(trace_id)
        fragment.policy = fragment.policy or batch.policy
        if not len(fragment):
            continue
        if row is None:
            row = TraceRow(next(keys), trace_id, fragment.policy, 0, False, False, None, 0)
        policy = policies.get(fragment.policy, store)
        fragments.append((row.id, row.spans, fragment))

        rule_ids = {rule_id for each in fragment.observations for rule_id in each.rule_ids}
        row.spans += len(fragment)
        row.has_parent = bool(row.has_parent) or not (
            policy.parents.keys().isdisjoint(rule_ids)
            and policies.get(row.policy, store).parents.keys().isdisjoint(rule_ids)
        )
        is_due = row.has_parent or row.spans >= ALWAYS_LONG
        due_at = 0 if is_due else _earliest_timeout(fragment, policy)
        row.has_match = bool(row.has_match or rule_ids or due_at is not None)
        if due_at is not None:
            soonest = now + min(_to_read(row, fragment) * _DELAY_PER_SPAN, _LONGEST_DELAY)
            row.due_at = min(max(due_at, soonest), row.due_at or LATEST)
        if rule_ids and not row.has_parent:
            lone += _lone_spans(row.id, fragment, policy)
        needed = now + (
            max(policies.horizon(version, store) for version in {row.policy, fragment.policy})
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
    store.insert_fragments(fragments)
    store.insert_lone_spans(lone)


def _to_read(trace: TraceRow, fragment: TraceFragment) -> int:
    return len(fragment) if trace.is_long else trace.spans


def _earliest_timeout(fragment: TraceFragment, policy: Policy) -> int | None:
    """If no parent has arrived by then, it may have been killed."""
    times = [
        min(span.start, span.received_at) + timeout
        for span in fragment.observations
        if span.service and (timeout := policy.timeout_of_orphan(span))
    ]
    return min(times, default=None)


def _lone_spans(trace: int, fragment: TraceFragment, policy: Policy) -> list[LoneSpan]:
    """A call that lost its context, as in a thread pool, is the root of a trace of its own."""
    return [
        LoneSpan(trace, rule_id, span.service, span.start)
        for span in fragment.observations
        if span.parent_id == ROOT
        for rule_id in span.rule_ids
        if rule_id in policy.branch_rule_ids
    ]
