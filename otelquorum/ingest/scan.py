"""The one pass over an export's spans. It runs for every span, so it does as little as it can."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from otelquorum.attributes import BRANCH_ID, MANIFEST, PARENT, RUN_ID
from otelquorum.ingest.explicit import BAD_IDS, FactSpan
from otelquorum.ingest.values import BadValue, Values
from otelquorum.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, Batch, Rejections, Span
from otelquorum.quorum.facts import BadFact, Fact

_PROBLEMS_REPORTED = 5


@dataclass
class Harvest:
    spans: int = 0
    arrivals: defaultdict[str, list[Fact]] = field(default_factory=lambda: defaultdict(list))
    problems: Counter[str] = field(default_factory=Counter)  # one for each rejected span

    def rejections(self) -> Rejections:
        shown = self.problems.most_common(_PROBLEMS_REPORTED)
        message = "; ".join(f"{n} span{'s' * (n > 1)}: {problem}" for problem, n in shown)
        return Rejections(self.problems.total(), message)


def scan(batch: Batch, received_at: int) -> Harvest:
    harvest = Harvest()
    count = 0
    for resource_attributes, spans in batch.groups:
        resource = Values(resource_attributes, batch.read)
        for span in spans:
            count += 1
            attributes = span.attributes
            if BRANCH_ID in attributes or PARENT in attributes or MANIFEST in attributes:
                _gather(harvest, span, Values(attributes, batch.read), resource, received_at)
            elif len(span.trace_id) != TRACE_ID_BYTES or len(span.span_id) != SPAN_ID_BYTES:
                harvest.problems[BAD_IDS] += 1
    harvest.spans = count
    return harvest


def _gather(
    harvest: Harvest, span: Span, values: Values, resource: Values, received_at: int
) -> None:
    facts = list(FactSpan(span, values, received_at).facts())
    if not facts:
        return
    try:
        run_id = (values if RUN_ID in values else resource).text(RUN_ID)
    except BadValue as error:
        harvest.problems[str(error)] += 1
        return
    harvest.arrivals[run_id] += facts
    for fact in facts:
        if isinstance(fact, BadFact):
            harvest.problems[f"bad {fact.about} for run {run_id!r}: {fact.problem}"] += 1
            break
