"""A report as plain text, to read in a terminal or paste into an incident's channel."""

from collections.abc import Iterator

from otelquorum.common.sanitize import plain
from otelquorum.investigate.report.model import CandidateView, FactView, Report

_SAMPLES = {"graph": 8, "documents": 0}
_DEFAULT_SAMPLES = 2
_SAMPLES_IF_ASKED_FOR = 10


def as_text(report: Report) -> str:
    return "\n".join(map(plain, _lines(report)))


def _lines(report: Report) -> Iterator[str]:
    yield report.answer
    if report.answer_in_english:
        yield f"(Translated by a model from: {report.answer_in_english})"
    if report.next_step:
        yield from ("", f"Next step: {report.next_step}")
    if report.evidence:
        yield from ("", "Evidence")
    limit = _DEFAULT_SAMPLES if report.rounds else _SAMPLES_IF_ASKED_FOR
    for number, key in enumerate(report.evidence, 1):
        yield from _fact(number, report.facts[key - 1], limit)
    alternatives = [
        candidate
        for candidate in report.hypotheses
        if candidate.status in ("symptom", "unsupported")
    ]
    if alternatives and report.cause:
        yield from (
            "",
            "Also considered",
            *(f"- {_alternative(candidate)}" for candidate in alternatives),
        )
    if report.open:
        yield from ("", "Open", *(f"- {each}" for each in report.open))
    confidence = f"Confidence {report.confidence:.2f}, " if report.confidence else ""
    calls = f"{report.model_calls} model call{'s' * (report.model_calls != 1)}"
    yield from ("", f"{confidence}{calls}. {report.link}")


def _fact(number: int, fact: FactView, limit: int) -> Iterator[str]:
    yield f"{number}. [{fact.source}] {fact.says}"
    yield from (f"     {line}" for line in fact.samples[: _SAMPLES.get(fact.source, limit)])
    if fact.link:
        yield from (f"   query: {query}" for query in fact.query.splitlines())
        yield f"   {fact.link}"


def _alternative(candidate: CandidateView) -> str:
    why = f"a symptom of {candidate.explained_by}" if candidate.explained_by else "no change found"
    return f"{candidate.node}: {why}"
