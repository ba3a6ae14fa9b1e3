"""Detects a ratio sampler that writes no trace state, from the trace ids that it lets through.

OpenTelemetry's TraceIdRatioBased sampler, in Python, Go and Rust, keeps a trace if the last eight
bytes of its id, as a fraction, are below the ratio. Unsampled ids are uniform.
"""

_BY_CHANCE = 1e-10  # a false finding would hold back a page
_HIGHEST_RATIO = 0.7
_MOST_KEPT = 100
_FEWEST_DISTINCT_BYTES = 11  # of 16; an id with fewer was not drawn at random
_LOWEST_RATIO = 1e-4


def fraction_of(trace_id: str) -> float | None:
    raw = bytes.fromhex(trace_id)
    return int.from_bytes(raw[8:]) / 2**64 if len(set(raw)) >= _FEWEST_DISTINCT_BYTES else None


class RatioEstimate:
    """For the spans of one branch, or one parent."""

    __slots__ = ("_streak", "ratio")

    def __init__(self, ratio: float | None = None) -> None:
        self.ratio = ratio  # None: not known to be sampled
        self._streak: dict[float, None] = {}  # the latest fractions, all of them low

    def add(self, fraction: float) -> None:
        if fraction > min(_HIGHEST_RATIO, 3 * (self.ratio or 1)):
            self._streak.clear()
            self.ratio = None
        elif fraction not in self._streak:
            self._streak[fraction] = None
            if len(self._streak) > _MOST_KEPT:
                del self._streak[next(iter(self._streak))]
            if found := self._least_likely_bound():
                self.ratio = found

    def _least_likely_bound(self) -> float | None:
        """Of the bounds that the latest ids all keep to, where chance cannot explain that."""
        best, found, lowest, highest = _BY_CHANCE, None, 1.0, 0.0
        for count, fraction in enumerate(reversed(self._streak), 1):
            lowest, highest = min(lowest, fraction), max(highest, fraction)
            is_spread = highest > _LOWEST_RATIO and lowest < highest / 2
            if is_spread and highest**count < best:
                best, found = highest**count, highest
        return found
