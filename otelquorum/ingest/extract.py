"""Extracts facts, policy observations and graph input from an export. This is the hot path."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice

from otelquorum.common.errors import TooLarge
from otelquorum.common.models import MAX_NAME
from otelquorum.common.semconv import BRANCH_ID, DOUBT, MANIFEST, PARENT, RUN_ID
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.frameworks.columns import Columns
from otelquorum.frameworks.table import FrameworkTable, builtin_table
from otelquorum.graph.build.classify import NodeClassifier
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.span_batch import SpanBatch
from otelquorum.ingest.fact_spans import BAD_IDS, FactSpan
from otelquorum.ingest.models import ModelCall
from otelquorum.otlp.spans import Batch, Rejections, Span, text_of
from otelquorum.otlp.values import BadValue, Values
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.policy.reading.extract import ObservationReader, SpanMatcher
from otelquorum.quorum.facts import BadFact, Freeze, Origin
from otelquorum.store.batch import IngestBatch

MAX_SPANS = 2_000_000  # more than 64 MiB of real spans can be
_SPANS_AT_ONCE = 1024
_PROBLEMS_REPORTED = 5


@dataclass
class ExtractResult:
    """Everything that was extracted from one or more exports."""

    spans: int = 0
    batch: IngestBatch = field(default_factory=IngestBatch)
    seen: SpanBatch = field(default_factory=SpanBatch)
    ends: dict[Origin, int] = field(default_factory=dict)  # each service's last span end
    model_calls: list[ModelCall] = field(default_factory=list)
    problems: Counter[str] = field(default_factory=Counter)  # counts rejected spans by cause

    def rejections(self) -> Rejections:
        shown = self.problems.most_common(_PROBLEMS_REPORTED)
        message = "; ".join(f"{n} span{'s' * (n > 1)}: {problem}" for problem, n in shown)
        return Rejections(self.problems.total(), message)


def extract(
    batch: Batch,
    received_at: int,
    matcher: SpanMatcher | None = None,
    into: ExtractResult | None = None,
    names: NodeNames | None = None,
    frameworks: FrameworkTable | None = None,
    on_chunk: Sequence[Callable[[SpanChunk], None]] = (),
) -> ExtractResult:
    """Reads every span of an export. Policy observations need `matcher`, and graph input needs
    `names`."""
    extracted = into or ExtractResult()
    frameworks, count = frameworks or builtin_table(), 0
    for groups, (resource_attributes, scope, spans) in enumerate(batch.groups):
        resource = Values(resource_attributes, batch.read)
        scope_name = text_of(scope)[:MAX_NAME]
        table = frameworks.for_scope(scope_name)
        nodes = names and NodeClassifier(names, resource, scope_name, batch.read)
        observer = matcher and ObservationReader(
            matcher, table.merged, resource, batch, received_at
        )
        unread, last = iter(spans), None
        while count + groups <= MAX_SPANS and (chunk := list(islice(unread, _SPANS_AT_ONCE))):
            count, last = count + len(chunk), chunk[-1]
            columns = Columns.of(chunk, table, batch.read)
            columns, is_fact_span = _add_facts(extracted, columns, resource, received_at, matcher)
            extracted.model_calls += [
                (trace_id, found.node[1], span.end_time_unix_nano)
                for trace_id, found, span in zip(
                    columns.trace_ids, columns.classes, columns.spans, strict=True
                )
                if found.kind == "model" and found.node
            ]
            if nodes:
                nodes.read(columns, extracted.seen)
            if observer:
                _add_observations(extracted, columns, is_fact_span, observer)
            for listen in on_chunk:
                context = resource, batch, received_at, table.merged, matcher
                listen(SpanChunk(columns, is_fact_span, *context))
        if count + groups > MAX_SPANS:
            raise TooLarge(f"the request has over {MAX_SPANS:,} spans: send smaller batches")
        # Exporters send spans in the order of their ends.
        if last and EARLIEST <= (end := last.end_time_unix_nano) < LATEST:
            extracted.ends[resource.origin] = max(end, extracted.ends.get(resource.origin, 0))
    extracted.spans += count
    return extracted


def _add_facts(
    extracted: ExtractResult,
    columns: Columns,
    resource: Values,
    received_at: int,
    matcher: SpanMatcher | None,
) -> tuple[Columns, list[bool]]:
    """Records explicit facts. Returns the spans with valid ids, and which are fact spans."""
    is_fact_span = [
        (
            BRANCH_ID in attributes
            or PARENT in attributes
            or MANIFEST in attributes
            or DOUBT in attributes
        )
        and _add_facts_of_span(
            extracted, span, resource.with_attributes(attributes), resource, received_at, matcher
        )
        for span, attributes in zip(columns.spans, columns.attributes, strict=True)
    ]
    if (with_ids := columns.with_ids()) is None:
        return columns, is_fact_span
    if unreported := list(zip(with_ids, is_fact_span, strict=True)).count((False, False)):
        extracted.problems[BAD_IDS] += unreported
    return columns.where(with_ids), list(compress(is_fact_span, with_ids))


def _add_observations(
    extracted: ExtractResult,
    columns: Columns,
    is_fact_span: list[bool],
    observer: ObservationReader,
) -> None:
    fragments = {
        trace_id: extracted.batch.trace(trace_id) for trace_id in dict.fromkeys(columns.trace_ids)
    }
    ids = columns.trace_ids, columns.span_ids, columns.parent_ids
    for trace_id, span_id, parent_id, observed in zip(
        *ids, observer.observe(columns, is_fact_span), strict=True
    ):
        if observed:
            fragments[trace_id].observations += observed
            if observed[0].problem:
                extracted.problems[observed[0].problem] += 1
        else:
            fragments[trace_id].parent_edges += span_id + parent_id


def _add_facts_of_span(
    extracted: ExtractResult,
    span: Span,
    values: Values,
    resource: Values,
    received_at: int,
    matcher: SpanMatcher | None,
) -> bool:
    """Adds the span's explicit facts to the batch, and returns whether it has any."""
    facts = FactSpan(span, values, resource, received_at).facts()
    if not facts:
        return False
    if matcher and isinstance(facts[0], Freeze):
        facts[0] = matcher.policy.with_scope(facts[0], resource.match_text)
    try:
        run_id = (values if RUN_ID in values.attributes else resource).text(RUN_ID)
    except BadValue as error:
        extracted.problems[str(error)] += 1
        return True
    extracted.batch.add(run_id, facts, resource.service)
    for fact in facts:
        if isinstance(fact, BadFact):
            extracted.problems[f"bad {fact.about} for run {run_id!r}: {fact.problem}"] += 1
            break
    return True
