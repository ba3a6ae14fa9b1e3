"""Stores each batch's spans, and schedules the traces for derivation and expiry."""

from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np

from otelquorum.common.hashing import trace_hashes
from otelquorum.common.times import LATEST, MILLISECOND, MINUTE
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, Observation, TraceFragment
from otelquorum.policy.core.span_block import SpanBlock, Words, as_bytes, hashes_of
from otelquorum.policy.state.span_pages import UNMATCHED_RETENTION, SpanPages
from otelquorum.policy.state.versions import PolicyVersions
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import LoneSpan, TraceRow
from otelquorum.store.traces import TraceTable, pack_fragment
from otelquorum.store.transaction import Transaction

# A long trace is stored as one row per span. These are the span counts at which a trace becomes
# long: the first if one of its runs has already ended, and the second in any case.
LONG_AFTER_A_RUN = 500
ALWAYS_LONG = 200_000
_MAX_PAGED_SPANS = 200  # a trace with more in one batch gets a row, as it may never end
_EXPIRY_STEP = 5 * MINUTE  # expiry is extended in steps, so most exports need no index update
# Deriving a trace that is not long reads all of it, so larger traces are debounced for longer.
_DELAY_PER_SPAN = MILLISECOND // 50
LONGEST_DELAY = 400 * MILLISECOND


def store_spans(
    batch: IngestBatch,
    transaction: Transaction,
    policies: PolicyVersions,
    pages: SpanPages,
    now: int,
) -> None:
    """Stores a batch's spans with their traces, or in pages if their traces have no row."""
    blocks, store = SpanBlock.merged(batch.blocks), transaction.traces
    with_rows, arrived = set(batch.traces), list[Words]()
    for block in blocks:
        block.policy = block.policy or batch.policy
        trace_ids, counts = block.span_counts()
        arrived.append(trace_ids)
        with_rows |= block.matched_traces()
        with_rows.update(as_bytes(trace_ids[counts >= _MAX_PAGED_SPANS]))
    transaction.span_pages.lock(to_read=bool(with_rows))
    known = store.lock(map(bytes.hex, {*batch.traces, *_may_have_rows(arrived, store)}))
    new = with_rows.difference(map(bytes.fromhex, known))
    fragments: list[Iterable[tuple[bytes, TraceFragment]]] = []
    if new:
        fragments.append(pages.fragments_of(new, transaction.span_pages))
    for fragment in batch.traces.values():
        fragment.policy = fragment.policy or batch.policy
    fragments.append(batch.traces.items())
    if new or known:
        hashes = hashes_of([*new, *map(bytes.fromhex, known)])
        fragments += [block.only(hashes).fragments() for block in blocks]
        blocks = [block.without(hashes) for block in blocks]
    pages.add(blocks, transaction.span_pages, now)
    store_fragments(chain(*fragments), known, store, policies, now)


def _may_have_rows(arrived: list[Words], store: TraceTable) -> list[bytes]:
    """Returns the trace ids to look up. Where few traces match, it is quicker to read every row's
    id and rule out the others."""
    if store.most_rows() < sum(map(len, arrived)):
        stored = hashes_of(list(map(bytes.fromhex, store.trace_ids())))
        arrived = [each[np.isin(trace_hashes(each), stored)] for each in arrived]
    return [trace_id for each in arrived for trace_id in as_bytes(each)]


def store_fragments(
    arrived: Iterable[tuple[bytes, TraceFragment]],
    known: Mapping[str, TraceRow],
    store: TraceTable,
    policies: PolicyVersions,
    now: int,
) -> None:
    """Appends fragments to their traces, and updates each trace's due and expiry times. `known` has
    the rows that exist, locked."""
    rows: dict[str, TraceRow] = {}
    prolonged: set[str] = set()
    lone: list[tuple[TraceRow, str, Observation]] = []
    packed: list[tuple[TraceRow, int, bytes]] = []
    for key, fragment in arrived:
        if not (size := len(fragment)):
            continue
        row = rows.get(trace_id := key.hex()) or known.get(trace_id)
        rows[trace_id] = row = row or TraceRow(
            0, trace_id, fragment.policy, 0, False, False, None, 0
        )
        packed.append((row, row.spans, pack_fragment(fragment)))
        row.spans += size

        rule_ids: set[str] = set()
        versions = {row.policy, fragment.policy}
        for span in fragment.observations:
            if span.rule_ids:
                rule_ids.update(span.rule_ids)
            if span.service:
                versions.add(policies.at_start(span, fragment.policy, store))
        judges = [policies.get(version, store) for version in versions]
        row.has_parent = bool(row.has_parent) or not all(
            each.parents.keys().isdisjoint(rule_ids) for each in judges
        )
        is_due = row.has_parent or row.spans >= ALWAYS_LONG
        due_at = 0 if is_due else _earliest_timeout(fragment, judges)
        row.has_match = bool(row.has_match or rule_ids or due_at is not None)
        if due_at is not None:
            soonest = now + min(_to_read(row, fragment) * _DELAY_PER_SPAN, LONGEST_DELAY)
            row.due_at = min(max(due_at, soonest), row.due_at or LATEST)
        if rule_ids and not row.has_parent:
            policy = policies.get(fragment.policy, store)
            lone += [(row, *found) for found in _lone_spans(fragment, policy)]
        needed = now + (
            max([policies.horizon(version, store) for version in versions])
            if row.has_match
            else UNMATCHED_RETENTION
        )
        if row.expires_at < needed:
            row.expires_at = needed + _EXPIRY_STEP
            prolonged.add(trace_id)

    new = [row for trace_id, row in rows.items() if trace_id not in known]
    for row, number in zip(new, store.new_keys(len(new)), strict=True):
        row.id = number
    store.insert(new)
    store.update(rows[each] for each in (rows.keys() - prolonged) & known.keys())
    store.update((rows[each] for each in prolonged & known.keys()), with_expiry=True)
    store.insert_fragments((row.id, position, each) for row, position, each in packed)
    store.insert_lone_spans(
        [LoneSpan(row.id, rule_id, span.service, span.start) for row, rule_id, span in lone]
    )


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


def _lone_spans(fragment: TraceFragment, policy: Policy) -> list[tuple[str, Observation]]:
    """Returns branch spans that are trace roots, with their rules: calls that lost their context,
    as in a thread pool."""
    return [
        (rule_id, span)
        for span in fragment.observations
        if span.parent_id == ROOT
        for rule_id in span.rule_ids
        if rule_id in policy.branch_rule_ids
    ]
