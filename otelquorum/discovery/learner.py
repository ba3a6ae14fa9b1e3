"""Discovery's transactions: store new spans, analyse quiet traces, and refresh the reports.

Spans wait in the database, so a run may cross a restart or replicas. A trace is analysed again when
more of its spans arrive, and the new result replaces the old.
"""

import logging
import time
from collections import defaultdict
from functools import cache

import msgspec

from otelquorum.common.times import HOUR, MILLISECOND, MINUTE, SECOND
from otelquorum.discovery.history import History, key_of
from otelquorum.discovery.parents import without_covered_runs
from otelquorum.discovery.report import is_worth_listing, report
from otelquorum.discovery.sampler import Sampled
from otelquorum.discovery.segments import FoundSegment, find_segments
from otelquorum.policy.core.observation import ROOT, TraceFragment
from otelquorum.store.codec import encode
from otelquorum.store.discovery import Listing, PendingTrace, WorkflowRow
from otelquorum.store.transaction import Transaction

log = logging.getLogger(__name__)

MAX_WORKFLOWS = 2000
MAX_TRACE_SPANS = 20_000

_MAX_PENDING_TRACES = 50_000
_MAX_PENDING_SPANS = 1_000_000
_KEEP_WHOLE_TRACE = 5 * MINUTE  # for late and repeated spans
_KEEP_ROOTLESS_TRACE = 2 * HOUR  # its run may still be in progress
_LONGEST_QUIET_WAIT = 2 * SECOND
_WAIT_PER_SPAN = 2 * MILLISECOND  # each analysis reads the whole trace
_REPORT_DELAY_PER_RUN = 5 * MILLISECOND  # a report on many runs costs more, and changes less
_REPORT_DELAY_IN_A_BACKLOG = 10 * SECOND
_SECONDS_PER_STAGE = 0.03  # exports wait for the writer meanwhile
_ROWS_AT_ONCE = 100
_LAST_EVICTION = "discovery evicted"  # a mark: when the newest evicted unfinished trace was active


class _Trace(msgspec.Struct, array_like=True):
    """The content of a pending trace's row. This class is a stored format."""

    spans: TraceFragment = msgspec.field(default_factory=TraceFragment)
    skipped_at: int = 0
    counted: list[tuple[str, bytes]] = msgspec.field(default_factory=list)  # workflows, run keys
    is_stated: bool = False  # it has fact spans, so its runs get verdicts
    is_full: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode_trace = msgspec.msgpack.Decoder(_Trace).decode
_decode_history = msgspec.msgpack.Decoder(History).decode


