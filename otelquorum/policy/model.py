"""A `workflows:` entry, as users write it."""

import hashlib
from collections import Counter
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from otelquorum.quorum.fields import Document, Duration, Name, Text
from otelquorum.quorum.manifest import Branch, Evidence, Manifest, validate_manifest

MAX_WORKFLOWS = 10_000


def as_text(value: object) -> str:
    """So that `7` equals `"7"`, and `true` equals `"true"`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar_as_text(value: object) -> object:
    return as_text(value) if isinstance(value, int | float) else value


_Word = Annotated[Name, BeforeValidator(_scalar_as_text)]


class Test(Document):
    """A span passes if all that is given holds. In each text, `*` stands for any text."""

    name: _Word | None = None
    span: _Word | None = None
    attributes: dict[Name, Annotated[Text, BeforeValidator(_scalar_as_text)]] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.name or self.span or self.attributes):
            raise ValueError("give a name, a span or attributes")
        return self

    @cached_property
    def label(self) -> str:
        """What is stored for a span that passes. Equal tests have one label, in any policy."""
        if self.name and not self.span and not self.attributes:
            return name_label(self.name)
        said = repr((self.name, self.span, sorted(self.attributes.items())))
        return "#" + hashlib.sha256(said.encode()).hexdigest()[:16]


def name_label(name: str) -> str:
    return f"={name}"


def _as_tests(given: Any) -> Any:
    """A bare text is either a span's name as we read it, or as its trace shows it."""
    tests: list[Any] = []
    for each in given if isinstance(given, list) else [given]:
        is_bare = isinstance(each, str | int | float)
        tests += [{"name": each}, {"span": each}] if is_bare else [each]
    return tests


_AnyOf = Annotated[list[Test], BeforeValidator(_as_tests), Field(min_length=1)]


class PolicyBranch(Branch):
    id: _Word
    evidence: Evidence = "span"
    match: _AnyOf | None = None

    @cached_property
    def tests(self) -> list[Test]:
        return self.match or [Test(name=self.id)]


def _as_branch(given: Any) -> Any:
    return {"id": given} if isinstance(given, str | int | float) else given


class Workflow(Document):
    name: _Word
    parent: _AnyOf | None = None
    timeout: Duration
    optional_quorum: Annotated[int, Field(strict=True, ge=0)] = 0
    branches: list[Annotated[PolicyBranch, BeforeValidator(_as_branch)]]

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        _ = self.manifest
        for test in self.parent_tests:
            if clash := self.branches_by_label.get(test.label):
                raise ValueError(f"the branch {clash[0]!r} matches the same spans as its parent")
        return self

    @cached_property
    def manifest(self) -> Manifest:
        owed = self.model_dump(include={"timeout", "optional_quorum"})
        branches = [branch.model_dump(exclude={"match"}) for branch in self.branches]
        return validate_manifest({"workflow": self.name, "branches": branches, **owed})

    @cached_property
    def parent_tests(self) -> list[Test]:
        return self.parent or [Test(name=self.name)]

    @cached_property
    def branches_by_label(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for branch in self.branches:
            for test in branch.tests:
                found.setdefault(test.label, []).append(branch.id)
        return found

    def branches_of(self, labels: tuple[str, ...]) -> set[str]:
        return {name for label in labels for name in self.branches_by_label.get(label, ())}


def _distinct(workflows: list[Workflow]) -> list[Workflow]:
    for name, count in Counter(workflow.name for workflow in workflows).most_common(1):
        if count > 1:
            raise ValueError(f"the name {name!r} is repeated")
    owners: dict[str, str] = {}
    for workflow in workflows:
        for test in workflow.parent_tests:
            if (owner := owners.setdefault(test.label, workflow.name)) != workflow.name:
                raise ValueError(f"{owner!r} and {workflow.name!r} have the same parent")
    return workflows


Workflows = Annotated[
    list[Workflow],
    BeforeValidator(lambda given: [] if given is None else given),
    Field(max_length=MAX_WORKFLOWS),
    AfterValidator(_distinct),
]


class Policy(Document):
    workflows: Workflows = Field(default_factory=list)

    @cached_property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def tests(self) -> dict[str, Test]:
        return {test.label: test for _, _, tests in self.entries() for test in tests}

    @cached_property
    def parents(self) -> dict[str, tuple[int, Workflow]]:
        return {
            test.label: (position, workflow)
            for position, workflow in enumerate(self.workflows)
            for test in workflow.parent_tests
        }

    def entries(self) -> list[tuple[Workflow, str | None, list[Test]]]:
        """Each parent, with no branch id, and each branch."""
        return [
            (workflow, branch_id, tests)
            for workflow in self.workflows
            for branch_id, tests in [
                (None, workflow.parent_tests),
                *((branch.id, branch.tests) for branch in workflow.branches),
            ]
        ]

    def workflow_of(self, labels: tuple[str, ...]) -> Workflow | None:
        """The first entry whose parent the span is."""
        found = [self.parents[label] for label in labels if label in self.parents]
        return min(found, key=lambda each: each[0])[1] if found else None
