"""Narrows the framework table to one set of attribute keys, and classifies spans that have them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

from otelquorum.common.models import MAX_NAME, as_text
from otelquorum.frameworks.rows import (
    ANY_VALUE,
    Condition,
    Envelope,
    Framework,
    Kind,
    KindRule,
    Rule,
    Source,
    key_pattern,
)
from otelquorum.otlp.spans import Value

LONGEST_NAME = 5 * MAX_NAME  # bounds the caches that are keyed by names

Field = Literal[
    "result",
    "arguments",
    "call_id",
    "caller",
    "subagent",
    "thread",
    "first_call",
    "model",
    "input_messages",
    "output_messages",
    "finish_reason",
    "max_steps",
    "steps_taken",
]
Finish = Literal["cut_off", "step_limit", "tool_calls"]
# The keys of which one must have a value that the pattern matches.
ValueTest = tuple[tuple[str, ...], re.Pattern[str]]


class Merged:
    """Several rows as one: each list is theirs, end to end."""

    def __init__(self, rows: Sequence[Framework]) -> None:
        def joined(key: str) -> list[Any]:
            return [entry for row in rows for entry in getattr(row, key)]

        self.kinds: list[KindRule] = joined("kinds")
        self.rules: list[Rule] = joined("rules")
        self.sources: dict[Field, list[Source]] = {name: joined(name) for name in get_args(Field)}
        self.subagent_arguments: list[str] = joined("subagent_arguments")
        self.error_texts: list[re.Pattern[str]] = joined("error_texts")
        self.step_limit_texts: list[re.Pattern[str]] = joined("step_limit_texts")
        self.result_envelopes: list[Envelope] = joined("result_envelopes")
        self.argument_envelopes: list[Envelope] = joined("argument_envelopes")
        self._name_wrappers, self._internal = joined("name_wrappers"), joined("internal_names")
        self._final, self._delegating = joined("final_tools"), joined("delegating_tools")
        self._finishes: dict[Finish, list[re.Pattern[str]]] = {
            "cut_off": joined("cut_off_reasons"),
            "step_limit": joined("step_limit_reasons"),
            "tool_calls": joined("tool_call_reasons"),
        }
        self.finish = lru_cache(256)(self._finish)
        self.name = lru_cache(4096)(self._name)

    def attribute_keys(self) -> Iterator[str]:
        for condition in (*self.kinds, *self.rules):
            yield from (*condition.attributes, *condition.lacks)
        yield from (key for rule in self.rules for key in rule.contains)
        for sources in (*self.sources.values(), *(rule.name for rule in self.kinds)):
            yield from (source.attribute for source in sources if source.attribute)

    def _finish(self, reason: str) -> Finish | None:
        return next(
            (finish for finish, each in self._finishes.items() if _fits(each, reason)), None
        )

    def _name(self, name: str) -> "CallName":
        bare = (found[1] for each in self._name_wrappers if (found := each.fullmatch(name)))
        names = (*filter(None, bare), name)
        return CallName(
            name,
            names,
            is_internal=_fits(self._internal, name),
            is_final=_fits(self._final, names[0]),
            delegates=_fits(self._delegating, names[0]),
        )


class CallName(NamedTuple):
    text: str
    spellings: tuple[str, ...]  # the barest first
    is_internal: bool  # the framework made it up, so it names no node and no branch of a draft
    is_final: bool  # a tool by which an agent ends on purpose
    delegates: bool  # a tool that runs the sub-agent that its arguments name


class BoundRule(NamedTuple):
    """A rule, with the keys that its tests have on spans of one layout."""

    rule: Rule
    attributes: list[ValueTest]
    contains: list[ValueTest]


class SpanClass(NamedTuple):
    """What the table says of every span of one shape."""

    kind: Kind | None
    name: CallName
    node: tuple[str, str] | None  # its kind and name in the graph
    rules: list[BoundRule]  # those that may apply, as far as the shape shows
    event_rules: list[Rule]
    sources: Mapping[Field, list[Source]]  # for a span with no events
    sources_with_events: Mapping[Field, list[Source]]
    table: Merged


class Layout:
    """The table's entries that can apply to a span with these keys."""

    def __init__(self, table: Merged, keys: frozenset[str]) -> None:
        self._table, self._keys = table, keys
        self._kinds = [
            (rule, tests, self._bind_sources(rule.name))
            for rule in table.kinds
            if (tests := self._bind(rule, rule.attributes)) is not None
        ]
        self._rules = [bound for rule in table.rules if (bound := self._bind_rule(rule))]
        # An event's keys are not known before it is read.
        self._event_rules = [r for r in table.rules if r.event and keys.isdisjoint(r.lacks)]
        self._all_sources = {name: self._bind_sources(each) for name, each in table.sources.items()}
        self._sources = {
            name: [source for source in each if not source.event]
            for name, each in self._all_sources.items()
        }
        tested = (
            key
            for _, tests, _ in self._kinds
            for keys, pattern in tests
            if pattern.pattern != ANY_VALUE
            for key in keys
        )
        self._model_sources = [s for s in self._sources["model"] if not s.flattened]
        name_sources = (*(sources for _, _, sources in self._kinds), self._model_sources)
        naming = (source.attribute for sources in name_sources for source in sources)
        self.naming_keys = tuple(dict.fromkeys(filter(None, (*tested, *naming))))
        self.classes: dict[tuple[object, ...], SpanClass] = {}

    def classify(self, span_name: str, values: Mapping[str, Value]) -> SpanClass:
        kind, name = self._kind_and_name(span_name, values)
        rules = [bound for bound in self._rules if _may_apply(bound, span_name, values)]
        call_name = self._table.name(name[:LONGEST_NAME])
        node = self._node(kind, call_name, span_name, values)
        return SpanClass(
            kind,
            call_name,
            node,
            rules,
            self._event_rules,
            self._sources,
            self._all_sources,
            self._table,
        )

    def _node(
        self, kind: Kind | None, name: CallName, span_name: str, values: Mapping[str, Value]
    ) -> tuple[str, str] | None:
        if kind == "model" or kind == "embedding":
            models = (_name_in(source, span_name, values) for source in self._model_sources)
            kind, name = "model", self._table.name(next(filter(None, models), "")[:LONGEST_NAME])
        is_node = kind in ("agent", "tool", "model") and name.text and not name.is_internal
        return (kind, name.text) if kind and is_node else None

    def _kind_and_name(
        self, span_name: str, values: Mapping[str, Value]
    ) -> tuple[Kind | None, str]:
        for rule, tests, sources in self._kinds:
            in_span_name = rule.span and rule.span.fullmatch(span_name)
            if (in_span_name or not rule.span) and all(_passes(test, values) for test in tests):
                names = (_name_in(source, span_name, values) for source in sources)
                fallback = in_span_name.groupdict().get("name") if in_span_name else None
                return rule.kind, next(filter(None, names), fallback or span_name)
        return None, span_name

    def _bind_rule(self, rule: Rule) -> BoundRule | None:
        attributes, contains = self._bind(rule, rule.attributes), self._bind(rule, rule.contains)
        if rule.event or attributes is None or contains is None:
            return None
        return BoundRule(rule, attributes, contains)

    def _bind(
        self, condition: Condition, tests: Mapping[str, re.Pattern[str]]
    ) -> list[ValueTest] | None:
        bound = bind(tests, self._keys)
        return bound if self._keys.isdisjoint(condition.lacks) else None

    def _bind_sources(self, sources: Sequence[Source]) -> list[Source]:
        bound: list[Source] = []
        for source in sources:
            if source.attribute and not source.event:
                keys = matching_keys(source.attribute, self._keys)
                bound += [source.model_copy(update={"attribute": key}) for key in keys]
            elif not source.flattened or f"{source.flattened}." in self._keys:
                bound.append(source)
        return list(dict.fromkeys(bound))


