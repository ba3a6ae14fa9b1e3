"""The figures of many series for one step of time, as columns. These are a stored format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.graph.series.measures import FAILED, REJECTED

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# The columns. Latencies are milliseconds. The logarithms are to base 2, so that a difference is in
# doublings, and of a millisecond more, so that jitter in very quick calls counts for little.
COUNT, ERRORS, REJECTIONS, TIME, LOG, LOG_SQUARED = range(COLUMNS := 6)
STEP = 10 * SECOND
SERIES_PER_STEP = 2**24

# The sketch: four bins to a doubling, so a percentile is within 9%. 100 ms is a bin's upper edge.
BINS = 128  # from 0.1 ms to four days
_PER_DOUBLING, _ANCHOR_MS, _ANCHOR_BIN = 4, 100.0, 40


def bin_of(milliseconds: Floats) -> Ints:
    doublings = np.log2(np.maximum(milliseconds, 1e-6) / _ANCHOR_MS)
    bins = np.clip(np.ceil(doublings * _PER_DOUBLING) + _ANCHOR_BIN, 0, BINS - 1)
    return np.asarray(bins, np.int64)


def upper_edge(bins: Ints) -> Floats:
    return _ANCHOR_MS * np.exp2((bins - _ANCHOR_BIN) / _PER_DOUBLING)


def middle(bins: Ints) -> Floats:
    edges: Floats = upper_edge(bins) / 2 ** (0.5 / _PER_DOUBLING)
    return edges


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, and each key's place among them, sooner than np.unique gives them."""
    ordered = np.sort(keys)
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return distinct, np.searchsorted(distinct, keys)


class Cells(NamedTuple):
    """Rows of figures under distinct keys: series, or `series * BINS + bin` for a sketch."""

    keys: Ints
    values: Floats

    @classmethod
    def of(cls, keys: Ints, columns: Iterable[Floats]) -> "Cells":
        """Adds up the rows that share a key, and leaves out those that come to nothing."""
        distinct, position = numbered(keys)
        sums = np.stack([np.bincount(position, column, len(distinct)) for column in columns], 1)
        kept = np.abs(sums).max(axis=1, initial=0) > 1e-3
        return cls(distinct[kept], sums[kept].astype(np.float64))

    @classmethod
    def unpack(cls, packed: bytes, columns: int, exact: bool = False) -> "Cells":
        rows = np.frombuffer(packed, _row_type(columns, exact))
        return cls(rows["key"], rows["values"])

    def pack(self, exact: bool = False) -> bytes:
        """Half-size numbers hold a count exactly up to 16 million, enough for one step."""
        rows = np.empty(len(self.keys), _row_type(self.values.shape[1], exact))
        rows["key"], rows["values"] = self.keys, self.values
        return rows.tobytes()


def _row_type(columns: int, exact: bool) -> np.dtype[np.void]:
    return np.dtype([("key", "<i8"), ("values", "<f8" if exact else "<f4", (columns,))])


def merged(parts: Sequence[Cells]) -> Cells:
    keys, values = zip(*parts, strict=True)
    return Cells.of(np.concatenate(keys), np.concatenate(values).T)


class Sums(NamedTuple):
    figures: Cells
    sketch: Cells

    def negated(self) -> "Sums":
        return Sums._make(Cells(each.keys, -each.values) for each in self)


def summed(parts: Sequence[Sums]) -> Sums:
    return Sums._make(map(merged, zip(*parts, strict=True)))


class Entries(NamedTuple):
    """Each row is what a span adds to one series."""

    series: Ints
    start: Ints
    took: Ints
    flags: Ints
    weight: Ints


def timed(start: Ints | int, series: Ints) -> Ints:
    """Keys for series in any number of steps, so that scattered times cost no more than others."""
    return start // STEP * SERIES_PER_STEP + series


def tally(entries: Entries) -> Sums:
    """Its keys are `timed`."""
    keys, flags = timed(entries.start, entries.series), entries.flags
    took, weight = entries.took / MILLISECOND, entries.weight.astype(np.float64)
    log = np.log2(took + 1)
    columns = (1, flags & FAILED > 0, flags & REJECTED > 0, took, log, log * log)
    return Sums(
        Cells.of(keys, [weight * column for column in columns]),
        Cells.of(keys * BINS + bin_of(took), [weight]),
    )