class Learner:
    """Each method is one transaction, which replicas take turns to run."""

    def __init__(self, settle: int, retention: int) -> None:
        self._settle, self._retention = settle, retention

    def store(self, transaction: Transaction, sampled: Sampled, now: int) -> None:
        tables = transaction.discovery
        tables.lock()
        trace_ids = sampled.fragments.keys() | sampled.stated
        stored = tables.traces([trace_id.hex() for trace_id in trace_ids])
        rows = []
        for trace_id in trace_ids:
            row = stored.get(trace_id.hex())
            trace = _decode_trace(row.content) if row else _Trace()
            trace.is_stated = trace.is_stated or trace_id in sampled.stated
            if trace.is_stated:
                trace.spans = TraceFragment()
            elif (
                trace.is_full
                or len(trace.spans) + len(sampled.fragments[trace_id]) > MAX_TRACE_SPANS
            ):
                trace.is_full = True  # the runs that it had so far stay counted
            else:
                trace.spans.extend(sampled.fragments[trace_id])
                trace.spans = without_covered_runs(trace.spans)
                trace.skipped_at = max(trace.skipped_at, sampled.skipped_at[trace_id])
            has_root = _has_root(trace.spans)
            # Without its root, a sub-agent looks like a workflow. Its caller gets time to end.
            wait = min(self._settle, _LONGEST_QUIET_WAIT) if has_root else self._settle
            due_at = now + wait + len(trace.spans) * _WAIT_PER_SPAN
            if row and row.due_at and has_root:
                due_at = min(due_at, row.due_at)  # a busy session is never quiet
            expires_at = now + (_KEEP_WHOLE_TRACE if has_root else _KEEP_ROOTLESS_TRACE)
            spans, content = len(trace.spans), _encode(trace)
            rows.append(
                PendingTrace(
                    trace_id.hex(), due_at, expires_at, None if has_root else now, spans, content
                )
            )
        tables.put_traces(rows)

    def learn(self, transaction: Transaction, now: int) -> bool:
        """Does a short slice of the work that is due. Returns whether there was any."""
        transaction.discovery.lock()
        has_analysed = self._analyse(transaction, now)
        # While traces are queued, a report would soon be out of date again.
        due_by = now - _REPORT_DELAY_IN_A_BACKLOG if has_analysed else now
        return self._refresh_reports(transaction, due_by) or has_analysed

    def purge(self, transaction: Transaction, now: int) -> None:
        tables = transaction.discovery
        tables.lock()
        if active_at := tables.purge_traces(now, _MAX_PENDING_TRACES, _MAX_PENDING_SPANS):
            transaction.marks.set({_LAST_EVICTION: active_at})
        tables.purge_workflows(now - self._retention, MAX_WORKFLOWS)

    def _analyse(self, transaction: Transaction, now: int) -> bool:
        tables, until = transaction.discovery, time.thread_time() + _SECONDS_PER_STAGE
        if not (due := tables.due_traces(now, _ROWS_AT_ONCE)):
            return False
        known, evicted_at = _KnownNames(transaction), transaction.marks.get(_LAST_EVICTION)
        found: defaultdict[str, list[FoundSegment]] = defaultdict(list)
        counted: defaultdict[str, list[bytes]] = defaultdict(list)
        done = []
        for row in due:
            trace = _decode_trace(row.content)
            for name, key in trace.counted:
                counted[name].append(key)
            try:
                skipped_at = max(trace.skipped_at, evicted_at)
                segments = find_segments(row.trace_id, trace.spans, known, skipped_at)
            except Exception:  # one odd trace must not hold up all the others
                log.exception("discovery could not analyse trace %s", row.trace_id)
                segments = []
            for each in segments:
                found[each.workflow].append(each)
            trace.counted = [(each.workflow, key_of(each)) for each in segments]
            done.append(row._replace(due_at=None, content=_encode(trace)))
            if time.thread_time() > until:
                break
        tables.put_traces(done)

        names = sorted(found.keys() | counted.keys())
        stored, rows = tables.workflows(names), []
        for name in names:
            old = stored.get(name)
            history = _decode_history(old.history) if old else History()
            history.update(found[name], counted[name])
            history.trim()
            delay = len(history.runs) * _REPORT_DELAY_PER_RUN
            due_at = (old and old.report_due_at) or now + delay
            rows.append(WorkflowRow(name, now, history.total, due_at, _encode(history)))
        tables.put_workflows(rows)
        if len(stored) < len(rows):
            tables.purge_workflows(now - self._retention, MAX_WORKFLOWS)
        return True

    def _refresh_reports(self, transaction: Transaction, due_by: int) -> bool:
        tables, until = transaction.discovery, time.thread_time() + _SECONDS_PER_STAGE
        due = tables.due_workflows(due_by, _ROWS_AT_ONCE // 4)
        for row in due:
            listing = None
            try:
                if is_worth_listing(history := _decode_history(row.history)):
                    summary, details = report(row.name, history)
                    listing = Listing(summary["suspects"], encode(summary), encode(details))
            except Exception:
                log.exception("discovery could not describe the workflow %r", row.name)
            tables.set_report(row.name, listing)
            if time.thread_time() > until:
                break
        return bool(due)


class _KnownNames:
    """The names of the workflows that have runs, looked up as they are needed."""

    def __init__(self, transaction: Transaction) -> None:
        self._has_runs = cache(transaction.discovery.has_runs)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._has_runs(name)


def _has_root(trace: TraceFragment) -> bool:
    """Whether every span's ancestors have arrived."""
    parent_ids = trace.parent_ids()
    return all(parent == ROOT or parent in parent_ids for parent in parent_ids.values())