def bind(tests: Mapping[str, re.Pattern[str]], keys: Iterable[str]) -> list[ValueTest] | None:
    """None: some test has no key to read."""
    bound = [(matching_keys(key, keys), pattern) for key, pattern in tests.items()]
    return bound if all(found for found, _ in bound) else None


def matching_keys(wanted: str, keys: Iterable[str]) -> tuple[str, ...]:
    if pattern := key_pattern(wanted):
        return tuple(sorted(key for key in keys if isinstance(key, str) and pattern.fullmatch(key)))
    return (wanted,) if wanted in keys else ()


def text_of_value(value: Value) -> str:
    """As a pattern sees it. A list gives its last item."""
    last = (value[-1] if value else None) if isinstance(value, tuple) else value
    return "" if last is None else as_text(last)


def _fits(patterns: list[re.Pattern[str]], text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in patterns)


def _passes(test: ValueTest, values: Mapping[str, Value]) -> bool:
    keys, pattern = test
    return pattern.pattern == ANY_VALUE or any(
        pattern.fullmatch(text_of_value(values[key])) for key in keys
    )


def _may_apply(bound: BoundRule, span_name: str, values: Mapping[str, Value]) -> bool:
    if bound.rule.span and not bound.rule.span.fullmatch(span_name):
        return False
    known = (test for test in bound.attributes if all(key in values for key in test[0]))
    return all(_passes(test, values) for test in known)


def _name_in(source: Source, span_name: str, values: Mapping[str, Value]) -> str | None:
    if source.span:
        found = source.span.fullmatch(span_name)
    elif not isinstance(text := values[source.attribute or ""], str):
        return None
    elif source.pattern:
        found = source.pattern.search(text)
    else:
        return text
    return found[1] if found else None
