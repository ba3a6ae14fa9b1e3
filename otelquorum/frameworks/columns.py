"""Reads the span fields that both the policy and the graph need, once, as parallel lists."""

from itertools import compress, repeat
from typing import NamedTuple

from otelquorum.frameworks.classify import LONGEST_NAME, SpanClass
from otelquorum.frameworks.table import ScopeTable
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Attributes, Read, Span, text_of
from otelquorum.policy.core.observation import ROOT

_UNREADABLE_ID = b"\xff" * SPAN_ID_BYTES


class Columns(NamedTuple):
    """A slice of one instrumentation scope's spans, with one list for each field."""

    spans: list[Span]
    attributes: list[Attributes]
    trace_ids: list[bytes]
    span_ids: list[bytes]
    parent_ids: list[bytes]
    names: list[str]
    classes: list[SpanClass]

    @classmethod
    def of(cls, spans: list[Span], table: ScopeTable, read: Read) -> "Columns":
        attributes, sent = [span.attributes for span in spans], [span.name for span in spans]
        texts = {name: text_of(name)[:LONGEST_NAME] for name in set(sent)}
        names = [texts[name] for name in sent]
        return cls(
            spans,
            attributes,
            [span.trace_id for span in spans],
            [span.span_id for span in spans],
            [
                given
                if len(given := span.parent_span_id or ROOT) == SPAN_ID_BYTES
                else _UNREADABLE_ID
                for span in spans
            ],
            names,
            list(map(table.classify, names, attributes, repeat(read))),
        )

    def with_ids(self) -> list[bool] | None:
        """Returns whether each span has ids of valid lengths, or None if they all do."""
        traces, spans = self.trace_ids, self.span_ids
        if {*map(len, traces)} == {TRACE_ID_BYTES} and {*map(len, spans)} == {SPAN_ID_BYTES}:
            return None
        pairs = zip(map(len, traces), map(len, spans), strict=True)
        return [pair == (TRACE_ID_BYTES, SPAN_ID_BYTES) for pair in pairs]

    def where(self, chosen: list[bool]) -> "Columns":
        return Columns._make([*compress(column, chosen)] for column in self)
