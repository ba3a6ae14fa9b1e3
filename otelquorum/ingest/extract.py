"""Extracts facts, policy observations and graph input from exports. This is the hot path."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from otelquorum.common.errors import TooLarge
from otelquorum.common.semconv import BRANCH_ID, DOUBT, MANIFEST, PARENT, RUN_ID
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.frameworks.columns import classify
from otelquorum.frameworks.table import FrameworkTable, builtin_table
from otelquorum.graph.build import classify as graph
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.reading import read_spans
from otelquorum.graph.build.span_batch import SpanBatch
from otelquorum.ingest.fact_spans import BAD_IDS, FactSpan
from otelquorum.ingest.models import ModelCall
from otelquorum.otlp.columns import Batch, Bools, Columns
from otelquorum.otlp.shapes import ShapeKeys
from otelquorum.otlp.spans import Rejections, Span
from otelquorum.otlp.values import BadValue, Values
from otelquorum.policy.reading.blocks import Purpose, read_block
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.policy.reading.extract import ObservationReader, SpanMatcher
from otelquorum.quorum.facts import BadFact, Freeze, Origin
from otelquorum.store.batch import IngestBatch

MAX_SPANS = 2_000_000  # more than 64 MiB of real spans can be
_PROBLEMS_REPORTED = 5
_FACT_KEYS = frozenset((BRANCH_ID, PARENT, MANIFEST, DOUBT))


@dataclass
class ExportResult:
    """What is kept apart for each of the exports that were decoded together."""

    ends: dict[Origin, int] = field(default_factory=dict)  # each service's last span end
    problems: Counter[str] | None = None  # counts rejected spans by cause

    def reject(self, problem: str) -> None:
        self.problems = self.problems or Counter()
        self.problems[problem] += 1

    def rejections(self) -> Rejections:
        if not self.problems:
            return Rejections()
        shown = self.problems.most_common(_PROBLEMS_REPORTED)
        message = "; ".join(f"{n} span{'s' * (n > 1)}: {problem}" for problem, n in shown)
        return Rejections(self.problems.total(), message)


@dataclass
class ExtractResult:
    """Everything that was extracted from one or more exports."""

    spans: int = 0
    batch: IngestBatch = field(default_factory=IngestBatch)
    seen: SpanBatch = field(default_factory=SpanBatch)
    model_calls: list[ModelCall] = field(default_factory=list)
    rule_ids: set[str] = field(default_factory=set)  # the policy's rules that matched
    exports: defaultdict[int, ExportResult] = field(
        default_factory=lambda: defaultdict(ExportResult)
    )

    @property
    def ends(self) -> dict[Origin, int]:
        found = [pair for export in self.exports.values() for pair in export.ends.items()]
        return dict(sorted(found, key=lambda pair: pair[1]))

    @property
    def problems(self) -> Counter[str]:
        return sum((each.problems for each in self.exports.values() if each.problems), Counter())


def extract(
    batch: Batch,
    received_at: int,
    matcher: SpanMatcher | None = None,
    into: ExtractResult | None = None,
    names: NodeNames | None = None,
    frameworks: FrameworkTable | None = None,
    on_chunk: Sequence[Callable[[SpanChunk], None]] = (),
) -> ExtractResult:
    """Reads every span of a batch. Policy observations need `matcher`, and graph input needs
    `names`."""
    extracted = into or ExtractResult()
    frameworks, count = frameworks or builtin_table(), 0
    for decoded in batch.columns(_shape_keys(frameworks)):
        if (count := count + len(decoded)) > MAX_SPANS:
            raise TooLarge(f"the request has over {MAX_SPANS:,} spans: send smaller batches")
        columns, classes = classify(decoded, frameworks)
        has_ids = columns.where([shape.header.has_ids for shape in columns.shapes])
        is_fact_span = _add_facts(extracted, columns, received_at, matcher)
        for row in np.flatnonzero(~(has_ids | is_fact_span)).tolist():
            extracted.exports[columns.export_of(row)].reject(BAD_IDS)
        chunk = SpanChunk(columns, classes, has_ids, is_fact_span, received_at, matcher)
        _add_model_calls(extracted, chunk)
        _add_ends(extracted, columns)
        if names:
            read_spans(columns, classes, has_ids, names, extracted.seen)
        if matcher:
            _add_observations(extracted, chunk, matcher)
        for listen in on_chunk:
            listen(chunk)
    extracted.spans += count
    return extracted


@lru_cache(8)
def _shape_keys(frameworks: FrameworkTable) -> ShapeKeys:
    def keys_of(scope: str, kind: int, keys: tuple[str, ...]) -> set[str]:
        return {*frameworks.for_scope(scope).layout(keys).shape_keys, *graph.shape_keys(kind, keys)}

    return keys_of


def _add_facts(
    extracted: ExtractResult, columns: Columns, received_at: int, matcher: SpanMatcher | None
) -> Bools:
    """Records explicit facts, and returns which spans have any."""
    shapes, is_fact_span = columns.shapes, np.zeros(len(columns), bool)
    has_keys = columns.evaluate(
        "facts", None, lambda n: not _FACT_KEYS.isdisjoint(shapes[n].attributes)
    )
    for row, number, span in columns.each_span(columns.rows_where(has_keys)):
        found, problem = _add_facts_of_span(
            extracted.batch, span, shapes[number].group.resource, received_at, matcher
        )
        is_fact_span[row] = found
        if problem:
            extracted.exports[columns.export_of(row)].reject(problem)
    return is_fact_span


def _add_facts_of_span(
    batch: IngestBatch, span: Span, resource: Values, received_at: int, matcher: SpanMatcher | None
) -> tuple[bool, str | None]:
    """Adds the span's explicit facts. Returns whether it has any, and why it is rejected."""
    values = resource.with_attributes(span.attributes)
    facts = FactSpan(span, values, resource, received_at).facts()
    if not facts:
        return False, None
    if matcher and isinstance(facts[0], Freeze):
        facts[0] = matcher.policy.with_scope(facts[0], resource.match_text)
    try:
        run_id = (values if RUN_ID in values.attributes else resource).text(RUN_ID)
    except BadValue as error:
        return True, str(error)
    batch.add(run_id, facts, resource.service)
    for fact in facts:
        if isinstance(fact, BadFact):
            return True, f"bad {fact.about} for run {run_id!r}: {fact.problem}"
    return True, None


