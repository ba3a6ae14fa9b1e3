"""Sparse arrays of statistics and latency histograms for many series. They are a stored format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.arrays import sorted_unique
from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.graph.series.measures import FAILED, REJECTED

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# The columns of statistics. TIME is in milliseconds. LOG sums log2(ms + 1): a difference is then in
# doublings, and jitter in very quick calls counts for little.
COUNT, ERRORS, REJECTIONS, TIME, LOG, LOG_SQUARED = range(COLUMNS := 6)
STEP = 10 * SECOND
SERIES_PER_STEP = 2**24

# The histogram has four bins to a doubling, so a percentile is within 9%. One ends at 100 ms.
BINS = 128  # from 0.1 ms to four days
_PER_DOUBLING = 4
_ANCHOR_MS = 100.0
_ANCHOR_BIN = 40


def bin_of(milliseconds: Floats) -> Ints:
    doublings = np.log2(np.maximum(milliseconds, 1e-6) / _ANCHOR_MS)
    bins = np.clip(np.ceil(doublings * _PER_DOUBLING) + _ANCHOR_BIN, 0, BINS - 1)
    return np.asarray(bins, np.int64)


def upper_edge(bins: Ints) -> Floats:
    return _ANCHOR_MS * np.exp2((bins - _ANCHOR_BIN) / _PER_DOUBLING)


def middle(bins: Ints) -> Floats:
    edges: Floats = upper_edge(bins) / 2 ** (0.5 / _PER_DOUBLING)
    return edges


def unique_inverse(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys and each key's index among them, faster than np.unique."""
    if len(keys) and (span := int(keys.max()) - (lowest := int(keys.min()))) < 8 * len(keys):
        is_present, offsets = np.zeros(span + 1, bool), keys - lowest
        is_present[offsets] = True
        return np.flatnonzero(is_present) + lowest, (is_present.cumsum() - 1).take(offsets)
    distinct = sorted_unique(keys)
    return distinct, np.searchsorted(distinct, keys)


class SparseRows(NamedTuple):
    """Rows of values under distinct keys: series ids, or `series * BINS + bin` in a histogram."""

    keys: Ints
    values: Floats

    @classmethod
    def of(cls, keys: Ints, columns: Iterable[Floats]) -> "SparseRows":
        """Sum the rows that share a key, and drop those that sum to zero."""
        distinct, position = unique_inverse(keys)
        sums = np.stack([np.bincount(position, column, len(distinct)) for column in columns], 1)
        kept = np.abs(sums).max(axis=1, initial=0) > 1e-3
        return cls(distinct[kept], sums[kept].astype(np.float64))

    @classmethod
    def unpack(cls, packed: bytes, columns: int, exact: bool = False) -> "SparseRows":
        rows = np.frombuffer(packed, _row_type(columns, exact))
        return cls(rows["key"], rows["values"])

    def pack(self, exact: bool = False) -> bytes:
        """Serialise the rows. Single precision holds counts up to 16 million, enough for one
        step."""
        rows = np.empty(len(self.keys), _row_type(self.values.shape[1], exact))
        rows["key"], rows["values"] = self.keys, self.values
        return rows.tobytes()


def _row_type(columns: int, exact: bool) -> np.dtype[np.void]:
    return np.dtype([("key", "<i8"), ("values", "<f8" if exact else "<f4", (columns,))])


def sum_rows(parts: Sequence[SparseRows]) -> SparseRows:
    keys, values = zip(*parts, strict=True)
    return SparseRows.of(np.concatenate(keys), np.concatenate(values).T)


class Aggregate(NamedTuple):
    """The summed statistics and the latency histograms of a set of series."""

    stats: SparseRows
    histogram: SparseRows

    def negated(self) -> "Aggregate":
        return Aggregate._make(SparseRows(each.keys, -each.values) for each in self)


def sum_aggregates(parts: Sequence[Aggregate]) -> Aggregate:
    return Aggregate._make(map(sum_rows, zip(*parts, strict=True)))


class Samples(NamedTuple):
    """Columns of samples. Each row is what one span adds to one series."""

    series: Ints
    start: Ints
    took: Ints
    flags: Ints
    weight: Ints


def step_keys(start: Ints | int, series: Ints) -> Ints:
    """Combine a time step and a series into one key, so that samples from any number of steps
    aggregate in one pass."""
    return start // STEP * SERIES_PER_STEP + series


def aggregate_samples(samples: Samples) -> Aggregate:
    """Sum samples by step and series, under keys made by `step_keys`."""
    keys, flags = step_keys(samples.start, samples.series), samples.flags
    took, weight = samples.took / MILLISECOND, samples.weight.astype(np.float64)
    log = np.log2(took + 1)
    columns = (1, flags & FAILED > 0, flags & REJECTED > 0, took, log, log * log)
    return Aggregate(
        SparseRows.of(keys, [weight * column for column in columns]),
        SparseRows.of(keys * BINS + bin_of(took), [weight]),
    )
