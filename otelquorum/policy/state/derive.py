"""The job that derives changed traces into segments, and assigns each segment to a run."""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate

from otelquorum.common.times import HOUR
from otelquorum.policy.core.model import PolicyBranch
from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.core.segments import Derived, Segment
from otelquorum.policy.core.stitch import continues
from otelquorum.policy.core.version_choice import derive
from otelquorum.policy.state.long_traces import Excerpt
from otelquorum.policy.state.persist import ALWAYS_LONG, LONG_AFTER_A_RUN
from otelquorum.policy.state.versions import PolicyVersions, StoredHistory
from otelquorum.quorum.facts import Sighting
from otelquorum.store.marks import LAST_SPAN_WITHOUT_POLICY
from otelquorum.store.rows import SegmentRow, TraceRow
from otelquorum.store.transaction import Transaction

_MAX_SPANS_PER_PASS = 50_000
_PRUNE_INTERVAL = HOUR


def _has_ended(rows: list[SegmentRow]) -> bool:
    return any(row.segment.ending != "open" for row in rows)


def _changed_runs(old: list[SegmentRow], new: list[SegmentRow]) -> set[str]:
    """Returns the runs whose segments differ. A long trace may hold thousands that did not
    change."""
    before, after = ({(r.trace, r.segment.span_ids[0]): r for r in rows} for rows in (old, new))
    changed = (key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    return {rows[key].run_id for key in changed for rows in (before, after) if key in rows}


class Derivation:
    """One pass over the traces that are due, inside one transaction."""

    def __init__(
        self, transaction: Transaction, policies: PolicyVersions, tolerance: int, now: int
    ) -> None:
        self._transaction, self._store = transaction, transaction.traces
        self._stored = transaction.segments
        self._policies, self._tolerance, self._now = policies, tolerance, now
        self._history = StoredHistory(policies, self._store)
        self._touched: set[str] = set()

    def run(self, traces: list[TraceRow], until: int) -> dict[str, list[Segment]]:
        """Returns every run that may have changed, with all its segments (possibly none).

        Traces beyond the span limit stay due for the next pass. Spans that have not arrived by
        `until` are treated as absent.
        """
        sizes = list(accumulate(trace.spans for trace in traces))
        traces = traces[: bisect_left(sizes, _MAX_SPANS_PER_PASS) + 1]
        old, new = self._derive(traces, until)
        if old:
            self._keep_settled_ids(old, new)
        new = [SegmentRow(key, policy, each.own_id, each) for key, policy, _, each in new]
        self._stored.replace(old, new, {trace.id for trace in traces if trace.is_long})
        self._store.update(traces)

        self._touched = _changed_runs(old, new)
        threaded = [row for row in new if row.segment.thread and not row.segment.named]
        for row in sorted(threaded, key=lambda row: row.segment.start):
            self._join(row)
        for row in sorted(old + threaded, key=lambda row: row.segment.start):
            if row.segment.thread and not row.segment.named:
                self._rejoin_after(row.segment)

        members: dict[str, list[SegmentRow]] = {run_id: [] for run_id in self._touched}
        for row in self._stored.of_runs(self._touched):
            members[row.run_id].append(row)
        for rows in members.values():
            self._use_first_policy(rows)
        return {run_id: [row.segment for row in rows] for run_id, rows in members.items()}

    def _derive(
        self, traces: list[TraceRow], until: int
    ) -> tuple[list[SegmentRow], list[SegmentRow]]:
        """Returns the traces' old and new segments, and sets when each trace is next due."""
        fragments = self._store.fragments_of([trace.id for trace in traces])
        stored: defaultdict[int, list[SegmentRow]] = defaultdict(list)
        for row in self._stored.of_traces([t.id for t in traces if not t.is_long]):
            stored[row.trace].append(row)
        # Skip a parent that ran while there was no policy: some of its branches were not stored.
        last_without_policy = self._transaction.marks.get(LAST_SPAN_WITHOUT_POLICY)
        has_lone_spans, old, new = self._store.has_lone_spans(), [], []
        for trace, own in zip(traces, fragments, strict=True):
            before = stored[trace.id]
            for fragment in own:
                fragment.policy = fragment.policy or trace.policy
            if trace.is_long or trace.spans >= (
                LONG_AFTER_A_RUN if _has_ended(before) else ALWAYS_LONG
            ):
                before, derived = self._derive_in_part(trace, own, until)
            else:
                derived = self._segments(trace, own, before, until)
                trace.due_at = derived.due_at
            trace.has_parent = trace.has_parent or bool(derived.segments)  # a presumed one too
            for segment, branch in derived.unseen if has_lone_spans else ():
                self._look_in_other_traces(segment, branch)
            old += before
            new += [
                SegmentRow(trace.id, segment.policy, "", segment)
                for segment in derived.segments
                if not segment.start < last_without_policy < segment.end
            ]
        return old, new

    def _derive_in_part(
        self, trace: TraceRow, fragments: list[TraceFragment], until: int
    ) -> tuple[list[SegmentRow], Derived]:
        excerpt = Excerpt(self._transaction, trace, self._history, self._tolerance)
        excerpt.read(fragments, until, self._now)
        derived = self._segments(trace, excerpt.fragments(), excerpt.old, until)
        if excerpt.read_further(derived):
            derived = self._segments(trace, excerpt.fragments(), excerpt.old, until)
        derived = excerpt.own(derived)
        trace.due_at = excerpt.finish(derived)
        if trace.pruned_at is None or abs(self._now - trace.pruned_at) > _PRUNE_INTERVAL:
            horizon = self._policies.horizon(
                max([trace.policy, *(c.policy for c in fragments)]), self._store
            )
            if trace.is_long:
                self._store.long_trace(trace.id).prune(self._now - horizon)
            trace.pruned_at = self._now
        return excerpt.old, derived

    def _segments(
        self, trace: TraceRow, fragments: list[TraceFragment], before: list[SegmentRow], until: int
    ) -> Derived:
        pinned = {row.segment.span_ids[0]: row.policy for row in before}
        return derive(trace.trace_id, fragments, self._history, pinned, self._tolerance, until)

    def _look_in_other_traces(self, segment: Segment, branch: PolicyBranch) -> None:
        """Adds a sighting if the branch ran as the root of another trace. It cannot count as a
        receipt, because any concurrent run may have started it."""
        others = (self._store.lone_trace(rule.rule_id, segment) for rule in branch.rules)
        if other := next(filter(None, others), None):
            segment.facts.append(
                Sighting(
                    at=segment.start,
                    received_at=segment.start_received_at,
                    trace_id=segment.trace_id,
                    derived=True,
                    branch_id=branch.id,
                    how="other_trace",
                    where=other,
                )
            )

    def _keep_settled_ids(self, old: list[SegmentRow], new: list[SegmentRow]) -> None:
        """A run that has settled keeps its id when an outer span of the same name arrives, or the
        parent that was presumed."""
        was = {
            (row.trace, row.segment.span_ids[0]): row.segment.own_id
            for row in old
            if not row.segment.named
        }
        presumed = {row.trace: row.segment for row in old if row.segment.presumed}
        for row in new:
            earlier, segment = presumed.get(row.trace), row.segment
            is_real = earlier and earlier.manifest == segment.manifest and not segment.presumed
            if earlier and is_real and segment.start <= earlier.start <= segment.end:
                was.setdefault((row.trace, segment.span_ids[0]), earlier.own_id)
        renamed: defaultdict[str, list[Segment]] = defaultdict(list)
        for row in new:
            for span_id in row.segment.span_ids:
                earlier_id = was.get((row.trace, span_id), row.segment.own_id)
                if earlier_id != row.segment.own_id and not row.segment.named:
                    renamed[earlier_id].append(row.segment)
        for earlier_id in sorted(renamed):
            run = self._transaction.run(earlier_id)
            if run and run.has_ever_settled:
                renamed[earlier_id][0].own_id = earlier_id

    def _join(self, row: SegmentRow) -> bool:
        """Assigns a segment to the run that it continues, or its own. Returns whether it moved."""
        run_id = row.segment.own_id
        if row.segment.opening != "begins":
            before = self._stored.previous_in_thread(row.segment)
            if before and continues(before.segment, row.segment, self._tolerance):
                run_id = before.run_id
        if run_id == row.run_id:
            return False
        self._stored.update(row, run_id=run_id)
        self._touched |= {row.run_id, run_id}
        return True

    def _rejoin_after(self, segment: Segment) -> None:
        while (after := self._stored.next_in_thread(segment)) and self._join(after):
            segment = after.segment

    def _use_first_policy(self, rows: list[SegmentRow]) -> None:
        """Re-derives a resumed segment under the policy version that froze its run."""
        first = min((row.policy for row in rows), default=0)
        for row in rows:
            if row.policy != first:
                self._stored.update(row, policy=first)
                self._store.make_due(row.trace, row.segment.span_ids[0], self._now)
