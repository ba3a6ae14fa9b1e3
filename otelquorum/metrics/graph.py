"""Prometheus metrics for the graph's edges, named as Grafana's service graph expects, and for what
the graph dropped."""

from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from otelquorum.common.times import SECOND
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.incidents.model import from_rows
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import ANSWER, Edge, kind_of, name_of
from otelquorum.graph.series.resolutions import HIGHEST_TOTALS, HOURS, TOTALS, cover
from otelquorum.graph.series.sparse import BINS, COUNT, ERRORS, TIME, bin_of
from otelquorum.store.graph import GraphTables

_RECENT_HOURS = 3
EDGE_PREFIX = "traces_service_graph_request"
_LABELS = ("client", "server", "connection_type")
_BOUNDS = [0.1 * 2**power for power in (-4, -2, 0, 1, 2, 3, 4, 5, 7)]  # on histogram bin edges
_LAST_BINS = bin_of(np.array(_BOUNDS) * 999.9)


class EdgeMetrics(Collector):
    """Edge metrics from one reading of the stored running totals."""

    def __init__(
        self, graph_queries: GraphQueries, tables: GraphTables, now: int, most: int
    ) -> None:
        self._series_index = series_index = graph_queries.series_index(tables)
        exists = (series_index.totals(tables, [TOTALS])[:, COUNT] > 0).tolist()
        self._edges = {edge: row for edge, row in series_index.first_rows.items() if exists[row]}
        if len(self._edges) > most:
            busiest = sorted(self._edges.items(), key=_busiest_first(series_index, tables, now))
            self._edges = dict(busiest[:most])
        self._totals = series_index.totals(tables, [HIGHEST_TOTALS])
        self._histogram = series_index.histogram(tables, [HIGHEST_TOTALS])
        self._reached = np.concatenate([[0], np.cumsum(self._histogram.values[:, 0])])

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(EDGE_PREFIX, "Requests along an edge.", labels=_LABELS)
        failed = CounterMetricFamily(f"{EDGE_PREFIX}_failed", "Those that failed.", labels=_LABELS)
        client, server = (
            HistogramMetricFamily(
                f"{EDGE_PREFIX}_{side}_seconds", f"As the {side} saw them.", labels=_LABELS
            )
            for side in ("client", "server")
        )
        for edge, row in self._edges.items():
            labels = _labels(edge)
            requests.add_metric(labels, self._totals[row, COUNT])
            failed.add_metric(labels, self._totals[row, ERRORS])
            self._add_histogram(client, labels, row)
            self._add_histogram(server, labels, self._series_index.row(ANSWER, *edge) or row)
        yield from (requests, failed, client, server)

    def _add_histogram(self, family: HistogramMetricFamily, labels: list[str], row: int) -> None:
        edges = row * BINS + np.array([-1, *_LAST_BINS, BINS - 1])
        below, *counts = self._reached[
            np.searchsorted(self._histogram.keys, edges, "right")
        ].tolist()
        bounds = [*map(str, _BOUNDS), "+Inf"]
        buckets = [(bound, count - below) for bound, count in zip(bounds, counts, strict=True)]
        family.add_metric(labels, buckets, self._totals[row, TIME] / 1000)


def _busiest_first(
    series_index: SeriesIndex, tables: GraphTables, now: int
) -> Callable[[tuple[Edge, int]], int]:
    """Return a sort key for edges. It changes only when recent calls double, so that the set of
    exported edges is stable."""
    end = (now // HOURS.width + 1) * HOURS.width
    calls = series_index.totals(tables, cover(end - _RECENT_HOURS * HOURS.width, end))[:, COUNT]
    rows, counts = series_index.edge_rows(calls), calls.clip(0).astype(int).tolist()
    return lambda each: -int(counts[rows[each[0]]]).bit_length()


def _labels(edge: Edge) -> list[str]:
    """Return an edge's label values. A service has its bare name, as in Tempo; others keep their
    id."""
    kinds = list(map(kind_of, edge))
    connection = (
        "messaging_system"
        if "queue" in kinds
        else {"database": "database", "service": ""}.get(kinds[1], "virtual_node")
    )
    return [*(name_of(node) if kind_of(node) == "service" else node for node in edge), connection]


class IncidentMetrics(Collector):
    """One series for each open incident. Its symptoms have none, so one cause is one alert."""

    def __init__(self, tables: GraphTables, now: int) -> None:
        rows = tables.incidents.closed_since(now + 1, with_baselines=False)
        self._open = from_rows(r for r in rows if r.status == "confirmed" and r.ended_at is None)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "otelquorum_open_incidents", "Incidents that are open.", len(self._open)
        )
        started = GaugeMetricFamily(
            "otelquorum_incident_start_timestamp_seconds",
            "The onset of each open incident.",
            labels=["incident", "cause", "kind"],
        )
        for each in self._open:
            started.add_metric([each.id, each.node, each.kind], each.started_at / SECOND)
        yield started


class DroppedMetrics(Collector):
    """Counts what this process left out of the graph."""

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator

    def collect(self) -> Iterator[Metric]:
        dropped = CounterMetricFamily(
            "otelquorum_graph_dropped", "What this process left out of the graph.", labels=["what"]
        )
        dropped.add_metric(["names"], self._aggregator.admission.overflowed)
        dropped.add_metric(["joins"], self._aggregator.joiner.abandoned)
        dropped.add_metric(["figures"], self._aggregator.dropped)
        yield dropped
