"""How far the facts bear out each lead. A model's opinion is not among them."""

import math
from collections.abc import Iterator

from otelquorum.graph.rca.hypotheses import TELEMETRY
from otelquorum.investigate.evidence import Fact, Signal
from otelquorum.investigate.state import Case, Lead

_RANKED, _FED, _CONTRADICTED, _SYMPTOM = 0.6, 0.5, 0.6, 0.25
_KINDS = {"stopped": "silent"}
_PRECEDENCE = ("stopped", "silent", "bad_requests", "failing", "slow")

Heard = list[tuple[Fact, Signal]]


def weigh(case: Case) -> None:
    heard = signals(case)
    for lead in case.leads:
        _weigh(case, lead, heard)


def signals(case: Case) -> Heard:
    """Silence counts only from logs that are still arriving from someone."""
    heard = [(fact, signal) for fact in case.facts for signal in fact.signals]
    if any(fact.source == "logs" and signal.sign == "active" for fact, signal in heard):
        return heard
    return [(f, signal) for f, signal in heard if (f.source, signal.sign) != ("logs", "silent")]


def _weigh(case: Case, lead: Lead, heard: Heard) -> None:
    own = [(fact, signal) for fact, signal in heard if signal.node == lead.node]
    troubles = [(fact, signal) for fact, signal in own if signal.sign != "active"]
    first = min((signal.sign for _, signal in troubles), key=_PRECEDENCE.index, default=None)
    lead.kind = lead.ranked.kind if lead.ranked else first and _KINDS.get(first, first)

    support = [(fact, signal.weight) for fact, signal in troubles]
    if lead.ranked:
        verdict = next(f for f in case.facts if f.source == "graph" and f.about == lead.node)
        echoes = [
            (f, s.weight)
            for f, s in heard
            if s.node in _who_feels(case, lead) and s.sign == "failing"
        ]
        support = [(verdict, _RANKED), *support, *echoes]
    lead.against = []
    if lead.kind == "silent":  # a source that hears from it, and that nothing else of it gainsays
        stopped = {fact.source for fact, signal in own if signal.sign == "stopped"}
        if lead.ranked or "logs" in stopped:  # the graph's counts may be from just before that
            stopped.add("graph")
        lead.against = [f for f, s in own if s.sign == "active" and f.source not in stopped]
    elif lead.node == TELEMETRY:  # the services work on, so only their spans are lost
        support += [(f, s.weight) for f, s in heard if f.source == "logs" and s.sign == "active"]
    lead.support = list({id(fact): fact for fact, _ in support}.values())
    lead.is_fed = lead.kind == "silent" and not lead.against and _is_fed(case, lead, heard)
    if not lead.ranked:
        explains = (each.node for each in case.ranked if lead.node in each.explains)
        lead.explained_by = lead.explained_by or next(explains, None)

    strongest = {s.source: max(w for f, w in support if f.source == s.source) for s, _ in support}
    doubt = math.prod(1 - weight for weight in strongest.values()) * (1 - _FED * lead.is_fed)
    lead.confidence = (1 - doubt) * _CONTRADICTED ** len({fact.source for fact in lead.against})
    lead.confidence = round(lead.confidence * (_SYMPTOM if lead.explained_by else 1), 2)
    if lead.explained_by:
        lead.status = "symptom"
    elif support:
        lead.status = "supported"
    else:  # an empty reply is no examination
        lead.status = "unsupported" if own else "unexamined"


def _who_feels(case: Case, lead: Lead) -> list[str]:
    """Those whose errors its trouble would cause."""
    if lead.kind == "bad_requests":
        return case.inventory.targets.get(lead.node, [])
    return case.inventory.feeders.get(lead.node, []) if lead.kind in ("silent", "failing") else []


def _is_fed(case: Case, lead: Lead, heard: Heard) -> bool:
    if lead.ranked:  # the graph blames only the first of a chain of silent nodes
        return bool(case.inventory.feeders.get(lead.node))
    feeders = set(nearest_heard(case, lead.node, heard, upstream=True))
    signs = {signal.sign for _, signal in heard if signal.node in feeders}
    return "active" in signs and not signs & {"silent", "stopped"}


def nearest_heard(case: Case, node: str, heard: Heard, upstream: bool) -> Iterator[str]:
    """Its neighbours; and past those of which nothing is known, such as a queue, theirs."""
    neighbours = case.inventory.feeders if upstream else case.inventory.targets
    known, seen, pending = {signal.node for _, signal in heard}, {node}, [node]
    while pending:
        for each in neighbours.get(pending.pop(), ()):
            if each not in seen:
                seen.add(each)
                if each in known:
                    yield each
                else:
                    pending.append(each)
