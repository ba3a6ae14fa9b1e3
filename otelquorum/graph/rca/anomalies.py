"""Runs change detection on a window, and indexes the changes by node and edge."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.graph.rca import change_detection
from otelquorum.graph.rca.change_detection import Change, SliceTable
from otelquorum.graph.rca.window import SlicedWindow
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import (
    GAP,
    LAG,
    OWN,
    SERVED,
    UNANSWERED,
    Edge,
    kind_of,
    name_of,
)
from otelquorum.graph.series.sparse import COUNT, ERRORS, TIME, Ints
from otelquorum.runs.counters.rules import OTHER

K = TypeVar("K")

# An SDK holds a span for 5 s, and a Collector and our own store for a few more.
ARRIVAL_DELAY = 20 * SECOND
_LAG_FLOOR_MS = 1000
_NEARLY_ALL = 0.9


class Anomalies:
    """Every significant change in a window. Telling causes from symptoms is left to `Findings`."""

    def __init__(
        self, series_index: SeriesIndex, window: SlicedWindow, declared: Iterable[Edge], now: int
    ) -> None:
        self.window = window
        first, counts = window.first, window.counts
        self._totals = window.expected_counts.sum(axis=0)
        self._busy = window.stats[:, TIME].sum(axis=0)
        is_used = (self._totals > 0).tolist()
        edges = series_index.edge_rows(counts[first:].sum(axis=0))
        edges = {edge: row for edge, row in edges.items() if is_used[row]}
        routes = _routes(edges, self._totals)
        self.edges = _rerouted(edges, routes)
        self.upstream: defaultdict[str, list[str]] = defaultdict(list)
        self.downstream: defaultdict[str, list[str]] = defaultdict(list)
        for source, target in dict.fromkeys([*self.edges, *declared]):
            self.upstream[target].append(source)
            self.downstream[source].append(target)
        served, own, gaps, lags, unanswered = (
            {key: row for key, row in series_index.measures[measure].items() if is_used[row]}
            for measure in (SERVED, OWN, GAP, LAG, UNANSWERED)
        )
        self.served = {node: row for (node, _), row in served.items()}
        self.unanswered = {node: row for (node, _), row in unanswered.items()}
        self.own = {node: row for (node, _), row in own.items()}
        lags = _rerouted(lags, routes)
        self.gaps, self.lags, self.routes = gaps, lags, routes
        self.has_client_spans = gaps.keys()

        slow, bad = (
            change_detection.slower(window.stats, first),
            change_detection.failing(window.stats, first),
        )
        self.slow_edges, self.failing_edges = _among(slow, self.edges), _among(bad, self.edges)
        self.slow_own = _among(slow, self.own)
        self.failing_served = _among(bad, self.served)
        self.failing_unanswered = _among(bad, self.unanswered)
        self.slow_gaps = _among(slow, gaps) | self._pooled_gaps(gaps)
        lagging = change_detection.slower(
            window.stats[:, :, list(lags.values())], first, _LAG_FLOOR_MS
        )
        self.lagging = _among(lagging, {edge: column for column, edge in enumerate(lags)})

        self.nodes = list(dict.fromkeys([*self.served, *self.upstream, *self.downstream]))
        self._index = {node: index for index, node in enumerate(self.nodes)}
        self._in, self._out = self._inflow(window.counts), self._outflow(counts)
        self._expected_in, self._activity = self._in, np.maximum(self._in, self._out)
        self._measured_activity = self._activity
        if (filled := window.gaps_filled) is not None:
            self._expected_in = self._inflow(filled)
            self._activity = np.maximum(self._expected_in, self._outflow(filled))
        self._last_active = change_detection.last_active(self._activity).tolist()
        self._find_silence(now)
        self._find_reduced_flow(now)

    def weight(self, edge: Edge) -> float:
        """Return the number of calls along an edge, baseline included."""
        return float(self._totals[self.edges.get(edge, 0)])

    def last_active(self, node: str) -> int:
        """Return the last slice in which the node did anything, or -1."""
        return int(self._last_active[self._index[node]])

    def inflow_rows(self, node: str) -> list[int]:
        """Return the series that count the work that the node received."""
        if node in self.served:
            return [self.served[node]]
        return [self.edges[s, node] for s in self.upstream[node] if (s, node) in self.edges]

    def since(self, row: int, onset: int) -> tuple[float, float]:
        """Return a series' count and errors from the slice `onset` on."""
        stats = self.window.stats[onset:, :, row].sum(axis=0)
        return float(stats[COUNT]), float(stats[ERRORS])

    def fallback_hosts(self, caller: str, onset: int) -> list[str]:
        """Return the external hosts that the caller has called only since the slice `onset`. Where
        services share an address, a call that none of them answers counts against the host."""
        hosts = (t for t in self.downstream[caller] if kind_of(t) == "external")
        rows = {host: self.edges[caller, host] for host in hosts if (caller, host) in self.edges}
        return [
            host
            for host, row in rows.items()
            if self.since(row, max(onset - 1, 0))[0] > _NEARLY_ALL * self._totals[row]
        ]

    def _pooled_gaps(self, gaps: Mapping[Edge, int]) -> dict[Edge, Change]:
        """Test the network time of a node's low-traffic inbound edges together: a slow link shows
        on all of them, though each alone has too few calls."""
        into: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in gaps:
            into[edge[1]].append(edge)
        thin = self.window.counts[self.window.first :].sum(axis=0) < 10
        groups = [
            group for group in into.values() if len(group) > 1 and all(thin[gaps[e]] for e in group)
        ]
        if not groups:
            return {}
        stats = self.window.stats
        pooled = np.stack(
            [stats[:, :, [gaps[e] for e in group]].sum(axis=2) for group in groups], 2
        )
        found = change_detection.slower(pooled, self.window.first)
        return {max(groups[column], key=self.weight): each for column, each in found.items()}

    def _gather(self, table: SliceTable, pairs: Sequence[tuple[str, int]]) -> SliceTable:
        """Sum the given series by node."""
        nodes = np.array([self._index[node] for node, _ in pairs], np.int64)
        chosen = table[:, [row for _, row in pairs]]
        cells = np.arange(len(table))[:, None] * len(self.nodes) + nodes
        sums = np.bincount(cells.ravel(), chosen.ravel(), len(table) * len(self.nodes))
        return sums.astype(np.float32).reshape(len(table), len(self.nodes))

    def _inflow(self, table: SliceTable) -> SliceTable:
        """Return the work that each node received: by its own spans if it emits any, and otherwise
        by its callers'."""
        called = [
            (target, row) for (_, target), row in self.edges.items() if target not in self.served
        ]
        return self._gather(table, [*self.served.items(), *called])

    def _outflow(self, table: SliceTable) -> SliceTable:
        calls = [(s, row) for (s, _), row in self.edges.items() if kind_of(s) != "queue"]
        unanswered = [(node, row) for node, row in self.unanswered.items() if node in self._index]
        return self._gather(table, calls + unanswered)

    def _find_silence(self, now: int) -> None:
        inflow = self._expected_in
        until = _arrived_by(now, self._inflow(self._busy[None])[0], inflow.sum(axis=0))
        found = change_detection.silent(self._activity, inflow, self.window, until, now)
        self.silent = {
            self.nodes[c]: each for c, each in found.items() if name_of(self.nodes[c]) != OTHER
        }
        everything = self._measured_activity.sum(axis=1, keepdims=True)
        self.all_silent = change_detection.silent(
            everything,
            self._in.max(axis=1, keepdims=True, initial=0),
            self.window,
            np.array([now - ARRIVAL_DELAY]),
            now,
        ).get(0)

    def _find_reduced_flow(self, now: int) -> None:
        window = self.window
        self.reduced_flow: dict[Edge, Change] = {}
        arrived = _arrived_by(now, self._busy, self._totals)
        for is_queue in (True, False):
            edges = [
                e
                for e in self.edges
                if (kind_of(e[0]) == "queue") is is_queue and name_of(e[1]) != OTHER
            ]
            if rows := [self.edges[edge] for edge in edges]:
                sources = [self._index[source] for source, _ in edges]
                out, into = window.counts[:, rows], self._in[:, sources]
                if window.disturbed is not None:
                    is_normal = ~window.disturbed[:, rows]
                    out, into = out * is_normal, into * is_normal
                found = change_detection.fewer(
                    out, into, window, arrived[rows], must_fall_absolutely=not is_queue
                )
                self.reduced_flow |= {edges[column]: each for column, each in found.items()}

    def share_passed_on(self, node: str, onset: int) -> float:
        """Return the node's ratio of outgoing to incoming calls since `onset`, relative to
        before."""
        out, into = self._out[:, self._index[node]], self._in[:, self._index[node]]
        before = float(out[:onset].sum()) / max(float(into[:onset].sum()), 1)
        return float(out[onset:].sum()) / max(float(into[onset:].sum()), 1) / max(before, 1e-9)


