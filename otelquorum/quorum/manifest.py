"""The manifest: the branches that a run owes."""

import hashlib
from collections import Counter
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import Field, StrictBool, ValidationError, model_validator

from otelquorum.quorum.fields import (
    Document,
    Duration,
    Name,
    Time,
    check_text,
    describe,
    parse_json,
)

MAX_BRANCHES = 100_000

Authority = Literal["strict", "latest_attempt", "first_success"]
Evidence = Literal["receipt", "span"]


class Branch(Document):
    """One piece of work that a run owes."""

    id: Name
    required: StrictBool = True
    authority: Authority = "strict"
    max_age: Duration | None = None
    evidence: Evidence = "receipt"


class Manifest(Document):
    """What a run owes. Give exactly one of `timeout` and `deadline`."""

    workflow: Name
    timeout: Duration | None = None
    deadline: Time | None = None
    optional_quorum: Annotated[int, Field(strict=True, ge=0, le=MAX_BRANCHES)] = 0
    branches: Annotated[list[Branch], Field(max_length=MAX_BRANCHES, fail_fast=True)]

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.timeout is None) == (self.deadline is None):
            raise ValueError("give exactly one of timeout and deadline")
        if self.timeout == 0:
            raise ValueError("timeout must be more than 0")
        if not self.branches:
            raise ValueError("branches is empty, so nothing is owed")
        if len(self.branch_ids) < len(self.branches):
            [(repeated, _)] = Counter(branch.id for branch in self.branches).most_common(1)
            raise ValueError(f"the branch id {repeated!r} is repeated")
        optional = sum(not branch.required for branch in self.branches)
        if self.optional_quorum > optional:
            raise ValueError(
                f"optional_quorum is {self.optional_quorum}, "
                f"but only {optional} of the branches are optional"
            )
        if optional == len(self.branches) and self.optional_quorum == 0:
            raise ValueError("no branch is required and optional_quorum is 0, so nothing is owed")
        return self

    @cached_property
    def branch_ids(self) -> frozenset[str]:
        return frozenset(branch.id for branch in self.branches)

    @cached_property
    def text(self) -> str:
        """The JSON that is sent and stored."""
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def digest(self) -> str:
        """Equal for manifests that owe the same, whatever their spelling or branch order."""
        plain = self.model_dump(exclude_defaults=True)
        plain["branches"].sort(key=lambda branch: branch["id"])
        return hashlib.sha256(msgspec.json.encode(plain, order="sorted")).hexdigest()[:32]

    def deadline_from(self, frozen_at: int) -> int:
        return self.deadline or frozen_at + (self.timeout or 0)


class InvalidManifest(ValueError):
    """Carries the workflow's name where it was readable, so that the alert finds its owner."""

    def __init__(self, problem: str, workflow: str | None = None) -> None:
        super().__init__(problem)
        self.workflow = workflow


def validate_manifest(given: Any) -> Manifest:
    try:
        return Manifest.model_validate(given)
    except ValidationError as error:
        raise InvalidManifest(describe(error.errors()), _workflow_in(given)) from None


def _workflow_in(given: Any) -> str | None:
    try:
        workflow = given["workflow"]
        return check_text(workflow) if isinstance(workflow, str) else None
    except (TypeError, KeyError, ValueError):
        return None


def _parse(text: str) -> Manifest:
    try:
        given = parse_json(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise InvalidManifest(
            f"it is not valid JSON ({error}), perhaps cut by an attribute length limit"
        ) from None
    return validate_manifest(given)


# A workflow sends the same text with every run. The longer the text, the fewer are kept.
_parse_short, _parse_medium, _parse_long = (lru_cache(count)(_parse) for count in (4096, 32, 2))


def parse_manifest(text: str) -> Manifest:
    if len(text) <= 1000:
        return _parse_short(text)
    return _parse_medium(text) if len(text) <= 100_000 else _parse_long(text)
