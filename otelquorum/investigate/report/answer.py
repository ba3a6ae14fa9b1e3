"""Writes the report's answer from the scored candidates. A model may only translate it."""

from otelquorum.graph.rca.hypotheses import TELEMETRY
from otelquorum.graph.series.measures import kind_of, name_of
from otelquorum.graph.traversal import walk
from otelquorum.investigate.evidence import QueryResult, join_limited
from otelquorum.investigate.llm.translation import translated
from otelquorum.investigate.report.model import CandidateView, FactView, Report, RowView
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.score import signals
from otelquorum.investigate.steps.stop import CONFIDENT

_MIN_CAUSE_CONFIDENCE = 0.4
_MAX_ROWS = 200
_MAX_EVIDENCE = 8
_FAULT_WORDING = {
    "silent": ("silent", "Check whether {} is running, and what stopped it."),
    "failing": ("failing", "Check that {} is up and reachable, and read its errors."),
    "slow": ("slow", "Check the load on {}, and its latest change."),
    "lagging": ("falling behind", "Check the capacity of {}, and what it waits for."),
    "bad_requests": (
        "sending invalid requests",
        "Check what {} sends, and its latest change.",
    ),
    "dropping": ("losing work", "Check what {} filters out or drops."),
    "telemetry": ("bringing no spans", "Check the exporters and the Collector."),
}


async def answer(state: InvestigationState, report: Report) -> None:
    """Fills in the report: the answer, its evidence and its caveats."""
    cause = _cause(state)
    if state.refusal:
        evidence = []
        report.answer, report.refused = state.refusal, True
    elif state.is_lookup:
        evidence = state.results
        found = [result for result in evidence if not result.is_empty] or evidence
        report.answer = " ".join(map(_with_samples, found)) or "That could not be answered."
    elif cause:
        evidence = _evidence(state, cause)
        report.cause, report.confidence = cause.node, cause.confidence
        report.answer, report.next_step = _describe_cause(state, cause), _next_step(state, cause)
    else:
        supporting = [result for candidate in state.candidates for result in candidate.support]
        graph = [result for result in state.results if result.source == "graph"]
        evidence = [*_run_results(state), *supporting, *graph[: len(state.candidates)]]
        evidence += graph[-1:] if state.ended_incident else []
        report.answer = _describe_no_cause(state)
    report.answer, report.unread = f"{state.preface} {report.answer}".lstrip(), state.unread
    _add_caveats(state, cause)

    ids = {id(result): number for number, result in enumerate(state.results, 1)}
    report.facts = [_fact_view(ids[id(result)], result) for result in state.results]
    report.evidence = list(dict.fromkeys(ids[id(result)] for result in evidence))[:_MAX_EVIDENCE]
    report.hypotheses = [
        CandidateView(
            **{key: getattr(candidate, key) for key in ("node", "kind", "status", "confidence")},
            explained_by=candidate.explained_by,
            support=[ids[id(result)] for result in candidate.support],
            against=[ids[id(result)] for result in candidate.against],
        )
        for candidate in sorted(state.candidates, key=lambda candidate: candidate is not cause)
    ]
    quotes_others = state.is_lookup and any(f.samples or f.source == "panels" for f in evidence)
    if not quotes_others and (translation := await translated(state, report.answer)):
        report.answer, report.answer_in_english = translation, report.answer
    report.run_id = state.run.run_id if state.run else None
    report.open, report.model_calls = state.open_questions + state.llm.problems, state.llm.calls
    report.rounds, report.team = state.round, state.team_reason


def _with_samples(result: QueryResult) -> str:
    shown = result.samples if result.source == "documents" else result.samples[:1]
    return " ".join([result.summary, *shown])


