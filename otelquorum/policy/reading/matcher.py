"""Finds the policy rules that a span matches, at a cost that does not grow with the policy."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from otelquorum.otlp.spans import Attributes
from otelquorum.otlp.values import Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import MatchRule, Policy, glob_matches

# A result in a message may come with no name. It then gets every check, up to this many.
MAX_CHECKS_ON_UNNAMED = 100


class Matcher:
    """An index of the rules of every policy version still in use. The current version is first."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        rules = {
            rule_id: rule for policy in policies for rule_id, rule in policy.rules.items()
        }.values()
        self.policy = policies[0] if policies else Policy()
        self.item_keys: dict[str, set[str]] = {}
        for workflow in (workflow for policy in policies for workflow in policy.workflows):
            if counts := {branch.count for branch in workflow.branches if branch.count}:
                for rule in workflow.parent_rules:
                    self.item_keys.setdefault(rule.rule_id, set()).update(counts)
        self._checks: defaultdict[str, dict[str, Check]] = defaultdict(dict)
        for rule_id, branch in (
            pair for policy in policies for pair in policy.rule_ids_and_branches()
        ):
            if branch.each:
                self.item_keys.setdefault(rule_id, set()).add(branch.each)
            if check := branch.compiled_check:
                self._checks[rule_id][check.id] = check
        self.checks = lru_cache(4096)(self._find_checks)
        self._by_name: defaultdict[tuple[str, str | None], list[MatchRule]] = defaultdict(list)
        self._with_globs: list[MatchRule] = []
        # Rules with only attributes, by their first key and then its value; None for a glob.
        self._by_attribute: dict[str, dict[str | None, list[MatchRule]]] = {}
        for rule in rules:
            if rule.name and "*" not in rule.name:
                self._by_name["name", rule.name].append(rule)
            elif rule.span and "*" not in rule.span:
                self._by_name["span", rule.span].append(rule)
            elif rule.name or rule.span:
                self._with_globs.append(rule)
            else:
                key, value = next(iter(rule.attributes.items()))
                by_value = self._by_attribute.setdefault(key, {})
                by_value.setdefault(None if "*" in value else value, []).append(rule)
        self._by_names = lru_cache(16384)(self._match_names)

    def rule_ids(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        rule_ids, undecided = self._by_names(names, span_name)
        if not undecided and not self._by_attribute:
            return rule_ids
        values = resource.with_attributes(attributes)
        for key, by_value in self._by_attribute.items():
            if key in attributes:
                undecided += (*by_value.get(values.match_text(key), ()), *by_value.get(None, ()))
        return rule_ids + tuple(
            rule.rule_id
            for rule in undecided
            if all(
                glob_matches(pattern, values.match_text(key))
                for key, pattern in rule.attributes.items()
            )
            and all(
                glob_matches(pattern, resource.match_text(key))
                for key, pattern in rule.resource.items()
            )
        )

    def _find_checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]:
        """Returns the checks on calls that match these rules. Pass None for an unnamed call."""
        of_rules = (self._checks.get(rule_id, {}) for rule_id in rule_ids or self._checks)
        checks = list({key: check for each in of_rules for key, check in each.items()}.values())
        return checks if rule_ids else checks[:MAX_CHECKS_ON_UNNAMED]

    def _match_names(
        self, names: tuple[str, ...], span_name: str
    ) -> tuple[tuple[str, ...], tuple[MatchRule, ...]]:
        """Returns the ids of rules that match by name alone, and the rules that also need
        attributes. The raw span name counts as an exact name only, so that `execute*` does not
        match every tool."""
        exact = dict.fromkeys((*names, span_name))
        candidates = [
            *(rule for name in exact for rule in self._by_name.get(("name", name), ())),
            *self._by_name.get(("span", span_name), ()),
            *self._with_globs,
        ]
        passed = [
            rule
            for rule in candidates
            if (rule.name in exact or any(glob_matches(rule.name, name) for name in names))
            and glob_matches(rule.span, span_name or None)
        ]
        decided = tuple(t.rule_id for t in passed if not t.attributes and not t.resource)
        return decided, tuple(t for t in passed if t.attributes or t.resource)
