"""Reads a chunk of spans into a span block, with one observation for each shape where it can.

That observation is a *template*: each span adds only its ids, its times and its call id. A span
whose content may matter is read alone, by the same reader.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.frameworks.classify import Field, MergedRows, SpanClass
from otelquorum.frameworks.rows import Source
from otelquorum.otlp.columns import Bools, Columns, Ints
from otelquorum.otlp.shapes import Group, Shape, Varies
from otelquorum.otlp.spans import bad_time
from otelquorum.otlp.texts import Texts
from otelquorum.policy.core import span_block
from otelquorum.policy.core.observation import Observation
from otelquorum.policy.core.span_block import SpanBlock, pack_template
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.policy.reading.content import mention_no_call, short_digests
from otelquorum.policy.reading.extract import ObservationReader, synthetic_span_id
from otelquorum.policy.reading.span_fields import SpanFields

_EDGE, _ALONE = -1, -2  # in place of a template's number


class Purpose(NamedTuple):
    """Who reads the spans. A shape's template holds for as long as `owner` is the same object."""

    name: str
    owner: object
    reader: Callable[[MergedRows, Group], ObservationReader]


@dataclass
class Reading:
    """What was read from a chunk."""

    block: SpanBlock = field(default_factory=SpanBlock)
    problems: list[tuple[int, str]] = field(default_factory=list)  # a row, and why it is rejected
    rule_ids: set[str] = field(default_factory=set)


class _Template(Struct, gc=False):
    packed: bytes
    call_id: int
    is_match: bool
    rule_ids: tuple[str, ...]
    id_key: str = ""  # the attribute with each span's call id
    message_keys: tuple[str, ...] = ()  # it holds only for spans where these mention no call

    @classmethod
    def of(cls, observation: Observation) -> "_Template":
        call_id, observation.call_id = observation.call_id, 0
        is_match = bool(observation.rule_ids or observation.service)
        rule_ids = (*observation.branch_rule_ids(),)
        return cls(pack_template(observation), call_id, is_match, rule_ids)


class _ShapeFields(SpanFields):
    """A shape's fields. It notes which attributes are left to be checked in each span."""

    def __init__(self, shape: Shape, span_class: SpanClass) -> None:
        super().__init__(shape, shape, span_class)
        self.id_key, self.message_keys = "", list[str]()

    def digest(self, field: Field) -> int:
        try:
            return super().digest(field)
        except Varies as varies:
            self.id_key = _whole_attribute(self.sources[field][0], varies)
            return 0

    def messages(self, source: Source, or_a_reason: bool = False) -> Any:
        try:
            return super().messages(source, or_a_reason)
        except Varies as varies:
            self.message_keys.append(_whole_attribute(source, varies))
            return []


def _whole_attribute(source: Source, varies: Varies) -> str:
    if source.pattern or not varies.key or source.attribute != varies.key:
        raise varies
    return varies.key


