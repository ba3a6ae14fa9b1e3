"""Derives changed traces' segments, and finds the run to which each now belongs."""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate

from otelquorum.policy.chains import continues
from otelquorum.policy.model import PolicyBranch
from otelquorum.policy.segments import Segment, segments_of
from otelquorum.quorum.facts import Sighting
from otelquorum.runs.marks import BLIND
from otelquorum.runs.policies import Policies
from otelquorum.store.rows import SegmentRow, TraceRow
from otelquorum.store.writes import Transaction

_SPANS_AT_ONCE = 50_000


def _changed_runs(old: list[SegmentRow], new: list[SegmentRow]) -> set[str]:
    """A long-lived trace may hold thousands of runs, of which an export changes one."""
    before, after = ({(r.trace, r.segment.span_ids[0]): r for r in rows} for rows in (old, new))
    changed = (key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    return {rows[key].run_id for key in changed for rows in (before, after) if key in rows}


class Derivation:
    def __init__(
        self, transaction: Transaction, policies: Policies, tolerance: int, now: int
    ) -> None:
        self._transaction, self._store = transaction, transaction.traces
        self._policies, self._tolerance, self._now = policies, tolerance, now
        self._touched: set[str] = set()

    def run(self, traces: list[TraceRow], until: int) -> dict[str, list[Segment]]:
        """Gives every run that may have changed, with all its segments. It may have none left.
        Of many spans it takes only the first traces, and the others stay due. Spans that have not
        arrived by `until` are taken as absent."""
        sizes = list(accumulate(trace.spans for trace in traces))
        traces = traces[: bisect_left(sizes, _SPANS_AT_ONCE) + 1]
        keys = [trace.id for trace in traces]
        old, new = self._store.segments_of_traces(keys), self._derive(traces, until)
        self._keep_firm_ids(old, new)
        new = [row._replace(run_id=row.segment.own_id) for row in new]
        self._store.replace_segments(keys, new)
        self._store.update(traces)

        self._touched = _changed_runs(old, new)
        threaded = [row for row in new if row.segment.thread and not row.segment.named]
        for row in sorted(threaded, key=lambda row: row.segment.start):
            self._join(row)
        for row in sorted(old + threaded, key=lambda row: row.segment.start):
            if row.segment.thread and not row.segment.named:
                self._rejoin_after(row.segment)

        members: dict[str, list[SegmentRow]] = {run_id: [] for run_id in self._touched}
        for row in self._store.segments_of_runs(self._touched):
            members[row.run_id].append(row)
        for rows in members.values():
            self._use_first_policy(rows)
        return {run_id: [row.segment for row in rows] for run_id, rows in members.items()}

    def _derive(self, traces: list[TraceRow], until: int) -> list[SegmentRow]:
        """Also sets when each trace is next due."""
        contents = self._store.contents([trace.id for trace in traces])
        # A parent that was under way while there was no policy has lost some of its branches.
        blind_at = self._transaction.mark(BLIND)
        rows = []
        for trace in traces:
            policy = self._policies.get(trace.policy, self._store)
            segments, trace.due_at, unseen = segments_of(
                trace.trace_id, contents[trace.id], policy, self._tolerance, until
            )
            trace.has_parent = trace.has_parent or bool(segments)  # a presumed one too
            for segment, branch in unseen:
                self._look_in_other_traces(segment, branch)
            rows += [
                SegmentRow(trace.id, trace.policy, "", segment)
                for segment in segments
                if not segment.start < blind_at < segment.end
            ]
        return rows

    def _look_in_other_traces(self, segment: Segment, branch: PolicyBranch) -> None:
        """Such a span is only named. Any run that was under way may have started it."""
        others = (self._store.lone_trace(test.label, segment) for test in branch.tests)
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

    def _keep_firm_ids(self, old: list[SegmentRow], new: list[SegmentRow]) -> None:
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
            if run and run.is_firm:
                renamed[earlier_id][0].own_id = earlier_id

    def _join(self, row: SegmentRow) -> bool:
        """Puts a segment in the run that it continues, or else its own. Says if it moved."""
        run_id = row.segment.own_id
        if row.segment.opening != "begins":
            before = self._store.segment_before(row.segment)
            if before and continues(before.segment, row.segment, self._tolerance):
                run_id = before.run_id
        if run_id == row.run_id:
            return False
        self._store.move_segment(row, run_id)
        self._touched |= {row.run_id, run_id}
        return True

    def _rejoin_after(self, segment: Segment) -> None:
        while (after := self._store.segment_after(segment)) and self._join(after):
            segment = after.segment

    def _use_first_policy(self, rows: list[SegmentRow]) -> None:
        """A resume is read by the policy that froze its run."""
        first = min((row.policy for row in rows), default=0)
        for row in rows:
            if row.policy != first:
                self._store.derive_again(row.trace, first, self._now)
