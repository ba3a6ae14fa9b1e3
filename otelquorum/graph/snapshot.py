"""The graph in a window: its nodes and edges, with their figures."""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
import numpy as np

from otelquorum.common.times import DAY
from otelquorum.graph.series.index import Catalog
from otelquorum.graph.series.measures import SERVED, Edge, kind_of, name_of
from otelquorum.graph.series.resolutions import HOURS, MINUTES, aligned, cover
from otelquorum.graph.series.sparse import BINS, COUNT, ERRORS, Cells, Floats, Ints, middle
from otelquorum.store.graph import GraphTables

# An edge that has fallen silent is shown, with no requests, for this long.
REMEMBERED = DAY
_SHARES = (0.5, 0.95, 0.99)


class Latency(msgspec.Struct, gc=False):
    p50: float
    p95: float
    p99: float


class NodeStats(msgspec.Struct, gc=False):
    id: str
    kind: str
    name: str
    requests: int
    errors: int
    latency_ms: Latency | None


class EdgeStats(msgspec.Struct, gc=False):
    id: str
    source: str
    target: str
    origin: Literal["observed", "declared"]
    requests: int
    errors: int
    latency_ms: Latency | None


class GraphSnapshot(msgspec.Struct):
    nodes: list[NodeStats]
    edges: list[EdgeStats]


def load_snapshot(
    tables: GraphTables, catalog: Catalog, declared: Sequence[Edge], start: int, end: int, now: int
) -> GraphSnapshot:
    start, end = aligned(min(start, end), end, now)
    totals = catalog.totals(tables, cover(start, end))
    earlier = cover((start - REMEMBERED) // HOURS.width * HOURS.width, start)
    is_known = (totals[:, COUNT] + catalog.totals(tables, earlier)[:, COUNT] > 0).tolist()
    sketch = catalog.sketch(tables, cover(*aligned(start, end, now, MINUTES.width)))

    edges = {e: row for e, row in catalog.edges_given(totals[:, COUNT]).items() if is_known[row]}
    served = {node: row for (node, _), row in catalog.measures[SERVED].items() if is_known[row]}
    every_edge = sorted({*edges, *declared})
    nodes = sorted({*served, *(node for edge in every_edge for node in edge)})

    # A service's figures are its own. Any other node's are those of the edges into it.
    index, node_of = {node: n for n, node in enumerate(nodes, 1)}, np.zeros(len(catalog), np.int64)
    into = [(target, row) for (_, target), row in edges.items() if target not in served]
    for node, row in (*served.items(), *into):
        node_of[row] = index[node]
    rows, bins = np.divmod(sketch.keys, BINS)
    sums = [
        np.bincount(node_of, totals[:, c], len(nodes) + 1).astype(float) for c in (COUNT, ERRORS)
    ]
    by_node = _figures(sums[0], sums[1], Cells.of(node_of[rows] * BINS + bins, sketch.values.T))
    by_row = _figures(totals[:, COUNT], totals[:, ERRORS], sketch)
    arrows = []
    for source, target in every_edge:
        row = edges.get((source, target), 0)
        requests, errors, latency = by_row(row)
        origin: Literal["observed", "declared"] = "observed" if row else "declared"
        arrows.append(
            EdgeStats(f"{source}->{target}", source, target, origin, requests, errors, latency)
        )
    return GraphSnapshot(
        [NodeStats(n, kind_of(n), name_of(n), *by_node(index[n])) for n in nodes], arrows
    )


def _figures(
    requests: Floats, errors: Floats, sketch: Cells
) -> Callable[[int], tuple[int, int, Latency | None]]:
    counts, failures = (
        np.maximum(each, 0).round().astype(int).tolist() for each in (requests, errors)
    )
    percentiles = _percentiles(sketch, len(counts)).tolist()

    def of(row: int) -> tuple[int, int, Latency | None]:
        is_timed = counts[row] and percentiles[row][0]
        return counts[row], failures[row], Latency(*percentiles[row]) if is_timed else None

    return of


def _percentiles(sketch: Cells, size: int) -> Floats:
    found = np.zeros((size, len(_SHARES)))
    if len(sketch.keys):
        rows, bins = np.divmod(sketch.keys, BINS)
        totals = np.bincount(rows, sketch.values[:, 0], size)
        reached = np.cumsum(sketch.values[:, 0])
        wanted = (np.cumsum(totals) - totals)[:, None] + np.ceil(totals[:, None] * _SHARES)
        at: Ints = np.minimum(np.searchsorted(reached, wanted), len(bins) - 1)
        found = np.where(totals[:, None] > 0, middle(bins)[at].round(4), 0)
    return found
