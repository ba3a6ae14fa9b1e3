"""Summarises each parent span of a trace as a segment.

A run is one segment, or several with pauses between them. `segments_of` is the policy's main
function.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from otelquorum.common.times import LATEST
from otelquorum.policy.core.attribution import Call, Parent, attribute_spans
from otelquorum.policy.core.holes import Holes
from otelquorum.policy.core.model import Policy, PolicyBranch, Workflow
from otelquorum.policy.core.observation import Marker, Observation, TraceFragment
from otelquorum.policy.core.placement import place_loose_calls
from otelquorum.policy.core.receipts import (
    BranchFact,
    facts_of_call,
    item_counts,
    sampling_losses,
    started_items,
    unreadable_facts,
)
from otelquorum.policy.core.sightings import Sightings
from otelquorum.policy.core.tree import Tree
from otelquorum.policy.core.turns import join_turns
from otelquorum.quorum.context import MAX_VALUES
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import BadFact, Freeze, Origin, StopReason
from otelquorum.quorum.manifest import Manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import DEFAULT_TOLERANCES, BranchStatus

MAX_TRACE_SPANS = 1_000_000

Ending = Literal["open", "paused", "success", "error"]
Opening = Literal["restarts", "same_call", "resumes", "begins", "unknown"]


class Segment(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One parent span with the facts of its branches. This class is a stored format."""

    own_id: str  # the run's id, unless it continues another segment
    named: bool = False  # the sender gave that id
    trace_id: str
    span_ids: list[bytes]  # the outermost span, then nested spans that also match `parent`
    manifest: str
    thread: str | None = None
    opening: Opening
    ending: Ending
    start: int
    end: int
    start_received_at: int
    end_received_at: int
    facts: list[BranchFact]
    # The ids that the framework gave its branches' steps. A resumed step keeps its id.
    steps: dict[str, list[str]] = msgspec.field(default_factory=dict)
    held_steps: dict[str, list[str]] = msgspec.field(default_factory=dict)
    service: str = ""
    stop_reason: StopReason | None = None
    presumed: bool = False  # its parent's span never arrived
    kept_since: int = 0  # when the trace's oldest stored span arrived
    environment: str = ""
    streams: bool = False
    policy: int = 0  # the version that derived it
    service_version: str = ""
    models: tuple[str, ...] = ()
    conversation_id: str | None = None

    @property
    def origin(self) -> Origin | None:
        return Origin(self.service, self.environment) if self.service else None


class Derived(NamedTuple):
    """The result of deriving one trace."""

    segments: list[Segment]
    due_at: int | None  # when the segments may next change even if no span arrives
    # Owed branches with no span in this trace. Their spans may be in other traces.
    unseen: list[tuple[Segment, PolicyBranch]]


def segments_of(
    trace_id: str, trace: TraceFragment, policy: Policy, tolerance: int, now: int
) -> Derived:
    """Derives a trace's segments. Pass LATEST as `now` if no more spans will arrive."""
    tree = Tree(trace)
    placement = place_loose_calls(tree, policy, now)
    join_turns(tree, policy)
    parents, unattributed = attribute_spans(tree, policy)

    holes = Holes(tree, parents, unattributed)
    sightings = Sightings(trace_id, [each.span for each in unattributed])
    kept_since = min((each.received_at for each in trace.observations), default=0)
    segments, unseen, due_times = [], [], [placement.due_at]
    for parent in parents:
        segment = _summarise(trace_id, parent, tree)
        segment.kept_since = kept_since
        deadline = min(segment.start, segment.start_received_at) + parent.workflow.timeout
        if parent.workflow.streams and now < deadline and _is_streaming(parent, segment, holes):
            segment.ending = "open"
            due_times.append(deadline)
        if segment.ending != "open":
            lost = holes.orphaned_branches(
                parent, segment.start - tolerance, segment.end + tolerance
            )
            _add_ancestry_errors(
                parent, segment, lost, placement.contested[segment.span_ids[0]], tree
            )
        if absent := _branches_without_calls(parent, segment):
            if holes.has_one_in(parent, segment.start, segment.end):
                problem = "its trace lacks a span whose children did arrive"
                segment.facts += [ancestry_error(segment, problem, branch.id) for branch in absent]
            seen = list(sightings.of(parent, absent))
            segment.facts += seen
            sighted = {each.branch_id for each in seen}
            unseen += [(segment, branch) for branch in absent if branch.id not in sighted]
        if len(trace) >= MAX_TRACE_SPANS:
            segment.facts.append(ancestry_error(segment, f"it has over {MAX_TRACE_SPANS:,} spans"))
        segments.append(segment)
    return Derived(segments, min(filter(None, due_times), default=None), unseen)


