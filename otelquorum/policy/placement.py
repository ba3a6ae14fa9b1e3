"""Repairs a broken tree: gives a stray call to the one run that can own it, and presumes the parent
of orphaned calls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from otelquorum.policy.model import Policy, Workflow
from otelquorum.policy.observation import ROOT, Observation
from otelquorum.policy.tree import Tree
from otelquorum.quorum.times import LATEST

_DEEPEST_ANCESTOR = 32


class _Loose(NamedTuple):
    """An outermost call that is inside no agent, and no parent of the policy."""

    span: Observation
    anchor: bytes  # its nearest ancestor that is not a framework's own span


class _Candidate(NamedTuple):
    """An agent that could own a stray call."""

    span: Observation
    workflow: Workflow | None  # None: the policy does not know it
    until: int


@dataclass(slots=True)
class Placement:
    # By a parent's span id, the stray calls that may be its own or another agent's.
    contested: defaultdict[bytes, list[Observation]] = field(
        default_factory=lambda: defaultdict(list)
    )
    due_at: int | None = None  # when a parent that is still absent will be presumed


def place_loose_calls(tree: Tree, policy: Policy, now: int) -> Placement:
    placement = Placement()
    loose, agents = _outermost(tree, policy)
    if loose:
        unowned = _place_strays(tree, loose, agents, placement)
        _presume_parents(tree, policy, unowned, agents, placement, now)
    return placement


def _outermost(tree: Tree, policy: Policy) -> tuple[list[_Loose], list[_Candidate]]:
    loose: list[_Loose] = []
    agents: list[_Candidate] = []
    pending = [_Loose(span, span.parent_id) for span in tree.tops()]
    children = None
    while pending:
        span, anchor = pending.pop()
        if workflow := policy.workflow_of(span.labels):
            until = LATEST if span.is_open else span.end
            agents.append(_Candidate(span, workflow, until))
        elif span.labels or span.kind in ("tool", "model"):
            loose.append(_Loose(span, anchor))
        elif span.kind == "agent" and "step" not in span.signs:
            agents.append(_Candidate(span, None, LATEST if span.is_open else span.end))
        else:
            # Any other span may be the root of somebody else's work.
            is_own = span.kind == "internal" or "step" in span.signs
            children = children or tree.children()
            pending += [
                _Loose(
                    child, anchor if is_own and child.parent_id == span.span_id else child.parent_id
                )
                for child in children.get(span.span_id, ())
            ]
    loose.sort(key=lambda each: (each.span.start, each.span.span_id))
    agents.sort(key=lambda each: (each.span.start, each.span.span_id))
    return loose, agents


def _place_strays(
    tree: Tree, loose: list[_Loose], agents: list[_Candidate], placement: Placement
) -> list[_Loose]:
    """A stream's work often loses its context, and runs beside its agent. Gives the calls that
    no agent can own."""
    waiting: defaultdict[bytes, list[_Candidate]] = defaultdict(list)  # the latest first
    for agent in reversed(agents):
        for ancestor in tree.ancestor_ids(agent.span, _DEEPEST_ANCESTOR):
            later = waiting[ancestor]
            later.append(_while_streaming(agent, later[-1] if later else None))
    active: defaultdict[bytes, list[_Candidate]] = defaultdict(list)
    with_turns, unowned = tree.ancestors_of_turns(), []
    for each in loose:
        span, anchor = each
        later, owners = waiting.get(anchor, []), active[anchor]
        while later and later[-1].span.start <= span.start:
            owners.append(later.pop())
        owners[:] = [owner for owner in owners if span.start <= owner.until]
        if not owners:
            unowned.append(each)
            continue
        able = [owner for owner in owners if _can_own(owner, span, with_turns)]
        if len(able) == 1 and able[0].workflow:
            tree.above[span.span_id] = able[0].span.span_id
        else:
            for owner in able:
                placement.contested[owner.span.span_id].append(span)
    return unowned


def _while_streaming(agent: _Candidate, following: _Candidate | None) -> _Candidate:
    """A stream goes on after its parent's span has ended, until the next agent starts."""
    if not (agent.workflow and agent.workflow.streams):
        return agent
    until = agent.span.start + agent.workflow.timeout
    return agent._replace(
        until=max(agent.until, min(until, following.span.start - 1) if following else until)
    )


