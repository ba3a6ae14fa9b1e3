"""Signs that a run's facts cannot be trusted. The verdict, its sentence and the API share them."""

from otelquorum.quorum.dossier import Dossier
from otelquorum.quorum.facts import MAX_FACTS, MAX_ITEMS, Claim, Freeze, Receipt
from otelquorum.quorum.states import Tolerances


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


def future_facts(dossier: Dossier, tolerances: Tolerances) -> list[Freeze | Receipt | Claim]:
    facts: list[Freeze | Receipt | Claim] = [*dossier.freezes, *dossier.receipts, *dossier.claims]
    return [fact for fact in facts if fact.at - fact.received_at > tolerances.max_clock_ahead]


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
