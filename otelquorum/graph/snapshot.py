"""Loads the graph's nodes and edges for a time window, with their request metrics."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import msgspec
import numpy as np

from otelquorum.common.times import DAY
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import SERVED, Edge, kind_of, name_of
from otelquorum.graph.series.resolutions import HOURS, MINUTES, aligned, cover
from otelquorum.graph.series.sparse import BINS, COUNT, ERRORS, Floats, Ints, SparseRows, middle
from otelquorum.store.graph import GraphTables

# An edge that has fallen silent is shown, with no requests, for this long.
REMEMBERED = DAY
_QUANTILES = (0.5, 0.95, 0.99)


class Latency(msgspec.Struct, gc=False):
    """Latency percentiles, in milliseconds."""

    p50: float
    p95: float
    p99: float


class NodeStats(msgspec.Struct, gc=False):
    """A node and the requests that it served in the window."""

    id: str
    kind: str
    name: str
    requests: int
    errors: int
    latency_ms: Latency | None
    namespace: str | None = None
    environment: str | None = None


class EdgeStats(msgspec.Struct, gc=False):
    """An edge and the requests along it in the window, as the caller saw them."""

    id: str
    source: str
    target: str
    origin: Literal["observed", "declared"]
    requests: int
    errors: int
    latency_ms: Latency | None


class GraphSnapshot(msgspec.Struct):
    """The whole graph in one window."""

    nodes: list[NodeStats]
    edges: list[EdgeStats]


def load_snapshot(
    tables: GraphTables,
    series_index: SeriesIndex,
    declared: Sequence[Edge],
    start: int,
    end: int,
    now: int,
    in_incidents: Iterable[str],
) -> GraphSnapshot:
    start, end = aligned(min(start, end), end, now)
    totals = series_index.totals(tables, cover(start, end))
    earlier = cover((start - REMEMBERED) // HOURS.width * HOURS.width, start)
    has_calls = totals[:, COUNT] + series_index.totals(tables, earlier)[:, COUNT] > 0
    has_calls[series_index.rows_touching(in_incidents)] = True  # however long they have been silent
    is_known = has_calls.tolist()
    histogram = series_index.histogram(tables, cover(*aligned(start, end, now, MINUTES.width)))

    edges = {e: row for e, row in series_index.edge_rows(totals[:, COUNT]).items() if is_known[row]}
    served = {
        node: row for (node, _), row in series_index.measures[SERVED].items() if is_known[row]
    }
    every_edge = sorted({*edges, *declared})
    nodes = sorted({*served, *(node for edge in every_edge for node in edge)})

    # A service is measured by its own spans, and any other node by the edges into it.
    index, node_of = (
        {node: n for n, node in enumerate(nodes, 1)},
        np.zeros(len(series_index), np.int64),
    )
    into = [(target, row) for (_, target), row in edges.items() if target not in served]
    for node, row in (*served.items(), *into):
        node_of[row] = index[node]
    rows, bins = np.divmod(histogram.keys, BINS)
    sums = [
        np.bincount(node_of, totals[:, c], len(nodes) + 1).astype(float) for c in (COUNT, ERRORS)
    ]
    by_node = _stats_lookup(
        sums[0], sums[1], SparseRows.of(node_of[rows] * BINS + bins, histogram.values.T)
    )
    by_row = _stats_lookup(totals[:, COUNT], totals[:, ERRORS], histogram)
    edge_stats = []
    for source, target in every_edge:
        row = edges.get((source, target), 0)
        requests, errors, latency = by_row(row)
        origin: Literal["observed", "declared"] = "observed" if row else "declared"
        edge_stats.append(
            EdgeStats(f"{source}->{target}", source, target, origin, requests, errors, latency)
        )
    scopes, node_stats = tables.scopes(), []
    for node in nodes:
        _, namespace, environment = scopes.get(node, (node, "", ""))
        described = node, kind_of(node), name_of(node), *by_node(index[node])
        node_stats.append(NodeStats(*described, namespace or None, environment or None))
    return GraphSnapshot(node_stats, edge_stats)


def _stats_lookup(
    requests: Floats, errors: Floats, histogram: SparseRows
) -> Callable[[int], tuple[int, int, Latency | None]]:
    """Return a function from a row to its requests, errors and latency."""
    counts, failures = (
        np.maximum(each, 0).round().astype(int).tolist() for each in (requests, errors)
    )
    percentiles = _percentiles(histogram, len(counts)).tolist()

    def of(row: int) -> tuple[int, int, Latency | None]:
        is_timed = counts[row] and percentiles[row][0]
        return counts[row], failures[row], Latency(*percentiles[row]) if is_timed else None

    return of


def _percentiles(histogram: SparseRows, size: int) -> Floats:
    found = np.zeros((size, len(_QUANTILES)))
    if len(histogram.keys):
        rows, bins = np.divmod(histogram.keys, BINS)
        totals = np.bincount(rows, histogram.values[:, 0], size)
        reached = np.cumsum(histogram.values[:, 0])
        wanted = (np.cumsum(totals) - totals)[:, None] + np.ceil(totals[:, None] * _QUANTILES)
        at: Ints = np.minimum(np.searchsorted(reached, wanted), len(bins) - 1)
        found = np.where(totals[:, None] > 0, middle(bins)[at].round(4), 0)
    return found
