"""The graph's edges, under the names that Grafana's service graph reads; and what it dropped."""

from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.series.index import Catalog
from otelquorum.graph.series.measures import ANSWER, Edge, kind_of, name_of
from otelquorum.graph.series.resolutions import HIGHEST_TOTALS, HOURS, TOTALS, cover
from otelquorum.graph.series.sparse import BINS, COUNT, ERRORS, TIME, bin_of
from otelquorum.store.graph import GraphTables

_RECENT_HOURS = 3
EDGE_PREFIX = "traces_service_graph_request"
_LABELS = ("client", "server", "connection_type")
_BOUNDS = [0.1 * 2**power for power in (-4, -2, 0, 1, 2, 3, 4, 5, 7)]  # edges of the sketch's bins
_LAST_BINS = bin_of(np.array(_BOUNDS) * 999.9)


class EdgeMetrics(Collector):
    """One reading of the stored totals."""

    def __init__(
        self, graph_queries: GraphQueries, tables: GraphTables, now: int, most: int
    ) -> None:
        self._catalog = catalog = graph_queries.catalog(tables)
        exists = (catalog.totals(tables, [TOTALS])[:, COUNT] > 0).tolist()
        self._edges = {edge: row for edge, row in catalog.first_rows.items() if exists[row]}
        if len(self._edges) > most:
            busiest = sorted(self._edges.items(), key=_idleness(catalog, tables, now))
            self._edges = dict(busiest[:most])
        self._totals = catalog.totals(tables, [HIGHEST_TOTALS])
        self._sketch = catalog.sketch(tables, [HIGHEST_TOTALS])
        self._reached = np.concatenate([[0], np.cumsum(self._sketch.values[:, 0])])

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
            self._add_histogram(server, labels, self._catalog.row(ANSWER, *edge) or row)
        yield from (requests, failed, client, server)

    def _add_histogram(self, family: HistogramMetricFamily, labels: list[str], row: int) -> None:
        edges = row * BINS + np.array([-1, *_LAST_BINS, BINS - 1])
        below, *counts = self._reached[np.searchsorted(self._sketch.keys, edges, "right")].tolist()
        bounds = [*map(str, _BOUNDS), "+Inf"]
        buckets = [(bound, count - below) for bound, count in zip(bounds, counts, strict=True)]
        family.add_metric(labels, buckets, self._totals[row, TIME] / 1000)


def _idleness(catalog: Catalog, tables: GraphTables, now: int) -> Callable[[tuple[Edge, int]], int]:
    """It moves only with a doubling of recent calls, so that edges seldom trade places."""
    end = (now // HOURS.width + 1) * HOURS.width
    calls = catalog.totals(tables, cover(end - _RECENT_HOURS * HOURS.width, end))[:, COUNT]
    rows, counts = catalog.edges_given(calls), calls.clip(0).astype(int).tolist()
    return lambda each: -int(counts[rows[each[0]]]).bit_length()


def _labels(edge: Edge) -> list[str]:
    """A service goes by its name, as in Tempo. Any other node keeps its kind."""
    kinds = list(map(kind_of, edge))
    connection = (
        "messaging_system"
        if "queue" in kinds
        else {"database": "database", "service": ""}.get(kinds[1], "virtual_node")
    )
    return [*(name_of(node) if kind_of(node) == "service" else node for node in edge), connection]


class DroppedMetrics(Collector):
    def __init__(self, recorder: Aggregator) -> None:
        self._recorder = recorder

    def collect(self) -> Iterator[Metric]:
        dropped = CounterMetricFamily(
            "otelquorum_graph_dropped", "What this process left out of the graph.", labels=["what"]
        )
        dropped.add_metric(["names"], self._recorder.admission.folded)
        dropped.add_metric(["joins"], self._recorder.joiner.abandoned)
        dropped.add_metric(["figures"], self._recorder.dropped)
        yield dropped
