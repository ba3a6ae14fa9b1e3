"""Step 3: picks up to four candidates for the cause: the graph's hypotheses, then their symptoms
and neighbours."""

from itertools import islice

from otelquorum.common.times import DAY, MINUTE, SECOND
from otelquorum.graph.rca.hypotheses import TELEMETRY, Hypothesis, relevant_to
from otelquorum.graph.series.measures import kind_of
from otelquorum.graph.traversal import walk
from otelquorum.investigate.evidence import Period, join_limited
from otelquorum.investigate.llm.tool_selection import MAX_CHOICES
from otelquorum.investigate.question.parse import ago, is_about_the_past, lookback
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
_AFTERMATH = MINUTE
_SUSPECT = "Choose the part of the system that is most likely at fault."


async def hypothesize(state: InvestigationState) -> None:
    state.results += [run_result(state, state.run)] if state.run else []
    state.results += await breakdown_results(state)
    relevant = [
        each for each in _relevant(state, state.hypotheses) if not await _is_outlasted(state, each)
    ]
    state.unrelated = [each for each in state.hypotheses if each not in relevant]
    # A node may have had several incidents. The open or worst one comes first.
    first = {each.node: each for each in reversed(relevant)}
    chosen = [each for each in relevant if first[each.node] is each][:MAX_CANDIDATES]
    if others := [_label(state, each) for each in state.hypotheses if each not in chosen]:
        state.add_open_question(
            f"Also changed, and not examined: {join_limited(others, separator=', ')}."
        )
    await _choose_candidates(state, chosen)


async def reopen_ended_incident(state: InvestigationState) -> bool:
    """Finds the newest relevant incident that ended in the day before the window. Returns whether
    to investigate it, which is when the question is about the past and gives no time."""
    asked, window, sources = state.asked, state.window, state.sources
    if state.run or asked.alert or asked.start or lookback(asked.text) or ago(asked.text):
        return False
    incidents = await sources.reader.read(
        lambda stored: sources.graph_queries.incidents(
            stored.graph, window.start - DAY, window.start, now=state.now
        ),
        "stale",
    )
    ended = [
        each.hypothesis()
        for each in incidents
        if (each.ended_at or window.end) <= window.start and not each.close_reason
    ]
    direct = relevant_to(ended, set(state.subjects)) if state.subjects else ended
    if not (newest := max(direct, key=lambda each: each.ended_at or 0, default=None)):
        return False
    if not is_about_the_past(asked.text):
        state.ended_incident = newest
        state.results.append(hypothesis_result(state, newest))
        return False
    note = f"No fault was found in the last {window.range}, so this is about an earlier incident."
    state.add_preface(note)
    state.round = 0
    for result in state.results:  # they show the present, when the fault is over
        result.signals, result.about = [], None
    await _choose_candidates(state, [newest])
    return True


async def _choose_candidates(state: InvestigationState, hypotheses: list[Hypothesis]) -> None:
    state.hypotheses = hypotheses
    state.results += [hypothesis_result(state, each) for each in hypotheses]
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
    # Spare places go to neighbours, but not to those in another fault: this would clear them.
    affected = {node for each in state.unrelated for node in (each.node, *each.explains)}
    feeders = (n for each in state.unrelated for n in state.inventory.feeders.get(each.node, ()))
    affected |= {node for node in feeders if kind_of(node) == "queue"}
    merged = list(
        dict.fromkeys([*nodes, *(n for n in related if n in state.subjects or n not in affected)])
    )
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


def _relevant(state: InvestigationState, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    found, subjects = state.inventory, set(state.subjects)
    if state.run:  # the run's spans arrived; only what its missing branches call matters
        return relevant_to([h for h in hypotheses if h.node != TELEMETRY], subjects, found.targets)
    if _failing(state, state.subjects):  # a fault that does not explain this is not its cause
        return relevant_to(hypotheses, subjects)
    if not subjects:
        return hypotheses
    # A fault downstream matters only if it explains a subject. The exception is a queue, which
    # backs up with no sign of its own when its consumer stops.
    consumers = {each: found.targets.get(each, []) for each in subjects if kind_of(each) == "queue"}
    return relevant_to(hypotheses, subjects, found.feeders, consumers)


async def _is_outlasted(state: InvestigationState, hypothesis: Hypothesis) -> bool:
    """Returns whether a subject still fails after this fault ended, and so has another cause."""
    if not hypothesis.ended_at or state.run:
        return False
    length = (state.window.end - hypothesis.ended_at - _AFTERMATH) // SECOND * SECOND
    if length <= 0:
        return False
    snapshot = await state.graph_snapshot(Period(state.window.end, min(length, _AFTERMATH)))
    return any(is_failing(n) for n in snapshot.nodes if n.id in state.subjects)


def _label(state: InvestigationState, hypothesis: Hypothesis) -> str:
    ended = f", until {state.format_time(hypothesis.ended_at)}" if hypothesis.ended_at else ""
    return f"{hypothesis.node} ({hypothesis.kind}{ended})"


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
