"""The tools that query Mimir or Prometheus, with PromQL."""

from dataclasses import dataclass

from otelquorum.common.times import SECOND
from otelquorum.investigate.evidence import (
    Period,
    QueryResult,
    Row,
    Signal,
    SignalKind,
    format_number,
    join_limited,
)
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import (
    ANY,
    MIN_BASELINE_COUNT,
    Choices,
    Tool,
    has_risen,
    or_any,
    selector,
)

EDGE_METRIC = "traces_service_graph_request"
_EDGE_WEIGHT = 0.2  # low, because these metrics come from the same spans as the graph
_UP_WEIGHT = 0.45
_SLOWDOWN_FACTOR = 2
_MIN_SLOW_SECONDS = 0.05
_MEASURES = {
    "rate": "requests a second",
    "count": "requests",
    "failures": "failed requests",
    "failed_share": "failed",
    "mean": "on average",
    "p50": "at the median",
    "p90": "at p90",
    "p95": "at p95",
    "p99": "at p99",
}


@dataclass(frozen=True)
class Requests(Tool):
    """The rate, count, failures or latency of requests from a client to a server."""

    source = "metrics"
    backend = "mimir"

    measure: str = "rate"
    client: str = ANY
    server: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        found = state.inventory
        return {
            "measure": list(_MEASURES),
            "client": or_any(found.clients),
            "server": or_any(found.servers),
        }

    def query(self, period: Period, own_job: str | None = None) -> str:
        """`own_job` is the job of otelquorum's series, if Mimir has them. Its replicas all export
        the same totals, whereas Tempo's generators each export a share."""

        def total(ending: str, function: str = "rate", by: str = "") -> str:
            labels = selector(job=own_job or ANY, client=self.client, server=self.server)
            series = f"{EDGE_METRIC}_{ending}{labels}[{period.range}]"
            return f"{'max' if own_job else 'sum'} by (client, server{by}) ({function}({series}))"

        if self.measure.startswith("p"):
            buckets = total("client_seconds_bucket", by=", le")
            return f"histogram_quantile(0.{self.measure[1:]}, {buckets})"
        return {
            "rate": total("total"),
            "count": total("total", "increase"),
            "failures": total("failed_total", "increase"),
            "failed_share": f"{total('failed_total')} / {total('total')}",
            "mean": f"{total('client_seconds_sum')} / {total('client_seconds_count')}",
        }[self.measure]

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        backends, query = state.sources.backends, self.query(period, state.inventory.own_job)
        rows = await backends.vector("mimir", query, period.end)
        earlier = await backends.vector("mimir", query, before.end) if before else []
        baseline = {_edge(row): row.value for row in earlier}
        link = backends.vector_link("mimir", query, period, (before or period).start)
        result, parts = QueryResult("metrics", "", query, link, rows, is_empty=not rows), []
        for row in rows:
            parts.append(f"{_edge(row)}: {self._shown(row.value)} {_MEASURES[self.measure]}")
            parts[-1] += f" over {period.range}"
            if before and (was := baseline.get(_edge(row))) is not None:
                parts[-1] += f", against {self._shown(was)} before {state.format_time(before.end)}"
                node = state.inventory.node(row.labels.get("server", ""))
                signal_kind = self._signal_kind(row.value, was, period)
                if (
                    node
                    and signal_kind
                    and (signal_kind != "silent" or self._has_no_other_traffic(row, rows))
                ):
                    result.signals.append(Signal(node, signal_kind, _EDGE_WEIGHT))
        result.summary = (
            f"{join_limited(parts) or f'No metrics for those requests in {period.range}'}."
        )
        return result

    def _shown(self, value: float) -> str:
        if self.measure == "failed_share":
            return f"{value:.0%}"
        if self.measure in ("rate", "count", "failures"):
            return format_number(value if self.measure == "rate" else round(value))
        return f"{format_number(value * 1000)} ms"

    def _has_no_other_traffic(self, row: Row, rows: list[Row]) -> bool:
        """A server is silent only if all of its clients have stopped."""
        server = row.labels.get("server")
        return self.client == ANY and not any(
            r.value for r in rows if r.labels.get("server") == server
        )

    def _signal_kind(self, value: float, was: float, period: Period) -> SignalKind | None:
        if self.measure == "rate":
            return (
                "silent"
                if not value and was * period.length / SECOND >= MIN_BASELINE_COUNT
                else None
            )
        if self.measure == "failures":
            return "failing" if has_risen(value, was) else None
        is_slower = self.measure == "mean" and value >= max(
            _SLOWDOWN_FACTOR * was, _MIN_SLOW_SECONDS
        )
        return "slow" if is_slower else None


@dataclass(frozen=True)
class Metric(Tool):
    """Any other metric, by service: a counter's rate, a histogram's p95, or a gauge's value."""

    source = "metrics"
    backend = "mimir"

    name: str
    service: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        found = state.inventory
        return {
            "name": [name for name in found.metrics if not name.startswith(EDGE_METRIC)],
            "service": [ANY, *found.metric_services],
        }

    def query(self, state: InvestigationState, period: Period) -> tuple[str, str]:
        """Returns the PromQL, and words for what it measures."""
        assert state.sources.settings.mimir
        label, kind = state.sources.settings.mimir.service_label, state.inventory.metrics[self.name]
        name = f"{self.name}_bucket" if kind == "histogram" else self.name
        # By __name__, because a metric's name may be a PromQL keyword.
        series = selector(**{"__name__": name, label: self.service})
        rate = f"rate({series}[{period.range}])"
        if kind in ("histogram", "native histogram"):
            return f"histogram_quantile(0.95, sum by ({label}, le) ({rate}))", "at p95"
        if kind == "counter":
            return f"sum by ({label}) ({rate})", "a second"
        return f"max by ({label}) ({series})", "at its highest instance"

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        backends, (query, what) = state.sources.backends, self.query(state, period)
        rows = await backends.vector("mimir", query, period.end)
        link = backends.vector_link("mimir", query, period, (before or period).start)
        summary = f"{self.name}, {what}: {described(rows)}."
        result = QueryResult("metrics", summary, query, link, rows, is_empty=not rows)
        if self.name == "up" and rows and (node := state.inventory.node(self.service)):
            result.signals.append(
                Signal(node, "active" if rows[0].value else "stopped", _UP_WEIGHT)
            )
        return result


def described(rows: list[Row]) -> str:
    parts = [f"{' '.join(row.labels.values())} {format_number(row.value)}".strip() for row in rows]
    return join_limited(parts) or "no data"


def _edge(row: Row) -> str:
    return f"{row.labels.get('client')} → {row.labels.get('server')}"
