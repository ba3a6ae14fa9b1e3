"""Response bodies of the API. The types define the OpenAPI schema; the functions build them."""

from typing import Annotated, Any, NotRequired, cast

import msgspec
from pydantic import Field
from typing_extensions import TypedDict

from otelquorum.common.models import item_name
from otelquorum.common.times import format_time
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.quorum.facts import (
    Acknowledgement,
    BadFact,
    ClaimStatus,
    Decline,
    Disposition,
    Expansion,
    Flaw,
    Freeze,
    Origin,
    Pause,
    Receipt,
    ReceiptStatus,
    Resolution,
    Resume,
    Revision,
    StopReason,
)
from otelquorum.quorum.manifest import Mode
from otelquorum.quorum.states import Assurance, BranchStatus, Reason, State
from otelquorum.runs.queries import RunRecord
from otelquorum.store.rows import RunRow

Timestamp = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


_ITEMS_IN_A_LIST = 20


class OriginView(TypedDict):
    """The service and environment that sent a fact."""

    service: str
    environment: str


class ItemView(TypedDict):
    """One item of a fan-out."""

    id: str | None
    status: BranchStatus


class ItemsView(TypedDict):
    """Coverage of a fan-out's items. In a list of runs, `uncovered` has only the first 20."""

    total: int
    covered: int
    needed: int
    some_unnamed: bool
    uncovered: list[ItemView]
    declared: bool | None  # false: `total` is what was seen, and there may be more


class BranchView(TypedDict):
    """One branch of the manifest, and its status."""

    id: str
    required: bool
    status: BranchStatus
    items: NotRequired[ItemsView]
    result_visible: NotRequired[bool]  # only where it is false


class GapView(TypedDict):
    """A branch that keeps the run from being complete."""

    id: str
    status: BranchStatus
    required: bool  # false: it is one of the candidates for a quorum that is not met


class ContextView(TypedDict):
    """The parent's service, environment and version, and the models that the run called."""

    service: str | None
    environment: str | None
    version: str | None
    models: list[str]
    conversation_id: NotRequired[str]  # only where it was kept by choice


class RunSummary(TypedDict):
    """A run as lists show it: its verdict, without its facts."""

    run_id: str
    workflow: str | None
    state: State
    reason: Reason
    explanation: str
    cure: str | None  # the end of the explanation: what would clear it
    fingerprint: str  # for an action's `if_match`
    claim: ClaimStatus | None
    settled: bool
    alarming: bool
    acknowledged: bool
    mode: Mode
    labels: dict[str, str]
    assurance: Assurance
    sampled: bool
    replayed: bool
    manifest_version: int | None
    optional_quorum: int
    created_at: Timestamp
    frozen_at: Timestamp | None
    deadline: Timestamp | None
    claimed_at: Timestamp | None
    trace_ids: list[str]
    branches: list[BranchView]
    gaps: list[GapView]
    context: ContextView
    error_types: list[str]  # of its failed receipts
    repaired: bool


class ReceiptView(TypedDict):
    """One attempt at a branch."""

    id: str
    branch_id: str
    item: str | None
    status: ReceiptStatus
    attempt: int
    digest: str | None
    verified: bool
    verifier: str | None
    started_at: Timestamp
    observed_at: Timestamp
    received_at: Timestamp
    trace_id: str | None
    origin: OriginView | None
    stop_reason: StopReason | None
    error_type: str | None
    discarded: bool


class BadFactView(TypedDict):
    """A fact that was invalid, and why."""

    id: str
    about: Flaw
    problem: str
    branch_id: str | None
    received_at: Timestamp
    trace_id: str | None
    discarded: bool


class ManifestView(TypedDict):
    """One version of the manifest: the freeze (version 1) or a revision."""

    version: int
    at: Timestamp
    manifest: dict[str, Any]
    reason: str | None
    approved_by: str | None
    overrules: list[str]
    trace_id: str | None
    origin: OriginView | None


class ResolutionView(TypedDict):
    """A person's decision to discard facts."""

    at: Timestamp
    discard: list[str]
    reason: str
    approved_by: str


