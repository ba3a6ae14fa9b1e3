"""The causes, best first, each with the symptoms that fold into it. No model has a say."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import get_args

from otelquorum.graph.rca.anomalies import Survey
from otelquorum.graph.rca.attribution import Findings, Key, Trouble

TELEMETRY = "external:telemetry-path"
_SENTENCES = 8
_PRECEDENCE = get_args(Trouble)


@dataclass(frozen=True)
class Hypothesis:
    node: str
    kind: str
    score: float  # from 0 to 1; an order, not a probability
    onset: int
    explains: list[str]
    evidence: list[str]
    symptoms: dict[str, str] = field(default_factory=dict)  # of those it explains, where known


def rank(survey: Survey) -> list[Hypothesis]:
    bounds = survey.timeline.bounds.tolist()
    if change := survey.all_silent:
        evidence = (
            f"Everything fell silent at once, {change.after:,.0f} s ago: check the exporters and "
            "the Collector first, and then whatever starts the work."
        )
        heard = sorted(node for node in survey.nodes if survey.last_active(node) >= 0)
        return [Hypothesis(TELEMETRY, "telemetry", 1.0, bounds[change.onset], heard, [evidence])]

    findings = Findings(survey)
    causes = _causes(findings)
    folded: defaultdict[str, list[Key]] = defaultdict(list)
    for key, cause in causes.items():
        if cause[1] != "waiting":
            folded[cause[0]].append(key)

    hypotheses = []
    for node, keys in folded.items():
        own = sorted(
            (key for key in keys if causes[key] == key), key=lambda k: _PRECEDENCE.index(k[1])
        )
        rest = sorted(
            set(keys) - set(own), key=lambda key: (key[0] != node, -findings[key].size, key)
        )
        symptoms = {each for key in keys for each in (key[0], *findings[key].touches)} - {node}
        size = max(findings[key].size for key in own) + math.log2(1 + len(symptoms)) / 4
        hypotheses.append(
            Hypothesis(
                node=node,
                kind=own[0][1],
                score=round(1 - 2 ** (-size / 3), 3),
                onset=bounds[min(findings[key].onset for key in own)],
                explains=sorted(symptoms),
                evidence=[line for key in own + rest for line in findings[key].evidence][
                    :_SENTENCES
                ],
                symptoms=_symptoms(key for key in rest if key[0] != node),
            )
        )
    return sorted(hypotheses, key=lambda each: (-each.score, each.onset, each.node))


def _symptoms(keys: Iterable[Key]) -> dict[str, str]:
    least_first = sorted(keys, key=lambda key: -_PRECEDENCE.index(key[1]))
    return {node: "slow" if trouble == "waiting" else trouble for node, trouble in least_first}


def _causes(findings: Findings) -> dict[Key, Key]:
    """Follows each finding to its end. In a cycle, the one that began first is the cause."""
    causes: dict[Key, Key] = {}
    for start in findings:
        at, path = start, dict[Key, None]()
        while at not in causes:
            path[at] = None
            because = findings[at].because
            if because is None:
                causes[at] = at
            elif because in path:
                cycle = list(path)[list(path).index(because) :]
                first = min(
                    cycle,
                    key=lambda k: (k[1] == "waiting", findings[k].onset, -findings[k].size, k),
                )
                causes[at] = causes[first] = first
            else:
                at = because
        causes |= dict.fromkeys(path, causes[at])
    return causes


def relevant_to(
    hypotheses: list[Hypothesis], nodes: set[str], *neighbours: Mapping[str, list[str]]
) -> list[Hypothesis]:
    """Those that explain any of the nodes, and then those that lie along the given directions."""
    related = set(nodes).union(*(_reached(nodes, each) for each in neighbours))
    direct = [each for each in hypotheses if not nodes.isdisjoint((each.node, *each.explains))]
    return direct + [each for each in hypotheses if each.node in related and each not in direct]


def _reached(start: Iterable[str], neighbours: Mapping[str, list[str]]) -> set[str]:
    reached, pending = set(start), list(start)
    while pending:
        new = set(neighbours.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached
