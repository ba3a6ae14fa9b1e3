"""Step 6: computes each candidate's status and confidence from the signals (a noisy-OR over
sources)."""

import math
from collections.abc import Iterator

from otelquorum.graph.rca.causality import PRECEDENCE
from otelquorum.graph.rca.hypotheses import TELEMETRY
from otelquorum.graph.traversal import walk
from otelquorum.investigate.evidence import QueryResult, Signal
from otelquorum.investigate.state import Candidate, InvestigationState

_RANKED = 0.6
_INBOUND_WORK = 0.5
_CONTRADICTED = 0.6
_SYMPTOM = 0.25
_KINDS = {"stopped": "silent"}
_PRECEDENCE = ("stopped", *PRECEDENCE)

SourcedSignals = list[tuple[QueryResult, Signal]]


def score_candidates(state: InvestigationState) -> None:
    sourced = signals(state)
    for candidate in state.candidates:
        _score(state, candidate, sourced)


def signals(state: InvestigationState) -> SourcedSignals:
    """Returns every usable signal. Missing logs count only if some other service is still
    logging."""
    sourced = [(result, signal) for result in state.results for signal in result.signals]
    if any(result.source == "logs" and signal.kind == "active" for result, signal in sourced):
        return sourced
    return [(f, signal) for f, signal in sourced if (f.source, signal.kind) != ("logs", "silent")]


def _score(state: InvestigationState, candidate: Candidate, sourced: SourcedSignals) -> None:
    own = [(result, signal) for result, signal in sourced if signal.node == candidate.node]
    problems = [(result, signal) for result, signal in own if signal.kind != "active"]
    first = min((signal.kind for _, signal in problems), key=_PRECEDENCE.index, default=None)
    candidate.kind = (
        candidate.hypothesis.kind if candidate.hypothesis else first and _KINDS.get(first, first)
    )

    support = [(result, signal.weight) for result, signal in problems]
    if candidate.hypothesis:
        verdict = next(
            f for f in state.results if f.source == "graph" and f.about == candidate.node
        )
        neighbour_errors = [
            (f, s.weight)
            for f, s in sourced
            if s.node in _affected_neighbours(state, candidate) and s.kind == "failing"
        ]
        support = [(verdict, _RANKED), *support, *neighbour_errors]
    candidate.against = []
    if candidate.kind == "silent":  # sources that report activity, and no stop, count against it
        stopped = {result.source for result, signal in own if signal.kind == "stopped"}
        if candidate.hypothesis or "logs" in stopped:  # the graph's counts may predate the stop
            stopped.add("graph")
        candidate.against = [f for f, s in own if s.kind == "active" and f.source not in stopped]
    elif candidate.node == TELEMETRY:  # active logs mean that only the spans are lost
        support += [(f, s.weight) for f, s in sourced if f.source == "logs" and s.kind == "active"]
    candidate.support = list({id(result): result for result, _ in support}.values())
    candidate.has_inbound_work = (
        candidate.kind == "silent"
        and not candidate.against
        and _has_inbound_work(state, candidate, sourced)
    )
    if not candidate.hypothesis:
        explains = (each.node for each in state.hypotheses if candidate.node in each.explains)
        candidate.explained_by = candidate.explained_by or next(explains, None)

    strongest = {s.source: max(w for f, w in support if f.source == s.source) for s, _ in support}
    doubt = math.prod(1 - weight for weight in strongest.values()) * (
        1 - _INBOUND_WORK * candidate.has_inbound_work
    )
    candidate.confidence = (1 - doubt) * _CONTRADICTED ** len(
        {result.source for result in candidate.against}
    )
    candidate.confidence = round(
        candidate.confidence * (_SYMPTOM if candidate.explained_by else 1), 2
    )
    if candidate.explained_by:
        candidate.status = "symptom"
    elif support:
        candidate.status = "supported"
    else:  # an empty result does not clear a node
        candidate.status = "unsupported" if own else "unexamined"


def _affected_neighbours(state: InvestigationState, candidate: Candidate) -> list[str]:
    """Returns the neighbours in which the candidate's fault would cause errors."""
    if candidate.kind == "bad_requests":
        return state.inventory.targets.get(candidate.node, [])
    return (
        state.inventory.feeders.get(candidate.node, [])
        if candidate.kind in ("silent", "failing")
        else []
    )


def _has_inbound_work(
    state: InvestigationState, candidate: Candidate, sourced: SourcedSignals
) -> bool:
    if candidate.hypothesis:  # the graph blames only the first of a chain of silent nodes
        return bool(state.inventory.feeders.get(candidate.node))
    feeders = set(nearest_with_signals(state, candidate.node, sourced, upstream=True))
    kinds = {signal.kind for _, signal in sourced if signal.node in feeders}
    return "active" in kinds and not kinds & {"silent", "stopped"}


def nearest_with_signals(
    state: InvestigationState, node: str, sourced: SourcedSignals, upstream: bool
) -> Iterator[str]:
    """Yields the nearest neighbours that have signals, looking past those with none, such as
    queues."""
    neighbours = state.inventory.feeders if upstream else state.inventory.targets
    known = {signal.node for _, signal in sourced}
    return (each for each in walk([node], neighbours, known) if each in known and each != node)
