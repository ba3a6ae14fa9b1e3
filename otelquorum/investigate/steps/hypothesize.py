"""Two to four candidates for the cause: the graph's first, and then their nearest rivals."""

from collections.abc import Iterator, Mapping
from itertools import islice

from otelquorum.graph.rca.hypotheses import TELEMETRY, Hypothesis, relevant_to
from otelquorum.investigate.evidence import listed
from otelquorum.investigate.llm.tool_selection import MOST_OFFERED
from otelquorum.investigate.sources.inventory import closest
from otelquorum.investigate.state import Case, Lead
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.plan import sweep
from otelquorum.investigate.tools.internal import of_hypothesis, of_run

MOST_LEADS = 4
_SUSPECT = "Choose the part of the system that is most likely at fault."


async def hypothesize(case: Case) -> None:
    ranked = _that_bear(case)
    if others := [f"{h.node} ({h.kind})" for h in case.ranked if h not in ranked[:MOST_LEADS]]:
        case.leave_open(f"Also changed, and not examined: {listed(others, joint=', ')}.")
    case.ranked = ranked[:MOST_LEADS]
    case.facts += [of_run(case, case.run)] if case.run else []
    case.facts += [of_hypothesis(case, each) for each in case.ranked]

    related = _related(case)
    nodes = [each.node for each in case.ranked]
    if nodes:
        symptoms = [node for each in case.ranked for node in each.explains]
        nodes += [*case.subjects, *sorted(symptoms, key=lambda n: not n.startswith("service:"))]
        nodes += islice(_outward(nodes[:1], case.inventory.targets), 2)
    elif related:
        await execute(case, sweep(case))
        signals = [signal for fact in case.facts for signal in fact.signals]
        troubled = {signal.node for signal in signals if signal.sign != "active"}
        # The furthest upstream first: silence travels down from there.
        nodes = [node for node in reversed(related) if node in troubled][: MOST_LEADS - 1]
        if not nodes and len(related) > MOST_LEADS:
            offered = closest(case.asked.text, related)[:MOST_OFFERED]
            nodes += filter(None, [await case.adviser.pick(_SUSPECT, case.asked.text, offered)])
    by_node = {each.node: each for each in case.ranked}
    merged = list(dict.fromkeys([*nodes, *related]))
    case.leads = [Lead(node, by_node.get(node)) for node in merged[:MOST_LEADS]]
    case.tell(f"Hypotheses: {', '.join(lead.node for lead in case.leads) or 'none'}")


def _that_bear(case: Case) -> list[Hypothesis]:
    found, subjects = case.inventory, set(case.subjects)
    if case.run:  # its own spans arrived, and only what its gaps call can have held them up
        ranked = [each for each in case.ranked if each.node != TELEMETRY]
        return relevant_to(ranked, subjects, found.targets)
    if subjects:
        return relevant_to(case.ranked, subjects, found.feeders, found.targets)
    return case.ranked


def _related(case: Case) -> list[str]:
    found, subjects = case.inventory, case.subjects
    if case.run:
        return list(_outward(subjects, found.targets))
    if not subjects:
        return found.nodes
    return list(
        dict.fromkeys([*_outward(subjects, found.feeders), *_outward(subjects, found.targets)])
    )


def _outward(nodes: list[str], neighbours: Mapping[str, list[str]]) -> Iterator[str]:
    """The nodes, and then the others by their distance."""
    order, seen = list(nodes), set(nodes)
    for node in order:
        yield node
        order += [each for each in neighbours.get(node, ()) if each not in seen]
        seen.update(neighbours.get(node, ()))
