"""The verdict: a pure function of a run's facts and the time. docs/verdicts.md has the table."""

from collections.abc import Iterable
from operator import attrgetter

import msgspec

from otelquorum.common.fingerprint import fingerprint
from otelquorum.quorum.acknowledgement import is_acknowledged
from otelquorum.quorum.context import NO_CONTEXT, RunContext, context_of
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.deadline import deadline_of, is_paused
from otelquorum.quorum.explanation import Judged, for_origin
from otelquorum.quorum.facts import ClaimStatus, Fact, Origin
from otelquorum.quorum.integrity import (
    deadline_precedes_freeze,
    explaining_loss,
    future_facts,
    is_at_fact_limit,
    is_only_broken_trace,
    is_replay,
    is_reused,
    undeclared_action,
    unknown_branches,
)
from otelquorum.quorum.manifest import Mode
from otelquorum.quorum.origins import environment_of, split_by_parent
from otelquorum.quorum.reasons import explain, row_of
from otelquorum.quorum.repair import was_repaired
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import (
    DEFAULT_TOLERANCES,
    OPEN_STATES,
    Assurance,
    BranchVerdict,
    Reason,
    State,
    Tolerances,
)

_OUT_OF_SCOPE, _STATUS = attrgetter("out_of_scope"), attrgetter("status")


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The result of judging a run. It is stored as JSON, so a new field needs a default."""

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
    cure: str = ""  # the end of the explanation: what would clear it
    mode: Mode = "alert"
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    origin: Origin | None = None  # the parent's
    out_of_scope: bool = False  # of the policy's entry for its workflow
    sampled: bool = False
    replayed: bool = False
    open_ended: bool = False  # nothing says that its last span has come
    scheduled: bool = False
    context: RunContext = NO_CONTEXT
    repaired: bool = False  # it is complete, after an earlier ending with work missing
    # These two are set if several parents share the run id.
    later_parent: str = ""  # names the parent that this verdict is of, unless it arrived first
    has_parent_in_scope: bool = False

    @property
    def gaps(self) -> list[BranchVerdict]:
        """The branches that keep the run from being complete. A run that never started has none:
        it says nothing of any one branch."""
        return [] if self.missed else [branch for branch in self.branches if branch.is_gap]

    @property
    def required_gaps(self) -> list[BranchVerdict]:
        """The gaps that metrics count, without the candidates for a quorum."""
        return [branch for branch in self.gaps if branch.required]

    @property
    def fingerprint(self) -> str:
        """Changes with anything that a person's action on the run relies on. The progress of a
        waiting run is left out, or a revision of a busy run would always be refused."""
        details = None if self.state in OPEN_STATES else (self.explanation, self.gaps)
        return fingerprint(self.state, self.reason, self.manifest_version, details)

    @property
    def missed(self) -> bool:
        """Whether the daemon made this run for a missed schedule, in which case it has no
        sender."""
        return self.reason == "never_started" or self.scheduled


def judge(facts: Iterable[Fact], now: int, tolerances: Tolerances = DEFAULT_TOLERANCES) -> Verdict:
    """Returns a run's verdict. Parents that share a run id are judged separately, and the worst
    wins."""
    parts = split_by_parent(list(facts))
    if len(parts) == 1:
        return _judge_parent(parts[0][1], now, tolerances)
    verdicts = [(_judge_parent(own, now, tolerances), origin) for origin, own in parts]
    worst, origin = max(verdicts, key=lambda pair: _severity(pair[0]))
    first, _ = min(parts, key=lambda part: _first_arrival(*part))
    origin = origin or Origin()
    return msgspec.structs.replace(
        worst,
        later_parent="" if origin == first else f"{origin.service} {origin.environment}",
        has_parent_in_scope=not all(each.out_of_scope for each, _ in verdicts),
        explanation=for_origin(worst.explanation, origin, len(parts)),
        trace_ids=sorted({trace_id for each, _ in verdicts for trace_id in each.trace_ids}),
        valid_until=min(filter(None, (each.valid_until for each, _ in verdicts)), default=None),
    )


def _first_arrival(origin: Origin | None, facts: list[Fact]) -> int:
    return min(fact.received_at for fact in facts if fact.origin == origin)


def _severity(verdict: Verdict) -> tuple[int, ...]:
    """Ranks verdicts. An open one outranks a bad one that pages nobody, as it may yet page. Among
    equals, production's comes first and then the latest, whose alarm is still to be raised."""
    is_open = verdict.state in OPEN_STATES
    pages = verdict.alarming and not verdict.acknowledged and verdict.claim != "error"
    return (
        pages,
        is_open,
        verdict.alarming,
        verdict.state != "complete",
        verdict.mode == "alert",
        not verdict.out_of_scope,
        environment_of(verdict.origin) == "production",
        verdict.frozen_at or 0,
    )


