"""Computes a fan-out branch's status from the statuses of its items."""

from collections import Counter
from collections.abc import Mapping

from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import BranchStatus, Items, ItemVerdict

# The order in which the verdict checks for them.
_WORST_FIRST: tuple[BranchStatus, ...] = (
    "failed",
    "stale",
    "no_digest",
    "not_verified",
    "missing",
    "out_of_order",
    "late",
)


def fan_out_status(
    branch: Branch,
    statuses: Mapping[str, BranchStatus],
    declared: set[str] | None,
    counts: list[int | None],
    unnamed: list[Receipt],
) -> tuple[BranchStatus, Items]:
    """Returns the branch's status and its item counts.

    `statuses` has every item that was declared or reported. An undeclared item can only count
    against the branch. So can a receipt that names no item: each such failure is an item of its
    own.
    """
    counted = [
        ItemVerdict(item, statuses[item])
        for item in sorted(statuses)
        if declared is None or item in declared or statuses[item] != "covered"
    ]
    counted += [ItemVerdict(None, "failed")] * len({r.id for r in unnamed if r.status == "failed"})
    by_status = Counter(item.status for item in counted)
    count = max((each for each in counts if each is not None), default=None)
    total = max(len(counted), count or 0)
    by_status["missing"] += total - len(counted)
    needed = branch.items_needed(total)
    uncovered = [item for item in counted if item.status != "covered"]
    is_declared = declared is not None or count is not None
    items = Items(total, by_status["covered"], needed, bool(unnamed), uncovered, is_declared)

    if by_status["conflict"]:
        return "conflict", items
    # A shortfall is blamed on the worst status that, with those above it, uses up the slack.
    slack = max(0, total - needed)
    for status in _WORST_FIRST:
        slack -= by_status[status]
        if slack < 0:
            return status, items
    is_known = is_declared or (branch.each is not True and not counts and bool(counted))
    return "covered" if is_known and items.covered >= needed else "missing", items
