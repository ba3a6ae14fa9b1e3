"""Detects a ratio sampler that writes no trace state, from the trace ids that it lets through.

OpenTelemetry's TraceIdRatioBased sampler, in Python, Go and Rust, keeps a trace if the last eight
bytes of its id, as a fraction, are below the ratio. Unsampled ids are uniform.
"""

_SIGNIFICANCE = 1e-10  # a false positive would suppress an alert
_MAX_RATIO = 0.7
_WINDOW = 100
_MIN_DISTINCT_BYTES = 11  # of 16; an id with fewer was not drawn at random
_MIN_RATIO = 1e-4


def fraction_of(trace_id: str) -> float | None:
    """Returns the number from 0 to 1 that a ratio sampler compares, or None if the id is not
    random."""
    raw = bytes.fromhex(trace_id)
    return int.from_bytes(raw[8:]) / 2**64 if len(set(raw)) >= _MIN_DISTINCT_BYTES else None


class RatioEstimate:
    """Estimates the sampling ratio of one branch's spans, or one parent's, from their trace ids."""

    __slots__ = ("_streak", "ratio")

    def __init__(self, ratio: float | None = None) -> None:
        self.ratio = ratio  # None: not known to be sampled
        self._streak: dict[float, None] = {}  # the latest fractions, all of them low

    def add(self, fraction: float) -> None:
        streak = self._streak
        if fraction > _MAX_RATIO or (self.ratio and fraction > 3 * self.ratio):
            streak.clear()
            self.ratio = None
        elif fraction not in streak:
            streak[fraction] = None
            if len(streak) > _WINDOW:
                del streak[next(iter(streak))]
            if fraction ** len(streak) < _SIGNIFICANCE:  # every bound is at least this fraction
                self.ratio = self._least_likely_bound() or self.ratio

    def _least_likely_bound(self) -> float | None:
        """Returns an upper bound on the latest ids that is too low to be chance, if there is
        one."""
        best, found, lowest, highest = _SIGNIFICANCE, None, 1.0, 0.0
        for count, fraction in enumerate(reversed(self._streak), 1):
            lowest, highest = min(lowest, fraction), max(highest, fraction)
            if highest ** len(self._streak) >= best:  # older ids can only raise the bound
                break
            is_spread = highest > _MIN_RATIO and lowest < highest / 2
            if is_spread and highest**count < best:
                best, found = highest**count, highest
        return found
