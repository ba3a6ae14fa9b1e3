"""Answers what a run still owes, from the spans received so far. It stores nothing."""

from functools import lru_cache

from otelquorum.common.errors import Invalid, NotFound
from otelquorum.common.models import nearest
from otelquorum.common.times import LATEST
from otelquorum.policy.core.in_progress import current_segment, is_stand_in
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.core.segments import Segment
from otelquorum.policy.core.stitch import continues, facts_of
from otelquorum.quorum.facts import Fact
from otelquorum.quorum.owed import Owed, owed_by
from otelquorum.quorum.states import Tolerances
from otelquorum.runs.queries import no_such_run
from otelquorum.store.rows import RunFilter, TraceRow
from otelquorum.store.snapshot import Snapshot

_MAX_RUNS_OF_A_TRACE = 100
_MAX_DEPTH = 64
_parse_policy = lru_cache(4)(Policy.model_validate_json)


class OwedQueries:
    """Finds a run by its id or by its trace, and returns its gaps."""

    def __init__(self, tolerances: Tolerances) -> None:
        self._tolerance = tolerances.clock_tolerance

    def of_run(self, stored: Snapshot, run_id: str, now: int) -> Owed:
        if (run := stored.run(run_id)) is None:
            raise no_such_run(run_id)
        return self._owed(stored.facts(run), run_id, now)

    def of_trace(
        self, stored: Snapshot, trace_id: str, name: str | None, span_id: bytes | None, now: int
    ) -> Owed:
        """`name` is the workflow. It may be None if the trace or the policy has only one."""
        policy = _policy(stored, stored.newest_policy())
        trace = stored.traces.find(trace_id)
        fragments = _fragments(stored, trace, policy) if trace else []
        names = {workflow.name for workflow in policy.workflows}
        has_match = any(any(s.branch_rule_ids()) for f in fragments for s in f.observations)
        if name not in names or not has_match:
            if run_id := _stated_run(stored, trace_id, name):
                return self.of_run(stored, run_id, now)
            name = name or _only_workflow(policy, fragments)
        if name is None or name not in names:
            hint = f"; the nearest is {nearest(name, names)!r}" if name and names else ""
            whose = f"no workflow {name!r}" if name else "no workflows"
            raise NotFound(
                f"no run has frozen a manifest in that trace, and the policy has {whose}{hint}"
            )
        segment = self._segment(stored, trace_id, fragments, policy, name, span_id, now)
        run_id, earlier = self._run_of(stored, segment)
        run = stored.run(run_id) if run_id else None
        # Facts of other traces are kept too, because their spans may have expired.
        traces = {each.trace_id for each in (segment, *earlier)}
        facts = [
            f
            for f in (stored.facts(run) if run else ())
            if not f.derived or f.trace_id not in traces
        ]
        facts += facts_of([*earlier, segment], None, self._tolerance)
        return self._owed(facts, run_id, now)

    def _owed(self, facts: list[Fact], run_id: str | None, now: int) -> Owed:
        if (owed := owed_by(facts, run_id, now, self._tolerance)) is None:
            raise NotFound(f"the run {run_id!r} has no manifest yet, so what it owes is not known")
        return owed

    def _segment(
        self,
        stored: Snapshot,
        trace_id: str,
        fragments: list[TraceFragment],
        policy: Policy,
        name: str,
        span_id: bytes | None,
        now: int,
    ) -> Segment:
        whole = TraceFragment()
        for fragment in fragments:
            whole.extend(fragment)
        segment = current_segment(trace_id, whole, policy, name, span_id, self._tolerance, now)
        # As for its verdict, a run keeps the oldest policy under which any of its spans arrived.
        own = (f for f in fragments if any(s.start >= segment.start for s in f.observations))
        version = min((fragment.policy for fragment in own), default=stored.newest_policy())
        first = _policy(stored, version)
        if first.text != policy.text and any(each.name == name for each in first.workflows):
            return current_segment(trace_id, whole, first, name, span_id, self._tolerance, now)
        return segment

    def _run_of(self, stored: Snapshot, segment: Segment) -> tuple[str | None, list[Segment]]:
        """Returns the id of the segment's run, and that run's other segments."""
        run_id = segment.own_id
        if segment.thread and not segment.named:
            before = stored.segments.previous_in_thread(segment)
            if before and continues(before.segment, segment, self._tolerance):
                run_id = before.run_id
        if run_id == segment.own_id and not segment.named:
            return None if is_stand_in(segment) else run_id, []
        rows = stored.segments.of_runs([run_id])
        return run_id, [
            row.segment for row in rows if row.segment.span_ids[0] != segment.span_ids[0]
        ]


def _policy(stored: Snapshot, version: int) -> Policy:
    return _parse_policy(stored.traces.policy(version) if version else "{}")


def _stated_run(stored: Snapshot, trace_id: str, workflow: str | None) -> str | None:
    """Finds the trace's run that states its own facts: the newest with no claim, or the newest."""
    found = stored.newest_runs(
        RunFilter(workflow=workflow, search=trace_id), None, _MAX_RUNS_OF_A_TRACE
    )
    for run in sorted(found, key=lambda run: run.verdict.claim is not None):
        is_stated = run.verdict.manifest_version and not stored.segments.of_runs([run.run_id])
        if is_stated and trace_id in run.verdict.trace_ids:
            return run.run_id
    return None


def _only_workflow(policy: Policy, fragments: list[TraceFragment]) -> str | None:
    """Returns the workflow of the trace's open parents, or of its parents, or of the policy."""
    spans = {span.span_id: span for f in fragments for span in f.observations if span.is_open}
    spans |= {span.span_id: span for f in fragments for span in f.observations if not span.is_open}
    parents = [(s.is_open, w.name) for s in spans.values() if (w := policy.workflow_of(s.rule_ids))]
    callers = (policy.workflow_of(span.caller or ()) for span in spans.values())
    names = (
        {name for is_open, name in parents if is_open}
        or {workflow.name for workflow in callers if workflow}
        or {workflow.name for workflow in policy.workflows}
    )
    if len(names) > 1:
        raise Invalid("workflow: name it, because the spans so far do not show which one it is")
    return next(iter(names), None)


def _fragments(stored: Snapshot, trace: TraceRow, policy: Policy) -> list[TraceFragment]:
    """Reads a trace's spans. Of a long trace, it reads those that a run in progress can have."""
    [fragments] = stored.traces.fragments_of([trace.id])
    if trace.is_long:
        spans, last = (
            stored.traces.long_trace(trace.id),
            stored.segments.around(trace.id, LATEST, LATEST),
        )
        longest = max((workflow.timeout for workflow in policy.workflows), default=0)
        rows = new = spans.observed_between(last[0].segment.start - longest if last else 0, LATEST)
        for _ in range(_MAX_DEPTH):
            known = {row.span_id for row in rows}
            if not (new := spans.with_ids({row.parent_id for row in new} - known)):
                break
            rows = rows + new
        for row in rows:
            edge = b"" if row.seen else row.span_id + row.parent_id
            fragments.append(
                TraceFragment(bytearray(edge), [row.seen] if row.seen else [], row.policy)
            )
    for fragment in fragments:
        fragment.policy = fragment.policy or trace.policy
    return fragments
