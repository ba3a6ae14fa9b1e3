"""Decides whether a run's verdict has settled, and when the sweeper must look at it again."""

from operator import attrgetter

import msgspec

from otelquorum.quorum.settling import SettleConfig, can_settle, settles_at
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs.delivery.expectations import DeliveryExpectations
from otelquorum.store.rows import RunRow

_OUTCOME = attrgetter("state", "claim", "claimed_at", "later_parent")


class Settlement(msgspec.Struct, frozen=True, gc=False):
    """Whether a run has settled, since when its verdict is unchanged, and when it is next due."""

    settled: bool
    since: int | None
    due_at: int | None


def next_settlement(
    verdict: Verdict,
    before: RunRow | None,
    now: int,
    delivery: DeliveryExpectations,
    settling: SettleConfig,
) -> Settlement:
    changes_at = None if verdict.valid_until is None else verdict.valid_until + 1
    if not can_settle(verdict, now):
        return Settlement(False, None, changes_at)

    since = now
    if before and before.settling_since is not None and _is_unchanged(before.verdict, verdict):
        if before.settled:
            return Settlement(True, min(before.settling_since, now), changes_at)
        # While a run was overdue the daemon was down and received nothing. If that time
        # counted against max_hold, a long outage would end in alerts for spans still queued.
        since = min(before.settling_since + max(0, now - (before.due_at or now)), now)

    settle_time = settles_at(verdict, since, 0, settling)
    if settle_time <= now:
        settle_time = settles_at(verdict, since, delivery.expected_until(verdict), settling)
        if settle_time <= now:
            return Settlement(True, since, changes_at)
        settle_time = min(settle_time, now + settling.settle)  # a watermark may pass it sooner
    return Settlement(False, since, min(settle_time, changes_at or settle_time))


def _is_unchanged(old: Verdict, new: Verdict) -> bool:
    return old is new or _OUTCOME(old) == _OUTCOME(new)
