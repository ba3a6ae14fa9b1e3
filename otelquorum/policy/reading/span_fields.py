"""Reads one span's fields from the attributes and events that the framework table names."""

import re
from typing import Any

from otelquorum.frameworks.classify import (
    BoundRule,
    Field,
    SpanClass,
    bind_rule,
    text_of_value,
)
from otelquorum.frameworks.rows import Meaning, Source
from otelquorum.otlp.shapes import Shape
from otelquorum.otlp.spans import LONGEST_NAME, Attributes, SpanBody, text_of
from otelquorum.policy.reading.content import (
    UNKNOWN,
    is_redacted,
    parse_messages,
    short_digest,
    short_text,
)
from otelquorum.policy.reading.messages import unflatten, with_blocks

_MAX_DIGITS = 9


class SpanFields:
    """Lazy access to one span's name, result, messages and other fields."""

    __slots__ = ("_events", "_group", "attributes", "shape", "sources", "span", "span_class")

    def __init__(self, span: SpanBody, shape: Shape, span_class: SpanClass) -> None:
        self.span, self.shape, self.span_class = span, shape, span_class
        self.attributes, self._group = span.attributes, shape.group
        self._events = span.events[:] if shape.header.has_events else ()
        self.sources = span_class.sources_with_events if self._events else span_class.sources

    def at(self, source: Source) -> Any:
        """Returns the unparsed value at one source, or None if the span has none there."""
        if source.event:
            return self._in_events(source, source.event)
        if source.attribute:
            return _extract(
                source.pattern, self._group.read_nested(self.attributes[source.attribute])
            )
        if source.flattened:
            return self._flattened(f"{source.flattened}.")
        found = source.span and source.span.fullmatch(self.shape.name)
        return found[1] if found else None

    def content(self, field: Field) -> Any:
        for source in self.sources[field]:
            if (content := self.at(source)) is not None:
                return UNKNOWN if is_redacted(content) else content
        return UNKNOWN

    def text(self, field: Field) -> str:
        """Returns a short field, such as a name. For a list, it returns the last item."""
        for source in self.sources[field]:
            if text := short_text(self.at(source)):
                return text
        return ""

    def digest(self, field: Field) -> int:
        return short_digest(self.text(field))

    def messages(self, source: Source, or_a_reason: bool = False) -> Any:
        return parse_messages(self.at(source), or_a_reason)

    def number(self, field: Field) -> int:
        text = self.text(field)
        return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else 0

    def all_attributes(self) -> dict[str, Any]:
        return self._read_all(self.attributes)

    def _read_all(self, attributes: Attributes, prefix: str = "") -> dict[str, Any]:
        # protobuf hands over a key that is not UTF-8 as bytes.
        keys = (key for key in attributes if isinstance(key, str) and key.startswith(prefix))
        return {key.removeprefix(prefix): self._group.read_nested(attributes[key]) for key in keys}

    def meanings(self) -> list[tuple[Meaning, str | None]]:
        """Returns the meaning of each framework rule that matches, with the call name it
        captured."""
        found = [self._apply(each, self.attributes) for each in self.span_class.rules]
        for event in self._events:
            name, own = event.name, event.attributes
            for rule in self.span_class.event_rules:
                if rule.event == name and (bound := bind_rule(rule, own)):
                    found.append(self._apply(bound, own))
        return list(filter(None, found))

    def _apply(self, bound: BoundRule, attributes: Attributes) -> tuple[Meaning, str | None] | None:
        rule, read = bound.rule, self._group.read
        matches = [rule.span.fullmatch(self.shape.name)] if rule.span else []
        if rule.status:
            matches.append(rule.status.search(text_of(self.span.status.message)))
        for keys, search in bound.searches:
            for key in keys:
                if found := search(text_of_value(read(attributes[key]))):
                    matches.append(found)
                    break
            else:
                return None
        name = None
        for match in matches:
            if not match:
                return None
            name = name or match.groupdict().get("name")
        return rule.means, name[:LONGEST_NAME] if name else None

    def _in_events(self, source: Source, wanted: re.Pattern[str]) -> Any:
        read, messages = self._group.read_nested, []
        for event in self._events:
            if not (found := wanted.fullmatch(text_of(event.name))):
                continue
            if not source.attribute:
                message = {k: with_blocks(v) for k, v in self._read_all(event.attributes).items()}
                messages.append({"role": found[1] if found.groups() else "assistant"} | message)
            elif source.attribute in event.attributes:
                content = _extract(source.pattern, read(event.attributes[source.attribute]))
                if content is not None:
                    return content
        return messages or None

    def _flattened(self, prefix: str) -> Any:
        if self.span.dropped_attributes_count:
            return UNKNOWN  # the SDK's limit on attributes may have taken any message
        return unflatten(dict(sorted(self._read_all(self.attributes, prefix).items())))


def _extract(pattern: re.Pattern[str] | None, content: object) -> object:
    if not pattern:
        return content
    found = pattern.search(content) if isinstance(content, str) else None
    return found and found[1]
