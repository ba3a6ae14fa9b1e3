"""Extracts facts, policy observations and graph input from exports. This is the hot path."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from otelquorum.common.errors import TooLarge
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.frameworks.columns import classify
from otelquorum.frameworks.table import FrameworkTable, builtin_table
from otelquorum.graph.build import classify as graph
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.reading import read_spans
from otelquorum.graph.build.span_batch import SpanBatch
from otelquorum.ingest.fact_columns import SHAPE_KEYS, read_facts
from otelquorum.ingest.fact_spans import BAD_IDS
from otelquorum.ingest.models import ModelCalls, model_calls
from otelquorum.otlp.columns import Batch, Columns
from otelquorum.otlp.shapes import ShapeKeys
from otelquorum.otlp.spans import Rejections
from otelquorum.policy.core.span_block import SpanBlock
from otelquorum.policy.reading.blocks import Purpose, read_block
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.policy.reading.extract import ObservationReader, SpanMatcher
from otelquorum.quorum.facts import Origin
from otelquorum.store.batch import IngestBatch

MAX_SPANS = 2_000_000  # more than 64 MiB of real spans can be
_PROBLEMS_REPORTED = 5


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
    model_calls: list[ModelCalls] = field(default_factory=list)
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
    policy = matcher.policy if matcher else None
    for decoded in batch.columns(_shape_keys(frameworks)):
        if (count := count + len(decoded)) > MAX_SPANS:
            raise TooLarge(f"the request has over {MAX_SPANS:,} spans: send smaller batches")
        columns, classes = classify(decoded, frameworks)
        has_ids = columns.where([shape.header.has_ids for shape in columns.shapes])
        is_fact_span, problems = read_facts(columns, received_at, policy, extracted.batch)
        for row, problem in problems:
            extracted.exports[columns.export_of(row)].reject(problem)
        for row in np.flatnonzero(~(has_ids | is_fact_span)).tolist():
            extracted.exports[columns.export_of(row)].reject(BAD_IDS)
        chunk = SpanChunk(columns, classes, has_ids, is_fact_span, received_at, matcher)
        extracted.model_calls += model_calls(chunk)
        _add_ends(extracted, columns)
        if names:
            read_spans(columns, classes, has_ids, names, extracted.seen)
        if matcher:
            chunk = chunk._replace(block=_add_observations(extracted, chunk, matcher))
        for listen in on_chunk:
            listen(chunk)
    extracted.spans += count
    return extracted


@lru_cache(8)
def _shape_keys(frameworks: FrameworkTable) -> ShapeKeys:
    def keys_of(scope: str, kind: int, keys: tuple[str, ...]) -> set[str]:
        of_framework = frameworks.for_scope(scope).layout(keys).shape_keys
        return {*of_framework, *graph.shape_keys(kind, keys), *SHAPE_KEYS.intersection(keys)}

    return keys_of


def _add_ends(extracted: ExtractResult, columns: Columns) -> None:
    """Notes how far each service has come. Exporters send spans in the order of their ends."""
    rows = columns.last_rows
    lasts = rows.tolist(), columns.shape_of[rows].tolist(), columns.ends[rows].tolist()
    for row, number, end in zip(*lasts, strict=True):
        if EARLIEST <= end < LATEST:
            ends = extracted.exports[columns.export_of(row)].ends
            origin = columns.shapes[number].group.resource.origin
            ends[origin] = max(end, ends.get(origin, 0))


def _add_observations(
    extracted: ExtractResult, chunk: SpanChunk, matcher: SpanMatcher
) -> SpanBlock:
    purpose = Purpose("policy", matcher, partial(ObservationReader, matcher))
    reading = read_block(chunk, purpose, chunk.has_ids, chunk.is_fact_span)
    if reading.block:
        extracted.batch.blocks.append(reading.block)
    extracted.rule_ids |= reading.rule_ids
    for row, problem in reading.problems:
        extracted.exports[chunk.columns.export_of(row)].reject(problem)
    return reading.block
