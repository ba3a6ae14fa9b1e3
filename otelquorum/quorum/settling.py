"""Decides when a verdict has settled, and may be counted and alerted on. Spans can arrive late."""

import msgspec

from otelquorum.common.times import MINUTE, SECOND
from otelquorum.quorum.verdict import Verdict

# Exporters back off for up to 45 s between retries, each batch on its own clock.
_RESEND_FACTOR = 4


class SettleConfig(msgspec.Struct, frozen=True):
    """How long a verdict waits for late spans: usually `settle`, and at most `max_hold`."""

    settle: int = 15 * SECOND
    max_hold: int = 10 * MINUTE

    @property
    def resend(self) -> int:
        return _RESEND_FACTOR * self.settle


def can_settle(verdict: Verdict, now: int) -> bool:
    return verdict.claim is not None or (verdict.deadline is not None and now > verdict.deadline)


def settles_at(verdict: Verdict, since: int, expected_until: int, settling: SettleConfig) -> int:
    """Returns the time at which a verdict settles if no new fact changes it.

    `since` is when its state and claim last changed. `expected_until` is until when more of the
    run's spans are likely, as after a restart or from a service that lags.
    """
    if verdict.state == "complete" and not verdict.from_spans:
        return since
    backlog = 0
    if verdict.claimed_at is not None and verdict.claim_received_at is not None:
        backlog = max(0, verdict.claim_received_at - verdict.claimed_at)
    quiet = since + (settling.resend if verdict.open_ended else settling.settle) + backlog
    return min(max(quiet, expected_until), since + settling.max_hold)
