"""TraceQL, for Tempo. A search gives examples, so no rate and no silence is read from one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from otelquorum.common.times import SECOND
from otelquorum.graph.series.measures import kind_of, name_of
from otelquorum.investigate.evidence import Fact, Period, Row, Sign, Signal, sample
from otelquorum.investigate.question.parse import thresholds
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import ANY, Choices, Tool, or_any, quoted
from otelquorum.investigate.tools.metrics import described

_WEIGHT = 0.25
_MOST_TRACES = 20
_STATUS = ("span.http.response.status_code", "span.http.status_code")
_ATTRIBUTES = {
    "service": ["resource.service.name"],
    "database": ["span.db.system.name", "span.db.system"],
    "queue": [
        "span.messaging.destination.name",
        "span.messaging.destination.template",
        "span.messaging.destination",
    ],
    "agent": ["span.gen_ai.agent.name", "span.gen_ai.workflow.name", "span.agent.name"],
    "tool": ["span.gen_ai.tool.name", "span.tool.name"],
    "model": ["span.gen_ai.request.model", "span.llm.model_name"],
}


def _any_of(attributes: Sequence[str], test: str) -> str:
    either = [f"{attribute} {test}" for attribute in attributes]
    return f"({' || '.join(either)})" if either[1:] else either[0]


_OUTCOMES = {
    ANY: [],
    "failed": ["status = error"],
    "4xx": [_any_of(_STATUS, ">= 400"), _any_of(_STATUS, "< 500")],
    "5xx": [_any_of(_STATUS, ">= 500")],
}
_SIGNS: dict[str, Sign] = {"failed": "failing", "5xx": "failing", "4xx": "bad_requests"}
LONG = "250ms"


@dataclass(frozen=True)
class Traces(Tool):
    """Shows examples of traces, or counts spans by service."""

    source = "traces"
    backend = "tempo"

    show: str = "examples"
    node: str = ANY
    outcome: str = ANY
    longer_than: str = ANY

    @classmethod
    def choices(cls, case: Case) -> Choices:
        found = case.inventory
        others = [n for n in found.nodes if kind_of(n) in _ATTRIBUTES.keys() - {"service"}]
        others = list(filter(str.isprintable, others))  # TraceQL's parsers differ on escapes
        services = [f"service:{name}" for name in found.trace_services]
        return {
            "show": ("examples", "count"),
            "node": or_any(services and services + others),
            "outcome": list(_OUTCOMES),
            "longer_than": list(dict.fromkeys([ANY, *thresholds(case.asked.text), LONG, "1s"])),
        }

    def query(self) -> str:
        tests = []
        if self.node != ANY:
            kind, name = kind_of(self.node), name_of(self.node)
            name = name.partition("/")[0] if kind == "database" else name
            tests.append(_any_of(_ATTRIBUTES[kind], f"= {quoted(name)}"))
        tests += _OUTCOMES[self.outcome]
        if self.longer_than != ANY:
            tests.append(f"duration > {self.longer_than}")
        spans = f"{{ {' && '.join(tests)} }}" if tests else "{ }"
        count = " | count_over_time() by (resource.service.name)"
        return spans + count if self.show == "count" else spans

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        query = self.query()
        what = "spans" if self.outcome == ANY else f"{self.outcome} spans"
        what += "" if self.node == ANY else f" of {name_of(self.node)}"
        what += "" if self.longer_than == ANY else f" longer than {self.longer_than}"
        if self.show == "count":
            reply, link = await _ask(case, "/api/metrics/query", query, period)
            rows = sorted(map(_row, reply.get("series", ())), key=lambda row: -row.value)
            says = f"{what[0].upper()}{what[1:]} in {period.range}: {described(rows)}."
            return Fact("traces", says, query, link, rows, is_empty=not rows)

        reply, link = await _ask(case, "/api/search", query, period, limit=_MOST_TRACES)
        samples = [_example(trace) for trace in reply.get("traces", ())][:_MOST_TRACES]
        count = f"{'at least ' * (len(samples) == _MOST_TRACES)}{len(samples) or 'no'}"
        says = f"Tempo has {count} traces with {what} in {period.range}"
        fact = Fact("traces", says, query, link, samples=samples, is_empty=not samples)
        sign = _SIGNS.get(self.outcome) or (None if self.longer_than == ANY else "slow")
        if before and samples and sign and self.node != ANY:
            earlier, _ = await _ask(case, "/api/search", query, before, limit=1)
            if not earlier.get("traces"):
                fact.says += ", and none before"
                fact.signals.append(Signal(self.node, sign, _WEIGHT))
        fact.says += ":" if samples else "."
        return fact


async def _ask(case: Case, path: str, query: str, period: Period, **more: int) -> tuple[Any, str]:
    backends = case.sources.backends
    fields = {"q": query, "start": period.start // SECOND, "end": period.end // SECOND, **more}
    reply = await backends.get("tempo", path, **fields)
    return reply, backends.link("tempo", query, period, path, **fields)


def _row(series: Any) -> Row:
    """Tempo leaves out every zero and empty value."""
    labels = {
        each["key"]: each["value"].get("stringValue", "") for each in series.get("labels", ())
    }
    return Row(labels, float(series.get("value", 0)))


def _example(trace: Any) -> str:
    root = f"{trace.get('rootServiceName', '')} {trace.get('rootTraceName', '')}".strip()
    return sample(f"{trace['traceID'].zfill(32)} {root}, {trace.get('durationMs', 0)} ms")
