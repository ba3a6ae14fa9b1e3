"""How late spans arrive, for the metric `otelquorum_ingest_lag_seconds`."""

from otelquorum.common.times import SECOND

_HALF_MINUTE = 30 * SECOND


class Lag:
    """Tracks the worst recent delay between a span's end and its arrival."""

    def __init__(self) -> None:
        self._worst: dict[int, int] = {}  # by half-minute period

    def record(self, lag: int, now: int) -> None:
        period = now // _HALF_MINUTE
        if period not in self._worst:
            self._worst = {key: self._worst.get(key, 0) for key in _recent(now)}
        self._worst[period] = max(lag, self._worst[period])

    def worst_seconds(self, now: int) -> float:
        """Returns the worst lag in about the last minute."""
        return max(self._worst.get(period, 0) for period in _recent(now)) / SECOND


def _recent(now: int) -> range:
    return range(now // _HALF_MINUTE - 2, now // _HALF_MINUTE + 1)
