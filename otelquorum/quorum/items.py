"""A fan-out's status, from its items'. Each item is judged alone, as a branch would be."""

from collections import Counter
from collections.abc import Mapping

from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import BranchStatus, Items, ItemVerdict

# In the order in which the run's table looks for them.
_WORST_FIRST: tuple[BranchStatus, ...] = (
    "failed",
    "stale",
    "no_digest",
    "not_verified",
    "missing",
    "out_of_order",
    "late",
)


def sum_up(
    branch: Branch, statuses: Mapping[str | None, BranchStatus], declared: set[str] | None
) -> tuple[BranchStatus, Items]:
    """`statuses` has every item that was declared or reported; under None, the receipts that name
    no item. Those, and items beyond a declaration, can only count against the branch."""
    counted = {
        item: status
        for item, status in statuses.items()
        if (item is not None and (declared is None or item in declared))
        or status in ("failed", "conflict")
        or (item is not None and status != "covered")
    }
    tally = Counter(counted.values())
    needed = branch.items_needed(len(counted))
    uncovered = [ItemVerdict(item, s) for item, s in counted.items() if s != "covered"]
    uncovered.sort(key=lambda each: each.id or "")
    items = Items(len(counted), tally["covered"], needed, None in statuses, uncovered)

    if tally["conflict"]:
        return "conflict", items
    # A shortfall is blamed on the worst status that, with those above it, uses up the slack.
    slack = max(0, len(counted) - needed)
    for status in _WORST_FIRST:
        slack -= tally[status]
        if slack < 0:
            return status, items
    is_known = declared is not None or (branch.each is not True and bool(counted))
    return "covered" if is_known and items.covered >= needed else "missing", items
