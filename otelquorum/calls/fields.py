"""Reads the fields and rules of one span, where the framework table says they are."""

import re
from collections.abc import Iterator
from typing import Any

from otelquorum.calls.content import UNKNOWN, parse
from otelquorum.calls.messages import unflatten, with_blocks
from otelquorum.frameworks.layout import LONGEST_NAME, Field, SpanClass, ValueTest, bind
from otelquorum.frameworks.rows import ANY_VALUE, Meaning, Rule, Source
from otelquorum.otlp.spans import Attributes, Batch, Span, Value, text_of
from otelquorum.quorum.fields import as_text

_LONGEST_NUMBER = 9  # digits


class SpanFields:
    """Nothing is read until it is asked for."""

    __slots__ = ("_attributes", "_batch", "_events", "span", "span_class", "span_name")

    def __init__(self, span: Span, span_name: str, span_class: SpanClass, batch: Batch) -> None:
        self.span, self.span_name, self.span_class = span, span_name, span_class
        self._attributes, self._events, self._batch = span.attributes, span.events, batch

    def contents(self, field: Field) -> Iterator[Any]:
        """The value in each of the field's places that the span has, not yet parsed."""
        for source in self.span_class.sources[field]:
            if source.event:
                if self._events:
                    yield from self._in_events(source, source.event)
            elif source.attribute:
                content = self._batch.read_nested(self._attributes[source.attribute])
                yield from _extract(source.pattern, content)
            elif source.flattened:
                yield self._flattened(f"{source.flattened}.")
            elif source.span and (found := source.span.fullmatch(self.span_name)):
                yield found[1]

    def content(self, field: Field) -> Any:
        return next(self.contents(field), UNKNOWN)

    def text(self, field: Field) -> str:
        """A short field, such as a name. A list gives its last item."""
        for content in self.contents(field):
            if isinstance(content, str) and content.startswith('["'):
                content = parse(content)
            value = content[-1] if isinstance(content, list) and content else content
            if isinstance(value, str | int) and value != "":
                return as_text(value)[:LONGEST_NAME]
        return ""

    def number(self, field: Field) -> int:
        text = self.text(field)
        return int(text) if text.isdecimal() and len(text) <= _LONGEST_NUMBER else 0

    def all_attributes(self) -> dict[str, Any]:
        return {key: self._batch.read_nested(raw) for key, raw in self._attributes.items()}

    def meanings(self) -> Iterator[tuple[Meaning, str | None]]:
        """What each rule that applies means, with the name that it speaks of."""
        for rule, whole, parts in self.span_class.rules:
            if not rule.event:
                yield from self._apply(rule, self._attributes, whole, parts)
            elif self._events:
                for own in (event.attributes for event in self._events if event.name == rule.event):
                    in_whole, in_parts = bind(rule.attributes, own), bind(rule.contains, own)
                    if in_whole is not None and in_parts is not None:
                        yield from self._apply(rule, own, in_whole, in_parts)

    def _apply(
        self, rule: Rule, attributes: Attributes, whole: list[ValueTest], parts: list[ValueTest]
    ) -> Iterator[tuple[Meaning, str | None]]:
        matches = [rule.span.fullmatch(self.span_name)] if rule.span else []
        if rule.status:
            matches.append(rule.status.search(text_of(self.span.status.message)))
        for tests, is_whole in ((whole, True), (parts, False)):
            for keys, pattern in tests:
                if pattern.pattern != ANY_VALUE:
                    find = pattern.fullmatch if is_whole else pattern.search
                    found = (find(_as_text(self._batch.read(attributes[key]))) for key in keys)
                    matches.append(next(filter(None, found), None))
                    if not matches[-1]:
                        return
        if all(matches):
            names = (match.groupdict().get("name") for match in matches if match)
            name = next(filter(None, names), None)
            yield rule.means, name and name[:LONGEST_NAME]

    def _in_events(self, source: Source, wanted: re.Pattern[str]) -> Iterator[Any]:
        read, messages = self._batch.read_nested, []
        for event in self._events:
            if not (found := wanted.fullmatch(text_of(event.name))):
                continue
            if not source.attribute:
                message = {key: with_blocks(read(raw)) for key, raw in event.attributes.items()}
                messages.append({"role": found[1] if found.groups() else "assistant"} | message)
            elif source.attribute in event.attributes:
                yield from _extract(source.pattern, read(event.attributes[source.attribute]))
        if messages:
            yield messages

    def _flattened(self, prefix: str) -> Any:
        if self.span.dropped_attributes_count:
            return UNKNOWN  # the SDK's limit on attributes may have taken any message
        read, attributes = self._batch.read_nested, self._attributes
        keys = [key for key in attributes if isinstance(key, str) and key.startswith(prefix)]
        return unflatten({key.removeprefix(prefix): read(attributes[key]) for key in sorted(keys)})


def _extract(pattern: re.Pattern[str] | None, content: object) -> Iterator[Any]:
    if not pattern:
        yield UNKNOWN if content is None or content == "__REDACTED__" else content
    elif isinstance(content, str) and (found := pattern.search(content)):
        yield found[1]


def _as_text(value: Value) -> str:
    last = (value[-1] if value else None) if isinstance(value, tuple) else value
    return "" if last is None else as_text(last)
