"""What the daemon itself holds: the graph and the runs. These need no backend."""

import shlex
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from otelquorum.common.times import SECOND, format_time
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.graph.snapshot import EdgeStats
from otelquorum.investigate.evidence import Fact, Period, Row, Signal, clock, figure, listed, sample
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import ANY, STEADY, Choices, Tool, or_any
from otelquorum.quorum.states import STATES
from otelquorum.runs.queries import link_to
from otelquorum.store.rows import RunFilter, RunRow

_WEIGHT = 0.45
_MOST_RUNS, _RUNS_SHOWN = 1000, 10


@dataclass(frozen=True)
class Traffic(Tool):
    """Who feeds a node and whom it feeds, with requests, errors and latency."""

    source = "graph"

    node: str = ANY

    @classmethod
    def choices(cls, case: Case) -> Choices:
        found = case.inventory
        return {"node": or_any([node for node in found.nodes if node in found.in_graph])}

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        edges = await self._edges(case, period)
        parts = listed([_described(edge) for edge in edges]) or f"{self.node} has no edges"
        fact = Fact("graph", f"In {period.range}, {parts}.", *_asked(case, "graph", period))
        fact.rows = [Row({"source": e.source, "target": e.target}, e.requests) for e in edges]
        fact.is_empty = not any(edge.requests for edge in edges)
        if self.node == ANY:
            return fact
        if self._work(edges):
            fact.signals.append(Signal(self.node, "active", _WEIGHT))
        # A newer silence is for the graph's own tests to judge.
        elif before and not case.ranked and before.end < case.window.start:
            usual = self._work(await self._edges(case, before))
            if usual >= STEADY:
                fact.says += f" Before {format_time(before.end)[:16]}Z, it had {usual:,} requests."
                fact.signals.append(Signal(self.node, "silent", _WEIGHT))
                fact.is_empty = False
        return fact

    async def _edges(self, case: Case, period: Period) -> list[EdgeStats]:
        picture = await case.picture(period)
        edges = [edge for edge in picture.edges if self.node in (ANY, edge.source, edge.target)]
        return sorted(edges, key=lambda edge: (edge.target != self.node, -edge.requests))

    def _work(self, edges: list[EdgeStats]) -> int:
        """Calls that it made, or answered."""
        return sum(e.requests - (e.errors if e.target == self.node else 0) for e in edges)


@dataclass(frozen=True)
class Runs(Tool):
    """Counts agents' runs by verdict, and shows the newest."""

    source = "runs"

    workflow: str = ANY
    state: str = ANY

    @classmethod
    def choices(cls, case: Case) -> Choices:
        return {"workflow": or_any(case.inventory.workflows), "state": [ANY, *STATES]}

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        workflow = None if self.workflow == ANY else self.workflow
        state = next((each for each in STATES if each == self.state), None)
        among = RunFilter(state, workflow, start=period.start, end=period.end)
        runs = await case.sources.reader.newest(among, None, _MOST_RUNS)
        counts = Counter(run.verdict.state for run in runs).most_common()
        given = {key: value for key, value in (("workflow", workflow), ("state", state)) if value}
        which = f"The newest {_MOST_RUNS:,} runs" if len(runs) == _MOST_RUNS else "Runs"
        which += (f" of {workflow}" if workflow else "") + (f" that are {state}" if state else "")
        found = ", ".join(f"{count:,} {name}" for name, count in counts)
        return Fact(
            "runs",
            f"{which} in {period.range}: {found or 'none'}.",
            shlex.join(["otelquorum", "runs", *(f"--{k}={v}" for k, v in given.items())]),
            f"{case.sources.public_url}/runs?{urlencode(given)}",
            [Row({"state": name}, count) for name, count in counts],
            [sample(f"{run.run_id}: {run.verdict.explanation}") for run in runs[:_RUNS_SHOWN]],
            is_empty=not runs,
        )


def of_run(case: Case, run: RunRow) -> Fact:
    says = f"Run {run.run_id} is {run.verdict.state}. {run.verdict.explanation}"
    link = link_to(run.run_id, case.sources.public_url)
    return Fact("runs", says, shlex.join(["otelquorum", "runs", "show", run.run_id]), link)


def of_hypothesis(case: Case, ranked: Hypothesis) -> Fact:
    says = f"The graph ranks {ranked.node} as a cause, from about {clock(ranked.onset)}:"
    query, link = _asked(case, "why", case.window)
    return Fact("graph", says, query, link, samples=ranked.evidence, about=ranked.node)


def _asked(case: Case, command: str, period: Period) -> tuple[str, str]:
    start, end = (format_time(time // SECOND * SECOND) for time in (period.start, period.end))
    link = f"{case.sources.public_url}/graph?{urlencode({'start': start, 'end': end}, safe=':')}"
    return f"otelquorum {command} --start {start} --end {end}", link


def _described(edge: EdgeStats) -> str:
    text = f"{edge.source} → {edge.target} had {edge.requests:,} requests"
    text += f", {edge.errors:,} failed" if edge.errors else ""
    return text + (f", p95 {figure(edge.latency_ms.p95)} ms" if edge.latency_ms else "")
