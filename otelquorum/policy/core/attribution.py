"""Walks a trace's tree to find the parent spans, and assigns each branch call to its parent."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.policy.core.observation import Observation
from otelquorum.policy.core.stop_reasons import Activity
from otelquorum.policy.core.tree import Tree


class PauseTimes(Struct):
    """When the steps inside a span paused for a person, and when they resumed."""

    held_at: list[int] = []
    # An agent's own pause does not pause its caller.
    paused_at: list[int] = []
    resumed_at: list[int] = []

    @property
    def is_held(self) -> bool:
        return bool(self.held_at) and max(self.held_at) > max(self.resumed_at, default=0)

    @property
    def opens_with_a_resume(self) -> bool:
        stops = self.held_at + self.paused_at
        return bool(self.resumed_at) and not any(at <= min(self.resumed_at) for at in stops)


class Call(Struct):
    """One attempt at a branch: its outermost span, then those of the same name inside it."""

    branch_id: str
    spans: list[Observation]
    holds: PauseTimes = field(default_factory=PauseTimes)
    activity: Activity = field(default_factory=Activity)


class Parent(Struct):
    """A span that matches a workflow's `parent`, with everything that ran inside it."""

    workflow: Workflow
    top: bytes  # ROOT, or its first ancestor that has not arrived
    outer: "Parent | None"
    # The outermost span first, then handoff targets and nested spans of the same workflow.
    spans: list[Observation]
    streams: bool  # as its workflow says
    absorbed: list[bytes] = []  # nested spans that also match `parent`
    calls: list[Call] = []
    holds: PauseTimes = field(default_factory=PauseTimes)
    activity: Activity = field(default_factory=Activity)
    turns: list[Observation] = []  # every model call inside it
    has_tool_spans: bool = False
    last_descendant: Observation | None = None  # by its end; only for a parent that streams
    has_open_descendant: bool = False


class Unattributed(NamedTuple):
    """A span that is no parent's branch. It is an orphan if its ancestors have not all arrived."""

    span: Observation
    top: bytes  # ROOT, or its first ancestor that has not arrived


class _Frame(Struct):
    parent: Parent
    calls: dict[str, Call]  # the calls that enclose the current span, by branch id


def attribute_spans(tree: Tree, policy: Policy) -> tuple[list[Parent], list[Unattributed]]:
    """Returns the trace's parents with their calls, and the matched spans that no parent owns."""
    parents: list[Parent] = []
    unattributed: list[Unattributed] = []
    children = tree.children()
    # Each entry: siblings, their `top`, the enclosing parents, and the activities that they are in.
    pending: list[tuple[Iterator[Observation], bytes, tuple[_Frame, ...], list[Activity]]] = [
        (reversed(children[top]), top, (), []) for top in children if top not in tree.spans
    ]
    while pending:
        siblings, top, outer_frames, outer_owners = pending[-1]
        for span in siblings:
            frames, owners, kind = outer_frames, outer_owners, span.kind
            for frame in frames:
                _note_descendant(span, frame.parent)
            if span.span_id in tree.handed_to and frames:
                _join_handoff(span, tree, frames[-1].parent)

            entered: list[Activity] = []
            if span.rule_ids:
                inside = _enter_branch(span, frames, entered)
                if inside is None:
                    unattributed.append(Unattributed(span, top))
                inside = inside or frames
                frames = _enter_parent(span, top, frames, inside, policy, parents, entered)
            if entered or kind == "tool":
                for activity in owners:
                    if span.start > activity.last_call_at and activity not in entered:
                        activity.last_call_at = span.start
                owners = entered
            if kind in ("model", "agent") or span.stop_reason or "delegates" in span.markers:
                for activity in owners:
                    activity.add(span)

            if span.markers and frames:
                _note_holds(span, tree, frames)
            if below := children.get(span.span_id):
                pending.append((reversed(below), top, frames, owners))
                break
        else:
            pending.pop()
    return parents, unattributed


def _note_descendant(span: Observation, parent: Parent) -> None:
    if span.kind == "model":
        parent.turns.append(span)
    elif span.kind == "tool" and "from_messages" not in span.markers:
        parent.has_tool_spans = True
    if parent.streams:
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
    outer = inside[-1].parent if inside else None
    parents.append(Parent(workflow, top, outer, [span], workflow.streams))
    entered.append(parents[-1].activity)
    return (*inside, _Frame(parents[-1], {}))


def _enter_branch(
    span: Observation, frames: tuple[_Frame, ...], entered: list[Activity]
) -> tuple[_Frame, ...] | None:
    """Adds the span to the nearest enclosing parent that has a matching branch, if any."""
    for depth in reversed(range(len(frames))):
        parent = frames[depth].parent
        if branch_ids := parent.workflow.branches_of(span.rule_ids):
            calls = frames[depth].calls.copy()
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
        for frame in frames:
            for holds in (frame.parent.holds, *(call.holds for call in frame.calls.values())):
                if is_held:
                    holds.held_at.append(span.end)
                if resumes:
                    holds.resumed_at.append(span.start)
