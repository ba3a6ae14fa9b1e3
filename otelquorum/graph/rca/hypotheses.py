"""Ranks the root causes of a window, each with the symptoms that it explains. No model is used."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from otelquorum.graph.rca.anomalies import Anomalies
from otelquorum.graph.rca.attribution import FindingKey, Findings
from otelquorum.graph.rca.causality import PRECEDENCE, root_causes
from otelquorum.graph.traversal import walk

TELEMETRY = "external:telemetry-path"
MAX_EVIDENCE = 8


@dataclass(frozen=True)
class Hypothesis:
    """A node that is probably a root cause, with its evidence and the nodes that it affects."""

    node: str
    kind: str
    score: float  # from 0 to 1; an order, not a probability
    onset: int
    explains: list[str]
    evidence: list[str]
    symptoms: dict[str, str] = field(default_factory=dict)  # the kind of each symptom, where known
    incident_id: str | None = None  # none for a change that is not, or not yet, an incident
    ended_at: int | None = None


def rank(anomalies: Anomalies) -> list[Hypothesis]:
    """Return the window's hypotheses, most severe first."""
    bounds = anomalies.window.bounds.tolist()
    if change := anomalies.all_silent:
        evidence = (
            "Everything fell silent at once: check the exporters and "
            "the Collector first, and then whatever starts the work."
        )
        heard = sorted(node for node in anomalies.nodes if anomalies.last_active(node) >= 0)
        return [Hypothesis(TELEMETRY, "telemetry", 1.0, bounds[change.onset], heard, [evidence])]

    findings = Findings(anomalies)
    causes = _causes(findings)
    by_cause: defaultdict[str, list[FindingKey]] = defaultdict(list)
    for key, cause in causes.items():
        if cause[1] != "waiting":
            by_cause[cause[0]].append(key)

    hypotheses = []
    for node, keys in by_cause.items():
        own = sorted(
            (key for key in keys if causes[key] == key), key=lambda k: PRECEDENCE.index(k[1])
        )
        rest = sorted(
            set(keys) - set(own), key=lambda key: (key[0] != node, -findings[key].size, key)
        )
        symptoms = {each for key in keys for each in (key[0], *findings[key].affects)} - {node}
        size = max(findings[key].size for key in own) + math.log2(1 + len(symptoms)) / 4
        hypotheses.append(
            Hypothesis(
                node=node,
                kind=own[0][1],
                score=round(1 - 2 ** (-size / 3), 3),
                onset=bounds[min(findings[key].onset for key in own)],
                explains=sorted(symptoms),
                evidence=[line for key in own + rest for line in findings[key].evidence][
                    :MAX_EVIDENCE
                ],
                symptoms=_symptoms(key for key in rest if key[0] != node),
            )
        )
    return sorted(hypotheses, key=lambda each: (-each.score, each.onset, each.node))


def _symptoms(keys: Iterable[FindingKey]) -> dict[str, str]:
    least_first = sorted(keys, key=lambda key: -PRECEDENCE.index(key[1]))
    return {node: "slow" if kind == "waiting" else kind for node, kind in least_first}


def _causes(findings: Findings) -> dict[FindingKey, FindingKey]:
    """Map each finding to its root cause. In a cycle, that is the finding that began first."""
    return root_causes(
        {key: finding.because for key, finding in findings.items()},
        lambda key: (key[1] == "waiting", findings[key].onset, -findings[key].size, key),
    )


def relevant_to(
    hypotheses: list[Hypothesis], nodes: set[str], *neighbours: Mapping[str, list[str]]
) -> list[Hypothesis]:
    """Return the hypotheses that name or explain any of the nodes, followed by those whose cause
    can be reached from the nodes in one of the given directions."""
    related = set(nodes).union(*(walk(nodes, each) for each in neighbours))
    direct = [each for each in hypotheses if not nodes.isdisjoint((each.node, *each.explains))]
    return direct + [each for each in hypotheses if each.node in related and each not in direct]
