"""Puts the findings into words. Code writes them, and a model may only translate."""

from otelquorum.graph.rca.hypotheses import TELEMETRY
from otelquorum.graph.series.measures import name_of
from otelquorum.investigate.evidence import Fact, clock, listed
from otelquorum.investigate.llm.translation import translated
from otelquorum.investigate.report.model import FactView, LeadView, Report, RowView
from otelquorum.investigate.state import Case, Lead
from otelquorum.investigate.steps.score import signals
from otelquorum.investigate.steps.stop import ENOUGH

_WORTH_NAMING = 0.4
_MOST_ROWS, _MOST_EVIDENCE = 200, 8
_TROUBLES = {
    "silent": ("has been silent", "Check whether {} is running, and what stopped it."),
    "failing": ("has been failing", "Check that {} is up and reachable, and read its errors."),
    "slow": ("has been slow", "Check the load on {}, and its latest change."),
    "lagging": ("has been falling behind", "Check the capacity of {}, and what it waits for."),
    "bad_requests": (
        "has been sending invalid requests",
        "Check what {} sends, and its latest change.",
    ),
    "dropping": ("has been losing work", "Check what {} filters out or drops."),
    "telemetry": ("has brought no spans", "Check the exporters and the Collector."),
}


async def answer(case: Case, report: Report) -> None:
    best = case.best
    cause = best if best and (best.ranked or best.confidence >= _WORTH_NAMING) else None
    if case.is_plain:
        evidence = case.facts
        found = [fact for fact in evidence if not fact.is_empty] or evidence
        report.answer = " ".join(map(_in_full, found)) or "That could not be answered."
    elif cause:
        evidence = _evidence(case, cause)
        report.cause, report.confidence = cause.node, cause.confidence
        report.answer, report.next_step = _verdict(case, cause), _next_step(case, cause)
    else:
        signs = [fact for lead in case.leads for fact in lead.support]
        graph = [fact for fact in case.facts if fact.source == "graph"]
        evidence = [*_of_run(case), *signs, *graph[: len(case.leads)]]
        report.answer = _no_verdict(case)
    _note_gaps(case, cause)

    ids = {id(fact): number for number, fact in enumerate(case.facts, 1)}
    report.facts = [_fact(ids[id(fact)], fact) for fact in case.facts]
    report.evidence = list(dict.fromkeys(ids[id(fact)] for fact in evidence))[:_MOST_EVIDENCE]
    report.hypotheses = [
        LeadView(
            **{key: getattr(lead, key) for key in ("node", "kind", "status", "confidence")},
            explained_by=lead.explained_by,
            support=[ids[id(fact)] for fact in lead.support],
            against=[ids[id(fact)] for fact in lead.against],
        )
        for lead in sorted(case.leads, key=lambda lead: lead is not cause)
    ]
    quotes_others = case.is_plain and any(f.samples or f.source == "panels" for f in evidence)
    if not quotes_others and (worded := await translated(case, report.answer)):
        report.answer, report.answer_in_english = worded, report.answer
    report.run_id = case.run.run_id if case.run else None
    report.open, report.model_calls = case.open + case.adviser.troubles, case.adviser.calls
    report.rounds, report.team = case.round, case.team


def _in_full(fact: Fact) -> str:
    shown = fact.samples if fact.source == "documents" else fact.samples[:1]
    return " ".join([fact.says, *shown])


def _verdict(case: Case, cause: Lead) -> str:
    how_sure = (
        "Likely"
        if cause.confidence >= ENOUGH or (cause.ranked and not cause.against)
        else "Possible"
    )
    text = f"{how_sure} cause: {_trouble(cause)}"
    text += f" since about {clock(cause.ranked.onset)}" if cause.ranked else ""
    text += ", while work still comes its way." if cause.is_fed else "."
    felt = [*(cause.ranked.explains if cause.ranked else ())]
    felt += [] if case.ranked else _symptoms(case, cause.node)
    if felt and cause.node != TELEMETRY:
        text += f" That accounts for the trouble at {listed(felt, 6, ', ')}."
    others = [lead for lead in case.leads if lead is not cause and lead.status == "supported"]
    if separate := [lead for lead in others if lead.ranked or lead.confidence >= ENOUGH]:
        text += f" Separately, {' and '.join(map(_trouble, separate))}."
    return " ".join([*(fact.says for fact in _of_run(case)), text])