def _judge_parent(facts: list[Fact], now: int, tolerances: Tolerances) -> Verdict:
    run = RunFacts(facts)
    claim, manifest = run.claim, run.manifest
    coverage = Coverage(run, now, tolerances.clock_tolerance)
    branches, expiries = coverage.branches, coverage.expiries
    deadline = deadline_of(run, tolerances.max_pause)
    is_overdue = now > (deadline or now)
    reason = _uncertain_reason(run, branches, tolerances) or _reason(run, coverage, is_overdue)
    never_finalized = reason == "quorum_met" and not claim and is_overdue
    if run.losses and (row_of(reason).rests_on_absence or never_finalized):
        loss = None if is_paused(run) else explaining_loss(run, coverage.gaps)
        reason = loss.cause if loss else reason
    state: State = row_of(reason).state
    if state == "complete" and not claim:
        state = "ready_to_finalize"
    replayed = is_replay(run, deadline)
    if deadline is not None and now <= deadline:
        expiries.append(deadline)
    explanation, cure = explain(reason, Judged(run, coverage, tolerances))
    trace_ids = {fact.trace_id for fact in run.facts if fact.trace_id is not None}
    # By position: with this many keywords, Python would build a dict, a sixth of the whole cost.
    return Verdict(
        state,
        reason,
        explanation,
        run.workflow,
        claim.status if claim else None,
        claim.at if claim else None,
        claim.received_at if claim else None,
        coverage.assurance,
        run.version,
        run.frozen_at,
        deadline,
        manifest.optional_quorum if manifest else 0,
        branches,
        sorted(filter(None, trace_ids)),
        bool(trace_ids),  # from_spans
        min(expiries) if expiries and not claim else None,  # valid_until
        not replayed and _is_alarming(reason, run, coverage),
        is_acknowledged(run, state, reason, branches),
        cure,
        manifest.mode if manifest else "alert",
        manifest.labels if manifest else {},
        run.origin,
        bool(run.freezes) and all(map(_OUT_OF_SCOPE, run.freezes)),
        run.is_sampled,
        replayed,
        _is_open_ended(state, run, branches),
        run.missed is not None,  # scheduled
        context_of(run),
        state == "complete" and was_repaired(run, tolerances.clock_tolerance),
    )


def _uncertain_reason(
    run: RunFacts, branches: list[BranchVerdict], tolerances: Tolerances
) -> Reason | None:
    """Returns the first reason why the facts cannot be trusted, if there is one."""
    flaws = {bad.about for bad in run.bad} if run.bad else ()
    if "shed" in flaws:  # it may be why the others apply
        return "shed"
    if "manifest" in flaws or deadline_precedes_freeze(run):
        return "invalid_manifest"
    if run.conflicting_manifests:
        return "conflicting_manifests"
    if run.manifest is None:
        return "no_manifest"
    if is_reused(run, tolerances):
        return "run_id_reused"
    if future_facts(run, branches, tolerances):
        return "clock_untrusted"
    if unknown_branches(run):
        return "unknown_branch"
    if "conflict" in map(_STATUS, branches):
        return "conflicting_receipts"
    if "ancestry" in flaws:
        return "unknown_ancestry"
    if run.bad or undeclared_action(run):
        return "invalid_fact"
    if is_at_fact_limit(run):
        return "too_many_facts"
    return None


def _reason(run: RunFacts, coverage: Coverage, is_overdue: bool) -> Reason:
    claim = run.claim.status if run.claim else None
    gaps = set(map(_STATUS, coverage.owed))
    for shortfall in coverage.shortfalls:
        gaps.update(b.status for b in shortfall.candidates if b.status == "declined")

    if run.missed:
        return "never_started"
    if "failed" in gaps:
        return "required_failed"
    if "declined" in gaps and not coverage.is_order_broken:
        return "declined"
    if "stale" in gaps:
        return "stale"
    if "no_digest" in gaps:
        return "no_digest"
    if "not_verified" in gaps:
        return "not_verified"
    if claim == "error":
        return "parent_failed"
    if run.pauses and not is_overdue and is_paused(run):
        return "paused"
    if not gaps and not coverage.shortfalls:
        if run.claim and run.claim.stop_reason:
            return "stopped_early"
        if not claim and is_overdue and _parent_never_ended(run):
            return "deadline_expired"
        return "quorum_met"
    if claim and "missing" in gaps:
        return "missing_required"
    if claim and ("out_of_order" in gaps or "declined" in gaps):
        return "out_of_order"
    if claim and "late" in gaps:
        return "finished_after_claim"
    if claim:
        return "optional_quorum_not_met"
    if is_overdue:
        return "deadline_expired"
    return "awaiting_receipts"


def _is_open_ended(state: State, run: RunFacts, branches: list[BranchVerdict]) -> bool:
    """Whether more spans may follow with no sign: a stream may yet run a missing branch, and a
    fan-out with no total may yet have a failure."""
    if state != "complete":
        return bool(run.claim and run.claim.presumed)
    for branch in branches:
        if branch.items and not branch.items.declared:
            return True
    return False


def _parent_never_ended(run: RunFacts) -> bool:
    """Whether a policy's parent is still open. Its end is the claim, so nobody else will make
    one."""
    return any(freeze.derived for freeze in run.freezes) and not is_paused(run)


def _is_alarming(reason: Reason, run: RunFacts, coverage: Coverage) -> bool:
    if not row_of(reason).alerts:
        return False
    if reason == "no_manifest" and explaining_loss(run, []):
        return False
    if reason == "unknown_ancestry" and is_only_broken_trace(run, coverage.owed):
        return False
    if run.manifest and run.manifest.mode == "shadow":
        return False
    return coverage.is_order_broken or not (reason == "deadline_expired" and is_paused(run))
