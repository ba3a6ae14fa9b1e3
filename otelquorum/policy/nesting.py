"""Which spans are parents, and whose branch each other span is."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otelquorum.policy.model import Policy, Workflow
from otelquorum.policy.observation import ROOT, Observation
from otelquorum.policy.tree import Tree


@dataclass(slots=True)
class Holds:
    """When the steps inside a span were held for a person, and when they went on."""

    held_at: list[int] = field(default_factory=list)
    paused_at: list[int] = field(default_factory=list)  # an agent's own pause holds no caller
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
    holds: Holds = field(default_factory=Holds)


@dataclass(slots=True)
class Parent:
    workflow: Workflow
    top: bytes  # ROOT, or its first ancestor that has not arrived
    outer: "Parent | None"
    # Its outermost span, then its handoffs' targets and same-named spans outside its branches.
    spans: list[Observation]
    absorbed: list[bytes] = field(default_factory=list)  # spans that alone would be parents
    calls: list[Call] = field(default_factory=list)
    holds: Holds = field(default_factory=Holds)


class Orphan(NamedTuple):
    """A span that no parent has taken, and whose ancestors have not all arrived."""

    span: Observation
    top: bytes


class _Frame(NamedTuple):
    parent: Parent
    calls: dict[str, Call]  # those that enclose the span in hand


def nest(tree: Tree, policy: Policy) -> tuple[list[Parent], list[Orphan]]:
    parents: list[Parent] = []
    orphans: list[Orphan] = []
    children = tree.children()
    pending: list[tuple[Observation, bytes, tuple[_Frame, ...]]] = [
        (span, top, ()) for top in children if top not in tree.spans for span in children[top]
    ]
    while pending:
        span, top, frames = pending.pop()
        inside = _enter_branch(span, frames)
        if inside is None and top != ROOT:
            orphans.append(Orphan(span, top))

        workflow = policy.workflow_of(span.labels)
        same = next((frame for frame in frames if frame.parent.workflow is workflow), None)
        if span.span_id in tree.handed_to and frames:
            _join_handoff(span, tree, frames[-1].parent)
        if same:
            same.parent.absorbed.append(span.span_id)
            if not same.calls and span is not same.parent.spans[-1]:
                same.parent.spans.append(span)
        frames = inside or frames
        if workflow and not same:
            parents.append(Parent(workflow, top, frames[-1].parent if frames else None, [span]))
            frames = (*frames, _Frame(parents[-1], {}))

        if span.signs and frames:
            _note_holds(span, tree, frames)
        pending += [(child, top, frames) for child in children.get(span.span_id, ())]
    return parents, orphans


def _enter_branch(span: Observation, frames: tuple[_Frame, ...]) -> tuple[_Frame, ...] | None:
    """Gives the span to the nearest enclosing parent that has a branch of its name."""
    for depth in reversed(range(len(frames))):
        parent, calls = frames[depth]
        if branch_ids := parent.workflow.branches_of(span.labels):
            calls = dict(calls)
            for branch_id in branch_ids:
                if branch_id not in calls:
                    calls[branch_id] = Call(branch_id, [])
                    parent.calls.append(calls[branch_id])
                calls[branch_id].spans.append(span)
            return (*frames[:depth], _Frame(parent, calls), *frames[depth + 1 :])
    return None


def _join_handoff(target: Observation, tree: Tree, parent: Parent) -> None:
    """Only the parent's own handoffs move its claim: a sub-agent's end inside their tool."""
    source = tree.above[target.span_id]
    if any(span.span_id == source for span in parent.spans):
        parent.spans.append(target)


def _note_holds(span: Observation, tree: Tree, frames: tuple[_Frame, ...]) -> None:
    is_held, resumes = tree.is_held(span), "resumes" in span.signs
    if "pauses" in span.signs:
        frames[-1].parent.holds.paused_at.append(span.end)
    if is_held or resumes:
        for parent, calls in frames:
            for holds in (parent.holds, *(call.holds for call in calls.values())):
                if is_held:
                    holds.held_at.append(span.end)
                if resumes:
                    holds.resumed_at.append(span.start)
