"""Which checks to make next. Code's own are always made, and a model's are added to them."""

from collections.abc import Iterator
from typing import NamedTuple

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND
from otelquorum.graph.series.measures import name_of
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.llm.tool_selection import consult
from otelquorum.investigate.question.parse import words
from otelquorum.investigate.question.router import Reading
from otelquorum.investigate.state import Case, Lead
from otelquorum.investigate.tools.base import Tool
from otelquorum.investigate.tools.internal import Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import LONG, Traces
from otelquorum.investigate.tools.written import Panel, Runbook

_FURTHER_BACK = {2: HOUR, 3: DAY}  # by round, if no onset is known: the fault may be older
_ONSET_SLACK, _SHORTEST, _LONGEST = 20 * SECOND, 30 * SECOND, 5 * MINUTE
_MOST_NEIGHBOURS, _MOST_PANELS, _FACTS_IN_A_BRIEF = 3, 2, 12
_DOWN = "down stopped silent crashed unavailable unreachable restart"
_HEADINGS = {
    "silent": _DOWN,
    "failing": f"{_DOWN} failing fails errors",
    "slow": "slow latency",
    "lagging": "slow lag lagging backlog behind",
    "bad_requests": "invalid bad rejected malformed",
    "dropping": "drops dropping loses missing",
}


class Check(NamedTuple):
    tool: Tool
    period: Period
    before: Period | None = None
    about: str | None = None
    by_model: bool = False


async def for_plain_question(case: Case) -> list[Check]:
    advised = await consult(case, case.asked.text)
    reading = Reading(case)
    wanted = list(reading.tools())
    tools = [tool for tool in wanted if tool.is_valid(case)]
    if not (wanted and wanted[0] in tools) and not advised:
        backend = wanted[0].backend if wanted else ""
        if backend and backend not in case.sources.backends.servers:
            case.leave_open(f"That is a question for {backend.title()}: set {backend}.url.")
        else:
            case.leave_open("Nothing that was discovered fits the question.")
        tools += [reading.traffic()] if backend in ("mimir", "tempo") else []
    return [Check(tool, case.window, by_model=tool in advised) for tool in (*tools, *advised)]


async def choose(case: Case) -> list[Check]:
    """Round one looks at every lead, and closely at the first. Later rounds look closely at all."""
    checks = [check for lead in case.leads for check in glance(case, lead)]
    for lead in case.leads[: 1 if case.round == 1 else None]:
        checks += scrutiny(case, lead)
    # The graph and the runs hold nothing that code has not asked for.
    if case.leads and any(map(case.sources.backends.has, case.sources.backends.servers)):
        checks += await advised(case, case.best or case.leads[0])
    return checks


async def advised(case: Case, lead: Lead) -> list[Check]:
    known = [fact.says for fact in case.facts if fact.signals][-_FACTS_IN_A_BRIEF:]
    brief = "\n".join([case.asked.text, f"Is {lead.node} the cause?", *known])
    periods = _periods(case, lead)
    return [Check(tool, *periods, by_model=True) for tool in await consult(case, brief)]


def sweep(case: Case) -> list[Check]:
    tools = [Logs(), Logs(level="warning"), *map(Requests, ("rate", "failures", "mean"))]
    return [Check(tool, *_periods(case, None)) for tool in tools]


def glance(case: Case, lead: Lead) -> list[Check]:
    """Logs and metrics could both say whether it works, so both are asked."""
    return [Check(t, *_periods(case, lead), lead.node) for t in _vital_signs(case, lead.node)]


def scrutiny(case: Case, lead: Lead) -> list[Check]:
    found, node = case.inventory, lead.node
    kind = lead.ranked.kind if lead.ranked else lead.kind
    recent, before = _periods(case, lead)
    since = Period(recent.end, recent.end - _onset(case, lead) + MINUTE)
    side = found.targets if kind == "bad_requests" else found.feeders
    neighbours = side.get(node, [])[:_MOST_NEIGHBOURS]
    checks = [Check(t, recent, before, n) for n in neighbours for t in _vital_signs(case, n)]
    for each in (node, *neighbours):
        if service := found.name_among(each, found.log_services):
            checks.append(Check(Logs("lines", service, "warning"), recent, None, each))
            if each == node and kind in (None, "silent", "failing"):
                checks.append(Check(Logs("lines", service), since, None, node))
    if kind in ("slow", "lagging"):
        checks.append(Check(Traces(node=node, longer_than=LONG), recent, before, node))
    elif kind != "silent":
        outcome = "4xx" if kind == "bad_requests" else "failed"
        checks.append(Check(Traces(node=node, outcome=outcome), recent, before, node))
    panels = [t for t, p in found.panels.items() if f'{name_of(node)}"' in "".join(p.queries)]
    return checks + [Check(Panel(title), recent, before, node) for title in panels[:_MOST_PANELS]]


def runbook(case: Case, lead: Lead) -> list[Check]:
    """The section whose heading names its trouble, and it first; or no node, in its own file."""
    cues, named = set(_HEADINGS.get(lead.kind or "", "").split()), case.inventory.mentioned
    keys = [
        key
        for key, section in case.inventory.sections.items()
        if cues & set(words(section.heading))
        and (named(section.heading) or named(key))[:1] == [lead.node]
    ]
    return [Check(Runbook(key), case.window, None, lead.node) for key in keys[:1]]


def _vital_signs(case: Case, node: str) -> Iterator[Tool]:
    found = case.inventory
    yield Traffic(node)
    if service := found.name_among(node, found.log_services):
        yield from (Logs(service=service), Logs(service=service, level="warning"))
    if server := found.name_among(node, found.servers):
        yield from (Requests(measure, server=server) for measure in ("rate", "failures", "mean"))
    if job := found.name_among(node, found.metric_services):
        yield Metric("up", job)


def _onset(case: Case, lead: Lead | None) -> int:
    ranked = (lead and lead.ranked) or next(iter(case.ranked), None)
    return ranked.onset if ranked else case.window.start


def _periods(case: Case, lead: Lead | None) -> tuple[Period, Period]:
    """One that lies within the trouble, and one as long that ends before the trouble begins."""
    end, onset = case.window.end, _onset(case, lead)
    if case.ranked:
        length = min(max(end - onset - _ONSET_SLACK, _SHORTEST), _LONGEST) // SECOND * SECOND
        onset -= _ONSET_SLACK
    else:
        length = min(MINUTE, max(case.window.length * 2 // 3 // SECOND, 1) * SECOND)
        onset -= 0 if case.best else _FURTHER_BACK.get(case.round, 0)
    return Period(end, length), Period(onset, length)
