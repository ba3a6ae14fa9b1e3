"""Finds the run that is in progress in a trace, whose parent's span has usually not arrived.

An exporter sends a span when it ends, so until then its calls are orphans. This adds an open span
in the parent's place, and the usual derivation does the rest.
"""

from collections.abc import Iterator

from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.policy.core.observation import ROOT, Marker, Observation, TraceFragment
from otelquorum.policy.core.segments import Segment, segments_of
from otelquorum.policy.core.tree import Tree

_STAND_IN = b"stand-in"
_MAX_DEPTH = 256


def current_segment(
    trace_id: str,
    trace: TraceFragment,
    policy: Policy,
    name: str,
    span_id: bytes | None,
    tolerance: int,
    now: int,
) -> Segment:
    """Returns the segment of the workflow `name` that a caller in the span `span_id` means.

    That is the parent around the caller, or else the latest open one, or else one that stands for
    the orphans. Only with none of these is it a parent that has ended.
    """

    def segments(fragment: TraceFragment) -> dict[bytes, Segment]:
        # At the time 0 no parent is overdue, so none is presumed.
        found = segments_of(trace_id, fragment, policy, tolerance, 0).segments
        return {each.span_ids[0]: each for each in found if each.manifest in manifests}

    entries = [workflow for workflow in policy.workflows if workflow.name == name]
    manifests = {workflow.manifest.text for workflow in entries}
    tree, arrived = Tree(trace), segments(trace)
    parent_ids = trace.parent_ids()
    around = (arrived[key] for key in _ancestry(span_id, parent_ids) if key in arrived)
    if enclosing := next(around, None):
        return enclosing
    inside = [s for key, s in arrived.items() if span_id and span_id in _ancestry(key, parent_ids)]
    if still_open := [each for each in inside or arrived.values() if each.ending == "open"]:
        return max(still_open, key=lambda each: each.start)
    orphans = _unowned_orphans(tree, parent_ids, arrived)
    has_work = any(span.rule_ids or span.kind in ("model", "tool") for span in orphans)
    # While a span above it is open, another turn may have begun and have sent nothing yet.
    ended = inside or [s for key, s in arrived.items() if ROOT in _ancestry(key, parent_ids)]
    if ended and not has_work:
        return max(ended, key=lambda each: each.start)

    stand_in = _stand_in(_entry_for(entries, orphans), orphans, now)
    adopted = TraceFragment(observations=[*orphans, stand_in])
    for key in {key for span in orphans for key in _ancestry(span.parent_id, parent_ids)}:
        adopted.parent_edges += key + parent_ids.get(key, _STAND_IN)
    return segments(adopted)[_STAND_IN]


def _ancestry(span_id: bytes | None, parent_ids: dict[bytes, bytes]) -> Iterator[bytes]:
    """Yields the span and its ancestors, up to ROOT or the first that has not arrived."""
    for _ in range(_MAX_DEPTH):
        if span_id is None:
            return
        yield span_id
        span_id = parent_ids.get(span_id)


def _unowned_orphans(
    tree: Tree, parent_ids: dict[bytes, bytes], arrived: dict[bytes, Segment]
) -> list[Observation]:
    """Returns the spans under a missing ancestor, without those of the parents that have ended."""
    # A span beside an ended parent, and no later than it, is that turn's or an earlier one's.
    ended_at: dict[bytes, int] = {}
    for key, segment in arrived.items():
        *_, top = _ancestry(key, parent_ids)
        ended_at[top] = max(segment.end, ended_at.get(top, 0))
    orphans = []
    for span in tree.spans.values():
        path = list(_ancestry(span.span_id, parent_ids))
        is_orphan = tree.is_missing(path[-1]) and span.start >= ended_at.get(path[-1], 0)
        if is_orphan and arrived.keys().isdisjoint(path):
            orphans.append(span)
    return orphans


def _entry_for(entries: list[Workflow], orphans: list[Observation]) -> Workflow:
    """Chooses among a workflow's entries: the narrowest whose scope the orphans are in."""
    matched = {rule_id for span in orphans for rule_id in span.branch_rule_ids()}
    fitting = [each for each in entries if any(r.rule_id in matched for r in each.orphan_rules)]
    if fitting:
        return max(fitting, key=lambda each: len(each.resource))
    return min(entries, key=lambda each: len(each.resource))


def _stand_in(workflow: Workflow, orphans: list[Observation], now: int) -> Observation:
    start = min((span.start for span in orphans), default=now)
    # `otelquorum.run_id()` puts the run's id, and whether it resumes, on every span inside.
    named = [span for span in orphans if span.run_id]
    resumes = any("restarts" in span.markers for span in named)
    markers: tuple[Marker, ...] = ("restarts",) if resumes else ()
    return Observation(
        _STAND_IN,
        ROOT,
        start,
        start,
        now,
        (workflow.parent_rules[0].rule_id,),
        markers=markers,
        is_open=True,
        kind="agent",
        run_id=named[0].run_id if named else None,
        thread=next((span.thread for span in orphans if span.thread), None),
        service=max((span.service for span in orphans), default=""),
        environment=max((span.environment for span in orphans), default=""),
    )


def is_stand_in(segment: Segment) -> bool:
    """Whether `current_segment` made up its parent."""
    return segment.span_ids[0] == _STAND_IN