def _add_ancestry_errors(
    parent: Parent,
    segment: Segment,
    lost: list[Observation],
    contested: list[Observation],
    tree: Tree,
) -> None:
    problem = "a span between such a span and its parent has not arrived"
    errors = []
    for name in _branches_in_doubt(parent.workflow, segment, lost, tree):
        if _has_only_failures(name, parent, lost, tree):
            error = ancestry_error(
                segment, "such a span failed, and a span above it has not arrived", name
            )
            errors.append(replace(error, failed=True))
        else:
            errors.append(ancestry_error(segment, problem, name))
    for name, span in _branches_in_doubt(parent.workflow, segment, contested, tree).items():
        problem = f"span {span.span_id.hex()} ran beside both this parent and another agent"
        errors.append(ancestry_error(segment, problem, name))
    segment.facts += errors


def _has_only_failures(name: str, parent: Parent, lost: list[Observation], tree: Tree) -> bool:
    """Whether the branch has no call, and every orphan that may be its call failed. The run is then
    bad whether or not they are its own."""
    workflow = parent.workflow
    orphans = (span for span in lost if name in workflow.branches_of(span.branch_rule_ids()))
    return all(call.branch_id != name for call in parent.calls) and all(
        span.has_failed and not tree.is_held(span) for span in orphans
    )


def _branches_without_calls(parent: Parent, segment: Segment) -> list[PolicyBranch]:
    """Returns the owed branches that have no call."""
    workflow, called = parent.workflow, {call.branch_id for call in parent.calls}
    if len(called) == len(workflow.branches) or segment.ending in ("open", "paused"):
        return []
    missing = missing_branches(workflow.manifest, segment.facts, segment.start)
    return [workflow.by_id[name] for name in missing if name not in called]


def _is_streaming(parent: Parent, segment: Segment, holes: Holes) -> bool:
    """Whether a streaming parent may still produce spans. No span marks a stream's end, so a run
    that would be bad stays open until its spans show that the stream is over."""
    if segment.ending != "success":
        return False
    if parent.has_open_descendant or holes.has_one_in(parent, segment.start, LATEST):
        return True
    is_bad = segment.stop_reason or _gaps(parent.workflow.manifest, segment.facts, segment.start)
    if not is_bad or parent.activity.has_answered:
        return False
    last = parent.last_descendant
    if last is None or last.end <= parent.spans[0].end:
        return True
    return last.kind in ("tool", "model", "internal") and bool(parent.turns)


def ancestry_error(segment: Segment, problem: str, branch_id: str | None = None) -> BadFact:
    return BadFact(
        at=segment.start,
        received_at=segment.end_received_at,
        trace_id=segment.trace_id,
        derived=True,
        origin=segment.origin,
        about="ancestry",
        problem=problem,
        branch_id=branch_id,
    )


def _gaps(manifest: Manifest, facts: Sequence[BranchFact], start: int) -> dict[str, BranchStatus]:
    """Returns the status of each uncovered branch, using the verdict's own coverage rules."""
    run_facts = RunFacts([Freeze(at=start, received_at=start, manifest=manifest.text), *facts])
    coverage = Coverage(run_facts, start, DEFAULT_TOLERANCES.clock_tolerance)
    return {branch.id: branch.status for branch in coverage.gaps}


def missing_branches(manifest: Manifest, facts: Sequence[BranchFact], start: int) -> list[str]:
    """Returns the owed branches that have no receipt at all."""
    return [name for name, status in _gaps(manifest, facts, start).items() if status == "missing"]


