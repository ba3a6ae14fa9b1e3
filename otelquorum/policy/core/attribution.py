"""Walks a trace's tree to find the parent spans, and assigns each branch call to its parent."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.policy.core.observation import Observation
from otelquorum.policy.core.stop_reasons import Activity
from otelquorum.policy.core.tree import Tree


@dataclass(slots=True)
class PauseTimes:
    """When the steps inside a span paused for a person, and when they resumed."""

    held_at: list[int] = field(default_factory=list)
    # An agent's own pause does not pause its caller.
    paused_at: list[int] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)

    @property
    def is_held(self) -> bool:
        return bool(self.held_at) and max(self.held_at) > max(self.resumed_at, default=0)

    @property
    def opens_with_a_resume(self) -> bool:
        stops = self.held_at + self.paused_at
        return bool(self.resumed_at) and not any(at <= min(self.resumed_at) for at in stops)


@dataclass(slots=True)
class Call:
    """One attempt at a branch: its outermost span, then those of the same name inside it."""

    branch_id: str
    spans: list[Observation]
    holds: PauseTimes = field(default_factory=PauseTimes)
    activity: Activity = field(default_factory=Activity)


@dataclass(slots=True)
class Parent:
    """A span that matches a workflow's `parent`, with everything that ran inside it."""

    workflow: Workflow
    top: bytes  # ROOT, or its first ancestor that has not arrived
    outer: "Parent | None"
    # The outermost span first, then handoff targets and nested spans of the same workflow.
    spans: list[Observation]
    absorbed: list[bytes] = field(default_factory=list)  # nested spans that also match `parent`
    calls: list[Call] = field(default_factory=list)
    holds: PauseTimes = field(default_factory=PauseTimes)
    activity: Activity = field(default_factory=Activity)
    turns: list[Observation] = field(default_factory=list)  # every model call inside it
    has_tool_spans: bool = False
    last_descendant: Observation | None = None  # by its end; only for a parent that streams
    has_open_descendant: bool = False


class Unattributed(NamedTuple):
    """A span that is no parent's branch. It is an orphan if its ancestors have not all arrived."""

    span: Observation
    top: bytes  # ROOT, or its first ancestor that has not arrived


class _Frame(NamedTuple):
    parent: Parent
    calls: dict[str, Call]  # the calls that enclose the current span, by branch id


def attribute_spans(tree: Tree, policy: Policy) -> tuple[list[Parent], list[Unattributed]]:
    """Returns the trace's parents with their calls, and the matched spans that no parent owns."""
    parents: list[Parent] = []
    unattributed: list[Unattributed] = []
    children = tree.children()
    # Each entry: a span, its `top`, the enclosing parents, and the activities that it belongs to.
    pending: list[tuple[Observation, bytes, tuple[_Frame, ...], list[Activity]]] = [
        (span, top, (), []) for top in children if top not in tree.spans for span in children[top]
    ]
    while pending:
        span, top, frames, owners = pending.pop()
        for frame in frames:
            _note_descendant(span, frame.parent)
        if span.span_id in tree.handed_to and frames:
            _join_handoff(span, tree, frames[-1].parent)

        entered: list[Activity] = []
        if span.rule_ids:
            inside = _enter_branch(span, frames, entered)
            if inside is None:
                unattributed.append(Unattributed(span, top))
            frames = _enter_parent(span, top, frames, inside or frames, policy, parents, entered)
        if entered or span.kind == "tool":
            for activity in owners:
                if not any(activity is each for each in entered):
                    activity.last_call_at = max(activity.last_call_at, span.start)
            owners = entered
        if span.kind in ("model", "agent") or span.stop_reason or "delegates" in span.markers:
            for activity in owners:
                activity.add(span)

        if span.markers and frames:
            _note_holds(span, tree, frames)
        if below := children.get(span.span_id):
            pending += [(child, top, frames, owners) for child in below]
    return parents, unattributed


def _note_descendant(span: Observation, parent: Parent) -> None:
    if span.kind == "model":
        parent.turns.append(span)
    elif span.kind == "tool" and "from_messages" not in span.markers:
        parent.has_tool_spans = True
    if parent.workflow.streams:
        last = parent.last_descendant or span
        parent.last_descendant = max(last, span, key=lambda each: (each.end, each.span_id))
        parent.has_open_descendant |= span.is_open


def _enter_parent(
    span: Observation,
    top: bytes,
    outside: tuple[_Frame, ...],
    inside: tuple[_Frame, ...],
    policy: Policy,
    parents: list[Parent],
    entered: list[Activity],
) -> tuple[_Frame, ...]:
    """Starts a new Parent if the span matches one and is not nested in the same workflow."""
    workflow = policy.workflow_of(span.rule_ids)
    if workflow is None or "from_messages" in span.markers:  # a message shows none of its branches
        return inside
    if same := next((frame for frame in outside if frame.parent.workflow is workflow), None):
        same.parent.absorbed.append(span.span_id)
        if not same.calls:
            entered.append(same.parent.activity)
            if span is not same.parent.spans[-1]:
                same.parent.spans.append(span)
        return inside
    parents.append(Parent(workflow, top, inside[-1].parent if inside else None, [span]))
    entered.append(parents[-1].activity)
    return (*inside, _Frame(parents[-1], {}))


def _enter_branch(
    span: Observation, frames: tuple[_Frame, ...], entered: list[Activity]
) -> tuple[_Frame, ...] | None:
    """Adds the span to the nearest enclosing parent that has a matching branch, if any."""
    for depth in reversed(range(len(frames))):
        parent, calls = frames[depth]
        if branch_ids := parent.workflow.branches_of(span.rule_ids):
            calls = dict(calls)
            for branch_id in branch_ids:
                if branch_id not in calls:
                    calls[branch_id] = Call(branch_id, [])
                    parent.calls.append(calls[branch_id])
                calls[branch_id].spans.append(span)
                entered.append(calls[branch_id].activity)
            return (*frames[:depth], _Frame(parent, calls), *frames[depth + 1 :])
    return None


def _join_handoff(target: Observation, tree: Tree, parent: Parent) -> None:
    """Adds a handoff's target to the parent, if the parent itself handed off. A sub-agent's handoff
    ends inside its tool call, so it does not extend the parent."""
    source = tree.above[target.span_id]
    if any(span.span_id == source for span in parent.spans):
        parent.spans.append(target)


def _note_holds(span: Observation, tree: Tree, frames: tuple[_Frame, ...]) -> None:
    is_held, resumes = tree.is_held(span), "resumes" in span.markers
    if "pauses" in span.markers:
        frames[-1].parent.holds.paused_at.append(span.end)
    if is_held or resumes:
        for parent, calls in frames:
            for holds in (parent.holds, *(call.holds for call in calls.values())):
                if is_held:
                    holds.held_at.append(span.end)
                if resumes:
                    holds.resumed_at.append(span.start)
