"""Rewrites stored steps when series are renamed or deleted."""

from collections.abc import Callable, Collection, Mapping
from functools import cache

import numpy as np

from otelquorum.graph.build.node_ids import address_id, redacted_id
from otelquorum.graph.series.measures import Series
from otelquorum.graph.series.resolutions import HIGHEST_TOTALS, TOTALS
from otelquorum.graph.series.rollup import read_aggregates, write_aggregates
from otelquorum.graph.series.sparse import BINS, COUNT, Aggregate, Ints, SparseRows
from otelquorum.store.graph import STEPS_AT_ONCE, GraphTables, Step

_GONE = -1


def redact_stored_names(tables: GraphTables) -> None:
    """Redact the names that an earlier release stored as they came. Series that end up with the
    same name are summed."""
    stored = {Series(*named): key for key, *named in tables.series()}
    redact, moves = cache(redacted_id), {}
    for series, key in list(stored.items()):
        wanted = Series(series.measure, redact(series.source), redact(series.target))
        if wanted not in stored:
            tables.rename_series(key, wanted.source, wanted.target)
            stored[wanted] = key
        elif wanted != series:
            moves[key] = stored[wanted]
    if moves:
        used_at = tables.series_used_at()
        for key, destination in moves.items():
            if used_at[key] > used_at[destination]:
                used_at[destination] = used_at[key]
                tables.touch_series([destination], used_at[key])
        _rewrite(tables, tables.steps(), lambda ids: _moved(ids, moves))
        tables.delete_series(moves)


def redact_stored_addresses(tables: GraphTables, now: int) -> None:
    stored = tables.addresses()
    wanted = {old: (address_id(old), name and redacted_id(name)) for old, name in stored.items()}
    changed = {old: new for old, new in wanted.items() if new != (old, stored[old])}
    tables.delete_addresses(changed)
    tables.set_addresses(dict(changed.values()), now)


def total_calls(tables: GraphTables) -> Mapping[int, float]:
    """Return the running total of calls, by series id."""
    ids, stats = read_aggregates(tables, [TOTALS])[TOTALS].stats
    return dict(zip(ids.tolist(), stats[:, COUNT].tolist(), strict=True))


def prune_totals(tables: GraphTables, stored: Collection[int]) -> None:
    """Remove deleted series from the running totals, which unlike other steps never expire."""
    kept = np.fromiter(stored, np.int64)
    _rewrite(tables, [TOTALS, HIGHEST_TOTALS], lambda ids: np.where(np.isin(ids, kept), ids, _GONE))


def _moved(ids: Ints, moves: Mapping[int, int]) -> Ints:
    distinct, places = np.unique(ids, return_inverse=True)
    return np.array([moves.get(key, key) for key in distinct.tolist()], np.int64)[places]


def _rewrite(tables: GraphTables, steps: list[Step], move: Callable[[Ints], Ints]) -> None:
    def moved(sparse: SparseRows, bins: int) -> SparseRows:
        ids = move(sparse.keys // bins)
        keys, kept = ids * bins + sparse.keys % bins, ids != _GONE
        if np.array_equal(keys, sparse.keys):
            return sparse
        return SparseRows.of(keys[kept], sparse.values[kept].T)

    for first in range(0, len(steps), STEPS_AT_ONCE):
        changed = {}
        for step, old in read_aggregates(tables, steps[first : first + STEPS_AT_ONCE]).items():
            new = Aggregate(moved(old.stats, 1), moved(old.histogram, BINS))
            if new.stats is not old.stats or new.histogram is not old.histogram:
                changed[step] = new
        write_aggregates(tables, changed)
