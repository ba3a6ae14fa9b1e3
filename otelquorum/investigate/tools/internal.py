"""Tools that query the daemon's own graph and runs, and so need no backend."""

import shlex
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from otelquorum.common.times import MINUTE, SECOND, format_time
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.graph.snapshot import EdgeStats, NodeStats
from otelquorum.investigate.evidence import (
    Period,
    QueryResult,
    Row,
    Signal,
    format_number,
    join_limited,
    safe_sample,
)
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import (
    ANY,
    MIN_BASELINE_COUNT,
    Choices,
    Tool,
    has_risen,
    or_any,
)
from otelquorum.quorum.states import STATES
from otelquorum.runs.queries import link_to
from otelquorum.store.rows import RunFilter, RunRow

_WEIGHT = 0.45
_FAILING_SHARE = 0.05
_MAX_RUNS = 1000
_RUNS_SHOWN = 10


@dataclass(frozen=True)
class Traffic(Tool):
    """Who feeds a node and whom it feeds, with requests, errors and latency."""

    source = "graph"

    node: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        found = state.inventory
        return {"node": or_any([node for node in found.nodes if node in found.in_graph])}

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        edges = await self._edges(state, period)
        parts = join_limited([_described(edge) for edge in edges]) or f"{self.node} has no edges"
        result = QueryResult(
            "graph", f"In {period.range}, {parts}.", *_command_and_link(state, "graph", period)
        )
        result.rows = [Row({"source": e.source, "target": e.target}, e.requests) for e in edges]
        result.is_empty = not any(edge.requests for edge in edges)
        if self.node == ANY:
            return result
        if self._handled_calls(edges):
            result.signals.append(Signal(self.node, "active", _WEIGHT))
        # The graph's change detection covers a silence that began more recently.
        elif before and not state.hypotheses and before.end < state.window.start:
            baseline = self._handled_calls(await self._edges(state, before))
            if baseline >= MIN_BASELINE_COUNT:
                result.summary += (
                    f" Before {state.format_time(before.end)}, it had {baseline:,} requests."
                )
                result.signals.append(Signal(self.node, "silent", _WEIGHT))
                result.is_empty = False
        return result

    async def _edges(self, state: InvestigationState, period: Period) -> list[EdgeStats]:
        snapshot = await state.graph_snapshot(period)
        edges = [edge for edge in snapshot.edges if self.node in (ANY, edge.source, edge.target)]
        return sorted(edges, key=lambda edge: (edge.target != self.node, -edge.requests))

    def _handled_calls(self, edges: list[EdgeStats]) -> int:
        """Counts the calls that the node made, or answered without an error."""
        return sum(e.requests - (e.errors if e.target == self.node else 0) for e in edges)


@dataclass(frozen=True)
class GraphRequests(Tool):
    """The count, rate, failures or latency of requests to a node or from a client."""

    source = "graph"

    measure: str = "count"
    client: str = ANY
    node: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        nodes = Traffic.choices(state)["node"]
        measures = ("count", "rate", "failures", "failed_share", "p50", "p95", "p99")
        return {"measure": measures, "client": nodes, "node": nodes}

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        snapshot = await state.graph_snapshot(period)
        nodes = [n for n in snapshot.nodes if self.client == ANY and self.node in (ANY, n.id)]
        edges = [
            e
            for e in snapshot.edges
            if self.client in (ANY, e.source) and self.node in (ANY, e.target)
        ]
        if self.client == ANY and (self.node == ANY or len(edges) < 2):  # they would add nothing
            edges = []
        found: list[NodeStats | EdgeStats] = [*nodes, *edges]
        found.sort(key=lambda each: (isinstance(each, EdgeStats), -self._value(each, period)))
        parts = [
            f"{each.id.replace('->', ' → ')} had {self._shown(each, period)}" for each in found
        ]
        nothing = f"{self.client} sent no requests" + f" to {self.node}" * (self.node != ANY)
        return QueryResult(
            "graph",
            f"In {period.range}, {join_limited(parts) or nothing}.",
            *_command_and_link(state, "graph", period),
            rows=[Row({"id": each.id}, self._value(each, period)) for each in found],
            signals=[Signal(node.id, "failing", _WEIGHT) for node in nodes if is_failing(node)],
            is_empty=not found,
        )

    def _value(self, stats: NodeStats | EdgeStats, period: Period) -> float:
        """Latency is in seconds, as it is from Mimir."""
        return {
            "count": stats.requests,
            "rate": stats.requests * SECOND / period.length,
            "failures": stats.errors,
            "failed_share": stats.errors / max(stats.requests, 1),
        }.get(self.measure, getattr(stats.latency_ms, self.measure, 0) / 1000)

    def _shown(self, stats: NodeStats | EdgeStats, period: Period) -> str:
        value, requests = self._value(stats, period), f"{stats.requests:,} requests"
        if self.measure == "count" or not stats.requests:
            return requests
        if self.measure == "rate":
            return f"{format_number(value)} requests a second"
        if self.measure.startswith("fail"):
            percent = format_number(100 * stats.errors / stats.requests)
            return f"{requests}, of which {stats.errors:,} failed ({percent}%)"
        latency = (
            f"{self.measure} {format_number(value * 1000)} ms" if value else "no known latency"
        )
        return f"{requests}, with {latency}"