class ChangeView(TypedDict):
    """One change of a run's verdict."""

    at: Timestamp
    state: State
    reason: Reason
    explanation: str


class EventView(TypedDict):
    """An expansion, pause, resume or decline. A resolution can discard a decline by its id."""

    kind: str
    id: str
    at: Timestamp
    branch_id: NotRequired[str]
    items: NotRequired[list[str]]
    by: NotRequired[str]
    origin: OriginView | None
    discarded: bool


class AcknowledgementView(TypedDict):
    """A person's decision to close a bad run."""

    at: Timestamp
    state: State
    disposition: Disposition
    reason: str
    by: str | None


class HypothesisView(TypedDict):
    """A possible root cause, from the service graph."""

    node: str
    kind: str
    score: float
    onset: Timestamp
    ended_at: Timestamp | None  # if the fault has healed
    incident_id: str | None  # null for a change that is not, or not yet, an incident
    explains: list[str]
    symptoms: dict[str, str]  # the fault kind of each explained node that has an anomaly
    evidence: list[str]
    branches: NotRequired[list[str]]  # in a run: the uncovered branches that depend on it


class Run(RunSummary):
    """A run with its facts and history."""

    hypotheses: list[HypothesisView]  # only a GET of a run that ended badly fills it
    events: list[EventView]
    acknowledgements: list[AcknowledgementView]
    receipts: list[ReceiptView]
    bad_facts: list[BadFactView]
    manifests: list[ManifestView]
    resolutions: list[ResolutionView]
    history: list[ChangeView]


class RunPage(TypedDict):
    """One page of a list of runs."""

    runs: list[RunSummary]
    here: str | None  # a cursor for this page, which newer runs do not shift
    next: str | None


def summary(row: RunRow, max_items: int | None = _ITEMS_IN_A_LIST) -> RunSummary:
    verdict = row.verdict
    branches = msgspec.to_builtins(verdict.branches)
    for branch in branches:
        branch.pop("in_unmet_quorum", None)
        if "items" in branch:
            branch["items"]["uncovered"] = branch["items"]["uncovered"][:max_items]
    return {
        "run_id": row.run_id,
        "workflow": verdict.workflow,
        "state": verdict.state,
        "reason": verdict.reason,
        "explanation": verdict.explanation,
        "cure": verdict.cure or None,
        "fingerprint": verdict.fingerprint,
        "claim": verdict.claim,
        "settled": row.settled,
        "alarming": verdict.alarming,
        "acknowledged": verdict.acknowledged,
        "mode": verdict.mode,
        "labels": verdict.labels,
        "assurance": verdict.assurance,
        "sampled": verdict.sampled,
        "replayed": verdict.replayed,
        "manifest_version": verdict.manifest_version,
        "optional_quorum": verdict.optional_quorum,
        "created_at": format_time(row.created_at),
        "frozen_at": optional_time(verdict.frozen_at),
        "deadline": optional_time(verdict.deadline),
        "claimed_at": optional_time(verdict.claimed_at),
        "trace_ids": verdict.trace_ids,
        "branches": branches,
        "context": cast("ContextView", verdict.context.view()),
        "error_types": list(verdict.context.error_types),
        "repaired": verdict.repaired,
        "gaps": [{"id": g.id, "status": g.status, "required": g.required} for g in verdict.gaps],
    }