def read_block(chunk: SpanChunk, purpose: Purpose, wanted: Bools, ids_only: Bools) -> Reading:
    """Reads the wanted spans. Of those in `ids_only`, as of any that is not observed, it keeps
    just the ids."""
    columns, classes, reader_of = chunk.columns, chunk.classes, cache(purpose.reader)

    def template_of(number: int) -> _Template | None:
        shape, span_class = columns.shapes[number], classes[number]
        fields = _ShapeFields(shape, span_class)
        if not (found := reader_of(span_class.table, shape.group).observe(fields)):
            return None
        if len(found) > 1 or found[0].problem:
            raise Varies
        keys = tuple(dict.fromkeys(fields.message_keys))
        return replace(_Template.of(found[0]), id_key=fields.id_key, message_keys=keys)

    of_shapes = columns.evaluate(purpose.name, purpose.owner, template_of)
    if not any(of_shapes):
        return Reading(SpanBlock(columns.ids.compress(wanted, 0).tobytes()))
    templates = [each if isinstance(each, _Template) else None for each in of_shapes]
    numbers = np.array(
        [
            number if templates[number] else _ALONE if each else _EDGE
            for number, each in enumerate(of_shapes)
        ]
    )[columns.shape_of]
    numbers[ids_only | ~wanted] = _EDGE
    starts, ends, has_bad_end = _times(columns, chunk.received_at)
    numbers[has_bad_end & (numbers >= 0)] = _ALONE
    call_ids = _check_each_span(columns, templates, numbers)

    reading, synthetic = Reading(), list[tuple[int, bytes, int]]()
    alone = np.flatnonzero(numbers == _ALONE)
    # Spans of one shape take the same path, which the CPU then predicts.
    alone = alone[columns.shape_of[alone].argsort(kind="stable")]
    for row, number, span in columns.each_span(alone):
        shape, span_class = columns.shapes[number], classes[number]
        fields = SpanFields(span, shape, span_class)
        if not (found := reader_of(span_class.table, shape.group).observe(fields)):
            numbers[row] = _EDGE
            continue
        own, *calls = found
        if own.rule_ids and not own.problem and has_bad_end[row]:
            own.problem = bad_time("end")
        if own.problem:
            reading.problems.append((row, own.problem))
        numbers[row], call_ids[row] = len(templates), own.call_id
        templates.append(_Template.of(own))
        for call in calls:
            synthetic.append((row, synthetic_span_id(span.span_id, call), len(templates)))
            templates.append(_Template.of(call))

    rows = np.flatnonzero(numbers >= 0)
    edges = columns.ids.compress(wanted & (numbers == _EDGE), 0)
    ids, numbers, call_ids = columns.ids.take(rows, 0), numbers[rows], call_ids[rows]
    if synthetic:
        above, span_ids, more = map(list, zip(*synthetic, strict=True))
        own_ids = columns.ids[above][:, [0, 1, 2, 2]]
        own_ids[:, span_block.SPAN_ID] = np.frombuffer(b"".join(span_ids), span_block.WORD)
        ids, numbers = np.concatenate([ids, own_ids]), np.append(numbers, more)
        rows, call_ids = np.append(rows, above), np.append(call_ids, [0] * len(above))
    is_used = np.bincount(numbers, minlength=len(templates)) > 0
    used = [each for each, keeps in zip(templates, is_used.tolist(), strict=True) if keeps and each]
    numbers = (is_used.cumsum() - 1)[numbers]
    observed = np.empty((len(rows), span_block.OBSERVED_WORDS), span_block.WORD)
    observed[:, : span_block.EDGE_WORDS] = ids
    observed[:, span_block.START], observed[:, span_block.END] = starts[rows], ends[rows]
    observed[:, span_block.RECEIVED_AT], observed[:, span_block.CALL_ID] = (
        chunk.received_at,
        call_ids,
    )
    observed[:, span_block.TEMPLATE] = numbers
    observed[:, span_block.IS_MATCH] = np.array([each.is_match for each in used], bool)[numbers]
    reading.block = SpanBlock(edges.tobytes(), observed.tobytes(), [each.packed for each in used])
    reading.rule_ids.update(*(each.rule_ids for each in used))
    return reading


def _times(columns: Columns, received_at: int) -> tuple[Ints, Ints, Bools]:
    """Returns usable starts and ends, and which spans' own ends were out of range."""
    starts, ends = columns.starts, columns.ends
    has_bad_start = (starts < EARLIEST) | (starts >= LATEST)
    has_bad_end = (ends < EARLIEST) | (ends >= LATEST)
    ends = np.where(has_bad_end, np.where(has_bad_start, received_at, starts), ends)
    return np.where(has_bad_start, ends, np.minimum(starts, ends)), ends, has_bad_end


def _check_each_span(columns: Columns, templates: list[_Template | None], numbers: Ints) -> Ints:
    """Marks the spans for which their template does not hold, and returns each span's call id."""

    def contents(keys: list[str]) -> tuple[Ints, Texts]:
        rows = np.flatnonzero(columns.where(keys) & (numbers >= 0))
        return rows, columns.texts(rows, keys)

    message_keys = [each.message_keys if each else () for each in templates]
    for position in reversed(range(max(map(len, message_keys)))):
        rows, texts = contents([own[position] if own[position:] else "" for own in message_keys])
        numbers[rows[~mention_no_call(texts)]] = _ALONE
    call_ids: Ints = np.array([each.call_id if each else 0 for each in templates])[columns.shape_of]
    if any(id_keys := [each.id_key if each else "" for each in templates]):
        rows, texts = contents(id_keys)
        call_ids[rows] = short_digests(texts)
        numbers[rows[call_ids[rows] == 0]] = _ALONE  # a later source may have the id
    return call_ids
