"""Step 3: picks up to four candidates for the cause: the graph's hypotheses, then their symptoms
and neighbours."""

from itertools import islice

from otelquorum.graph.rca.hypotheses import TELEMETRY, Hypothesis, relevant_to
from otelquorum.graph.traversal import walk
from otelquorum.investigate.evidence import join_limited
from otelquorum.investigate.llm.tool_selection import MAX_CHOICES
from otelquorum.investigate.sources.inventory import closest
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.plan import Query, system_wide_queries
from otelquorum.investigate.tools.breakdown import breakdown_results
from otelquorum.investigate.tools.internal import (
    GraphRequests,
    hypothesis_result,
    is_failing,
    run_result,
)

MAX_CANDIDATES = 4
_SUSPECT = "Choose the part of the system that is most likely at fault."


async def hypothesize(state: InvestigationState) -> None:
    ranked = _relevant_hypotheses(state)
    if others := [
        f"{h.node} ({h.kind})" for h in state.hypotheses if h not in ranked[:MAX_CANDIDATES]
    ]:
        state.add_open_question(
            f"Also changed, and not examined: {join_limited(others, separator=', ')}."
        )
    state.hypotheses = ranked[:MAX_CANDIDATES]
    state.results += [run_result(state, state.run)] if state.run else []
    state.results += await breakdown_results(state)
    state.results += [hypothesis_result(state, each) for each in state.hypotheses]

    related = _related(state)
    failing = _failing(state, related)
    nodes = [each.node for each in state.hypotheses]
    if nodes:
        symptoms = [node for each in state.hypotheses for node in each.explains]
        nodes += [*state.subjects, *sorted(symptoms, key=lambda n: not n.startswith("service:"))]
        nodes += islice(walk(nodes[:1], state.inventory.targets), 2)
    elif related:
        await execute(state, system_wide_queries(state))
        signals = [signal for result in state.results for signal in result.signals]
        abnormal = {signal.node for signal in signals if signal.kind != "active"}
        # The furthest upstream first: silence spreads downstream.
        nodes = list(dict.fromkeys([*failing, *(n for n in reversed(related) if n in abnormal)]))
        nodes = nodes[: MAX_CANDIDATES - 1] + [n for n in state.subjects if n in failing]
        if not nodes and len(related) > MAX_CANDIDATES:
            offered = closest(state.asked.text, related)[:MAX_CHOICES]
            nodes += filter(None, [await state.llm.pick(_SUSPECT, state.asked.text, offered)])
    by_node = {each.node: each for each in state.hypotheses}
    merged = list(dict.fromkeys([*nodes, *related]))
    state.candidates = [Candidate(node, by_node.get(node)) for node in merged[:MAX_CANDIDATES]]
    with_errors = [
        each.node for each in state.candidates if each.node in failing and not each.hypothesis
    ]
    await execute(
        state,
        [Query(GraphRequests("failures", node=n), state.window, about=n) for n in with_errors],
    )
    state.report_progress(
        f"Hypotheses: {', '.join(candidate.node for candidate in state.candidates) or 'none'}"
    )


def _relevant_hypotheses(state: InvestigationState) -> list[Hypothesis]:
    found, subjects = state.inventory, set(state.subjects)
    if state.run:  # the run's spans arrived; only what its missing branches call matters
        ranked = [each for each in state.hypotheses if each.node != TELEMETRY]
        return relevant_to(ranked, subjects, found.targets)
    if _failing(state, state.subjects):  # a fault that does not explain this is not its cause
        return relevant_to(state.hypotheses, subjects)
    if subjects:
        return relevant_to(state.hypotheses, subjects, found.feeders, found.targets)
    return state.hypotheses


def _failing(state: InvestigationState, nodes: list[str]) -> list[str]:
    """Returns the nodes that are failing now, whether or not that is a change. Errors spread to
    callers, so those that call no other failing node come first."""
    stats, targets = state.node_stats, state.inventory.targets
    failing = {node for node in nodes if node in stats and is_failing(stats[node])}
    return sorted(
        failing, key=lambda n: (not failing.isdisjoint(targets.get(n, ())), -stats[n].errors, n)
    )


def _related(state: InvestigationState) -> list[str]:
    found, subjects = state.inventory, state.subjects
    if state.run:
        return list(walk(subjects, found.targets))
    if not subjects:
        return found.nodes
    return list(dict.fromkeys([*walk(subjects, found.feeders), *walk(subjects, found.targets)]))