def _symptoms(case: Case, node: str) -> list[str]:
    nearest = [lead.node for lead in case.leads if lead.explained_by == node]
    return nearest + [further for each in nearest for further in _symptoms(case, each)]


def _trouble(lead: Lead) -> str:
    has_stopped = any(s[:2] == (lead.node, "stopped") for f in lead.support for s in f.signals)
    is_down = has_stopped and lead.kind in ("silent", "failing")  # one that is slow still answers
    return f"{lead.node} {'has been down' if is_down else _TROUBLES[lead.kind or 'failing'][0]}"


def _no_verdict(case: Case) -> str:
    well = [lead.node for lead in case.leads if lead.status == "unsupported"]
    text = f"No cause found from {clock(case.window.start)} to {clock(case.window.end)}."
    if case.run:
        text = _of_run(case)[0].says
        if case.run.verdict.state == "complete":
            return text
        if not case.leads:
            return f"{text} Its missing work is no node of the graph, so nothing was examined."
        text += " No fault was found in what its missing work depends on."
    return text + (f" Still active, with no sign of trouble: {', '.join(well)}." if well else "")


def _of_run(case: Case) -> list[Fact]:
    return case.facts[:1] if case.run else []


def _evidence(case: Case, cause: Lead) -> list[Fact]:
    """What speaks for and against it, with the lines that show the errors."""
    failing = {s.node for fact in cause.support for s in fact.signals if s.sign == "failing"}
    lines = [f for f in case.facts if f.source == "logs" and f.samples and f.about in failing]
    lines = [fact for fact in lines if "|" in fact.query]
    others = [lead.support[0] for lead in case.leads if lead.ranked and lead is not cause]
    order = ("graph", "logs", "metrics", "traces")
    rest = sorted([*cause.support, *lines], key=lambda fact: order.index(fact.source))
    return [*_of_run(case), *rest[:1], *cause.against, *others, *rest[1:]]


def _next_step(case: Case, cause: Lead) -> str:
    for fact in case.facts:
        if fact.source == "documents" and fact.about == cause.node:
            return f"{' '.join(fact.samples)} ({fact.query})"
    return _TROUBLES[cause.kind or "failing"][1].format(name_of(cause.node))


def _note_gaps(case: Case, cause: Lead | None) -> None:
    for name in sorted(case.sources.backends.partial):
        case.leave_open(f"{name.title()} answered only in part, so its figures may be too low.")
    if case.is_plain:
        return
    if not case.inventory.in_graph:
        case.leave_open("The graph is empty: no spans from that time have reached otelquorum.")
    if len(signals(case)) < sum(len(fact.signals) for fact in case.facts):
        case.leave_open("No examined service has new logs, so their shipping may have stopped.")
    for lead in case.leads:
        if lead.status == "unexamined":
            case.leave_open(f"{lead.node} is not ruled out: no source had anything on it.")
        elif lead.status == "supported" and lead is not cause and not lead.ranked:
            case.leave_open(f"There are also signs that {_trouble(lead)}.")
    if cause and not case.subjects:
        case.leave_open("No known node was named, so this is about the whole system.")
    if cause and cause.against:
        case.leave_open(
            f"{cause.node} shows signs of life: it may be stuck, or only lose its spans."
        )
    if cause and len({fact.source for fact in cause.support}) == 1:
        advice = "" if case.sources.backends.servers else " Set loki, mimir or tempo for more."
        case.leave_open(f"This rests on one source: {cause.support[0].source}.{advice}")


def _fact(number: int, fact: Fact) -> FactView:
    return FactView(
        id=number,
        source=fact.source,
        says=fact.says,
        query=fact.query,
        link=fact.link,
        rows=[RowView(labels=row.labels, value=row.value) for row in fact.rows[:_MOST_ROWS]],
        samples=fact.samples,
        chosen_by="model" if fact.by_model else "code",
    )