def detail(record: RunRecord) -> Run:
    facts = sorted(record.facts, key=lambda fact: fact.at)
    resolutions = [fact for fact in facts if isinstance(fact, Resolution)]
    discarded = {name for resolution in resolutions for name in resolution.discard}
    # One receipt may have come both in a span and through the API.
    receipts = {fact.id: fact for fact in facts if isinstance(fact, Receipt)}
    freezes = {(f.content(), f.origin): f for f in reversed(facts) if isinstance(f, Freeze)}
    manifests: list[Freeze | Revision]
    manifests = [*freezes.values(), *(fact for fact in facts if isinstance(fact, Revision))]
    return {
        **summary(record.row, max_items=None),
        "hypotheses": [],
        "events": [
            _event(fact, fact.id in discarded)
            for fact in facts
            if isinstance(fact, Expansion | Pause | Resume | Decline)
        ],
        "acknowledgements": [
            {
                "at": format_time(fact.at),
                "state": fact.state,
                "disposition": fact.disposition,
                "reason": fact.reason,
                "by": fact.by,
            }
            for fact in facts
            if isinstance(fact, Acknowledgement)
        ],
        "receipts": [_receipt(name, fact, name in discarded) for name, fact in receipts.items()],
        "bad_facts": [_bad_fact(f, f.id in discarded) for f in facts if isinstance(f, BadFact)],
        "manifests": sorted(map(_manifest, manifests), key=lambda m: (m["version"], m["at"])),
        "resolutions": [
            {
                "at": format_time(resolution.at),
                "discard": list(resolution.discard),
                "reason": resolution.reason,
                "approved_by": resolution.approved_by,
            }
            for resolution in resolutions
        ],
        "history": [
            {
                "at": format_time(change.at),
                "state": change.state,
                "reason": change.reason,
                "explanation": change.explanation,
            }
            for change in record.history
        ],
    }


def hypothesis(found: Hypothesis) -> HypothesisView:
    return {
        "node": found.node,
        "kind": found.kind,
        "score": found.score,
        "onset": format_time(found.onset),
        "ended_at": optional_time(found.ended_at),
        "incident_id": found.incident_id,
        "explains": found.explains,
        "symptoms": found.symptoms,
        "evidence": found.evidence,
    }


def by_branch(suspects: dict[str, list[Hypothesis]]) -> list[HypothesisView]:
    views: dict[str, HypothesisView] = {}
    for branch, hypotheses in suspects.items():
        for each in hypotheses:
            views.setdefault(each.node, hypothesis(each)).setdefault("branches", []).append(branch)
    return sorted(views.values(), key=lambda view: -view["score"])


def _receipt(name: str, receipt: Receipt, discarded: bool) -> ReceiptView:
    return {
        "id": name,
        "branch_id": receipt.branch_id,
        "item": receipt.item and item_name(receipt.item),
        "status": receipt.status,
        "attempt": receipt.attempt,
        "digest": receipt.digest,
        "verified": receipt.verified,
        "verifier": receipt.verifier,
        "started_at": format_time(receipt.started_at),
        "observed_at": format_time(receipt.at),
        "received_at": format_time(receipt.received_at),
        "trace_id": receipt.trace_id or None,
        "origin": _origin(receipt.origin),
        "stop_reason": receipt.stop_reason,
        "error_type": receipt.error_type,
        "discarded": discarded,
    }


def _event(fact: Expansion | Pause | Resume | Decline, discarded: bool) -> EventView:
    kind, at = type(fact).__name__.lower(), format_time(fact.at)
    event: EventView = {
        "kind": kind,
        "id": fact.id,
        "at": at,
        "origin": _origin(fact.origin),
        "discarded": discarded,
    }
    if isinstance(fact, Expansion):
        event["branch_id"], event["items"] = fact.branch_id, list(map(item_name, fact.items))
    elif isinstance(fact, Decline):
        event["branch_id"], event["by"] = fact.branch_id, fact.by
    return event


def _bad_fact(bad: BadFact, discarded: bool) -> BadFactView:
    return {
        "id": bad.id,
        "about": bad.about,
        "problem": bad.problem,
        "branch_id": bad.branch_id,
        "received_at": format_time(bad.received_at),
        "trace_id": bad.trace_id or None,
        "discarded": discarded,
    }


def _manifest(fact: Freeze | Revision) -> ManifestView:
    revision = fact if isinstance(fact, Revision) else None
    return {
        "version": revision.version if revision else 1,
        "at": format_time(fact.at),
        "manifest": msgspec.json.decode(fact.manifest),
        "reason": revision.reason if revision else None,
        "approved_by": revision.approved_by if revision else None,
        "overrules": list(revision.overrules) if revision else [],
        "trace_id": fact.trace_id or None,
        "origin": _origin(fact.origin),
    }


def _origin(origin: Origin | None) -> OriginView | None:
    return {"service": origin.service, "environment": origin.environment} if origin else None


def optional_time(time: int | None) -> str | None:
    return None if time is None else format_time(time)
