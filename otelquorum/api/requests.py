"""Request bodies of the API. A fact with no timestamp gets the time of its first arrival."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from otelquorum.common.models import (
    Attempt,
    Item,
    Name,
    StrictModel,
    Text,
    Time,
    error_type_name,
    item_name,
)
from otelquorum.common.semconv import ENVIRONMENT_KEYS
from otelquorum.quorum.facts import (
    MAX_FACTS,
    MAX_ITEMS,
    Claim,
    ClaimStatus,
    Decline,
    Expansion,
    Freeze,
    Origin,
    Receipt,
    ReceiptStatus,
)
from otelquorum.quorum.manifest import Manifest


def _not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("must not be blank")
    return text


NonBlankText = Annotated[Text, AfterValidator(_not_blank)]


class Conditional(StrictModel):
    """An action that is refused if `if_match` is not the current `fingerprint` of its target."""

    if_match: Name | None = None


class FactBody(StrictModel):
    """The fields of every fact. `service`, `environment` and `version` say who sends it, as a
    span's resource would."""

    run_id: Name
    service: Name | None = None
    environment: Name | None = None
    version: Name | None = None

    @property
    def origin(self) -> Origin | None:
        is_given = self.service or self.environment
        return Origin(self.service or "", self.environment or "") if is_given else None

    @property
    def service_version(self) -> str:
        return item_name(self.version) if self.version else ""

    def resource_attribute(self, key: str) -> str | None:
        given = {"service.name": self.service, "service.version": self.version}
        return self.environment if key in ENVIRONMENT_KEYS else given.get(key)


class FreezeBody(FactBody):
    """A run's manifest: what the run owes."""

    manifest: Manifest
    frozen_at: Time | None = None
    conversation_id: Item | None = None

    def fact(self, now: int) -> Freeze:
        return Freeze(
            at=self.frozen_at or now,
            dated=self.frozen_at is not None,
            received_at=now,
            origin=self.origin,
            manifest=self.manifest.text,
            conversation_id=self.conversation_id,
            service_version=self.service_version,
        )


class ReceiptBody(FactBody):
    """The result of one attempt at a branch."""

    branch_id: Name
    status: ReceiptStatus
    attempt: Attempt = 1
    digest: Text | None = None
    verified: StrictBool = False
    verifier: Text | None = None
    item: Item | None = None
    error_type: Name | None = None
    started_at: Time | None = None
    observed_at: Time | None = None

    @model_validator(mode="after")
    def _starts_before_it_ends(self) -> Self:
        if self.started_at and self.observed_at and self.started_at > self.observed_at:
            raise ValueError("started_at is after observed_at")
        return self

    def fact(self, now: int) -> Receipt:
        # Work cannot be observed before it started, whichever clock is ahead.
        at = self.observed_at or max(now, (self.started_at or 0) + 1)
        return Receipt(
            at=at,
            dated=self.observed_at is not None,
            received_at=now,
            origin=self.origin,
            branch_id=self.branch_id,
            status=self.status,
            started_at=self.started_at or at,
            attempt=self.attempt,
            digest=self.digest,
            verified=self.verified,
            verifier=self.verifier,
            item=self.item,
            error_type=error_type_name(self.error_type) if self.status == "failed" else None,
        )


class MomentBody(FactBody):
    """A fact that has a single timestamp, such as a pause."""

    observed_at: Time | None = None

    def when(self, now: int) -> dict[str, Any]:
        at, dated = self.observed_at or now, self.observed_at is not None
        return {"at": at, "dated": dated, "received_at": now, "origin": self.origin}


class ClaimBody(MomentBody):
    """The parent's report that it has ended."""

    status: ClaimStatus

    def fact(self, now: int) -> Claim:
        return Claim(status=self.status, service_version=self.service_version, **self.when(now))


class ExpansionBody(MomentBody):
    """The items of a fan-out branch."""

    branch_id: Name
    items: Annotated[list[Item], Field(max_length=MAX_ITEMS, fail_fast=True)]

    def fact(self, now: int) -> Expansion:
        items = tuple(sorted(set(self.items)))
        return Expansion(branch_id=self.branch_id, items=items, **self.when(now))


class DeclineBody(MomentBody):
    """A person's refusal of a branch that needs approval."""

    branch_id: Name
    by: NonBlankText

    def fact(self, now: int) -> Decline:
        return Decline(branch_id=self.branch_id, by=self.by, **self.when(now))


class RevisionBody(Conditional):
    """A new version of a run's manifest."""

    run_id: Name
    manifest: Manifest
    reason: NonBlankText
    approved_by: NonBlankText


class ResolutionBody(Conditional):
    """The ids of facts to leave out of a run's verdict."""

    run_id: Name
    discard: Annotated[list[Name], Field(min_length=1, max_length=MAX_FACTS, fail_fast=True)]
    reason: NonBlankText
    approved_by: NonBlankText
