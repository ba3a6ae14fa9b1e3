"""The facts about a run. Those that a sender states form a set that only grows.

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

Flaw = Literal["manifest", "receipt", "claim", "ancestry", "shed"]

# How an agent stopped early, although it returned as usual.
StopReason = Literal["cut_off", "model_failed", "step_limit", "call_never_ran"]

Disposition = Literal["fixed", "accepted", "false_alarm"]

MAX_FACTS = 250_000
MAX_ITEMS = 100_000


class Origin(
    msgspec.Struct, frozen=True, order=True, array_like=True, omit_defaults=True, gc=False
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
    derived: bool = False  # by the policy, which takes it back if later spans say otherwise
    origin: Origin | None = None

    def content(self) -> tuple[Hashable, ...]:
        """What the fact says, apart from when."""
        return ()

    def reading(self) -> Hashable:
        """What a policy read from other spans. It may change, so it is no part of the id."""
        return None

    def identity(self) -> Hashable:
        """Equal for a fact and its repeat."""
        reading = self.reading() if self.derived else None
        sender = self.trace_id or self.origin
        return (type(self), self.dated and self.at, sender, self.content(), reading)

    @property
    def id(self) -> str:
        """The name by which a resolution discards it. It is the same however the fact travelled."""
        said = msgspec.json.encode((type(self).__name__, self.at, self.content()))
        return hashlib.sha256(said).hexdigest()[:16]


class Freeze(_Fact, kw_only=True, frozen=True):
    manifest: str
    presumed: bool = False  # the parent's span never arrived, and orphaned spans stand for it
    out_of_scope: bool = False  # the policy has this workflow, but for other resources

    def content(self) -> tuple[Hashable, ...]:
        return (parse_manifest(self.manifest).digest,)

    def reading(self) -> Hashable:
        return self.presumed


class Receipt(_Fact, kw_only=True, frozen=True):
    branch_id: str
    status: ReceiptStatus
    started_at: int
    attempt: int = 1
    digest: str | None = None
    verified: bool = False
    verifier: str | None = None
    item: str | None = None
    # Only a policy sets the rest.
    turn: str | None = None  # the model turn that requested it beside other calls
    checked: bool = False  # the policy's `check` judged it
    inconclusive: bool = False  # nothing shows that it failed, or that it succeeded
    result_visible: bool = True
    stop_reason: StopReason | None = None

    def reading(self) -> Hashable:
        return (self.turn, self.checked, self.inconclusive, self.result_visible, self.stop_reason)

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
    status: ClaimStatus
    stop_reason: StopReason | None = None
    presumed: bool = False  # it is a stream's, whose end no span marks

    def content(self) -> tuple[Hashable, ...]:
        return (self.status,)

    def reading(self) -> Hashable:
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
    """A sign of a missing branch that is no evidence. It changes only the explanation."""

    branch_id: str
    how: Literal["outside_parent", "other_trace", "other_environment", "requested", "no_messages"]
    where: str = ""  # the id of the span or of the other trace, or the other environment

    def content(self) -> tuple[Hashable, ...]:
        return (self.branch_id, self.how, self.where)


class DataLoss(_Fact, kw_only=True, frozen=True):
    """A known cause for which some of the run's facts may be absent."""

    cause: Literal["sampled", "restored"]
    branch_id: str | None = None  # None: any branch, and the parent
    whole_traces: bool = False  # other runs are lost, and this one lacks nothing for it

    def content(self) -> tuple[Hashable, ...]:
        return (self.cause, self.branch_id, self.whole_traces)


class Missed(_Fact, kw_only=True, frozen=True):
    """No run of a scheduled workflow started between `since` and `at`."""

    since: int


class Pause(_Fact, kw_only=True, frozen=True):
    """The parent stopped for a person. That is no claim."""


class Resume(_Fact, kw_only=True, frozen=True):
    """The parent went on after a pause."""


class BadFact(_Fact, kw_only=True, frozen=True):
    """What is left of a span that could not be read, placed in its run, or kept. It may hide
    a failure."""

    about: Flaw
    problem: str
    branch_id: str | None = None
    workflow: str | None = None
    span_id: str = ""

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

    def content(self) -> tuple[Hashable, ...]:
        return (self.state, self.disposition, self.reason, self.by)


# What an agent can say of its run.
Stated = Freeze | Expansion | Receipt | Pause | Resume | Decline | Claim
Inferred = ItemCount | Sighting | DataLoss | Missed | BadFact
Fact = Stated | Inferred | Revision | Resolution | Acknowledgement
