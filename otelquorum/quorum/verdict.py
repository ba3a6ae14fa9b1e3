"""The verdict: a pure function of a run's facts and the time. docs/verdicts.md has the table."""

from collections.abc import Iterable

import msgspec

from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.deadline import deadline_of, is_paused
from otelquorum.quorum.dossier import Dossier
from otelquorum.quorum.facts import ClaimStatus, Fact, Origin
from otelquorum.quorum.manifest import Mode
from otelquorum.quorum.origins import split_by_parent
from otelquorum.quorum.sentence import explain, for_origin
from otelquorum.quorum.states import (
    BAD_STATES,
    DEFAULT_TOLERANCES,
    OPEN_STATES,
    Assurance,
    BranchVerdict,
    Reason,
    State,
    Tolerances,
)
from otelquorum.quorum.trust import (
    explaining_loss,
    future_facts,
    is_born_overdue,
    is_full,
    is_only_broken_trace,
    is_replay,
    is_reused,
    overreach,
    unknown_branches,
)

# These rest on what was not heard, so a known loss of facts puts them in doubt.
_BY_ABSENCE = ("missing_required", "optional_quorum_not_met", "deadline_expired", "never_started")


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
    alarming: bool = False  # once settled, it should reach a person
    acknowledged: bool = False
    mode: Mode = "alert"
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    origin: Origin | None = None  # the parent's
    out_of_scope: bool = False  # of the policy's entry for its workflow
    sampled: bool = False
    replayed: bool = False
    open_ended: bool = False  # nothing says that its last span has come
    scheduled: bool = False

    @property
    def missed(self) -> bool:
        """It stands for a run that a schedule missed, so it has no sender."""
        return self.reason == "never_started" or self.scheduled


def judge(facts: Iterable[Fact], now: int, tolerances: Tolerances = DEFAULT_TOLERANCES) -> Verdict:
    """Parents that share a run id are judged apart, and the run gets the worst verdict."""
    parts = split_by_parent(list(facts))
    if len(parts) == 1:
        return _judge_parent(parts[0][1], now, tolerances)
    verdicts = [(_judge_parent(own, now, tolerances), origin) for origin, own in parts]
    worst, origin = max(verdicts, key=lambda pair: _severity(pair[0]))
    return msgspec.structs.replace(
        worst,
        explanation=for_origin(worst.explanation, origin or Origin(), len(parts)),
        trace_ids=sorted({trace_id for each, _ in verdicts for trace_id in each.trace_ids}),
        valid_until=min(filter(None, (each.valid_until for each, _ in verdicts)), default=None),
    )


def _severity(verdict: Verdict) -> tuple[bool, ...]:
    """Of bad verdicts that need no page, an open one comes first: it may yet need one."""
    is_open = verdict.state in OPEN_STATES
    pages = verdict.alarming and not verdict.acknowledged and verdict.claim != "error"
    return pages, is_open, verdict.alarming, verdict.state != "complete", verdict.mode == "alert"


def _judge_parent(facts: list[Fact], now: int, tolerances: Tolerances) -> Verdict:
    dossier = Dossier(facts)
    claim, manifest = dossier.claim, dossier.manifest
    coverage = Coverage(dossier, now, tolerances.clock_tolerance)
    branches, expiries = coverage.branches, coverage.expiries
    deadline = deadline_of(dossier, tolerances.max_pause)
    state: State = "uncertain"
    reason = _doubt(dossier, branches, tolerances)
    if reason is None:
        is_overdue = now > (deadline or now)
        state, reason = _decide(dossier, coverage, is_overdue)
        is_unheard = reason in _BY_ABSENCE or (state == "ready_to_finalize" and is_overdue)
        loss = explaining_loss(dossier, coverage.gaps) if is_unheard else None
        if loss and not is_paused(dossier):
            state, reason = "uncertain", loss.cause
    replayed = is_replay(dossier, deadline)
    if deadline is not None and now <= deadline:
        expiries.append(deadline)
    return Verdict(
        state=state,
        reason=reason,
        explanation=explain(state, reason, dossier, coverage, tolerances),
        workflow=dossier.workflow,
        claim=claim.status if claim else None,
        claimed_at=claim.at if claim else None,
        claim_received_at=claim.received_at if claim else None,
        assurance=coverage.assurance,
        manifest_version=dossier.version,
        frozen_at=dossier.frozen_at,
        deadline=deadline,
        optional_quorum=manifest.optional_quorum if manifest else 0,
        branches=branches,
        trace_ids=sorted({fact.trace_id for fact in dossier.facts if fact.trace_id}),
        from_spans=any(fact.trace_id is not None for fact in dossier.facts),
        valid_until=min(expiries) if expiries and not claim else None,
        alarming=not replayed and _is_alarming(state, reason, dossier, coverage),
        acknowledged=state in dossier.acknowledged,
        mode=manifest.mode if manifest else "alert",
        labels=manifest.labels if manifest else {},
        origin=dossier.origin,
        out_of_scope=bool(dossier.freezes) and all(f.out_of_scope for f in dossier.freezes),
        sampled=any(loss.cause == "sampled" for loss in dossier.losses),
        replayed=replayed,
        scheduled=dossier.missed is not None,
        open_ended=_is_open_ended(state, dossier, branches),
    )


