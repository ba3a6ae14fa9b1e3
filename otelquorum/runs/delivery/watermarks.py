"""Each service's watermark: how far its spans have come, and how late they arrive."""

from collections.abc import Mapping
from typing import NamedTuple

from otelquorum.quorum.facts import Origin
from otelquorum.quorum.settling import SettleConfig
from otelquorum.store.rows import Watermark
from otelquorum.store.transaction import Transaction


class Progress(NamedTuple):
    """An update to one service's watermark, taken from recent exports."""

    reached: int  # the end of its newest span
    heard_at: int
    lag: int  # the longest time from the end of an export's newest span to its arrival

    def followed_by(self, later: "Progress") -> "Progress":
        return Progress(max(self.reached, later.reached), later.heard_at, max(self.lag, later.lag))


def progress_of(ends: Mapping[Origin, int], now: int) -> dict[Origin, Progress]:
    return {origin: Progress(min(end, now), now, max(0, now - end)) for origin, end in ends.items()}


def advance(
    transaction: Transaction, updates: Mapping[Origin, Progress], settling: SettleConfig
) -> None:
    """Stores watermark updates. A service's lag is the worst of the last two periods, so that
    jitter does not hide it. A service that stops sending keeps its last lag."""
    stored, period = transaction.watermarks.of(updates), max(1, settling.resend)
    moved = {}
    for origin, (reached, heard_at, lag) in updates.items():
        old = stored.get(origin) or Watermark(0, 0, 0, 0)
        match heard_at // period - old.heard_at // period:
            case 0 | -1:  # replicas may store theirs out of order
                lags = max(lag, old.lag), old.earlier_lag
            case 1:
                lags = lag, old.lag
            case _:
                lags = lag, 0
        moved[origin] = Watermark(min(max(reached, old.reached), heard_at), heard_at, *lags)
    transaction.watermarks.set(moved)


def passes_at(
    watermark: Watermark, time: int, may_be_buffered: bool, settling: SettleConfig
) -> int:
    """Returns when all of a service's spans up to `time` should have arrived. With
    `may_be_buffered`, a service that has sent nothing so new gets longer, as a quiet process
    flushes late."""
    is_behind = may_be_buffered and watermark.reached < time
    lag = max(watermark.lag, watermark.earlier_lag)
    return time + lag + (settling.resend if is_behind else settling.settle)