def _summarise(trace_id: str, parent: Parent, tree: Tree) -> Segment:
    first, last = parent.spans[0], parent.spans[0]
    for span in parent.spans:
        if span.span_id in tree.handed_to and span.end > last.end:
            last = span
    if parent.last_descendant and parent.last_descendant.end > last.end:
        last = parent.last_descendant
    run_id = _given_id(parent)
    if parent.outer and run_id == _given_id(parent.outer):
        run_id = None  # inherited from the caller, whose run this is not
    threads = (span.thread for span in (*parent.spans, parent.activity.last_turn) if span)
    thread = run_id or next(filter(None, threads), None)
    facts = [f for call in parent.calls for f in facts_of_call(call, parent.workflow, trace_id)]
    if parent.workflow.manifest.can_grow:
        facts += [*started_items(parent, trace_id), *item_counts(parent, trace_id)]
    facts += sampling_losses(parent, trace_id)
    facts += unreadable_facts(parent.spans, "claim", trace_id)
    key = f"{parent.workflow.name}\0{thread}".encode()
    return Segment(
        own_id=run_id or f"{trace_id}-{first.span_id.hex()}",
        named=run_id is not None,
        trace_id=trace_id,
        span_ids=[first.span_id, *parent.absorbed],
        manifest=parent.workflow.manifest.text,
        thread=thread and hashlib.sha256(key).hexdigest()[:32],
        opening=_opening(parent),
        ending=_ending(parent, tree, facts),
        start=first.start,
        end=last.end,
        start_received_at=first.received_at,
        end_received_at=last.received_at,
        facts=facts,
        steps=_steps(parent.calls) if thread else {},
        held_steps=_steps(call for call in parent.calls if call.holds.is_held),
        service=first.service,
        environment=first.environment,
        service_version=first.version,
        conversation_id=next(filter(None, (span.conversation_id for span in parent.spans)), None),
        models=tuple(sorted({turn.model for turn in parent.turns} - {""})[:MAX_VALUES]),
        streams=parent.workflow.streams,
        stop_reason=parent.activity.stop_reason,
        presumed="presumed" in first.markers,
    )


def _given_id(parent: Parent) -> str | None:
    return next((span.run_id for span in parent.spans if span.run_id), None)


def _has(spans: list[Observation], marker: Marker) -> bool:
    return any(marker in span.markers for span in spans)


def _opening(parent: Parent) -> Opening:
    if _has(parent.spans, "restarts"):
        return "restarts"
    if _has(parent.spans, "same_call"):
        return "same_call"
    if parent.holds.opens_with_a_resume:
        return "resumes"
    return "begins" if _has(parent.spans, "begins") else "unknown"


def _ending(parent: Parent, tree: Tree, facts: list[BranchFact]) -> Ending:
    spans = parent.spans
    if spans[0].is_open:
        return "open"
    if any(span.failed and not tree.is_held(span) for span in spans):
        return "error"
    if any(span.is_open or span.span_id in tree.handing_off for span in spans):
        return "open"
    if _is_paused(parent):
        return "paused"
    if (
        _has(spans, "may_pause")
        and _awaits_a_call(parent)
        and missing_branches(parent.workflow.manifest, facts, spans[0].start)
    ):
        return "paused"
    return "success"


def _awaits_a_call(parent: Parent) -> bool:
    """Whether the last model turn requested a tool call that did not run. A finish reason alone is
    not enough, because a step limit produces the same one."""
    turn = parent.activity.last_turn
    return turn is not None and turn.stop_reason == "call_never_ran" and bool(turn.requests)


def _is_paused(parent: Parent) -> bool:
    """Whether the parent ended in a pause. It did not if it called the held branch again itself, as
    an approval loop does."""
    last_start = max(span.start for span in parent.spans)
    if any("pauses" in span.markers and span.end >= last_start for span in parent.spans):
        return True
    if not parent.holds.is_held:
        return False
    held_at = max(parent.holds.held_at)
    held = {call.branch_id for call in parent.calls if call.holds.is_held}
    return not any(c.branch_id in held and c.spans[0].start > held_at for c in parent.calls)


def _steps(calls: Iterable[Call]) -> dict[str, list[str]]:
    steps = defaultdict(list)
    for call in calls:
        if "step" in call.spans[0].markers and call.spans[0].peer:
            steps[call.branch_id].append(call.spans[0].peer)
    return {branch_id: sorted(peers) for branch_id, peers in steps.items()}


def _branches_in_doubt(
    workflow: Workflow, segment: Segment, unplaced: list[Observation], tree: Tree
) -> dict[str, Observation]:
    """Returns the branches whose status would change if an unplaced span were this parent's, with
    an example span of each. A span that changes nothing is most often another run's."""
    supposed: defaultdict[str, list[BranchFact]] = defaultdict(list)
    examples: dict[str, Observation] = {}
    for span in unplaced:
        as_if = replace(span, failed=True) if tree.is_held(span) else span
        for branch_id in workflow.branches_of(span.branch_rule_ids()):
            call = Call(branch_id, [as_if])
            supposed[branch_id] += facts_of_call(call, workflow, segment.trace_id)
            examples.setdefault(branch_id, span)
    if not supposed:
        return {}
    known = _gaps(workflow.manifest, segment.facts, segment.start)
    return {
        branch_id: examples[branch_id]
        for branch_id in sorted(supposed)
        if _gaps(workflow.manifest, segment.facts + supposed[branch_id], segment.start) != known
    }
