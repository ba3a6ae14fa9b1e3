"""Stores each batch's trace fragments, and schedules the traces for derivation and expiry."""

from otelquorum.common.times import LATEST, MILLISECOND, MINUTE
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, TraceFragment
from otelquorum.policy.state.versions import PolicyVersions
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import LoneSpan, TraceRow
from otelquorum.store.traces import TraceTable

# A trace with no matching span is kept only long enough to outlast an export backlog, because
# ancestors end after their branches.
UNMATCHED_RETENTION = 30 * MINUTE
# A long trace is stored as one row per span. These are the span counts at which a trace becomes
# long: the first if one of its runs has already ended, and the second in any case.
LONG_AFTER_A_RUN = 500
ALWAYS_LONG = 200_000
_EXPIRY_STEP = 5 * MINUTE  # expiry is extended in steps, so most exports need no index update
# Deriving a trace that is not long reads all of it, so larger traces are debounced for longer.
_DELAY_PER_SPAN = MILLISECOND // 50
_LONGEST_DELAY = 400 * MILLISECOND


def store_observations(
    batch: IngestBatch, store: TraceTable, policies: PolicyVersions, now: int
) -> None:
    """Appends the batch's fragments to their traces, and updates each trace's due and expiry
    times."""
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
        named = (span for span in fragment.observations if span.service)
        versions = {policies.at_start(span, fragment.policy, store) for span in named}
        versions |= {row.policy, fragment.policy}
        judges = [policies.get(version, store) for version in versions]
        row.has_parent = bool(row.has_parent) or not all(
            each.parents.keys().isdisjoint(rule_ids) for each in judges
        )
        is_due = row.has_parent or row.spans >= ALWAYS_LONG
        due_at = 0 if is_due else _earliest_timeout(fragment, judges)
        row.has_match = bool(row.has_match or rule_ids or due_at is not None)
        if due_at is not None:
            soonest = now + min(_to_read(row, fragment) * _DELAY_PER_SPAN, _LONGEST_DELAY)
            row.due_at = min(max(due_at, soonest), row.due_at or LATEST)
        if rule_ids and not row.has_parent:
            lone += _lone_spans(row.id, fragment, policy)
        needed = now + (
            max(policies.horizon(version, store) for version in versions)
            if row.has_match
            else UNMATCHED_RETENTION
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


def _earliest_timeout(fragment: TraceFragment, policies: list[Policy]) -> int | None:
    """Returns when the first of these spans stops waiting for a parent that may have been
    killed."""
    times = [
        min(span.start, span.received_at) + timeout
        for policy in policies
        for span in fragment.observations
        if span.service and (timeout := policy.timeout_of_orphan(span))
    ]
    return min(times, default=None)


def _lone_spans(trace: int, fragment: TraceFragment, policy: Policy) -> list[LoneSpan]:
    """Returns branch spans that are trace roots: calls that lost their context, as in a thread
    pool."""
    return [
        LoneSpan(trace, rule_id, span.service, span.start)
        for span in fragment.observations
        if span.parent_id == ROOT
        for rule_id in span.rule_ids
        if rule_id in policy.branch_rule_ids
    ]
