"""The policy's schema: the `workflows:` entries that users write, and lookups built from them."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from otelquorum.common.models import (
    Duration,
    KeyProblem,
    Name,
    StrictModel,
    Text,
    Word,
    at_most,
    scalar_as_text,
)
from otelquorum.common.times import LATEST, SECOND
from otelquorum.policy.core.check import Check, compile_check
from otelquorum.policy.core.observation import Observation
from otelquorum.quorum.facts import Freeze
from otelquorum.quorum.manifest import (
    Branch,
    Evidence,
    Group,
    InvalidManifest,
    Labels,
    Manifest,
    Mode,
    parse_manifest,
    validate_manifest,
)

MAX_WORKFLOWS = 10_000


_Patterns = dict[Name, Annotated[Text, BeforeValidator(scalar_as_text)]]


@lru_cache(4096)
def _glob(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: names hold brackets and question marks as they are.
    return re.compile(translate(re.sub(r"([?\[])", r"[\1]", pattern)))


def glob_matches(pattern: str | None, text: str | None) -> bool:
    if pattern is None:
        return True
    if text is None or "*" not in pattern:
        return text == pattern
    return bool(_glob(pattern).match(text))


class MatchRule(StrictModel):
    """Selects spans. A span matches if every given condition holds; `*` stands for any text."""

    name: Word | None = None
    span: Word | None = None
    attributes: _Patterns = Field(default_factory=dict)
    resource: _Patterns = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.name or self.span or self.attributes):
            raise ValueError("give a name, a span or attributes")
        return self

    @cached_property
    def rule_id(self) -> str:
        """The id stored on a matching span. Equal rules have the same id in every policy
        version."""
        if self.name and not (self.span or self.attributes or self.resource):
            return name_rule_id(self.name)
        conditions = repr(
            (self.name, self.span, *(sorted(p.items()) for p in (self.attributes, self.resource)))
        )
        return "#" + hashlib.sha256(conditions.encode()).hexdigest()[:16]


def name_rule_id(name: str) -> str:
    return f"={name}"


def _as_rules(given: Any) -> Any:
    """Expands the shorthand: a bare string matches either a call's name or a raw span name."""
    rules: list[Any] = []
    for each in given if isinstance(given, list) else [given]:
        is_bare = isinstance(each, str | int | float)
        rules += [{"name": each}, {"span": each}] if is_bare else [each]
    return rules


_AnyOf = Annotated[list[MatchRule], BeforeValidator(_as_rules), Field(min_length=1)]


def _compiles(expression: str) -> str:
    compile_check(expression)
    return expression


class PolicyBranch(Branch):
    """A manifest branch, plus how to recognise its spans and check its result."""

    id: Word
    evidence: Evidence = "span"
    match: _AnyOf | None = None
    count: Name | None = None  # the parent's attribute with the number of items
    check: Annotated[Text, BeforeValidator(scalar_as_text), AfterValidator(_compiles)] | None = None

    @cached_property
    def compiled_check(self) -> Check | None:
        return compile_check(self.check) if self.check else None

    @cached_property
    def rules(self) -> list[MatchRule]:
        return self.match or [MatchRule(name=self.id)]


def _at_least_one_second(duration: int) -> int:
    if duration < SECOND:
        raise ValueError("must be at least 1s")
    return duration


def _as_branch(given: Any) -> Any:
    return {"id": given} if isinstance(given, str | int | float) else given


class Expectation(StrictModel):
    """A workflow's `expect`: how often a run must start."""

    every: Annotated[Duration, AfterValidator(_at_least_one_second)]
    grace: Duration = 0


