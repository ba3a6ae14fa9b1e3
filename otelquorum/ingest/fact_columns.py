"""Reads the explicit facts in a chunk of spans, with one fact for each shape where it can.

That fact is a *template*: each span adds only its times, ids, branch, digest and manifest. Any
other span is read alone. `FactSpan` does the reading in both cases.
"""

from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from otelquorum.common import semconv as keys
from otelquorum.common.models import MAX_NAME, MAX_TEXT
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.ingest.fact_spans import FactSpan
from otelquorum.otlp.columns import Bools, Columns, Ints
from otelquorum.otlp.request_body import MAX_REQUEST_BYTES
from otelquorum.otlp.shapes import Shape, Varies
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Span
from otelquorum.otlp.values import BadValue, Values
from otelquorum.policy.core.model import Policy
from otelquorum.quorum.facts import BadFact, Claim, Freeze, Receipt
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest
from otelquorum.store.batch import IngestBatch

SHAPE_KEYS = frozenset((keys.PARENT, keys.ATTEMPT, keys.VERIFIED, keys.VERIFIER, keys.RESUME))
MIN_SPANS_FOR_TEMPLATES = 40  # fewer are quicker to read alone
_FACT_KEYS = frozenset((keys.BRANCH_ID, keys.PARENT, keys.MANIFEST, keys.DOUBT))
_PER_SPAN = {
    keys.RUN_ID: MAX_NAME,
    keys.BRANCH_ID: MAX_NAME,
    keys.DIGEST: MAX_TEXT,
    keys.MANIFEST: MAX_REQUEST_BYTES,
}
_ANY_MANIFEST = '{"workflow": "any", "timeout": 1, "branches": [{"id": "any"}]}'

_Template = Freeze | Receipt | Claim


class FactReading(NamedTuple):
    """What is known of a chunk's spans once their facts are in the batch."""

    is_fact_span: Bools
    problems: list[tuple[int, str]]  # a row, and why it is rejected


def read_facts(
    columns: Columns, received_at: int, policy: Policy | None, into: IngestBatch
) -> FactReading:
    shapes, reading = columns.shapes, FactReading(np.zeros(len(columns), bool), [])
    has_keys = columns.evaluate(
        "fact keys", None, lambda n: not _FACT_KEYS.isdisjoint(shapes[n].attributes)
    )
    rows = columns.rows_where(has_keys)
    if len(rows) >= MIN_SPANS_FOR_TEMPLATES:
        reading.is_fact_span[_from_templates(columns, received_at, policy, into)] = True
        rows = rows[~reading.is_fact_span[rows]]
    for row, number, span in columns.each_span(rows):
        found, problem = _read_alone(span, shapes[number].group.resource, received_at, policy, into)
        reading.is_fact_span[row] = found
        if problem:
            reading.problems.append((row, problem))
    return reading


def _read_alone(
    span: Span, resource: Values, received_at: int, policy: Policy | None, into: IngestBatch
) -> tuple[bool, str | None]:
    """Adds the span's facts. Returns whether it has any, and why it is rejected."""
    values = resource.with_attributes(span.attributes)
    facts = FactSpan(span, values, resource, received_at).facts()
    if not facts:
        return False, None
    if policy and isinstance(facts[0], Freeze):
        facts[0] = policy.with_scope(facts[0], resource.match_text)
    try:
        run_id = (values if keys.RUN_ID in values.attributes else resource).text(keys.RUN_ID)
    except BadValue as error:
        return True, str(error)
    into.add(run_id, facts, resource.service)
    if isinstance(facts[0], Freeze):  # facts from templates came first, perhaps from a worker
        into.services[run_id] = resource.service
    for fact in facts:
        if isinstance(fact, BadFact):
            return True, f"bad {fact.about} for run {run_id!r}: {fact.problem}"
    return True, None


class _ShapeSpan:
    """A shape, with placeholders for a span's ids and times."""

    trace_id, span_id = b"\1" * TRACE_ID_BYTES, b"\1" * SPAN_ID_BYTES
    start_time_unix_nano = end_time_unix_nano = EARLIEST

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shape, name)


class _ShapeValues(Values):
    """A shape's values, with placeholders for those that each span adds."""

    def optional_text(self, key: str, longest: int) -> str | None:
        if key in _PER_SPAN and key in self:
            return _ANY_MANIFEST if key == keys.MANIFEST else key
        return super().optional_text(key, longest)


def _template(shape: Shape) -> _Template | None:
    if keys.RUN_ID not in shape.attributes or not shape.header.has_ids:
        return None
    span, values = cast("Span", _ShapeSpan(shape)), _ShapeValues(shape.attributes, shape.group.read)
    match FactSpan(span, values, shape.group.resource, 0).facts():
        case [Freeze() | Receipt() | Claim() as fact]:
            return fact
    return None


def _from_templates(
    columns: Columns, received_at: int, policy: Policy | None, into: IngestBatch
) -> Ints:
    """Adds the facts of the spans that fit their shape's template, and returns their rows."""
    found = columns.evaluate("facts", None, lambda number: _template(columns.shapes[number]))
    templates = [None if isinstance(each, Varies) else each for each in found]
    rows = columns.rows_where(templates)
    starts, ends = columns.starts[rows], columns.ends[rows]
    fits = (starts >= EARLIEST) & (starts <= ends) & (ends < LATEST) & columns.ids[rows, :2].any(1)
    texts = [_texts(columns, rows, key, fits) for key in _PER_SPAN]
    own = np.arange(len(rows)), columns.shape_of[rows], starts, ends
    each_row = zip(*texts, columns.hex_trace_ids(rows), *(a.tolist() for a in own), strict=True)
    for run_id, branch_id, digest, manifest, trace_id, at, number, start, end in compress(
        each_row, fits.tolist()
    ):
        fact: Any = templates[number]
        if type(fact) is Receipt:
            fact = replace(
                fact,
                at=end,
                received_at=received_at,
                trace_id=trace_id,
                branch_id=branch_id,
                started_at=start,
                digest=digest,
            )
        elif type(fact) is Claim:
            fact = replace(fact, at=end, received_at=received_at, trace_id=trace_id)
        else:
            try:
                text = parse_manifest(manifest).text
            except InvalidManifest:
                fits[at] = False
                continue
            fact = replace(
                fact, at=start, received_at=received_at, trace_id=trace_id, manifest=text
            )
            if policy:
                fact = policy.with_scope(fact, columns.shapes[number].group.resource.match_text)
        into.add(run_id, [fact], service := fact.origin.service)
        if type(fact) is Freeze:
            into.services[run_id] = service
    return rows[fits]


def _texts(columns: Columns, rows: Ints, key: str, fits: Bools) -> list[Any]:
    """Returns each row's value, or None if it has none. It clears `fits` where the value may not be
    plain text of a valid length."""
    values = np.full(len(rows), None)
    has_key = np.array([key in shape.layout.positions for shape in columns.shapes])
    if len(places := np.flatnonzero(has_key[columns.shape_of[rows]])):
        texts = columns.texts(rows[places], [key] * len(columns.shapes))
        values[places] = np.fromiter(decoded := texts.decoded(), object)
        fits[places] &= (texts.sizes > 0) & (texts.sizes <= _PER_SPAN[key]) & any(decoded)
    found: list[Any] = values.tolist()
    return found
