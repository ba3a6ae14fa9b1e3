"""Computes one branch's status. The numbered steps are those of docs/verdicts.md."""

from math import inf

import msgspec

from otelquorum.common.times import SECOND
from otelquorum.quorum.facts import Claim, Origin, Receipt
from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import BranchStatus

_NOT_DONE = ("missing", "stale", "failed")
_REMOTE_TOLERANCE_FACTOR = 4  # another service has another clock
_EXPORT_DELAY = 5 * SECOND  # of OpenTelemetry's batch span processor


class BranchContext(msgspec.Struct, frozen=True, gc=False):
    """What a branch's status depends on, apart from its own receipts."""

    frozen_at: int
    origin: Origin | None  # the parent's
    claim: Claim | None
    now: int
    tolerance: int


class Order(msgspec.Struct, frozen=True, gc=False):
    """The attempts at other branches that a branch's `after` and `before` name."""

    predecessor: Receipt | None = None  # the last to end, of those that it must follow
    successor: Receipt | None = None  # the first to start, of those that it must precede


def judge_branch(
    branch: Branch, receipts: list[Receipt], context: BranchContext, order: Order
) -> tuple[BranchStatus, list[Receipt]]:
    """Returns a branch's status, and the successful receipts that support it."""
    claim, tolerance = context.claim, context.tolerance
    predecessor, successor = order.predecessor, order.successor
    decided, counted = _select_receipts(branch, receipts, context, predecessor)  # steps 1 to 3
    if decided:
        return decided, []

    if branch.max_age is not None:  # step 4
        oldest = (claim.at if claim else context.now) - branch.max_age
        counted = [r for r in counted if r.at >= oldest]
        if not counted:
            return "stale", []

    for receipt in counted:  # step 5
        if receipt.inconclusive:
            return "not_verified", counted
    if branch.evidence != "span" and not is_proven(counted):
        return "not_verified" if any(r.digest for r in counted) else "no_digest", counted

    if successor:  # step 6
        in_time = [r for r in receipts if _ends_before(r, successor, tolerance)]
        if not _is_done(branch, in_time, context, None):
            return "out_of_order", counted

    if claim and claim.status == "success":  # step 7
        in_time = []
        for receipt in receipts:
            if receipt.at <= claim.at + tolerance or _is_remote_in_time(receipt, claim, tolerance):
                in_time.append(receipt)
        if len(in_time) < len(receipts) and not _is_done(branch, in_time, context, predecessor):
            return "late", counted

    return "covered", counted


def is_current(receipt: Receipt, context: BranchContext) -> bool:
    """Whether a receipt is no older than the freeze. One derived from a span inside its parent
    always is, whatever its clock says."""
    early = context.frozen_at - receipt.at
    if early <= context.tolerance or receipt.derived:
        return True
    allowed = _REMOTE_TOLERANCE_FACTOR * context.tolerance
    return early <= allowed and _is_remote(receipt, context.origin)


def _is_remote_in_time(receipt: Receipt, claim: Claim, tolerance: int) -> bool:
    """Whether another service's clock can explain why a receipt is dated after the claim."""
    if not _is_remote(receipt, claim.origin):
        return False
    late = receipt.at - claim.at
    # A receipt that arrived before its own date has a clock that is ahead, so its arrival counts.
    claim_ahead = max(0, claim.at - claim.received_at)
    if receipt.at - receipt.received_at > claim_ahead + tolerance:
        late = min(late, receipt.received_at - _EXPORT_DELAY - (claim.at - claim_ahead))
    return late <= _REMOTE_TOLERANCE_FACTOR * tolerance


def _is_remote(receipt: Receipt, parent: Origin | None) -> bool:
    return bool(parent and receipt.origin and receipt.origin.service != parent.service)


def _is_done(
    branch: Branch, receipts: list[Receipt], context: BranchContext, predecessor: Receipt | None
) -> bool:
    conclusive = [r for r in receipts if not r.inconclusive]
    return _select_receipts(branch, conclusive, context, predecessor)[0] not in _NOT_DONE


def _starts_after(receipt: Receipt, predecessor: Receipt, tolerance: int) -> bool:
    # The tolerance excuses an overlap, but never work that ended first.
    return receipt.at >= predecessor.at and _ends_before(predecessor, receipt, tolerance)


def _ends_before(receipt: Receipt, successor: Receipt, tolerance: int) -> bool:
    # Two quick calls that a model makes at once overlap by less than the tolerance.
    if (
        receipt.trace_id
        and receipt.trace_id == successor.trace_id
        and receipt.started_at < receipt.at
    ):
        tolerance = min(tolerance, (receipt.at - receipt.started_at) // 2)
    return receipt.at <= successor.started_at + tolerance


def is_proven(receipts: list[Receipt]) -> bool:
    for receipt in receipts:
        if receipt.verified and receipt.digest:
            return True
    return False


def _select_receipts(
    branch: Branch, receipts: list[Receipt], context: BranchContext, predecessor: Receipt | None
) -> tuple[BranchStatus | None, list[Receipt]]:
    """Steps 1 to 3. Returns a status if they decide one, or else the successes that count."""
    current = []
    for receipt in receipts:
        if is_current(receipt, context):
            current.append(receipt)
    if not current:
        return "stale" if any(r.status == "succeeded" for r in receipts) else "missing", []

    if len(current) > 1:
        current = _without_retried(current)
    if predecessor:
        current = [
            r
            for r in current
            if r.status == "failed" or _starts_after(r, predecessor, context.tolerance)
        ]
        if not current:
            return "stale", []
    if len(current) == 1:
        return (None, current) if current[0].status == "succeeded" else ("failed", [])
    counted = _by_authority(branch, current)
    successes = [r for r in counted if r.status == "succeeded"]
    if len({r.digest for r in successes if r.digest}) > 1:
        return "conflict", []
    if len(successes) < len(counted):
        is_disputed = branch.evidence != "span" and any(not r.checked for r in successes)
        return "conflict" if is_disputed else "failed", []
    return None, successes


def _without_retried(receipts: list[Receipt]) -> list[Receipt]:
    """Drops each failed or inconclusive receipt that a later success replaces. Calls that one
    model turn requested are siblings, so none of them is a retry of another."""
    # In this order, every success that could be a receipt's retry comes before that receipt.
    ordered = sorted(receipts, key=lambda r: (-r.attempt, not _is_success(r)))
    # The latest start of a success, with its turn; and the latest in any other turn.
    latest, latest_turn, latest_elsewhere = -inf, None, -inf
    kept = []
    for receipt in ordered:
        in_latest_turn = receipt.turn is not None and receipt.turn == latest_turn
        if not _is_success(receipt):
            if (latest_elsewhere if in_latest_turn else latest) > receipt.at:
                continue
        elif in_latest_turn:
            latest = max(latest, receipt.started_at)
        elif receipt.started_at > latest:
            latest, latest_turn, latest_elsewhere = receipt.started_at, receipt.turn, latest
        else:
            latest_elsewhere = max(latest_elsewhere, receipt.started_at)
        kept.append(receipt)
    return kept


def _is_success(receipt: Receipt) -> bool:
    return receipt.status == "succeeded" and not receipt.inconclusive


def _by_authority(branch: Branch, receipts: list[Receipt]) -> list[Receipt]:
    attempt = None
    if branch.authority == "latest_attempt":
        attempt = max(r.attempt for r in receipts)
    elif branch.authority == "first_success":
        attempt = min((r.attempt for r in receipts if r.status == "succeeded"), default=None)
    return receipts if attempt is None else [r for r in receipts if r.attempt == attempt]
