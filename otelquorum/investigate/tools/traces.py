"""The tool that queries Tempo, with TraceQL. A search returns only examples, so no rate or silence
is inferred from one."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from otelquorum.common.times import DAY, MILLISECOND, SECOND
from otelquorum.graph.series.measures import bare_name, kind_of, name_of
from otelquorum.investigate.evidence import (
    Period,
    QueryResult,
    Row,
    Signal,
    SignalKind,
    safe_sample,
)
from otelquorum.investigate.sources.backends import R
from otelquorum.investigate.sources.replies import FoundTrace, SpanCounts, TraceSearch
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import ANY, Choices, Tool, or_any, quoted
from otelquorum.investigate.tools.metrics import described

_WEIGHT = 0.25
_MAX_TRACES = 20
# Tempo's default limits: it refuses longer ranges, and leaves out the newest spans.
MAX_SEARCH_RANGE = 7 * DAY
_MAX_METRICS_RANGE = DAY
_END_CUTOFF = 30 * SECOND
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
_SIGNAL_KINDS: dict[str, SignalKind] = {
    "failed": "failing",
    "5xx": "failing",
    "4xx": "bad_requests",
}
SLOW_SPAN = "250ms"


def traceql_duration(nanoseconds: int) -> str:
    return f"{max(1, nanoseconds // MILLISECOND)}ms"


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
    def choices(cls, state: InvestigationState) -> Choices:
        found = state.inventory
        others = [n for n in found.nodes if kind_of(n) in _ATTRIBUTES.keys() - {"service"}]
        others = list(filter(str.isprintable, others))  # TraceQL's parsers differ on escapes
        services = [f"service:{name}" for name in found.trace_services]
        return {
            "show": ("examples", "count"),
            "node": or_any(services and services + others),
            "outcome": list(_OUTCOMES),
            "longer_than": list(
                dict.fromkeys(
                    [ANY, *map(traceql_duration, state.asked.thresholds), SLOW_SPAN, "1s"]
                )
            ),
        }

    def query(self) -> str:
        tests = []
        if self.node != ANY:
            kind, name = kind_of(self.node), bare_name(self.node)
            name = name.partition("/")[0] if kind == "database" else name
            tests.append(_any_of(_ATTRIBUTES[kind], f"= {quoted(name)}"))
        tests += _OUTCOMES[self.outcome]
        if self.longer_than != ANY:
            tests.append(f"duration > {self.longer_than}")
        spans = f"{{ {' && '.join(tests)} }}" if tests else "{ }"
        count = " | count_over_time() by (resource.service.name)"
        return spans + count if self.show == "count" else spans

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        query = self.query()
        # A range that lies wholly in the cut-off is an error, so start before it.
        length = max(period.length, period.end - state.now + 2 * _END_CUTOFF) // SECOND * SECOND
        period = Period(period.end, min(length, MAX_SEARCH_RANGE))
        what = "spans" if self.outcome == ANY else f"{self.outcome} spans"
        what += "" if self.node == ANY else f" of {name_of(self.node)}"
        what += "" if self.longer_than == ANY else f" longer than {self.longer_than}"
        if self.show == "count":
            rows, link = await _count(state, query, period)
            summary = f"{what[0].upper()}{what[1:]} in {period.range}: {described(rows)}."
            return QueryResult("traces", summary, query, link, rows, is_empty=not rows)

        reply, link = await _ask(
            state, "/api/search", TraceSearch, query, period, limit=_MAX_TRACES
        )
        samples = [_example(trace) for trace in reply.traces][:_MAX_TRACES]
        count = f"{'at least ' * (len(samples) == _MAX_TRACES)}{len(samples) or 'no'}"
        summary = f"Tempo has {count} traces with {what} in {period.range}"
        result = QueryResult("traces", summary, query, link, samples=samples, is_empty=not samples)
        signal_kind = _SIGNAL_KINDS.get(self.outcome) or (
            None if self.longer_than == ANY else "slow"
        )
        if before and samples and signal_kind and self.node != ANY:
            earlier, _ = await _ask(state, "/api/search", TraceSearch, query, before, limit=1)
            if not earlier.traces:
                result.summary += ", and none before"
                result.signals.append(Signal(self.node, signal_kind, _WEIGHT))
        result.summary += ":" if samples else "."
        return result


async def _count(state: InvestigationState, query: str, period: Period) -> tuple[list[Row], str]:
    """Adds up the counts of each day, newest first so that only the oldest part is short."""
    ends = range(period.end, period.start, -_MAX_METRICS_RANGE)
    parts = [Period(end, min(_MAX_METRICS_RANGE, end - period.start)) for end in ends]
    replies = await asyncio.gather(
        *(_ask(state, "/api/metrics/query", SpanCounts, query, part) for part in parts)
    )
    totals = defaultdict[str, float](float)
    for series in (series for counts, _ in replies for series in counts.series):
        totals["".join(label.value.string_value for label in series.labels)] += series.value
    rows = [Row({"resource.service.name": name}, count) for name, count in totals.items()]
    return sorted(rows, key=lambda row: -row.value), replies[0][1]


async def _ask(
    state: InvestigationState, path: str, shape: type[R], query: str, period: Period, **more: int
) -> tuple[R, str]:
    backends = state.sources.backends
    fields = {"q": query, "start": period.start // SECOND, "end": period.end // SECOND, **more}
    reply = await backends.get("tempo", path, shape, **fields)
    return reply, backends.link("tempo", query, period, path, **fields)


def _example(trace: FoundTrace) -> str:
    root = f"{trace.root_service_name} {trace.root_trace_name}".strip()
    return safe_sample(f"{trace.trace_id.zfill(32)} {root}, {trace.duration_ms} ms")
