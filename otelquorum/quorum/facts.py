"""The kinds of fact about a run. Those that a sender states are only ever added, never changed.

The field names and tags here are the stored format: a change needs a migration.
"""

import hashlib
from collections.abc import Hashable
from typing import Literal

import msgspec

from otelquorum.quorum.manifest import parse_manifest
from otelquorum.quorum.states import State

ClaimStatus = Literal["success", "error"]
ReceiptStatus = Literal["succeeded", "failed"]

# What a bad fact is about.
Flaw = Literal["manifest", "receipt", "claim", "ancestry", "shed"]

# How an agent stopped early, although it returned as usual.
StopReason = Literal["cut_off", "model_failed", "step_limit", "call_never_ran"]

Disposition = Literal["fixed", "accepted", "false_alarm"]

MAX_FACTS = 250_000
MAX_ITEMS = 100_000


class Origin(
    msgspec.Struct,
    frozen=True,
    order=True,
    array_like=True,
    omit_defaults=True,
    gc=False,
    cache_hash=True,
):
    """Who sent a fact: its resource's `service.name` and `deployment.environment.name`."""

    service: str = ""
    environment: str = ""


class _Fact(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    gc=False,
    tag_field="kind",
    tag=str.lower,
):
    at: int
    received_at: int
    trace_id: str | None = None  # None: it came through the API
    dated: bool = True  # False: it came with no time, and `at` is its arrival
    derived: bool = False  # by the policy, which retracts it if later spans say otherwise
    origin: Origin | None = None

    def content(self) -> tuple[Hashable, ...]:
        """Returns the fields that identify the fact, apart from its time and sender."""
        return ()

    def derived_fields(self) -> Hashable:
        """Returns the fields that a policy derived from other spans. Later spans may change them,
        so they are no part of `id`."""
        return None

    def identity(self) -> Hashable:
        """Returns a key that is equal for a fact and its duplicates."""
        derived_fields = self.derived_fields() if self.derived else None
        sender = self.trace_id or self.origin
        return (type(self), self.dated and self.at, sender, self.content(), derived_fields)

    @property
    def id(self) -> str:
        """The id by which a resolution discards the fact. It is the same by span and by API."""
        encoded = msgspec.json.encode((type(self).__name__, self.at, self.content()))
        return hashlib.sha256(encoded).hexdigest()[:16]


class Freeze(_Fact, kw_only=True, frozen=True):
    """The start of a run, which fixes its manifest."""

    manifest: str
    presumed: bool = False  # the parent's span never arrived, and orphaned spans stand for it
    out_of_scope: bool = False  # the policy has this workflow, but for other resources
    service_version: str = ""
    conversation_id: str | None = None
    resumes: bool = False  # it continues a run that has ended, and does not reuse that run's id

    def content(self) -> tuple[Hashable, ...]:
        return (parse_manifest(self.manifest).digest,)

    def derived_fields(self) -> Hashable:
        return self.presumed, self.resumes, self.conversation_id


class Receipt(_Fact, kw_only=True, frozen=True):
    """The outcome of one attempt at one branch."""

    branch_id: str
    status: ReceiptStatus
    started_at: int
    attempt: int = 1
    digest: str | None = None
    verified: bool = False
    verifier: str | None = None
    item: str | None = None
    error_type: str | None = None  # of a failure, such as an exception's class
    # Only a policy sets the rest.
    turn: str | None = None  # the model turn that requested it beside other calls
    checked: bool = False  # the policy's `check` judged it
    inconclusive: bool = False  # nothing shows that it failed, or that it succeeded
    result_visible: bool = True
    stop_reason: StopReason | None = None

    def derived_fields(self) -> Hashable:
        outcome = self.checked, self.inconclusive, self.result_visible
        return (self.turn, *outcome, self.stop_reason, self.error_type)

    def content(self) -> tuple[Hashable, ...]:
        return (
            self.branch_id,
            self.status,
            self.started_at if self.started_at != self.at else None,
            self.attempt,
            self.digest,
            self.verified,
            self.verifier,
            *([] if self.item is None else [self.item]),
        )


class Claim(_Fact, kw_only=True, frozen=True):
    """The parent's end, with the outcome that it claims."""

    status: ClaimStatus
    stop_reason: StopReason | None = None
    presumed: bool = False  # the parent returned a stream, and no span marks its end
    service_version: str = ""

    def content(self) -> tuple[Hashable, ...]:
        return (self.status,)

    def derived_fields(self) -> Hashable:
        return self.stop_reason


class Expansion(_Fact, kw_only=True, frozen=True):
    """Items that a fan-out owes, declared before they are dispatched."""

    branch_id: str
    items: tuple[str, ...]

    def content(self) -> tuple[Hashable, ...]:
        return (self.branch_id, self.items)