def _cause(state: InvestigationState) -> Candidate | None:
    """Returns the best candidate, if it has enough evidence and can affect what was asked about."""
    best = state.best
    if not best or not (best.hypothesis or best.confidence >= _MIN_CAUSE_CONFIDENCE):
        return None
    # A queue backs up without a sign of its own when its consumer stops.
    queues = [node for node in state.subjects if kind_of(node) == "queue"]
    reach = {*walk(state.subjects, state.inventory.feeders), *walk(queues, state.inventory.targets)}
    return best if _explains_subject(state, best) or best.node in reach else None


def _explains_subject(state: InvestigationState, cause: Candidate) -> bool:
    affected = {cause.node, *_symptoms(state, cause)}
    return bool(state.run) or not state.subjects or not affected.isdisjoint(state.subjects)


def _describe_cause(state: InvestigationState, cause: Candidate) -> str:
    is_strong = cause.confidence >= CONFIDENT or (cause.hypothesis and not cause.against)
    is_tied = _explains_subject(state, cause)
    how_sure = "Likely" if is_strong and is_tied else "Possible"
    text = f"{how_sure} cause: {_describe_fault(state, cause)}"
    text += "" if cause.hypothesis else _error_count(state, cause.node)
    has_ended = cause.hypothesis and cause.hypothesis.ended_at
    text += (
        ", although it is still being sent work."
        if cause.has_inbound_work and not has_ended
        else "."
    )
    if (symptoms := _symptoms(state, cause)) and cause.node != TELEMETRY:
        text += f" That accounts for the trouble at {join_limited(symptoms, 6, ', ')}."
    if state.is_about_slowness and cause.kind not in ("slow", "lagging"):
        text = f"The question is about slowness, but the fault found is of another kind. {text}"
    if not is_tied:
        subjects = join_limited(state.subjects, 6, ", ")
        text += f" It is on the path of {subjects}, but no effect there was measured."
    separate = [
        each
        for each in state.candidates
        if each is not cause
        and each.status == "supported"
        and (each.hypothesis or each.confidence >= CONFIDENT)
    ]
    if separate:
        text += f" Separately, {' and '.join(_describe_fault(state, each) for each in separate)}."
    return " ".join([*(result.summary for result in _run_results(state)), text])


def _symptoms(state: InvestigationState, cause: Candidate) -> list[str]:
    """Returns the nodes that the candidate explains, directly or through others."""
    nearest = [each for each in state.candidates if each.explained_by == cause.node]
    found = [
        *(cause.hypothesis.explains if cause.hypothesis else ()),
        *(each.node for each in nearest),
    ]
    return list(
        dict.fromkeys(found + [node for each in nearest for node in _symptoms(state, each)])
    )


def _error_count(state: InvestigationState, node: str) -> str:
    stats = state.node_stats.get(node)
    return (
        f" ({stats.errors:,} of {stats.requests:,} requests failed)"
        if stats and stats.errors
        else ""
    )


def _describe_fault(state: InvestigationState, candidate: Candidate) -> str:
    has_stopped = any(
        s[:2] == (candidate.node, "stopped") for f in candidate.support for s in f.signals
    )
    is_down = has_stopped and candidate.kind in ("silent", "failing")  # a slow node is not down
    wording = "down" if is_down else _FAULT_WORDING[candidate.kind or "failing"][0]
    hypothesis = candidate.hypothesis
    if not hypothesis:
        return f"{candidate.node} has been {wording}"
    onset = state.format_time(hypothesis.onset)
    if not hypothesis.ended_at:
        return f"{candidate.node} has been {wording} since about {onset}"
    end = state.format_time(hypothesis.ended_at)
    return f"{candidate.node} was {wording} from about {onset} to {end}, when the fault ended"