class Workflow(StrictModel):
    """One `workflows:` entry: how to recognise a run's parent span, and what the run owes."""

    name: Word
    parent: _AnyOf | None = None
    timeout: Duration
    optional_quorum: Annotated[int, Field(strict=True, ge=0)] = 0
    branches: list[Annotated[PolicyBranch, BeforeValidator(_as_branch)]]
    groups: list[Group] = Field(default_factory=list)
    expect: Expectation | None = None
    resource: _Patterns = Field(default_factory=dict)
    labels: Labels = Field(default_factory=dict)
    mode: Mode = "alert"
    streams: StrictBool = False
    keep_conversation_id: StrictBool = False

    @model_validator(mode="after")
    def _validate(self) -> Self:
        _ = self.manifest
        for index, branch in enumerate(self.branches):
            if branch.each is True:
                raise KeyProblem(f"branches[{index}].each", "name the span attribute of an item")
            if branch.count and not branch.each:
                problem = "it counts items, so the branch needs `each`"
                raise KeyProblem(f"branches[{index}].count", problem)
        for rule in self.parent or [MatchRule(name=self.name)]:
            if clash := self.branches_by_rule_id.get(rule.rule_id):
                raise ValueError(f"the branch {clash[0]!r} matches the same spans as its parent")
        return self

    @cached_property
    def manifest(self) -> Manifest:
        settings = self.model_dump(
            include={"timeout", "optional_quorum", "groups", "labels", "mode"}
        )
        branches = [
            branch.model_dump(exclude={"match", "check", "count"}, exclude_unset=True)
            | {"evidence": "receipt" if branch.check else branch.evidence}
            for branch in self.branches
        ]
        try:
            return validate_manifest({"workflow": self.name, "branches": branches, **settings})
        except InvalidManifest as error:
            path, _, problem = str(error).partition(": ")
            if path.startswith(("branches[", "groups[")):
                raise KeyProblem(path, problem) from None
            raise

    @cached_property
    def parent_rules(self) -> list[MatchRule]:
        """The rules for the parent span, limited to the workflow's `resource`. Branch rules are not
        limited, because branches may run in other services."""
        return self._scoped(self.parent or [MatchRule(name=self.name)])

    @cached_property
    def orphan_rules(self) -> list[MatchRule]:
        """The branch rules, limited to the workflow's `resource`. Only spans that match these can
        imply a run whose parent span never arrived."""
        rules = [rule for branch in self.branches for rule in branch.rules]
        return self._scoped(rules) if self.resource else rules

    def _scoped(self, rules: list[MatchRule]) -> list[MatchRule]:
        return [
            MatchRule.model_validate(
                rule.model_dump() | {"resource": self.resource | rule.resource}
            )
            for rule in rules
        ]

    @cached_property
    def by_id(self) -> dict[str, PolicyBranch]:
        return {branch.id: branch for branch in self.branches}

    @cached_property
    def branches_by_rule_id(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for branch in self.branches:
            for rule in branch.rules:
                found.setdefault(rule.rule_id, []).append(branch.id)
        return found

    def branches_of(self, rule_ids: Iterable[str]) -> set[str]:
        found: set[str] = set()
        branches = self.branches_by_rule_id
        for rule_id in rule_ids:
            found.update(branches.get(rule_id, ()))
        return found


def _validate_distinct(workflows: list[Workflow]) -> list[Workflow]:
    first: dict[str, Workflow] = {}
    scopes = set()
    for workflow in workflows:
        namesake = first.setdefault(workflow.name, workflow)
        if (scope := (workflow.name, *sorted(workflow.resource.items()))) in scopes:
            raise ValueError(f"the name {workflow.name!r} is repeated")
        if namesake is not workflow and (
            namesake.labels != workflow.labels or namesake.expect or workflow.expect
        ):
            raise ValueError(
                f"entries named {workflow.name!r} share their metrics, so they cannot differ in "
                "labels or have `expect`: name them apart, with the same `parent`"
            )
        scopes.add(scope)
    owners: dict[str, str] = {}
    for workflow in workflows:
        for rule in workflow.parent_rules:
            if (owner := owners.setdefault(rule.rule_id, workflow.name)) != workflow.name:
                raise ValueError(f"{owner!r} and {workflow.name!r} have the same parent")
    return workflows


Workflows = Annotated[
    list[Workflow],
    BeforeValidator(lambda given: [] if given is None else given),
    at_most(MAX_WORKFLOWS),
    AfterValidator(_validate_distinct),
]


class Policy(StrictModel):
    """One version of the whole `workflows:` setting."""

    workflows: Workflows = Field(default_factory=list)

    @cached_property
    def text(self) -> str:
        return self.model_dump_json(exclude_unset=True) if self.workflows else "{}"

    @cached_property
    def rules(self) -> dict[str, MatchRule]:
        named = [rules for _, _, rules in self.entries()]
        orphaned = [workflow.orphan_rules for workflow in self.workflows]
        return {rule.rule_id: rule for rules in named + orphaned for rule in rules}

    @cached_property
    def parents(self) -> dict[str, tuple[int, Workflow]]:
        return {
            rule.rule_id: (position, workflow)
            for position, workflow in enumerate(self.workflows)
            for rule in workflow.parent_rules
        }

    @cached_property
    def owners(self) -> dict[str, list[Workflow]]:
        """For each rule id, the workflows that an orphaned span matching it could belong to."""
        owners: dict[str, list[Workflow]] = {}
        for workflow in self.workflows:
            for rule_id in {rule.rule_id for rule in workflow.orphan_rules}:
                owners.setdefault(rule_id, []).append(workflow)
        return owners

    @cached_property
    def shortest_timeouts(self) -> dict[str, int]:
        """For each rule id, the shortest timeout of any workflow that uses the rule."""
        parents = {rule_id: workflow.timeout for rule_id, (_, workflow) in self.parents.items()}
        return parents | {
            rule_id: min(
                parents.get(rule_id, LATEST), *(workflow.timeout for workflow in workflows)
            )
            for rule_id, workflows in self.owners.items()
        }

    def timeout_of_orphan(self, span: Observation) -> int | None:
        """How long to wait for this span's parent before presuming that it was killed."""
        timeouts = self.shortest_timeouts
        rule_ids = (*span.branch_rule_ids(), *(span.caller or ())) if span.service else ()
        return min((timeouts[rule_id] for rule_id in rule_ids if rule_id in timeouts), default=None)

    @cached_property
    def branch_rule_ids(self) -> set[str]:
        return {rule_id for rule_id, _ in self.rule_ids_and_branches()}

    def rule_ids_and_branches(self) -> Iterator[tuple[str, PolicyBranch]]:
        branches = (branch for workflow in self.workflows for branch in workflow.branches)
        return ((rule.rule_id, branch) for branch in branches for rule in branch.rules)

    def entries(self) -> list[tuple[Workflow, str | None, list[MatchRule]]]:
        """Lists (workflow, branch id, rules) for each branch and parent. A parent's id is None."""
        return [
            (workflow, branch_id, rules)
            for workflow in self.workflows
            for branch_id, rules in [
                (None, workflow.parent_rules),
                *((branch.id, branch.rules) for branch in workflow.branches),
            ]
        ]

    def with_scope(self, freeze: Freeze, resource: Callable[[str], str | None]) -> Freeze:
        """Flags an explicit freeze as out of scope if the policy lists its workflow only for other
        resources."""
        scopes = self._scopes and self._scopes.get(parse_manifest(freeze.manifest).workflow)
        if scopes and not any(
            all(glob_matches(p, resource(k)) for k, p in s.items()) for s in scopes
        ):
            return replace(freeze, out_of_scope=True)
        return freeze

    @cached_property
    def _scopes(self) -> dict[str, list[dict[str, str]]]:
        scopes: dict[str, list[dict[str, str]]] = {}
        for workflow in self.workflows:
            scopes.setdefault(workflow.name, []).append(workflow.resource)
        return {name: each for name, each in scopes.items() if all(each)}

    @cached_property
    def workflow_of(self) -> Callable[[tuple[str, ...]], Workflow | None]:
        """Returns the workflow whose parent matches these rules. The entry with the most `resource`
        conditions wins, and then the first in the file."""
        parents = self.parents

        @lru_cache(4096)
        def find(rule_ids: tuple[str, ...]) -> Workflow | None:
            found = [parents[rule_id] for rule_id in rule_ids if rule_id in parents]
            return min(found, key=lambda e: (-len(e[1].resource), e[0]))[1] if found else None

        return find
