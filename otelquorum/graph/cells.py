"""The figures of many series for one step of time, as columns. These are a stored format."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otelquorum.graph.joiner import Entry, Seen
from otelquorum.graph.series import FAILED, REJECTED
from otelquorum.quorum.times import MILLISECOND, SECOND

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# The columns. Latencies are milliseconds. The logarithms are to base 2, so that a difference is in
# doublings, and of a millisecond more, so that jitter in very quick calls counts for little.
COUNT, ERRORS, REJECTIONS, TIME, LOG, LOG_SQUARED = range(COLUMNS := 6)
STEP = 10 * SECOND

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


class Cells(NamedTuple):
    """Rows of figures under distinct keys: series, or `series * BINS + bin` for a sketch."""

    keys: Ints
    values: Floats

    @classmethod
    def of(cls, keys: Ints, values: Floats) -> "Cells":
        """Adds up the rows that share a key, and leaves out those that come to nothing."""
        distinct, position = np.unique(keys, return_inverse=True)
        sums = np.stack([np.bincount(position, column, len(distinct)) for column in values.T], 1)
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
    return Cells.of(np.concatenate(keys), np.concatenate(values))


class Tally(NamedTuple):
    """What one step of time gains."""

    start: int
    figures: Cells
    sketch: Cells


def tally(entries: Sequence[Entry | Seen], series: Ints, sign: int) -> Iterator[Tally]:
    """`series` has the number of each entry's series."""

    def column(name: str) -> Ints:
        return np.fromiter(map(attrgetter(name), entries), np.int64, len(entries))

    starts = column("start")
    steps, took = starts // STEP, (column("end") - starts) / MILLISECOND
    flag, weight, log = (
        column("flags"),
        column("weight").astype(np.float64) * sign,
        np.log2(took + 1),
    )
    columns = (np.ones_like(took), flag & FAILED > 0, flag & REJECTED > 0, took, log, log * log)
    figures = np.stack(columns, 1, dtype=np.float64) * weight[:, None]
    bins = series * BINS + bin_of(took)
    order = np.argsort(steps, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(steps[order])) + 1):
        start = int(steps[rows[0]]) * STEP
        yield Tally(
            start, Cells.of(series[rows], figures[rows]), Cells.of(bins[rows], weight[rows, None])
        )
