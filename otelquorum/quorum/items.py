"""A fan-out's status, from its items'. Each item is judged alone, as a branch would be."""

from collections import Counter
from collections.abc import Mapping

from otelquorum.quorum.facts import Receipt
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
    branch: Branch,
    statuses: Mapping[str, BranchStatus],
    declared: set[str] | None,
    counts: list[int | None],
    unnamed: list[Receipt],
) -> tuple[BranchStatus, Items]:
    """`statuses` has every item that was declared or reported. Items beyond a declaration can
    only count against the branch, as can the receipts that name no item: each of their failures is
    an item of its own."""
    counted = [
        ItemVerdict(item, statuses[item])
        for item in sorted(statuses)
        if declared is None or item in declared or statuses[item] != "covered"
    ]
    counted += [ItemVerdict(None, "failed")] * len({r.id for r in unnamed if r.status == "failed"})
    tally = Counter(item.status for item in counted)
    count = max((each for each in counts if each is not None), default=None)
    total = max(len(counted), count or 0)
    tally["missing"] += total - len(counted)
    needed = branch.items_needed(total)
    uncovered = [item for item in counted if item.status != "covered"]
    is_declared = declared is not None or count is not None
    items = Items(total, tally["covered"], needed, bool(unnamed), uncovered, is_declared)

    if tally["conflict"]:
        return "conflict", items
    # A shortfall is blamed on the worst status that, with those above it, uses up the slack.
    slack = max(0, total - needed)
    for status in _WORST_FIRST:
        slack -= tally[status]
        if slack < 0:
            return status, items
    is_known = is_declared or (branch.each is not True and not counts and bool(counted))
    return "covered" if is_known and items.covered >= needed else "missing", items
