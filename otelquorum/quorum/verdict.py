"""The verdict: a pure function of a run's facts and the time. docs/verdicts.md has the table."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from otelquorum.quorum.branch import is_proven, judge_branch
from otelquorum.quorum.deadline import deadline_of, is_paused
from otelquorum.quorum.dossier import Dossier
from otelquorum.quorum.facts import MAX_FACTS, ClaimStatus, Fact, Receipt
from otelquorum.quorum.sentence import explain
from otelquorum.quorum.states import (
    DEFAULT_TOLERANCES,
    Assurance,
    BranchVerdict,
    Reason,
    State,
    Tolerances,
)
from otelquorum.quorum.trust import future_facts, is_born_overdue, is_reused, unknown_branches


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Stored as JSON in the run's row: a change of fields needs a default or a migration."""

    state: State
    reason: Reason
    explanation: str
    workflow: str | None
    claim: ClaimStatus | None
    claimed_at: int | None
    claim_received_at: int | None
    assurance: Assurance
    manifest_version: int | None
    frozen_at: int | None
    deadline: int | None
    optional_quorum: int
    branches: list[BranchVerdict]
    trace_ids: list[str]
    from_spans: bool  # False: every fact came through the API
    valid_until: int | None  # the last moment before time alone may change it


def judge(facts: Iterable[Fact], now: int, tolerances: Tolerances = DEFAULT_TOLERANCES) -> Verdict:
    dossier = Dossier(facts)
    claim, manifest = dossier.claim, dossier.manifest
    branches, assurance, expiries = _judge_branches(dossier, now, tolerances)
    deadline = deadline_of(dossier, tolerances.max_pause)
    state: State = "uncertain"
    reason = _doubt(dossier, branches, tolerances)
    if reason is None:
        state, reason = _decide(dossier, branches, is_overdue=now > (deadline or now))
    if deadline is not None and now <= deadline:
        expiries.append(deadline)
    return Verdict(
        state=state,
        reason=reason,
        explanation=explain(state, reason, dossier, branches, tolerances),
        workflow=dossier.workflow,
        claim=claim.status if claim else None,
        claimed_at=claim.at if claim else None,
        claim_received_at=claim.received_at if claim else None,
        assurance=assurance,
        manifest_version=dossier.version,
        frozen_at=dossier.frozen_at,
        deadline=deadline,
        optional_quorum=manifest.optional_quorum if manifest else 0,
        branches=branches,
        trace_ids=sorted({fact.trace_id for fact in dossier.facts if fact.trace_id}),
        from_spans=any(fact.trace_id is not None for fact in dossier.facts),
        valid_until=min(expiries) if expiries and not claim else None,
    )


def _judge_branches(
    dossier: Dossier, now: int, tolerances: Tolerances
) -> tuple[list[BranchVerdict], Assurance, list[int]]:
    """Also gives the assurance, and the times at which `max_age` leaves a receipt out."""
    branches: list[BranchVerdict] = []
    assurance: Assurance = "outcome"
    expiries: list[int] = []
    if dossier.manifest is None or dossier.frozen_at is None:
        return branches, assurance, expiries

    receipts: defaultdict[str, list[Receipt]] = defaultdict(list)
    for receipt in dossier.receipts:
        receipts[receipt.branch_id].append(receipt)
    for branch in dossier.manifest.branches:
        status, grounds = judge_branch(
            branch,
            receipts[branch.id],
            dossier.frozen_at,
            dossier.claim,
            now,
            tolerances.clock_tolerance,
        )
        branches.append(BranchVerdict(branch.id, branch.required, status))
        if branch.evidence == "span" and status == "covered" and not is_proven(grounds):
            assurance = "activity"
        if branch.max_age is not None and grounds:
            expiries.append(min(receipt.at for receipt in grounds) + branch.max_age)
    return branches, assurance, expiries


def _doubt(
    dossier: Dossier, branches: list[BranchVerdict], tolerances: Tolerances
) -> Reason | None:
    """The first reason why the facts cannot be trusted."""
    if any(bad.about == "manifest" for bad in dossier.bad) or is_born_overdue(dossier):
        return "invalid_manifest"
    if dossier.rivals:
        return "conflicting_manifests"
    if dossier.manifest is None:
        return "no_manifest"
    if is_reused(dossier, tolerances):
        return "run_id_reused"
    if future_facts(dossier, tolerances):
        return "clock_untrusted"
    if unknown_branches(dossier):
        return "unknown_branch"
    if any(branch.status == "conflict" for branch in branches):
        return "conflicting_receipts"
    if any(bad.about == "ancestry" for bad in dossier.bad):
        return "unknown_ancestry"
    if dossier.bad:
        return "invalid_fact"
    if len(dossier.facts) >= MAX_FACTS:
        return "too_many_facts"
    return None


def _decide(
    dossier: Dossier, branches: list[BranchVerdict], is_overdue: bool
) -> tuple[State, Reason]:
    assert dossier.manifest is not None
    claim = dossier.claim.status if dossier.claim else None
    gaps = {b.status for b in branches if b.required and b.status != "covered"}
    optional = sum(1 for b in branches if not b.required and b.status == "covered")

    if "failed" in gaps:
        return "incomplete", "required_failed"
    if "stale" in gaps:
        return "unverified", "stale"
    if "no_digest" in gaps:
        return "unverified", "no_digest"
    if "not_verified" in gaps:
        return "unverified", "not_verified"
    if claim == "error":
        return "incomplete", "parent_failed"
    if dossier.pauses and not is_overdue and is_paused(dossier):
        return "waiting", "paused"
    if not gaps and optional >= dossier.manifest.optional_quorum:
        return "complete" if claim else "ready_to_finalize", "quorum_met"
    if claim and "missing" in gaps:
        return "false_complete", "missing_required"
    if claim and "late" in gaps:
        return "false_complete", "finished_after_claim"
    if claim:
        return "false_complete", "optional_quorum_not_met"
    if is_overdue:
        return "incomplete", "deadline_expired"
    return "waiting", "awaiting_receipts"
