"""Signs that a run's facts cannot be trusted. The verdict, its sentence and the API share them."""

from otelquorum.quorum.dossier import Dossier
from otelquorum.quorum.facts import MAX_FACTS, MAX_ITEMS, Claim, DataLoss, Freeze, Receipt
from otelquorum.quorum.states import BranchVerdict, Tolerances
from otelquorum.quorum.times import DAY, MINUTE

REPLAY_AGE = 7 * DAY  # longer than an outage whose queued spans should still page
_SMALL_SKEW = MINUTE
_BY_TIMING = ("late", "stale", "out_of_order")


def is_born_overdue(dossier: Dossier) -> bool:
    """The deadline is not after the freeze."""
    deadline = dossier.manifest.deadline if dossier.manifest else None
    return deadline is not None and deadline <= (dossier.frozen_at or 0)


def is_reused(dossier: Dossier, tolerances: Tolerances) -> bool:
    """A freeze is after a claim of success, so the old work could cover for the new."""
    successes = [claim.at for claim in dossier.claims if claim.status == "success"]
    if not successes:
        return False
    latest_allowed = min(successes) + tolerances.clock_tolerance
    return any(freeze.at > latest_allowed for freeze in dossier.freezes)


def future_facts(
    dossier: Dossier, branches: list[BranchVerdict], tolerances: Tolerances
) -> list[Freeze | Receipt | Claim]:
    """A span may be a little further ahead while no branch is faulted for its timing: the clock
    that is wrong may well be the daemon's."""
    limit = tolerances.max_clock_ahead
    ahead = [fact for fact in _timed_facts(dossier) if fact.at - fact.received_at > limit]
    if not ahead or any(branch.status in _BY_TIMING for branch in branches):
        return ahead
    return [f for f in ahead if f.trace_id is None or f.at - f.received_at > limit + _SMALL_SKEW]


def is_replay(dossier: Dossier, deadline: int | None) -> bool:
    """The run was long over when its first fact arrived."""
    last = dossier.claim.at if dossier.claim else deadline
    if last is None or not dossier.freezes or last >= dossier.freezes[0].received_at - REPLAY_AGE:
        return False
    facts = _timed_facts(dossier)
    return max(fact.at for fact in facts) < min(fact.received_at for fact in facts) - REPLAY_AGE


def explaining_loss(dossier: Dossier, gaps: list[BranchVerdict]) -> DataLoss | None:
    """A known loss of facts that could account for every gap."""
    losses = sorted((each for each in dossier.losses if not each.whole_traces), key=_loss_order)
    lost = {each.branch_id for each in losses}
    absent = {gap.id for gap in gaps if gap.status == "missing"}
    if not losses or any(gap.required and gap.status != "missing" for gap in gaps):
        return None
    return losses[0] if None in lost or (absent and absent <= lost) else None


def is_only_broken_trace(dossier: Dossier, owed: list[BranchVerdict]) -> bool:
    """Whether the spans that could not be placed may account for every required gap."""
    doubted = {bad.branch_id for bad in dossier.bad if bad.about == "ancestry"}
    return all(b.id in doubted or (None in doubted and b.status == "missing") for b in owed)


def _timed_facts(dossier: Dossier) -> list[Freeze | Receipt | Claim]:
    return [*dossier.freezes, *dossier.receipts, *dossier.claims]


def _loss_order(loss: DataLoss) -> tuple[str, str]:
    return loss.branch_id or "", loss.cause


def unknown_branches(dossier: Dossier) -> set[str]:
    known = dossier.manifest.branch_ids if dossier.manifest else frozenset()
    return {r.branch_id for r in dossier.receipts if r.branch_id not in known}


def overreach(dossier: Dossier) -> tuple[str, str] | None:
    """A branch that a fact expands or declines though its manifest does not allow that, and the
    key that would. A revision's approver has taken such facts into account."""
    if dossier.manifest is None or dossier.revisions or not (dossier.declared or dossier.declines):
        return None
    asked = [(name, "each") for name in dossier.declared]
    asked += [(decline.branch_id, "approval") for decline in dossier.declines]
    return min((pair for pair in asked if not dossier.manifest.allows(*pair)), default=None)


def is_full(dossier: Dossier) -> bool:
    items = sum(map(len, dossier.declared.values()))
    return len(dossier.facts) >= MAX_FACTS or items > MAX_ITEMS
