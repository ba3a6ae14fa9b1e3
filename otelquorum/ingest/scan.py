"""The one pass over an export's spans. It runs for every span, so it does as little as it can."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import compress, islice

from otelquorum.attributes import BRANCH_ID, MANIFEST, PARENT, RUN_ID
from otelquorum.frameworks.table import FrameworkTable, builtin_table
from otelquorum.graph.names import Names
from otelquorum.graph.seen import Seen
from otelquorum.ingest.columns import Columns
from otelquorum.ingest.explicit import BAD_IDS, FactSpan
from otelquorum.ingest.nodes import NodeReader
from otelquorum.ingest.observer import Lens, Observer
from otelquorum.ingest.values import BadValue, Values
from otelquorum.otlp.spans import Batch, Rejections, Span, text_of
from otelquorum.quorum.facts import BadFact, Freeze, Origin
from otelquorum.quorum.fields import MAX_NAME
from otelquorum.quorum.times import EARLIEST, LATEST
from otelquorum.refusals import TooLarge
from otelquorum.runs.arrivals import Arrivals

MAX_SPANS = 2_000_000  # more than 64 MiB of real spans can be
_SPANS_AT_ONCE = 1024
_PROBLEMS_REPORTED = 5


@dataclass
class Harvest:
    spans: int = 0
    arrivals: Arrivals = field(default_factory=Arrivals)
    seen: Seen = field(default_factory=Seen)
    ends: dict[Origin, int] = field(default_factory=dict)  # of each service's last span
    problems: Counter[str] = field(default_factory=Counter)  # one for each rejected span

    def rejections(self) -> Rejections:
        shown = self.problems.most_common(_PROBLEMS_REPORTED)
        message = "; ".join(f"{n} span{'s' * (n > 1)}: {problem}" for problem, n in shown)
        return Rejections(self.problems.total(), message)


def scan(
    batch: Batch,
    received_at: int,
    lens: Lens | None = None,
    into: Harvest | None = None,
    names: Names | None = None,
    frameworks: FrameworkTable | None = None,
) -> Harvest:
    """With no `lens` there is no policy, and nothing is kept of spans that state no fact.
    With no `names` there is no graph."""
    harvest = into or Harvest()
    frameworks, count = frameworks or builtin_table(), 0
    for groups, (resource_attributes, scope, spans) in enumerate(batch.groups):
        resource = Values(resource_attributes, batch.read)
        scope_name = text_of(scope)[:MAX_NAME]
        table = frameworks.for_scope(scope_name)
        nodes = names and NodeReader(names, resource, scope_name, batch.read)
        observer = lens and Observer(lens, table.merged, resource, batch, received_at)
        unread, last = iter(spans), None
        while count + groups <= MAX_SPANS and (some := list(islice(unread, _SPANS_AT_ONCE))):
            count, last = count + len(some), some[-1]
            columns = Columns.of(some, table, batch.read)
            columns, stating = _take_facts(harvest, columns, resource, received_at, lens)
            if nodes:
                nodes.read(columns, harvest.seen)
            if observer:
                _observe(harvest, columns, stating, observer)
        if count + groups > MAX_SPANS:
            raise TooLarge(f"the request has over {MAX_SPANS:,} spans: send smaller batches")
        # Exporters send spans in the order of their ends.
        if last and EARLIEST <= (end := last.end_time_unix_nano) < LATEST:
            harvest.ends[resource.origin] = max(end, harvest.ends.get(resource.origin, 0))
    harvest.spans += count
    return harvest


def _take_facts(
    harvest: Harvest, columns: Columns, resource: Values, received_at: int, lens: Lens | None
) -> tuple[Columns, list[bool]]:
    """Gives the spans that have good ids, and whether each states a fact."""
    stating = [
        (BRANCH_ID in attributes or PARENT in attributes or MANIFEST in attributes)
        and _gather(harvest, span, resource.like(attributes), resource, received_at, lens)
        for span, attributes in zip(columns.spans, columns.attributes, strict=True)
    ]
    if (with_ids := columns.with_ids()) is None:
        return columns, stating
    if unreported := list(zip(with_ids, stating, strict=True)).count((False, False)):
        harvest.problems[BAD_IDS] += unreported
    return columns.where(with_ids), list(compress(stating, with_ids))


def _observe(harvest: Harvest, columns: Columns, stating: list[bool], observer: Observer) -> None:
    chunks = {
        trace_id: harvest.arrivals.trace(trace_id) for trace_id in dict.fromkeys(columns.trace_ids)
    }
    ids = columns.trace_ids, columns.span_ids, columns.parent_ids
    for trace_id, span_id, parent_id, seen in zip(
        *ids, observer.observe(columns, stating), strict=True
    ):
        if seen:
            chunks[trace_id].observations += seen
            if seen[0].problem:
                harvest.problems[seen[0].problem] += 1
        else:
            chunks[trace_id].links += span_id + parent_id


def _gather(
    harvest: Harvest,
    span: Span,
    values: Values,
    resource: Values,
    received_at: int,
    lens: Lens | None,
) -> bool:
    """Says whether the span states any fact."""
    facts = FactSpan(span, values, resource.origin, received_at).facts()
    if not facts:
        return False
    if lens and isinstance(facts[0], Freeze):
        facts[0] = lens.policy.with_scope(facts[0], resource.loosely)
    try:
        run_id = (values if RUN_ID in values.attributes else resource).text(RUN_ID)
    except BadValue as error:
        harvest.problems[str(error)] += 1
        return True
    harvest.arrivals.add(run_id, facts, resource.service)
    for fact in facts:
        if isinstance(fact, BadFact):
            harvest.problems[f"bad {fact.about} for run {run_id!r}: {fact.problem}"] += 1
            break
    return True
