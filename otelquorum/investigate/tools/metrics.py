"""PromQL, for Mimir or Prometheus."""

from dataclasses import dataclass

from otelquorum.common.times import SECOND
from otelquorum.investigate.evidence import Fact, Period, Row, Sign, Signal, clock, figure, listed
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import (
    ANY,
    STEADY,
    Choices,
    Tool,
    has_risen,
    or_any,
    selector,
)

EDGE_METRIC = "traces_service_graph_request"
_EDGE_WEIGHT = 0.2  # they are made of the same spans as the graph
_UP_WEIGHT = 0.45
_SLOWER, _FEWEST_SECONDS = 2, 0.05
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
    def choices(cls, case: Case) -> Choices:
        found = case.inventory
        return {
            "measure": list(_MEASURES),
            "client": or_any(found.clients),
            "server": or_any(found.servers),
        }

    def query(self, period: Period) -> str:
        def total(ending: str, function: str = "rate", by: str = "") -> str:
            series = f"{EDGE_METRIC}_{ending}{selector(client=self.client, server=self.server)}"
            return f"sum by (client, server{by}) ({function}({series}[{period.range}]))"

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

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        backends, query = case.sources.backends, self.query(period)
        rows = await backends.vector("mimir", query, period.end)
        earlier = await backends.vector("mimir", query, before.end) if before else []
        usual = {_edge(row): row.value for row in earlier}
        link = backends.vector_link("mimir", query, period, (before or period).start)
        fact, parts = Fact("metrics", "", query, link, rows, is_empty=not rows), []
        for row in rows:
            parts.append(f"{_edge(row)}: {self._shown(row.value)} {_MEASURES[self.measure]}")
            parts[-1] += f" over {period.range}"
            if before and (was := usual.get(_edge(row))) is not None:
                parts[-1] += f", against {self._shown(was)} before {clock(before.end)}"
                node = case.inventory.node(row.labels.get("server", ""))
                sign = self._sign(row.value, was, period)
                if node and sign and (sign != "silent" or self._is_alone(row, rows)):
                    fact.signals.append(Signal(node, sign, _EDGE_WEIGHT))
        fact.says = f"{listed(parts) or f'No figures for those requests in {period.range}'}."
        return fact

    def _shown(self, value: float) -> str:
        if self.measure == "failed_share":
            return f"{value:.0%}"
        if self.measure in ("rate", "count", "failures"):
            return figure(value if self.measure == "rate" else round(value))
        return f"{figure(value * 1000)} ms"

    def _is_alone(self, row: Row, rows: list[Row]) -> bool:
        """One client that stops does not make its server silent."""
        server = row.labels.get("server")
        return self.client == ANY and not any(
            r.value for r in rows if r.labels.get("server") == server
        )

    def _sign(self, value: float, was: float, period: Period) -> Sign | None:
        if self.measure == "rate":
            return "silent" if not value and was * period.length / SECOND >= STEADY else None
        if self.measure == "failures":
            return "failing" if has_risen(value, was) else None
        is_slower = self.measure == "mean" and value >= max(_SLOWER * was, _FEWEST_SECONDS)
        return "slow" if is_slower else None


@dataclass(frozen=True)
class Metric(Tool):
    """Any other metric, by service: a counter's rate, a histogram's p95, or a gauge's value."""

    source = "metrics"
    backend = "mimir"

    name: str
    service: str = ANY

    @classmethod
    def choices(cls, case: Case) -> Choices:
        found = case.inventory
        return {
            "name": [name for name in found.metrics if not name.startswith(EDGE_METRIC)],
            "service": [ANY, *found.metric_services],
        }

    def query(self, case: Case, period: Period) -> tuple[str, str]:
        """And what it measures."""
        assert case.sources.settings.mimir
        label, kind = case.sources.settings.mimir.service_label, case.inventory.metrics[self.name]
        name = f"{self.name}_bucket" if kind == "histogram" else self.name
        # By __name__, because a metric may be called as one of PromQL's keywords is.
        series = selector(**{"__name__": name, label: self.service})
        rate = f"rate({series}[{period.range}])"
        if kind in ("histogram", "native histogram"):
            return f"histogram_quantile(0.95, sum by ({label}, le) ({rate}))", "at p95"
        if kind == "counter":
            return f"sum by ({label}) ({rate})", "a second"
        return f"max by ({label}) ({series})", "at its highest instance"

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        backends, (query, what) = case.sources.backends, self.query(case, period)
        rows = await backends.vector("mimir", query, period.end)
        link = backends.vector_link("mimir", query, period, (before or period).start)
        says = f"{self.name}, {what}: {described(rows)}."
        fact = Fact("metrics", says, query, link, rows, is_empty=not rows)
        if self.name == "up" and rows and (node := case.inventory.node(self.service)):
            fact.signals.append(Signal(node, "active" if rows[0].value else "stopped", _UP_WEIGHT))
        return fact


def described(rows: list[Row]) -> str:
    parts = [f"{' '.join(row.labels.values())} {figure(row.value)}".strip() for row in rows]
    return listed(parts) or "no data"


def _edge(row: Row) -> str:
    return f"{row.labels.get('client')} → {row.labels.get('server')}"