def _add_model_calls(extracted: ExtractResult, chunk: SpanChunk) -> None:
    columns = chunk.columns
    models = [
        found.node[1] if found.kind == "model" and found.node else "" for found in chunk.classes
    ]
    if len(rows := columns.rows_where(models)):
        # Only the first and last call of each shape in each trace can matter.
        rows = rows[chunk.has_ids[rows]]
        keys = columns.ids[rows, 0], columns.ids[rows, 1], columns.shape_of[rows]
        order = np.lexsort((columns.ends[rows], *keys))
        is_bound = np.ones(len(rows) + 1, bool)
        is_bound[1:-1] = np.any([np.diff(each[order]) for each in keys], axis=0)
        rows = rows[order[is_bound[:-1] | is_bound[1:]]]
        names = map(models.__getitem__, columns.shape_of[rows].tolist())
        ends = columns.ends[rows].tolist()
        extracted.model_calls += zip(columns.trace_ids(rows), names, ends, strict=True)


def _add_ends(extracted: ExtractResult, columns: Columns) -> None:
    """Notes how far each service has come. Exporters send spans in the order of their ends."""
    rows = columns.last_rows
    lasts = rows.tolist(), columns.shape_of[rows].tolist(), columns.ends[rows].tolist()
    for row, number, end in zip(*lasts, strict=True):
        if EARLIEST <= end < LATEST:
            ends = extracted.exports[columns.export_of(row)].ends
            origin = columns.shapes[number].group.resource.origin
            ends[origin] = max(end, ends.get(origin, 0))


def _add_observations(extracted: ExtractResult, chunk: SpanChunk, matcher: SpanMatcher) -> None:
    purpose = Purpose("policy", matcher, partial(ObservationReader, matcher))
    reading = read_block(chunk, purpose, chunk.has_ids)
    if reading.block:
        extracted.batch.blocks.append(reading.block)
    extracted.rule_ids |= reading.rule_ids
    for row, problem in reading.problems:
        extracted.exports[chunk.columns.export_of(row)].reject(problem)
