"""The manifest: the branches that a run owes."""

import hashlib
import math
import re
from collections import Counter
from decimal import Decimal
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from otelquorum.common.models import (
    TOO_DENSE,
    Duration,
    KeyProblem,
    Name,
    StrictModel,
    Time,
    Word,
    at_most,
    check_text,
    describe,
    is_too_dense,
    nearest,
    parse_json,
)

MAX_BRANCHES = 100_000
MAX_MENTIONS = 200_000

Authority = Literal["strict", "latest_attempt", "first_success"]
Evidence = Literal["receipt", "span"]


_SHARE = re.compile(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%\s*")
_LABEL_NAME = re.compile("[a-zA-Z][a-zA-Z0-9_]*")
_RESERVED_LABELS = (
    "workflow",
    "state",
    "branch",
    "status",
    "reason",
    "alarm",
    "job",
    "instance",
    "alertname",
)


def _as_names(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


def _at_least(given: object) -> int | str:
    if type(given) is int and given >= 1:
        return given
    if isinstance(given, str) and (share := _SHARE.fullmatch(given)) and 0 < float(share[1]) <= 100:
        return f"{Decimal(share[1]).normalize():f}%"
    raise ValueError("must be a whole number from 1, or a share such as 90%")


def _each(given: object) -> str | bool:
    if isinstance(given, str):
        return check_text(given)
    if isinstance(given, bool):
        return given
    raise ValueError("must be true, or the span attribute that names an item")


def _label_name(name: str) -> str:
    if not _LABEL_NAME.fullmatch(name) or name in _RESERVED_LABELS:
        raise ValueError(
            f"a label has letters, digits and _, and is none of {', '.join(_RESERVED_LABELS)}"
        )
    return name


# One name or a list, kept in order so that equal manifests are equal.
Names = Annotated[
    tuple[Word, ...],
    Field(fail_fast=True),
    BeforeValidator(_as_names, json_schema_input_type=str | list[str]),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
Labels = Annotated[dict[Annotated[Name, AfterValidator(_label_name)], Word], at_most(10)]
Mode = Literal["alert", "shadow"]


class Branch(StrictModel):
    """One piece of work that a run owes."""

    id: Name
    required: StrictBool = True  # by default false for a member of a group
    authority: Authority = "strict"
    max_age: Duration | None = None
    evidence: Evidence = "receipt"
    each: Annotated[Any, PlainValidator(_each, json_schema_input_type=str | bool)] = False
    at_least: Annotated[Any, PlainValidator(_at_least, json_schema_input_type=int | str)] = "100%"
    required_if: Names = ()
    before: Names = ()
    after: Names = ()
    approval: StrictBool = False

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.at_least != "100%" and not self.each:
            raise KeyProblem("at_least", "it counts items, so the branch needs `each`")
        if self.required_if and self.required and "required" in self.model_fields_set:
            raise KeyProblem("required_if", "a branch that is always required has no condition")
        return self

    @property
    def is_optional(self) -> bool:
        return not self.required and not self.required_if

    def items_needed(self, total: int) -> int:
        if isinstance(self.at_least, int):
            return self.at_least
        return math.ceil(total * Decimal(self.at_least[:-1]) / 100)


class Group(StrictModel):
    """A set of branches, of which `at_least` must be covered."""

    of: Names
    at_least: Annotated[int, Field(strict=True, ge=1)] = 1


class Manifest(StrictModel):
    """What a run owes. Give exactly one of `timeout` and `deadline`."""

    workflow: Name
    timeout: Duration | None = None
    deadline: Time | None = None
    optional_quorum: Annotated[int, Field(strict=True, ge=0, le=MAX_BRANCHES)] = 0
    groups: list[Group] = Field(default_factory=list, max_length=1000, fail_fast=True)
    branches: Annotated[list[Branch], Field(max_length=MAX_BRANCHES, fail_fast=True)]
    labels: Labels = Field(default_factory=dict)
    mode: Mode = "alert"

    @field_validator("branches")
    @classmethod
    def _members_are_optional(cls, branches: list[Branch], info: ValidationInfo) -> list[Branch]:
        members = {name for group in info.data.get("groups", ()) for name in group.of}
        return [
            branch.model_copy(update={"required": False})
            if branch.id in members and "required" not in branch.model_fields_set
            else branch
            for branch in branches
        ]

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        _check_satisfiable(self)
        return self

    @cached_property
    def can_grow(self) -> bool:
        """Whether what one branch owes can depend on the facts that arrive."""
        return any(b.each or b.required_if or b.before or b.after for b in self.branches)

    @cached_property
    def quorums(self) -> list[tuple[tuple[str, ...], int]]:
        """Each quorum's members, and how many of them it needs."""
        optional = tuple(branch.id for branch in self.branches if branch.is_optional)
        return [(optional, self.optional_quorum), *((g.of, g.at_least) for g in self.groups)]

    @cached_property
    def by_id(self) -> dict[str, Branch]:
        return {branch.id: branch for branch in self.branches}

    @cached_property
    def branch_ids(self) -> frozenset[str]:
        return frozenset(branch.id for branch in self.branches)

    @cached_property
    def text(self) -> str:
        """The JSON that is sent and stored."""
        return msgspec.json.encode(self._plain()).decode()

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for manifests that owe the same, whatever their spelling or
        order."""
        plain = self._plain()
        plain["branches"].sort(key=lambda branch: branch["id"])
        return hashlib.sha256(msgspec.json.encode(plain, order="sorted")).hexdigest()[:32]

    def _plain(self) -> dict[str, Any]:
        plain = self.model_dump(exclude_defaults=True)
        members = {name for group in self.groups for name in group.of}
        for branch in plain["branches"]:
            if branch["id"] in members:  # for these, true is not the default
                branch.setdefault("required", True)
        return plain

    def allows(self, branch_id: str, key: str) -> bool:
        """Whether it has that branch, with `each` or `approval` as `key` says."""
        return bool(getattr(self.by_id.get(branch_id), key, False))

    def deadline_from(self, frozen_at: int) -> int:
        return self.deadline or frozen_at + (self.timeout or 0)


def _check_satisfiable(manifest: Manifest) -> None:
    """Raises ValueError if no run could meet the manifest."""
    if (manifest.timeout is None) == (manifest.deadline is None):
        raise ValueError("give exactly one of timeout and deadline")
    if manifest.timeout == 0:
        raise ValueError("timeout must be more than 0")
    if not manifest.branches:
        raise ValueError("branches is empty, so nothing is owed")
    if len(manifest.branch_ids) < len(manifest.branches):
        [(repeated, _)] = Counter(branch.id for branch in manifest.branches).most_common(1)
        raise ValueError(f"the branch id {repeated!r} is repeated")
    optional = sum(branch.is_optional for branch in manifest.branches)
    if manifest.optional_quorum > optional:
        raise ValueError(
            f"optional_quorum is {manifest.optional_quorum}, "
            f"but only {optional} of the branches are optional"
        )
    if optional == len(manifest.branches) and not manifest.optional_quorum and not manifest.groups:
        raise ValueError("no branch is required and optional_quorum is 0, so nothing is owed")
    mentions = sum(len(b.before) + len(b.after) + len(b.required_if) for b in manifest.branches)
    if mentions + sum(len(group.of) for group in manifest.groups) > MAX_MENTIONS:
        keys = "before, after, required_if and groups"
        raise ValueError(f"{keys} hold over {MAX_MENTIONS:,} names in all")
    _check_conditions(manifest)
    _check_order(manifest, "before")
    _check_order(manifest, "after")
    _check_groups(manifest)


def _check_known(manifest: Manifest, path: str, names: tuple[str, ...]) -> None:
    for name in names:
        if name not in manifest.branch_ids:
            hint = nearest(name, manifest.branch_ids)
            raise KeyProblem(path, f"there is no branch {name!r}; the nearest is {hint!r}")


def _check_conditions(manifest: Manifest) -> None:
    for index, branch in enumerate(manifest.branches):
        if branch.required_if:
            _check_known(manifest, f"branches[{index}].required_if", branch.required_if)
            if branch.id in branch.required_if:
                raise KeyProblem(f"branches[{index}].required_if", "it names its own branch")


def _check_order(manifest: Manifest, key: str) -> None:
    named: dict[str, tuple[str, ...]] = {}
    for index, branch in enumerate(manifest.branches):
        if others := getattr(branch, key):
            _check_known(manifest, f"branches[{index}].{key}", others)
            named[branch.id] = others
    try:
        TopologicalSorter(named).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        index = [branch.id for branch in manifest.branches].index(cycle[0])
        shown = f" {key} ".join(map(repr, cycle[:6])) + " ..." * (len(cycle) > 6)
        raise KeyProblem(f"branches[{index}].{key}", f"it makes a cycle: {shown}") from None


def _check_groups(manifest: Manifest) -> None:
    for index, group in enumerate(manifest.groups):
        _check_known(manifest, f"groups[{index}].of", group.of)
        if group.at_least > len(group.of):
            problem = f"it is {group.at_least}, but the group has only {len(group.of)} branches"
            raise KeyProblem(f"groups[{index}].at_least", problem)


class InvalidManifest(ValueError):
    """A manifest is invalid. It has the workflow's name if readable, so that the alert finds its
    owner."""

    def __init__(self, problem: str, workflow: str | None = None) -> None:
        super().__init__(problem)
        self.workflow = workflow


def validate_manifest(given: Any) -> Manifest:
    try:
        return Manifest.model_validate(given)
    except ValidationError as error:
        problem = describe(error.errors(), quotes_values=False)
        raise InvalidManifest(problem, _workflow_in(given)) from None


def _workflow_in(given: Any) -> str | None:
    try:
        workflow = given["workflow"]
        return check_text(workflow) if isinstance(workflow, str) else None
    except (TypeError, KeyError, ValueError):
        return None


def _parse(text: str) -> Manifest:
    if is_too_dense(text.encode(errors="replace")):
        raise InvalidManifest(f"it has {TOO_DENSE}")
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