def _routes(edges: Mapping[Edge, int], totals: SliceTable) -> dict[str, str]:
    """Map each queue that is fed only by other queues to the busiest of those. Such a queue is
    known only from its consumers' spans, so it would go silent with them, and take their blame."""
    between = [edge for edge in edges if kind_of(edge[1]) == "queue"]
    produced = {target for source, target in between if kind_of(source) != "queue"}
    between.sort(key=lambda edge: totals[edges[edge]])
    return {target: source for source, target in between if target not in produced}


def _rerouted(rows: dict[Edge, int], routes: Mapping[str, str]) -> dict[Edge, int]:
    """Tie the consumers of such queues directly to the queue that the producer names."""
    if not routes:
        return rows
    return {(routes.get(s, s), t): row for (s, t), row in rows.items() if t not in routes}


def _arrived_by(now: int, busy: SliceTable, calls: SliceTable) -> Ints:
    """Return, per series, the time up to which its spans should have arrived. A span is exported
    when it ends, so slower calls arrive later."""
    delay: Ints = (2 * busy / np.maximum(calls, 1) * MILLISECOND).astype(np.int64)
    return now - ARRIVAL_DELAY - delay


def _among(found: Mapping[int, Change], rows: Mapping[K, int]) -> dict[K, Change]:
    return {key: found[row] for key, row in rows.items() if row in found} if found else {}
