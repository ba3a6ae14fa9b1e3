"""Checks for signs that a run's facts cannot be trusted, for the verdict and for the API."""

from collections import Counter
from math import inf

from otelquorum.common.times import DAY, MINUTE
from otelquorum.quorum.facts import MAX_FACTS, MAX_ITEMS, Claim, DataLoss, Freeze, Receipt
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchVerdict, Tolerances

REPLAY_AGE = 7 * DAY  # longer than an outage whose queued spans should still page
_SMALL_SKEW = MINUTE
_TIMING_STATUSES = ("late", "stale", "out_of_order")


def deadline_precedes_freeze(run: RunFacts) -> bool:
    """Whether the manifest's deadline had already passed at the freeze."""
    deadline = run.manifest.deadline if run.manifest else None
    return deadline is not None and deadline <= (run.frozen_at or 0)


def is_reused(run: RunFacts, tolerances: Tolerances) -> bool:
    """Whether the run was frozen again after a claim of success, so that old work could cover for
    new."""
    latest_allowed = inf
    for claim in run.claims:
        if claim.status == "success":
            latest_allowed = min(latest_allowed, claim.at + tolerances.clock_tolerance)
    for freeze in run.freezes:
        if freeze.at > latest_allowed and not freeze.resumes:
            return True
    return False


def future_facts(
    run: RunFacts, branches: list[BranchVerdict], tolerances: Tolerances
) -> list[Freeze | Receipt | Claim]:
    """Returns the facts dated too far after their arrival. A span gets an extra minute while no
    branch's status depends on timing, because the wrong clock may be the daemon's."""
    limit = tolerances.max_clock_ahead
    ahead = [fact for fact in _timed_facts(run) if fact.at - fact.received_at > limit]
    if not ahead or any(branch.status in _TIMING_STATUSES for branch in branches):
        return ahead
    return [f for f in ahead if f.trace_id is None or f.at - f.received_at > limit + _SMALL_SKEW]


def is_replay(run: RunFacts, deadline: int | None) -> bool:
    """Whether the run was long over when its first fact arrived."""
    last = run.claim.at if run.claim else deadline
    if last is None or not run.freezes or last >= run.freezes[0].received_at - REPLAY_AGE:
        return False
    facts = _timed_facts(run)
    return max(fact.at for fact in facts) < min(fact.received_at for fact in facts) - REPLAY_AGE


def explaining_loss(run: RunFacts, gaps: list[BranchVerdict]) -> DataLoss | None:
    """Returns a known loss of spans that could account for every gap, if there is one."""
    known = [each for each in run.losses if not each.whole_traces and each.cause != "shared_task"]
    losses = sorted([*known, *_doubts(run, gaps)], key=_loss_order)
    lost = {each.branch_id for each in losses}
    absent = {gap.id for gap in gaps if gap.status == "missing"}
    if not losses or any(gap.required and gap.status != "missing" for gap in gaps):
        return None
    return losses[0] if None in lost or (absent and absent <= lost) else None


def _doubts(run: RunFacts, gaps: list[BranchVerdict]) -> list[DataLoss]:
    """Returns the SDK's doubts that still stand, for each branch that lacks nothing else."""
    doubts = {(f.branch_id, f.item): f for f in run.losses if f.cause == "shared_task"}
    if not doubts:
        return []
    answered = {(f.branch_id, f.item) for f in run.losses if f.withdrawn}
    answered |= {(receipt.branch_id, receipt.item) for receipt in run.receipts}
    standing = [doubt for work, doubt in doubts.items() if work not in answered]
    counts = Counter(doubt.branch_id for doubt in standing)
    lacked = {gap.id: gap.items.needed - gap.items.covered for gap in gaps if gap.items}
    return [
        each for each in standing if counts[each.branch_id] >= lacked.get(each.branch_id or "", 0)
    ]


def is_only_broken_trace(run: RunFacts, owed: list[BranchVerdict]) -> bool:
    """Whether the spans that could not be placed may account for every required gap."""
    if any(bad.failed for bad in run.bad):
        return False
    unplaced = {bad.branch_id for bad in run.bad if bad.about == "ancestry"}
    return all(b.id in unplaced or (None in unplaced and b.status == "missing") for b in owed)


def _timed_facts(run: RunFacts) -> list[Freeze | Receipt | Claim]:
    return [*run.freezes, *run.receipts, *run.claims]


def _loss_order(loss: DataLoss) -> tuple[str, str]:
    return loss.branch_id or "", loss.cause


def unknown_branches(run: RunFacts) -> set[str]:
    known = run.manifest.branch_ids if run.manifest else frozenset()
    return {r.branch_id for r in run.receipts if r.branch_id not in known}


def undeclared_action(run: RunFacts) -> tuple[str, str] | None:
    """Finds a branch that was expanded or declined without `each` or `approval` in its manifest.

    Returns the branch and the missing key. After a revision it finds none, because the approver has
    seen those facts.
    """
    if run.manifest is None or run.revisions or not (run.declared or run.declines):
        return None
    asked = [(name, "each") for name in run.declared]
    asked += [(decline.branch_id, "approval") for decline in run.declines]
    return min((pair for pair in asked if not run.manifest.allows(*pair)), default=None)


def is_at_fact_limit(run: RunFacts) -> bool:
    items = sum(map(len, run.declared.values()))
    return len(run.facts) >= MAX_FACTS or items > MAX_ITEMS