def _describe_no_cause(state: InvestigationState) -> str:
    active = [each.node for each in state.candidates if each.status == "unsupported"]
    active = [node + _error_count(state, node) for node in active]
    start, end = map(state.format_time, (state.window.start, state.window.end))
    text = f"No cause found from {start} to {end}."
    if state.run:
        text = " ".join(result.summary for result in _run_results(state))
        if state.run.verdict.state == "complete":
            return text
        if not state.candidates:
            return f"{text} Its missing work is no node of the graph, so nothing was examined."
        text += " No fault was found in what its missing work depends on."
    if active:
        text += f" Still active, with no change found: {', '.join(active)}."
    downstream = set(walk(state.subjects, state.inventory.targets)) - set(state.subjects)
    for each in [each for each in state.unrelated if each.node in downstream][:2]:
        text += f" Downstream, {_describe_fault(state, Candidate(each.node, each, each.kind))}."
    if ended := state.ended_incident:
        text += f" Earlier, {_describe_fault(state, Candidate(ended.node, ended, ended.kind))}."
    return text


def _run_results(state: InvestigationState) -> list[QueryResult]:
    """Returns the run's verdict, and the parts of its context that have more bad runs."""
    return [result for result in state.results if state.run and result.source == "runs"]


def _evidence(state: InvestigationState, cause: Candidate) -> list[QueryResult]:
    """Returns the results for and against the cause, and the log lines that show its errors."""
    failing = {s.node for result in cause.support for s in result.signals if s.kind == "failing"}
    lines = [f for f in state.results if f.source == "logs" and f.samples and f.about in failing]
    lines = [result for result in lines if "|" in result.query]
    others = [
        candidate.support[0]
        for candidate in state.candidates
        if candidate.hypothesis and candidate is not cause
    ]
    order = ("graph", "logs", "metrics", "traces")
    rest = sorted([*cause.support, *lines], key=lambda result: order.index(result.source))
    return [*_run_results(state), *rest[:1], *cause.against, *others, *rest[1:]]


def _next_step(state: InvestigationState, cause: Candidate) -> str:
    if cause.hypothesis and cause.hypothesis.ended_at:
        return f"The fault has ended. Check what changed at {name_of(cause.node)} before it began."
    for result in state.results:
        if result.source == "documents" and result.about == cause.node:
            return f"{' '.join(result.samples)} ({result.query})"
    return _FAULT_WORDING[cause.kind or "failing"][1].format(name_of(cause.node))


def _add_caveats(state: InvestigationState, cause: Candidate | None) -> None:
    for name in sorted(state.sources.backends.partial):
        state.add_open_question(
            f"{name.title()} answered only in part, so its numbers may be too low."
        )
    if state.is_lookup or state.refusal:
        return
    if state.unread and not state.preface:
        state.add_open_question(
            f"Only the model read this question, as one about {', '.join(state.subjects)}."
        )
    if not state.inventory.in_graph:
        state.add_open_question(
            "The graph is empty: no spans from that time have reached otelquorum."
        )
    if len(signals(state)) < sum(len(result.signals) for result in state.results):
        state.add_open_question(
            "No examined service has new logs, so their shipping may have stopped."
        )
    for candidate in state.candidates:
        if candidate.status == "unexamined":
            state.add_open_question(
                f"{candidate.node} is not ruled out: no source had anything on it."
            )
        elif candidate.status == "supported" and not (
            cause and (candidate is cause or candidate.hypothesis)
        ):
            state.add_open_question(
                f"There are also signs that {_describe_fault(state, candidate)}."
            )
    if cause and not state.subjects:
        state.add_open_question("No node was named, so this is about the whole system.")
    if cause and cause.against:
        state.add_open_question(
            f"{cause.node} shows signs of life: it may be stuck, or only lose its spans."
        )
    if cause and len({result.source for result in cause.support}) == 1:
        advice = "" if state.sources.backends.servers else " Loki, Mimir or Tempo would add more."
        state.add_open_question(f"This rests on one source: {cause.support[0].source}.{advice}")


def _fact_view(number: int, result: QueryResult) -> FactView:
    return FactView(
        id=number,
        source=result.source,
        says=result.summary,
        query=result.query,
        link=result.link,
        rows=[RowView(labels=row.labels, value=row.value) for row in result.rows[:_MAX_ROWS]],
        samples=result.samples,
        chosen_by="model" if result.by_model else "code",
    )
