"""Reads the explicit facts in a chunk of spans, with one fact for each shape where it can.

That fact is a *template*: each span adds only its times, ids, branch and digest. Any other span is
read alone. `FactSpan` does the reading in both cases.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from otelquorum.common import semconv as keys
from otelquorum.common.models import MAX_NAME, MAX_TEXT
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.ingest.fact_spans import FactSpan
from otelquorum.otlp.columns import Bools, Columns, Ints
from otelquorum.otlp.shapes import Shape, Varies
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Span
from otelquorum.otlp.values import BadValue, Values
from otelquorum.policy.core.model import Policy
from otelquorum.quorum.facts import BadFact, Claim, Freeze, Receipt
from otelquorum.store.batch import IngestBatch

SHAPE_KEYS = frozenset((keys.PARENT, keys.ATTEMPT, keys.VERIFIED, keys.VERIFIER))
MIN_SPANS_FOR_TEMPLATES = 40  # fewer are quicker to read alone
_FACT_KEYS = frozenset((keys.BRANCH_ID, keys.PARENT, keys.MANIFEST, keys.DOUBT))
_PER_SPAN = {keys.RUN_ID: MAX_NAME, keys.BRANCH_ID: MAX_NAME, keys.DIGEST: MAX_TEXT}

_RunFact = tuple[str, Receipt | Claim]  # a run id, and a fact of that run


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
    rows, filled = columns.rows_where(has_keys), list[_RunFact]()
    if len(rows) >= MIN_SPANS_FOR_TEMPLATES:
        fitting, filled = _from_templates(columns, received_at)
        reading.is_fact_span[fitting] = True
        rows = rows[~reading.is_fact_span[rows]]
    for row, number, span in columns.each_span(rows):
        found, problem = _read_alone(span, shapes[number].group.resource, received_at, policy, into)
        reading.is_fact_span[row] = found
        if problem:
            reading.problems.append((row, problem))
    for run_id, fact in filled:
        into.add(run_id, [fact], fact.origin.service if fact.origin else "")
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
        return key if key in _PER_SPAN and key in self else super().optional_text(key, longest)


def _template(shape: Shape) -> Receipt | Claim | None:
    if keys.RUN_ID not in shape.attributes or not shape.header.has_ids:
        return None
    span, values = cast("Span", _ShapeSpan(shape)), _ShapeValues(shape.attributes, shape.group.read)
    match FactSpan(span, values, shape.group.resource, 0).facts():
        case [Receipt() | Claim() as fact]:
            return fact
    return None


def _from_templates(columns: Columns, received_at: int) -> tuple[Ints, list[_RunFact]]:
    """Returns the rows that fit their shape's template, and the run id and fact of each."""
    found = columns.evaluate("facts", None, lambda number: _template(columns.shapes[number]))
    templates = [None if isinstance(each, Varies) else each for each in found]
    rows = columns.rows_where(templates)
    starts, ends = columns.starts[rows], columns.ends[rows]
    fits = (starts >= EARLIEST) & (starts <= ends) & (ends < LATEST) & columns.ids[rows, :2].any(1)
    texts = [_texts(columns, rows, key, fits) for key in _PER_SPAN]
    own = columns.shape_of[rows], starts, ends, fits
    each_row = zip(*texts, columns.trace_ids(rows), *(each.tolist() for each in own), strict=True)
    filled: list[_RunFact] = []
    for run_id, branch_id, digest, trace_id, number, start, end, does_fit in each_row:
        if not does_fit or not (template := templates[number]):
            continue
        fact = replace(template, at=end, received_at=received_at, trace_id=trace_id.hex())
        if type(fact) is Receipt:
            fact = replace(fact, started_at=start, branch_id=branch_id, digest=digest or None)
        filled.append((run_id, fact))
    return rows[fits], filled


def _texts(columns: Columns, rows: Ints, key: str, fits: Bools) -> list[str]:
    """Returns each row's value, or "" if it has none. It clears `fits` where the value is not plain
    text of a valid length."""
    has_key = columns.where([key in shape.attributes for shape in columns.shapes])[rows]
    values = columns.texts(rows[has_key], [key] * len(columns.shapes)).decoded()
    longest = _PER_SPAN[key]
    fits[has_key] &= np.array([0 < len(v) <= longest and "\0" not in v for v in values], bool)
    following = iter(values).__next__
    return [following() if has else "" for has in has_key.tolist()]