def _can_own(agent: _Candidate, stray: Observation, with_turns: set[bytes]) -> bool:
    if stray.caller is not None and set(stray.caller).isdisjoint(agent.span.labels):
        return agent.workflow is None
    if stray.kind == "model" and not stray.labels:
        return agent.span.span_id not in with_turns  # else it is a side call, such as for a title
    return not (agent.workflow and stray.labels) or bool(agent.workflow.branches_of(stray.labels))


def _presume_parents(
    tree: Tree,
    policy: Policy,
    unowned: list[_Loose],
    agents: list[_Candidate],
    placement: Placement,
    now: int,
) -> None:
    """A killed or hung parent exports no span, but the calls that ended before it do."""
    # What is missing above an agent that did arrive was filtered out, or is still at work.
    shared = {
        key
        for each in agents
        for key in tree.ancestor_ids(each.span, _DEEPEST_ANCESTOR)
        if each.workflow
    }
    by_anchor: defaultdict[bytes, list[Observation]] = defaultdict(list)
    for span, anchor in unowned:
        if tree.is_missing(anchor) and anchor not in shared and "remote" not in span.signs:
            by_anchor[anchor].append(span)

    groups: dict[int, tuple[Workflow, list[bytes]]] = {}
    for anchor, orphans in by_anchor.items():
        workflow = _identify(orphans, policy)
        if workflow and not any(_encloses(agent, workflow, orphans[0]) for agent in agents):
            # The parent's unfinished steps are missing too, so one run has several anchors.
            groups.setdefault(id(workflow), (workflow, []))[1].append(anchor)

    for workflow, anchors in groups.values():
        orphans = [span for anchor in anchors for span in by_anchor[anchor]]
        due_at = _quiet_since(orphans) + workflow.timeout
        if now <= due_at:
            placement.due_at = min(due_at + 1, placement.due_at or LATEST)
            continue
        tree.add(_stand_in(workflow, anchors[0], orphans), beside=None)
        for span in orphans:
            tree.above[span.span_id] = anchors[0]


def _identify(orphans: list[Observation], policy: Policy) -> Workflow | None:
    """The workflow that their spans name, or else the only one that has all their branches."""
    callers = {span.caller for span in orphans if span.caller is not None}
    if callers:
        named = [workflow for labels in callers if (workflow := policy.workflow_of(labels))]
        return named[0] if named and all(each is named[0] for each in named) else None
    fitting: dict[int, Workflow] | None = None
    for labels in _call_labels(orphans):
        owners = {id(each): each for label in labels for each in policy.owners.get(label, ())}
        if owners:
            fitting = (
                owners if fitting is None else {k: w for k, w in owners.items() if k in fitting}
            )
    if not fitting or len({workflow.name for workflow in fitting.values()}) > 1:
        return None
    return max(fitting.values(), key=lambda workflow: len(workflow.resource))


def _call_labels(spans: Iterable[Observation]) -> Iterator[tuple[str, ...]]:
    for span in spans:
        yield span.labels
        yield from (request.labels for request in span.requests or ())


def _encloses(agent: _Candidate, workflow: Workflow, orphan: Observation) -> bool:
    """Then the orphan may be that run's, below a span that was lost."""
    if agent.workflow is not workflow:
        return False
    return agent.span.start <= orphan.start <= _while_streaming(agent, None).until


def _quiet_since(orphans: list[Observation]) -> int:
    """Orphans that do not name their agent may be those of another, with a longer life. So the
    timeout counts from the last of them."""
    if any(span.caller for span in orphans):
        return min(min(span.start, span.received_at) for span in orphans)
    return max(min(span.end, span.received_at) for span in orphans)


def _stand_in(workflow: Workflow, span_id: bytes, orphans: list[Observation]) -> Observation:
    first = min(orphans, key=lambda span: (span.start, span.span_id))
    return Observation(
        span_id,
        ROOT,
        first.start,
        first.start,
        first.received_at,
        (workflow.parent_tests[0].label,),
        signs=("presumed",),
        is_open=True,
        service=max(span.service for span in orphans),
        kind="agent",
    )
