"""Which of the policy's tests a span passes, at a cost that does not grow with the policy."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from otelquorum.ingest.values import Values
from otelquorum.otlp.spans import Attributes
from otelquorum.policy.model import Test


@lru_cache(4096)
def _glob(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: names hold brackets and question marks as they are.
    return re.compile(translate(re.sub(r"([?\[])", r"[\1]", pattern)))


def _fits(pattern: str | None, text: str | None) -> bool:
    if pattern is None:
        return True
    if text is None or "*" not in pattern:
        return text == pattern
    return bool(_glob(pattern).match(text))


class Matcher:
    def __init__(self, tests: Iterable[Test], item_keys: Iterable[tuple[str, str]] = ()) -> None:
        self.item_keys: dict[str, set[str]] = {}
        for label, key in item_keys:
            self.item_keys.setdefault(label, set()).add(key)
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
        self, name: str, span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        labels, undecided = self._by_names(name, span_name)
        if not undecided and not self._by_attribute:
            return labels
        values = resource.like(attributes)
        for key, by_value in self._by_attribute.items():
            if key in attributes:
                undecided += (*by_value.get(values.loosely(key), ()), *by_value.get(None, ()))
        return labels + tuple(
            test.label
            for test in undecided
            if all(_fits(pattern, values.loosely(key)) for key, pattern in test.attributes.items())
            and all(_fits(pattern, resource.loosely(key)) for key, pattern in test.resource.items())
        )

    def _pass_on_names(self, name: str, span_name: str) -> tuple[tuple[str, ...], tuple[Test, ...]]:
        """The labels that the names settle, and the tests that need the attributes too."""
        candidates = [
            *self._by_name.get(("name", name), ()),
            *self._by_name.get(("span", span_name), ()),
            *self._with_globs,
        ]
        passed = [t for t in candidates if _fits(t.name, name) and _fits(t.span, span_name)]
        settled = tuple(t.label for t in passed if not t.attributes and not t.resource)
        return settled, tuple(t for t in passed if t.attributes or t.resource)
