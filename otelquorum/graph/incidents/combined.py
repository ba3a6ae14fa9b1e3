"""Combines a window's stored incidents with the changes found by comparing it with its baseline.

The comparison adds what is too recent, too short or too gradual to be an incident.
"""

from collections.abc import Sequence
from dataclasses import replace

from otelquorum.common.times import MINUTE
from otelquorum.graph.incidents.model import LOSS_KINDS, Incident
from otelquorum.graph.rca.hypotheses import Hypothesis

_SAME_ONSET = 2 * MINUTE
_ROUTINE = "This looks routine, like a quiet night or the end of a job, so no incident was opened."


def incidents_first(
    incidents: Sequence[Incident], changes: list[Hypothesis], start: int, end: int
) -> list[Hypothesis]:
    """Return the faults that lasted to the window's end first, and each group by score."""
    slack = max(_SAME_ONSET, (end - start) // 25)  # a long window has wide slices
    confirmed = [each for each in incidents if each.status == "confirmed"]
    found = [each.hypothesis() for each in confirmed if _lasted_until(each, start)]
    found += [
        _annotated(change, incidents, slack)
        for change in changes
        if not any(_covers(each, change, slack) for each in confirmed)
    ]
    return sorted(found, key=lambda h: ((h.ended_at or end) < end, -h.score, h.onset, h.node))


def changes_first(
    incidents: Sequence[Incident], changes: list[Hypothesis], start: int, end: int
) -> list[Hypothesis]:
    """Return the changes in their own order, and then the incidents that began too early for the
    comparison to see."""
    confirmed = [i for i in incidents if i.status == "confirmed" and _lasted_until(i, start)]
    by_node = {each.node: each for each in reversed(confirmed)}
    found = [
        replace(by_node[each.node].hypothesis(), score=each.score) if each.node in by_node else each
        for each in changes
    ]
    named = {node for each in changes for node in (each.node, *each.explains)}
    older = (each for each in confirmed if each.started_at < start and each.node not in named)
    return found + [each.hypothesis() for each in sorted(older, key=lambda each: -each.score)]


def _lasted_until(incident: Incident, time: int) -> bool:
    return incident.ended_at is None or incident.ended_at > time


def _covers(incident: Incident, change: Hypothesis, slack: int) -> bool:
    if change.node not in incident.nodes:
        return False
    kind = incident.kind_at(change.node)
    if incident.ended_at is None:
        return (
            change.node == incident.node
            or change.kind == kind
            or (change.kind in LOSS_KINDS and kind in (*LOSS_KINDS, None))
            or (kind is not None and abs(change.onset - incident.started_at) <= slack)
        )
    if incident.close_reason and change.kind == kind != "silent":
        return True
    until = max(incident.ended_at, incident.disturbed_until)
    if change.kind == "lagging":  # the backlog that it left
        until += _SAME_ONSET
    return incident.started_at - slack <= change.onset < until


def _annotated(change: Hypothesis, incidents: Sequence[Incident], slack: int) -> Hypothesis:
    """Add what the detector concluded, if it saw this change and opened no incident."""
    for each in incidents:
        if each.node == change.node and abs(each.started_at - change.onset) <= slack:
            if each.status == "routine":
                return replace(change, evidence=[*change.evidence, _ROUTINE])
            if each.status == "brief":
                return replace(change, onset=each.started_at, ended_at=each.ended_at)
    return change