class ItemCount(_Fact, kw_only=True, frozen=True):
    """How many items a fan-out owes, by the attribute that the policy's `count` names."""

    branch_id: str
    count: int | None  # None: the parent lacks that attribute

    def content(self) -> tuple[Hashable, ...]:
        return (self.branch_id, self.count)


class Decline(_Fact, kw_only=True, frozen=True):
    """A person refused a branch that needs approval."""

    branch_id: str
    by: str

    def content(self) -> tuple[Hashable, ...]:
        return (self.branch_id, self.by)


class Sighting(_Fact, kw_only=True, frozen=True):
    """A hint of what became of a missing branch. It covers nothing, and changes only the
    explanation."""

    branch_id: str
    how: Literal["outside_parent", "other_trace", "other_environment", "requested", "no_messages"]
    where: str = ""  # the id of the span or of the other trace, or the other environment

    def content(self) -> tuple[Hashable, ...]:
        return (self.branch_id, self.how, self.where)


class DataLoss(_Fact, kw_only=True, frozen=True):
    """A known cause for which some of the run's facts may be absent."""

    cause: Literal["sampled", "restored", "shared_task"]
    branch_id: str | None = None  # None: any branch, and the parent
    whole_traces: bool = False  # whole traces are dropped, so this run lost nothing
    # These two are for "shared_task", a doubt that the SDK reports in place of a receipt.
    item: str | None = None
    withdrawn: bool = False  # the work was another run's after all

    def content(self) -> tuple[Hashable, ...]:
        doubt = (self.item, self.withdrawn) if self.cause == "shared_task" else ()
        return (self.cause, self.branch_id, self.whole_traces, *doubt)


class ModelUse(_Fact, kw_only=True, frozen=True):
    """The models that the run's spans called. It changes only the run's context."""

    models: tuple[str, ...]

    def content(self) -> tuple[Hashable, ...]:
        return self.models


class Missed(_Fact, kw_only=True, frozen=True):
    """No run of a scheduled workflow started between `since` and `at`."""

    since: int


class Pause(_Fact, kw_only=True, frozen=True):
    """The parent stopped to wait for a person. This is not a claim."""

    was_claim: bool = False  # the parent ended here, and a repair turn has since continued the run

    def derived_fields(self) -> Hashable:
        return self.was_claim


class Resume(_Fact, kw_only=True, frozen=True):
    """The parent went on after a pause."""


class BadFact(_Fact, kw_only=True, frozen=True):
    """Stands in for a span that could not be read, placed in its run, or stored. That span may have
    been a failure, so the run is uncertain."""

    about: Flaw
    problem: str
    branch_id: str | None = None
    workflow: str | None = None
    span_id: str = ""
    failed: bool = False  # the branch has only unplaced spans, and all of them failed

    def content(self) -> tuple[Hashable, ...]:
        return (self.about, self.problem, self.branch_id, self.workflow, self.span_id)


class Revision(_Fact, kw_only=True, frozen=True):
    """A new manifest. It overrules only what its approver could see, named in `overrules`."""

    version: int
    manifest: str
    reason: str
    approved_by: str
    overrules: tuple[str, ...] = ()  # digests of manifests, and ids of bad ones

    def content(self) -> tuple[Hashable, ...]:
        return (self.version, self.manifest, self.reason, self.approved_by, self.overrules)


class Resolution(_Fact, kw_only=True, frozen=True):
    """An operator's decision to discard the facts with these ids."""

    discard: tuple[str, ...]
    reason: str
    approved_by: str

    def content(self) -> tuple[Hashable, ...]:
        return (self.discard, self.reason, self.approved_by)


class Acknowledgement(_Fact, kw_only=True, frozen=True):
    """A person has dealt with the run in this state. It changes no verdict."""

    state: State
    disposition: Disposition
    reason: str
    by: str | None
    problems: tuple[tuple[str, str], ...] | None = None  # those it covers; None, from 0.1.0: any

    def content(self) -> tuple[Hashable, ...]:
        return (self.state, self.disposition, self.reason, self.by)


class Relapse(_Fact, kw_only=True, frozen=True):
    """The run went bad again after it had healed, so it needs a new acknowledgement."""

    ends: tuple[str, ...]  # ids of acknowledgements

    def content(self) -> tuple[Hashable, ...]:
        return self.ends


# What an agent can say of its run.
Stated = Freeze | Expansion | Receipt | Pause | Resume | Decline | DataLoss | Claim
Inferred = ItemCount | Sighting | DataLoss | ModelUse | Missed | BadFact
Fact = Stated | Inferred | Revision | Resolution | Acknowledgement | Relapse
