"""Which of the policy's tests a span passes, at a cost that does not grow with the policy."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from otelquorum.ingest.values import Values
from otelquorum.otlp.spans import Attributes
from otelquorum.policy.check import Check
from otelquorum.policy.model import Policy, Test, fits

# A result in a message may come with no name. It then gets every check, up to this many.
MAX_CHECKS_ON_UNNAMED = 100


class Matcher:
    """For every version of the policy that a run may still use, the current one first."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        tests = {
            label: test for policy in policies for label, test in policy.tests.items()
        }.values()
        self.policy = policies[0] if policies else Policy()
        self.item_keys: dict[str, set[str]] = {}
        for workflow in (workflow for policy in policies for workflow in policy.workflows):
            if counts := {branch.count for branch in workflow.branches if branch.count}:
                for test in workflow.parent_tests:
                    self.item_keys.setdefault(test.label, set()).update(counts)
        self._checks: defaultdict[str, dict[str, Check]] = defaultdict(dict)
        for label, branch in (pair for policy in policies for pair in policy.labelled_branches()):
            if branch.each:
                self.item_keys.setdefault(label, set()).add(branch.each)
            if check := branch.compiled_check:
                self._checks[label][check.id] = check
        self.checks = lru_cache(4096)(self._find_checks)
        self._by_name: defaultdict[tuple[str, str | None], list[Test]] = defaultdict(list)
        self._with_globs: list[Test] = []
        # Tests of attributes alone, under their first key and then its value; None for a glob.
        self._by_attribute: dict[str, dict[str | None, list[Test]]] = {}
        for test in tests:
            if test.name and "*" not in test.name:
                self._by_name["name", test.name].append(test)
            elif test.span and "*" not in test.span:
                self._by_name["span", test.span].append(test)
            elif test.name or test.span:
                self._with_globs.append(test)
            else:
                key, value = next(iter(test.attributes.items()))
                by_value = self._by_attribute.setdefault(key, {})
                by_value.setdefault(None if "*" in value else value, []).append(test)
        self._by_names = lru_cache(16384)(self._pass_on_names)

    def labels(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        labels, undecided = self._by_names(names, span_name)
        if not undecided and not self._by_attribute:
            return labels
        values = resource.like(attributes)
        for key, by_value in self._by_attribute.items():
            if key in attributes:
                undecided += (*by_value.get(values.loosely(key), ()), *by_value.get(None, ()))
        return labels + tuple(
            test.label
            for test in undecided
            if all(fits(pattern, values.loosely(key)) for key, pattern in test.attributes.items())
            and all(fits(pattern, resource.loosely(key)) for key, pattern in test.resource.items())
        )

    def _find_checks(self, labels: tuple[str, ...] | None) -> Sequence[Check]:
        """The checks on calls with these labels. None: the call's name is not known."""
        of_labels = (self._checks.get(label, {}) for label in labels or self._checks)
        checks = list({key: check for each in of_labels for key, check in each.items()}.values())
        return checks if labels else checks[:MAX_CHECKS_ON_UNNAMED]

    def _pass_on_names(
        self, names: tuple[str, ...], span_name: str
    ) -> tuple[tuple[str, ...], tuple[Test, ...]]:
        """The labels that the names settle, and the tests that need the attributes too. A span's
        whole name is a name of its call too, but `execute*` must not match every tool."""
        exact = dict.fromkeys((*names, span_name))
        candidates = [
            *(test for name in exact for test in self._by_name.get(("name", name), ())),
            *self._by_name.get(("span", span_name), ()),
            *self._with_globs,
        ]
        passed = [
            test
            for test in candidates
            if (test.name in exact or any(fits(test.name, name) for name in names))
            and fits(test.span, span_name or None)
        ]
        settled = tuple(t.label for t in passed if not t.attributes and not t.resource)
        return settled, tuple(t for t in passed if t.attributes or t.resource)