def _doubt(
    dossier: Dossier, branches: list[BranchVerdict], tolerances: Tolerances
) -> Reason | None:
    """The first reason why the facts cannot be trusted."""
    if any(bad.about == "shed" for bad in dossier.bad):  # it may be why the others apply
        return "shed"
    if any(bad.about == "manifest" for bad in dossier.bad) or is_born_overdue(dossier):
        return "invalid_manifest"
    if dossier.rivals:
        return "conflicting_manifests"
    if dossier.manifest is None:
        return "no_manifest"
    if is_reused(dossier, tolerances):
        return "run_id_reused"
    if future_facts(dossier, branches, tolerances):
        return "clock_untrusted"
    if unknown_branches(dossier):
        return "unknown_branch"
    if any(branch.status == "conflict" for branch in branches):
        return "conflicting_receipts"
    if any(bad.about == "ancestry" for bad in dossier.bad):
        return "unknown_ancestry"
    if dossier.bad or overreach(dossier):
        return "invalid_fact"
    if is_full(dossier):
        return "too_many_facts"
    return None


def _decide(dossier: Dossier, coverage: Coverage, is_overdue: bool) -> tuple[State, Reason]:
    claim = dossier.claim.status if dossier.claim else None
    gaps = {b.status for b in coverage.owed}
    gaps.update(
        b.status for s in coverage.shortfalls for b in s.candidates if b.status == "declined"
    )

    if dossier.missed:
        return "incomplete", "never_started"
    if "failed" in gaps:
        return "incomplete", "required_failed"
    if "declined" in gaps and not coverage.is_breached:
        return "incomplete", "declined"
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
    if not gaps and not coverage.shortfalls:
        if dossier.claim and dossier.claim.stop_reason:
            return "incomplete", "stopped_early"
        if not claim and is_overdue and _parent_never_ended(dossier):
            return "incomplete", "deadline_expired"
        return "complete" if claim else "ready_to_finalize", "quorum_met"
    if claim and "missing" in gaps:
        return "false_complete", "missing_required"
    if claim and ("out_of_order" in gaps or "declined" in gaps):
        return "false_complete", "out_of_order"
    if claim and "late" in gaps:
        return "false_complete", "finished_after_claim"
    if claim:
        return "false_complete", "optional_quorum_not_met"
    if is_overdue:
        return "incomplete", "deadline_expired"
    return "waiting", "awaiting_receipts"


def _is_open_ended(state: State, dossier: Dossier, branches: list[BranchVerdict]) -> bool:
    """A stream may yet run what it lacks, and a fan-out with no total may yet have a failure."""
    if state != "complete":
        return bool(dossier.claim and dossier.claim.presumed)
    return any(branch.items and not branch.items.declared for branch in branches)


def _parent_never_ended(dossier: Dossier) -> bool:
    """Under a policy the parent's end is its claim, so nobody is left to finalize the run."""
    return any(freeze.derived for freeze in dossier.freezes) and not is_paused(dossier)


def _is_alarming(state: State, reason: Reason, dossier: Dossier, coverage: Coverage) -> bool:
    if state not in BAD_STATES or reason in ("declined", "sampled", "restored"):
        return False
    if reason == "no_manifest" and explaining_loss(dossier, []):
        return False
    if reason == "unknown_ancestry" and is_only_broken_trace(dossier, coverage.owed):
        return False
    if dossier.manifest and dossier.manifest.mode == "shadow":
        return False
    return coverage.is_breached or not (reason == "deadline_expired" and is_paused(dossier))
