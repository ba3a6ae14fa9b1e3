"""Repairs a trace whose context propagation is broken.

A stray call ran beside its agent instead of inside it, and is moved under the only agent that can
own it. An orphaned call's parent span never arrived, and gets a placeholder parent after the
timeout.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from otelquorum.common.times import LATEST
from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.policy.core.observation import ROOT, Observation
from otelquorum.policy.core.span_index import SpansByOutcome
from otelquorum.policy.core.tree import Tree

_MAX_ANCESTORS = 32
_MAX_OWNERS_TRIED = 64  # with more concurrent agents than this, a stray call is not moved


class _Loose(NamedTuple):
    """An outermost call that is not inside any agent or policy parent."""

    span: Observation
    anchor: bytes  # its nearest ancestor that is not a framework's own span


class _Candidate(NamedTuple):
    """An agent that could own a stray call."""

    span: Observation
    workflow: Workflow | None  # None: the policy does not know it
    until: int


class _Orphans(NamedTuple):
    """The orphaned calls of one presumed run, identified by their missing ancestors."""

    workflow: Workflow
    anchors: list[bytes]
    branches: set[str]


class _RunTimes:
    """The periods in which each workflow had a run in progress."""

    def __init__(self, agents: list[_Candidate]) -> None:
        # For each workflow, each run's start, and the latest end of the runs so far.
        self._times: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for agent in agents:
            times = self._times[id(agent.workflow)]
            until = max(_while_streaming(agent, None).until, times[-1][1] if times else 0)
            times.append((agent.span.start, until))

    def enclose(self, workflow: Workflow, orphan: Observation) -> bool:
        """Whether the orphan started during a known run, and so may be below a lost span of it."""
        times = self._times[id(workflow)]
        started = bisect_right(times, (orphan.start, LATEST * 2))
        return started > 0 and orphan.start <= times[started - 1][1]


@dataclass(slots=True)
class Placement:
    """What placement could not decide yet."""

    # By a parent's span id, the stray calls that may be its own or another agent's.
    contested: defaultdict[bytes, list[Observation]] = field(
        default_factory=lambda: defaultdict(list)
    )
    due_at: int | None = None  # when a parent that is still absent will be presumed


def place_loose_calls(tree: Tree, policy: Policy, now: int) -> Placement:
    """Moves stray calls and adds placeholder parents, changing the tree in place."""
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
    while pending:
        span, anchor = pending.pop()
        if workflow := policy.workflow_of(span.rule_ids):
            until = LATEST if span.is_open else span.end
            agents.append(_Candidate(span, workflow, until))
        elif span.rule_ids or span.kind in ("tool", "model"):
            loose.append(_Loose(span, anchor))
        elif span.kind == "agent" and "step" not in span.markers:
            agents.append(_Candidate(span, None, LATEST if span.is_open else span.end))
        else:
            # Any other span may be the root of somebody else's work.
            is_own = span.kind == "internal" or "step" in span.markers
            pending += [
                _Loose(
                    child, anchor if is_own and child.parent_id == span.span_id else child.parent_id
                )
                for child in tree.children().get(span.span_id, ())
            ]
    loose.sort(key=lambda each: (each.span.start, each.span.span_id))
    agents.sort(key=lambda each: (each.span.start, each.span.span_id))
    return loose, agents


def _place_strays(
    tree: Tree, loose: list[_Loose], agents: list[_Candidate], placement: Placement
) -> list[_Loose]:
    """Moves each stray call under its only possible agent, and returns those with no possible
    agent. Strays are common in streaming code, which often loses its trace context."""
    under: defaultdict[bytes, list[_Candidate]] = defaultdict(list)  # the latest first
    for agent in reversed(agents):
        for ancestor in tree.ancestor_ids(agent.span, _MAX_ANCESTORS):
            later = under[ancestor]
            later.append(_while_streaming(agent, later[-1] if later else None))
    waiting = {anchor: list(under.get(anchor, ())) for anchor in {each.anchor for each in loose}}
    active: defaultdict[bytes, list[tuple[int, bytes, _Candidate]]] = defaultdict(list)  # heaps
    contested: defaultdict[bytes, list[Observation]] = defaultdict(list)
    with_turns, unowned = tree.ancestors_of_turns(), []
    for each in loose:
        span, anchor = each
        later, owners = waiting[anchor], active[anchor]
        while later and later[-1].span.start <= span.start:
            agent = later.pop()
            heappush(owners, (agent.until, agent.span.span_id, agent))
        while owners and owners[0][0] < span.start:
            heappop(owners)
        if not owners:
            unowned.append(each)
            continue
        tried = owners[:_MAX_OWNERS_TRIED]
        able = [owner for _, _, owner in tried if _can_own(owner, span, with_turns)]
        if len(able) == 1 and able[0].workflow and len(tried) == len(owners):
            tree.move(span, under=able[0].span.span_id)
        elif able or len(tried) < len(owners):
            contested[anchor].append(span)
    for anchor, spans in contested.items():
        strays = SpansByOutcome(spans)
        for agent in under[anchor]:
            near = strays.examples(agent.span.start, agent.until)
            own = (span for span in near if _can_own(agent, span, with_turns))
            placement.contested[agent.span.span_id] += own
    return unowned


def _while_streaming(agent: _Candidate, following: _Candidate | None) -> _Candidate:
    """Extends a streaming agent's period past its span's end, until the next agent starts."""
    if not (agent.workflow and agent.workflow.streams):
        return agent
    until = agent.span.start + agent.workflow.timeout
    return agent._replace(
        until=max(agent.until, min(until, following.span.start - 1) if following else until)
    )


def _can_own(agent: _Candidate, stray: Observation, with_turns: set[bytes]) -> bool:
    if stray.caller is not None and set(stray.caller).isdisjoint(agent.span.rule_ids):
        return agent.workflow is None
    if stray.kind == "model" and not stray.rule_ids:
        may_be_its_turn = (
            agent.span.kind == "agent" or stray.requests or "continues" in stray.markers
        )
        # Else it is a side call, such as for a title.
        return bool(may_be_its_turn) and agent.span.span_id not in with_turns
    return not (agent.workflow and stray.rule_ids) or bool(
        agent.workflow.branches_of(stray.rule_ids)
    )


def _presume_parents(
    tree: Tree,
    policy: Policy,
    unowned: list[_Loose],
    agents: list[_Candidate],
    placement: Placement,
    now: int,
) -> None:
    """Adds a placeholder parent above orphaned calls once the workflow's timeout has passed. A
    killed or hung parent exports no span, but the calls that ended before it do."""
    # A span missing above an agent that did arrive was filtered out, or is still running.
    below: defaultdict[bytes, list[Observation]] = defaultdict(list)
    for each in (each for each in agents if each.workflow):
        for key in tree.ancestor_ids(each.span, _MAX_ANCESTORS):
            below[key].append(each.span)
    by_anchor: defaultdict[bytes, list[Observation]] = defaultdict(list)
    for span, anchor in unowned:
        if span.caller and not tree.is_missing(anchor):  # it names its agent, so look further up
            anchor = tree.above[span.span_id]
        if tree.is_missing(anchor) and "remote" not in span.markers:
            by_anchor[anchor].append(span)

    groups: list[_Orphans] = []
    latest: dict[int, _Orphans] = {}
    runs = _RunTimes(agents)
    for anchor, orphans in by_anchor.items():
        workflow = _identify(orphans, policy)
        if not workflow or runs.enclose(workflow, orphans[0]):
            continue
        if not all(workflow.branches_of(span.rule_ids) for span in below[anchor]):
            continue
        # The parent's unfinished steps are missing too, so one run may have several anchors. A
        # branch that comes under a second anchor is another run's.
        branches = workflow.branches_of(rule_id for span in orphans for rule_id in span.rule_ids)
        group = latest.get(id(workflow))
        if group is None or not branches.isdisjoint(group.branches):
            groups.append(group := _Orphans(workflow, [], set()))
            latest[id(workflow)] = group
        group.anchors.append(anchor)
        group.branches.update(branches)
        orphans += below[anchor]

    for workflow, anchors, _ in groups:
        orphans = [span for anchor in anchors for span in by_anchor[anchor]]
        due_at = _quiet_since(orphans) + workflow.timeout
        if now <= due_at:
            placement.due_at = min(due_at + 1, placement.due_at or LATEST)
            continue
        tree.add(_placeholder_parent(workflow, anchors[0], orphans), beside=None)
        for span in orphans:
            tree.move(span, under=anchors[0])


def _identify(orphans: list[Observation], policy: Policy) -> Workflow | None:
    """Returns the workflow that the orphans name as their caller, or else the only workflow that
    has all their branches."""
    callers = {span.caller for span in orphans if span.caller is not None}
    if callers:
        named = [workflow for rule_ids in callers if (workflow := policy.workflow_of(rule_ids))]
        return named[0] if named and all(each is named[0] for each in named) else None
    fitting: dict[int, Workflow] | None = None
    for rule_ids in _call_rule_ids(orphans):
        owners = {id(each): each for rule_id in rule_ids for each in policy.owners.get(rule_id, ())}
        if owners:
            fitting = (
                owners if fitting is None else {k: w for k, w in owners.items() if k in fitting}
            )
    if not fitting or len({workflow.name for workflow in fitting.values()}) > 1:
        return None
    return max(fitting.values(), key=lambda workflow: len(workflow.resource))


def _call_rule_ids(spans: Iterable[Observation]) -> Iterator[tuple[str, ...]]:
    for span in spans:
        yield span.rule_ids
        yield from (request.rule_ids for request in span.requests or ())


def _quiet_since(orphans: list[Observation]) -> int:
    """Returns when the orphans' timeout starts. Orphans that do not name their agent may belong to
    a longer-running one, so their timeout starts at the last of them."""
    if any(span.caller for span in orphans):
        return min(min(span.start, span.received_at) for span in orphans)
    return max(min(span.end, span.received_at) for span in orphans)


def _placeholder_parent(
    workflow: Workflow, span_id: bytes, orphans: list[Observation]
) -> Observation:
    first = min(orphans, key=lambda span: (span.start, span.span_id))
    return Observation(
        span_id,
        ROOT,
        first.start,
        first.start,
        first.received_at,
        (workflow.parent_rules[0].rule_id,),
        markers=("presumed",),
        is_open=True,
        service=max(span.service for span in orphans),
        environment=max(span.environment for span in orphans),
        version=max(span.version for span in orphans),
        kind="agent",
    )
