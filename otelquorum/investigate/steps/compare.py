"""Team mode: examines all supported candidates in parallel, then separates causes from symptoms."""

import asyncio

from otelquorum.graph.rca.causality import can_explain, is_caused_upstream
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.plan import detailed_queries, model_queries
from otelquorum.investigate.steps.score import nearest_with_signals, score_candidates, signals


def silent_chain(state: InvestigationState) -> list[str]:
    """Returns the silent candidates that feed one another, other than those the graph ranked."""
    sourced = signals(state)
    silent = [
        candidate.node
        for candidate in _supported(state)
        if candidate.kind == "silent" and not candidate.hypothesis
    ]
    links = [
        (feeder, node)
        for node in silent
        for feeder in nearest_with_signals(state, node, sourced, upstream=True)
        if feeder in silent
    ]
    return list(dict.fromkeys(node for link in links for node in link))


async def examine_all(state: InvestigationState) -> None:
    async def examine(candidate: Candidate) -> None:
        await execute(
            state, [*detailed_queries(state, candidate), *await model_queries(state, candidate)]
        )

    await asyncio.gather(*map(examine, _supported(state)))
    score_candidates(state)
    fold_symptoms(state)


def fold_symptoms(state: InvestigationState) -> None:
    """Marks a candidate as a symptom if another explains it. Silence spreads downstream; errors and
    latency spread to callers. Unrelated faults both remain causes."""
    sourced, supported = (
        signals(state),
        {candidate.node: candidate for candidate in _supported(state)},
    )
    for candidate in supported.values():
        if candidate.hypothesis:
            continue
        upstream = is_caused_upstream(candidate.kind)
        for node in nearest_with_signals(state, candidate.node, sourced, upstream):
            other = supported.get(node)
            explains = other and can_explain(other.kind, candidate.kind)
            explains = explains and not _has_too_few_errors(state, other, candidate)
            if explains and candidate.node not in _explainers(supported, node):
                candidate.explained_by = node
                state.report_progress(f"Symptom: {node} accounts for {candidate.node}")
                break
    score_candidates(state)


def _has_too_few_errors(
    state: InvestigationState, callee: Candidate | None, caller: Candidate
) -> bool:
    """A callee with a few errors does not explain a caller with many."""
    stats = state.node_stats
    if not (
        callee
        and callee.kind == caller.kind == "failing"
        and {callee.node, caller.node} <= stats.keys()
    ):
        return False
    return stats[callee.node].errors < stats[caller.node].errors / 2


def _explainers(candidates: dict[str, Candidate], node: str | None) -> list[str]:
    """Returns the chain of candidates that explain the node, so that a cycle keeps one cause."""
    return [node, *_explainers(candidates, candidates[node].explained_by)] if node else []


def _supported(state: InvestigationState) -> list[Candidate]:
    return [candidate for candidate in state.candidates if candidate.status == "supported"]