def is_failing(node: NodeStats) -> bool:
    """Returns whether enough of the node's requests fail to matter, even if they always have."""
    return has_risen(node.errors, 0) and node.errors >= _FAILING_SHARE * node.requests


@dataclass(frozen=True)
class Runs(Tool):
    """Counts agents' runs by verdict, and shows the newest."""

    source = "runs"

    workflow: str = ANY
    state: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        return {"workflow": or_any(state.inventory.workflows), "state": [ANY, *STATES]}

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        workflow = None if self.workflow == ANY else self.workflow
        run_state = next((each for each in STATES if each == self.state), None)
        among = RunFilter(run_state, workflow, start=period.start, end=period.end)
        runs = await state.sources.reader.newest(among, None, _MAX_RUNS)
        counts = Counter(run.verdict.state for run in runs).most_common()
        given = {
            key: value for key, value in (("workflow", workflow), ("state", run_state)) if value
        }
        which = f"The newest {_MAX_RUNS:,} runs" if len(runs) == _MAX_RUNS else "Runs"
        which += (f" of {workflow}" if workflow else "") + (
            f" that are {run_state}" if run_state else ""
        )
        found = ", ".join(f"{count:,} {name}" for name, count in counts)
        return QueryResult(
            "runs",
            f"{which} in {period.range}: {found or 'none'}.",
            shlex.join(["otelquorum", "runs", *(f"--{k}={v}" for k, v in given.items())]),
            f"{state.sources.public_url}/runs?{urlencode(given)}",
            [Row({"state": name}, count) for name, count in counts],
            [safe_sample(f"{run.run_id}: {run.verdict.explanation}") for run in runs[:_RUNS_SHOWN]],
            is_empty=not runs,
        )


def run_result(state: InvestigationState, run: RunRow) -> QueryResult:
    summary = f"Run {run.run_id} is {run.verdict.state}. {run.verdict.explanation}"
    link = link_to(run.run_id, state.sources.public_url)
    return QueryResult(
        "runs", summary, shlex.join(["otelquorum", "runs", "show", run.run_id]), link
    )


def hypothesis_result(state: InvestigationState, hypothesis: Hypothesis) -> QueryResult:
    onset = state.format_time(hypothesis.onset)
    end = f" to {state.format_time(hypothesis.ended_at)}" if hypothesis.ended_at else ""
    summary = f"The graph ranks {hypothesis.node} as a cause, from about {onset}{end}:"
    query, link = _command_and_link(state, "why", state.window)
    if hypothesis.incident_id:
        lasted = max((hypothesis.ended_at or state.window.end) - hypothesis.onset, MINUTE)
        query, _ = _command_and_link(state, "incidents", Period(hypothesis.onset + lasted, lasted))
        link = f"{state.sources.public_url}/incidents/{hypothesis.incident_id}"
    return QueryResult(
        "graph", summary, query, link, samples=hypothesis.evidence, about=hypothesis.node
    )


def _command_and_link(state: InvestigationState, command: str, period: Period) -> tuple[str, str]:
    start, end = (format_time(time // SECOND * SECOND) for time in (period.start, period.end))
    link = f"{state.sources.public_url}/graph?{urlencode({'start': start, 'end': end}, safe=':')}"
    return f"otelquorum {command} --start {start} --end {end}", link


def _described(edge: EdgeStats) -> str:
    text = f"{edge.source} → {edge.target} had {edge.requests:,} requests"
    text += f", {edge.errors:,} failed" if edge.errors else ""
    return text + (f", p95 {format_number(edge.latency_ms.p95)} ms" if edge.latency_ms else "")
