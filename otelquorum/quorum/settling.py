"""When a verdict is firm enough to count and alert on. Spans arrive late and out of order."""

import msgspec

from otelquorum.common.times import MINUTE, SECOND
from otelquorum.quorum.verdict import Verdict

# Exporters back off for up to 45 s between retries, each batch on its own clock.
_RESEND_FACTOR = 4


class SettleConfig(msgspec.Struct, frozen=True):
    settle: int = 15 * SECOND
    max_hold: int = 10 * MINUTE

    @property
    def resend(self) -> int:
        return _RESEND_FACTOR * self.settle


def can_settle(verdict: Verdict, now: int) -> bool:
    return verdict.claim is not None or (verdict.deadline is not None and now > verdict.deadline)


def settles_at(verdict: Verdict, since: int, expected_until: int, settling: SettleConfig) -> int:
    """`since`: when this state and claim began to stand. `expected_until`: until when more of the
    run's spans are likely, as after a restart or from a service that is late."""
    if verdict.state == "complete" and not verdict.from_spans:
        return since
    backlog = 0
    if verdict.claimed_at is not None and verdict.claim_received_at is not None:
        backlog = max(0, verdict.claim_received_at - verdict.claimed_at)
    quiet = since + (settling.resend if verdict.open_ended else settling.settle) + backlog
    return min(max(quiet, expected_until), since + settling.max_hold)
