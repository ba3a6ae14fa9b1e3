"""Step 4: chooses the queries to run. Code's queries always run, and the model may add one."""

from collections.abc import Iterator
from typing import NamedTuple

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND
from otelquorum.graph.series.measures import name_of
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.llm.tool_selection import select_tool
from otelquorum.investigate.question.model import MAX_WINDOW
from otelquorum.investigate.question.parse import words
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.tools.base import Tool
from otelquorum.investigate.tools.documents import Panel, Runbook
from otelquorum.investigate.tools.internal import Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import SLOW_SPAN, Traces

_FURTHER_BACK = {2: HOUR, 3: DAY}  # by round, if no onset is known: the fault may be older
_ONSET_SLACK = 20 * SECOND
_SHORTEST = 30 * SECOND
_LONGEST = 5 * MINUTE
_MAX_NEIGHBOURS = 3
_MAX_PANELS = 2
_RESULTS_IN_A_PROMPT = 12
_DOWN = "down stopped silent crashed unavailable unreachable restart"
_HEADINGS = {
    "silent": _DOWN,
    "failing": f"{_DOWN} failing fails errors",
    "slow": "slow latency",
    "lagging": "slow lag lagging backlog behind",
    "bad_requests": "invalid bad rejected malformed",
    "dropping": "drops dropping loses missing",
}


class Query(NamedTuple):
    """A tool with its values, the period to query, and the baseline period to compare with."""

    tool: Tool
    period: Period
    before: Period | None = None
    about: str | None = None
    by_model: bool = False


async def choose(state: InvestigationState) -> list[Query]:
    """Returns a round's queries. Round one has basic queries for every candidate and detailed ones
    for the first; later rounds have both for all."""
    queries = [query for candidate in state.candidates for query in basic_queries(state, candidate)]
    for candidate in state.candidates[: 1 if state.round == 1 else None]:
        queries += detailed_queries(state, candidate)
    # Without a backend, there is no query left for the model to add.
    if state.candidates and any(map(state.sources.backends.has, state.sources.backends.servers)):
        queries += await model_queries(state, state.best or state.candidates[0])
    return queries


async def model_queries(state: InvestigationState, candidate: Candidate) -> list[Query]:
    known = [result.summary for result in state.results if result.signals][-_RESULTS_IN_A_PROMPT:]
    prompt = "\n".join([state.asked.text, f"Is {candidate.node} the cause?", *known])
    periods = _periods(state, candidate)
    return [Query(tool, *periods, by_model=True) for tool in await select_tool(state, prompt)]


def system_wide_queries(state: InvestigationState) -> list[Query]:
    """Returns queries over all services, for when the graph has no hypothesis."""
    tools = [Logs(), Logs(level="warning"), *map(Requests, ("rate", "failures", "mean"))]
    return [Query(tool, *_periods(state, None)) for tool in tools]


def basic_queries(state: InvestigationState, candidate: Candidate) -> list[Query]:
    """Returns queries of every source that can say whether the candidate is working."""
    return [
        Query(t, *_periods(state, candidate), candidate.node)
        for t in _health_tools(state, candidate.node)
    ]


def detailed_queries(state: InvestigationState, candidate: Candidate) -> list[Query]:
    """Returns queries of the candidate's neighbours, error lines, traces and panels."""
    found, node = state.inventory, candidate.node
    kind = candidate.hypothesis.kind if candidate.hypothesis else candidate.kind
    recent, before = _periods(state, candidate)
    since = Period(
        recent.end, min(recent.end - _fault_times(state, candidate)[0] + MINUTE, MAX_WINDOW)
    )
    side = found.targets if kind == "bad_requests" else found.feeders
    neighbours = side.get(node, [])[:_MAX_NEIGHBOURS]
    queries = [Query(t, recent, before, n) for n in neighbours for t in _health_tools(state, n)]
    for each in (node, *neighbours):
        if service := found.backend_name(each, found.log_services):
            queries.append(Query(Logs("lines", service, "warning"), recent, None, each))
            if each == node and kind in (None, "silent", "failing"):
                queries.append(Query(Logs("lines", service), since, None, node))
    if kind in ("slow", "lagging"):
        queries.append(Query(Traces(node=node, longer_than=SLOW_SPAN), recent, before, node))
    elif kind != "silent":
        outcome = "4xx" if kind == "bad_requests" else "failed"
        queries.append(Query(Traces(node=node, outcome=outcome), recent, before, node))
    panels = [t for t, p in found.panels.items() if f'{name_of(node)}"' in "".join(p.queries)]
    return queries + [Query(Panel(title), recent, before, node) for title in panels[:_MAX_PANELS]]


def runbook(state: InvestigationState, candidate: Candidate) -> list[Query]:
    """Returns the runbook section for the candidate's fault. Its heading must name the fault, and
    the heading or else the file name must name this node first."""
    cues, named = set(_HEADINGS.get(candidate.kind or "", "").split()), state.inventory.mentioned
    keys = [
        key
        for key, section in state.inventory.sections.items()
        if cues & set(words(section.heading))
        and (named(section.heading) or named(key))[:1] == [candidate.node]
    ]
    return [Query(Runbook(key), state.window, None, candidate.node) for key in keys[:1]]


def _health_tools(state: InvestigationState, node: str) -> Iterator[Tool]:
    found = state.inventory
    yield Traffic(node)
    if service := found.backend_name(node, found.log_services):
        yield from (Logs(service=service), Logs(service=service, level="warning"))
    if server := found.backend_name(node, found.servers):
        yield from (Requests(measure, server=server) for measure in ("rate", "failures", "mean"))
    if job := found.backend_name(node, found.metric_services):
        yield Metric("up", job)


def _fault_times(state: InvestigationState, candidate: Candidate | None) -> tuple[int, int]:
    """Returns when the fault began and ended, or the window's bounds where that is unknown."""
    hypothesis = (candidate and candidate.hypothesis) or next(iter(state.hypotheses), None)
    if not hypothesis:
        return state.window.start, state.window.end
    return hypothesis.onset, min(hypothesis.ended_at or state.window.end, state.window.end)


def _periods(state: InvestigationState, candidate: Candidate | None) -> tuple[Period, Period]:
    """Returns a period inside the fault, and a baseline of the same length before its onset."""
    onset, end = _fault_times(state, candidate)
    if end < state.window.end:  # the end is approximate, and what follows it shows no fault
        end = max(end - _ONSET_SLACK, onset + SECOND)
    if state.hypotheses:
        length = min(max(end - onset - _ONSET_SLACK, _SHORTEST), _LONGEST) // SECOND * SECOND
        onset -= _ONSET_SLACK
    else:
        length = min(MINUTE, max(state.window.length * 2 // 3 // SECOND, 1) * SECOND)
        onset -= 0 if state.best else _FURTHER_BACK.get(state.round, 0)
    return Period(end, length), Period(onset, length)
