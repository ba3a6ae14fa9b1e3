"""Keeps the time of an incident out of the baseline with which later traffic is compared.

Without this, a fault that has lasted an hour would be the norm. Each incident stores the rates of
its nodes' series from before the onset, and those replace what was measured during it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otelquorum.graph.incidents.model import Incident
from otelquorum.graph.rca.window import SlicedWindow
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.sparse import COLUMNS, COUNT, ERRORS, REJECTIONS, SparseRows

# A stored baseline has each statistic per second, and then whether the series was a steady stream.
_IS_STEADY = COLUMNS
_STEADY_SHARE = 0.9  # of the time
_OUTAGES = 2  # a node that goes silent more often than this in a row is taken to work in bursts


def extended(incident: Incident, window: SlicedWindow, index: SeriesIndex) -> bytes:
    """Return the incident's baseline, with the series of any nodes that it has since absorbed."""
    known = SparseRows.unpack(incident.baseline, COLUMNS + 1)
    rows = np.setdiff1d(index.rows_touching(incident.nodes), index.rows_of(known.keys))
    end = int(np.searchsorted(window.bounds[1:], incident.started_at, "right")) or window.first
    first = int(window.counts[:end].any(axis=1).argmax()) if end else 0
    if not len(rows) or first >= end:
        return incident.baseline
    seconds, stats = window.seconds[first:end], window.stats[first:end][:, :, rows]
    is_steady = seconds @ (stats[:, COUNT] > 0) >= _STEADY_SHARE * seconds.sum()
    added = np.column_stack([stats.sum(axis=0).T / seconds.sum(), is_steady])
    return incident.baseline + SparseRows(index.ids[rows], added).pack()


def without_incidents(
    window: SlicedWindow, incidents: Sequence[Incident], index: SeriesIndex, recent: int
) -> SlicedWindow:
    """Return the window as it would have been without the incidents. An open one is left in from
    the time `recent` on, so that it is found again and can absorb new symptoms."""
    tick, bounds = int(window.bounds[-1]), window.bounds
    masked = None
    for incident in incidents:
        is_open = incident.is_open_at(tick)
        if incident.status == "pending" or (incident.is_new_normal and not is_open):
            continue
        until = recent if is_open else incident.disturbed_until
        during = np.flatnonzero((bounds[1:] > incident.started_at) & (bounds[:-1] < until))
        if not len(during) or not incident.baseline:
            continue
        masked = masked or replace(
            window,
            stats=window.stats.copy(),
            disturbed=np.zeros(window.counts.shape, bool),
            gaps_filled=window.counts.copy(),
        )
        silent = _nodes_to_fill(incident, incidents, is_open)
        _mask(masked, slice(during[0], during[-1] + 1), incident, silent, index)
    return masked or window


def _nodes_to_fill(incident: Incident, others: Sequence[Incident], is_open: bool) -> list[str]:
    """Return the nodes whose silence was an outage, and must not be learnt as a usual gap."""
    repeats = sum(each.node == incident.node and each.status == "confirmed" for each in others)
    if incident.status != "confirmed" or repeats > _OUTAGES:
        return []
    if incident.kind == "telemetry":
        return [] if is_open else incident.explains
    if not any(signal.demand or signal.test != "silence" for signal in incident.signals):
        return []
    return [node for node in incident.nodes if incident.kind_at(node) == "silent"]


def _mask(
    window: SlicedWindow, during: slice, incident: Incident, silent: list[str], index: SeriesIndex
) -> None:
    assert window.disturbed is not None
    ids, rates = SparseRows.unpack(incident.baseline, COLUMNS + 1)
    rows, has_past = index.rows_of(ids), rates[:, COUNT] > 0
    stats = window.stats[during]
    window.disturbed[during, rows] = True
    for column in (ERRORS, REJECTIONS):
        stats[:, column, rows[~has_past]] = 0
    per_call = rates[has_past, :COLUMNS] / rates[has_past, COUNT, None]
    stats[:, :, rows[has_past]] = stats[:, COUNT, rows[has_past]][:, None] * per_call.T
    fill = (rates[:, _IS_STEADY] > 0) & (rows > 0) & np.isin(rows, index.rows_touching(silent))
    window.expected_counts[during, rows[fill]] = np.outer(
        window.seconds[during], rates[fill, COUNT]
    )
