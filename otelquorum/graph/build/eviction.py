"""Chooses what to evict from a full graph: the nodes and edges with the fewest recent calls."""

from collections import defaultdict
from collections.abc import Mapping

from otelquorum.common.times import HOUR
from otelquorum.graph.build.admission import MAX_NODES
from otelquorum.graph.series.measures import Edge, Series

MAX_SERIES = 250_000
_KEPT = 0.9  # of a cap, so that eviction is rare
_HALF_LIFE = 6 * HOUR


def is_full(nodes: int, series: int) -> bool:
    return nodes > MAX_NODES or series >= MAX_SERIES


def series_to_evict(
    stored: Mapping[int, Series], calls: Mapping[int, float], used_at: Mapping[int, int], now: int
) -> list[int]:
    """Return the ids of the series to delete. All the mappings are keyed by series id. An edge's
    series are evicted together, and whenever either of its nodes is."""
    series_of: defaultdict[Edge, list[int]] = defaultdict(list)
    edges: defaultdict[Edge, float] = defaultdict(float)
    nodes: defaultdict[str, float] = defaultdict(float)
    for key, (_, source, target) in sorted(stored.items()):
        worth = calls.get(key, 0) * 0.5 ** (max(now - used_at[key], 0) / _HALF_LIFE)
        series_of[source, target].append(key)
        edges[source, target] = max(worth, edges[source, target])
    for edge, worth in edges.items():
        for node in filter(None, edge):
            nodes[node] += worth

    # Sorting is stable, so of equals the older goes.
    excess = len(nodes) - int(_KEPT * MAX_NODES) if len(nodes) > MAX_NODES else 0
    gone = set(sorted(nodes, key=nodes.__getitem__)[:excess])
    keys = [key for edge in edges if not gone.isdisjoint(edge) for key in series_of[edge]]
    if len(stored) >= MAX_SERIES:
        for edge in sorted(filter(gone.isdisjoint, edges), key=edges.__getitem__):
            if len(stored) - len(keys) <= _KEPT * MAX_SERIES:
                break
            keys += series_of[edge]
    return keys
