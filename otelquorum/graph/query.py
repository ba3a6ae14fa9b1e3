"""Read-only queries on the stored graph. They block, so call them on the reader's threads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from otelquorum.common.errors import NotFound
from otelquorum.common.models import nearest
from otelquorum.common.redaction import UNNAMED
from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.build.node_ids import database_spellings, node_id, redacted_id
from otelquorum.graph.deploys import deploys_near
from otelquorum.graph.incidents import combined
from otelquorum.graph.incidents.baseline import without_incidents
from otelquorum.graph.incidents.model import Incident, from_rows
from otelquorum.graph.rca.anomalies import Anomalies
from otelquorum.graph.rca.hypotheses import Hypothesis, rank, relevant_to
from otelquorum.graph.rca.window import LONGEST, SliceReader
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import KINDS, Edge, bare_name, kind_of, name_of
from otelquorum.graph.snapshot import GraphSnapshot, load_snapshot
from otelquorum.store.graph import GraphTables

GRAPH_WINDOW = HOUR
HYPOTHESES_WINDOW = 5 * MINUTE
BASELINE = HOUR
MAX_LISTED = 1000  # incidents
_DECIDED = ("confirmed", "brief", "routine")


def spellings(node: str) -> tuple[str, ...]:
    """Return the names by which a user may refer to a node."""
    names = [name_of(node), bare_name(node)]
    if kind_of(node) == "database":
        names += database_spellings(names[1])
        names += [part for name in names[1:] for part in name.split("/")]
    return tuple(dict.fromkeys([node, *names, *(f"{kind_of(node)}:{name}" for name in names)]))


@dataclass(frozen=True)
class Diagnosis:
    """The ranked root-cause hypotheses for a window, with the topology needed to filter them."""

    hypotheses: list[Hypothesis]
    nodes: list[str] = field(default_factory=list)
    upstream: dict[str, list[str]] = field(default_factory=dict)
    downstream: dict[str, list[str]] = field(default_factory=dict)

    def named(self, name: str) -> set[str]:
        """Return the nodes that match an id, a name, or a part of a database's name. If none
        matches exactly, ignore letter case, and then try the name as it would be redacted."""
        if name in self.nodes:
            return {name}
        exact = {node for node in self.nodes if name in spellings(node)}
        if found := exact or {
            n for n in self.nodes if name.lower() in map(str.lower, spellings(n))
        }:
            return found
        ids = [redacted_id(name)] if kind_of(name) in KINDS else [node_id(k, name) for k in KINDS]
        return {node for node in ids if name_of(node) != UNNAMED}.intersection(self.nodes)

    def about(self, symptom: str) -> list[Hypothesis]:
        """Return the hypotheses that are relevant to a named node. Raises NotFound for an unknown
        name."""
        if nodes := self.named(symptom):
            return relevant_to(self.hypotheses, nodes, self.upstream, self.downstream)
        hint = nearest(symptom, self.nodes, at_least=0.4)
        raise NotFound(
            f"no node is called {symptom!r}" + (f"; the nearest is {hint!r}" if hint else "")
        )

    def downstream_of(self, name: str) -> list[Hypothesis]:
        """Return the hypotheses about the named nodes and everything that they call."""
        return relevant_to(self.hypotheses, self.named(name), self.downstream)


class GraphQueries:
    """The entry point for reading the graph. It caches the series index between queries."""

    def __init__(self, declared: Sequence[Edge] = ()) -> None:
        self.declared = [(redacted_id(source), redacted_id(target)) for source, target in declared]
        self._known = (0, 0), SeriesIndex(())

    def series_index(self, tables: GraphTables) -> SeriesIndex:
        version, series_index = self._known
        if (current := tables.series_version()) != version:
            self._known = current, (series_index := SeriesIndex(tables.series()))
        return series_index

    def snapshot(
        self, tables: GraphTables, start: int | None = None, end: int | None = None, *, now: int
    ) -> GraphSnapshot:
        start, end = _with_defaults(start, end, GRAPH_WINDOW, now)
        silent = (
            node
            for incident in self.incidents(tables, start, end, now=now)
            if incident.kind == "silent"
            for node in incident.nodes
            if incident.kind_at(node) == "silent"
        )
        return load_snapshot(
            tables,
            self.series_index(tables),
            self.declared,
            start,
            min(end, now + HOUR),
            now,
            silent,
        )

    def diagnose(
        self,
        tables: GraphTables,
        start: int | None = None,
        end: int | None = None,
        baseline: int | None = None,
        *,
        now: int,
    ) -> Diagnosis:
        """Return the window's incidents as hypotheses, and any other changes against the hour
        before it. With a `baseline`, the comparison with that comes first."""
        # End the window now at the latest, or the future would look like silence.
        start, end = _with_defaults(start, end and min(end, now), HYPOTHESES_WINDOW, now)
        index = self.series_index(tables)
        known = list(dict.fromkeys([*index.nodes, *(node for e in self.declared for node in e)]))
        if start >= end:
            return Diagnosis([], known)
        length = BASELINE if baseline is None else baseline
        rows = tables.incidents.overlapping(
            start - length - HOUR, end, _DECIDED, MAX_LISTED, with_baselines=baseline is None
        )
        incidents = from_rows(rows)
        window = SliceReader(tables, index, now).window(start, end, length)
        if baseline is None:
            confirmed = [each for each in incidents if each.status == "confirmed"]
            window = without_incidents(window, confirmed, index, recent=start)
        anomalies = Anomalies(index, window, self.declared, now)
        combine = combined.incidents_first if baseline is None else combined.changes_first
        hypotheses = [
            each
            if each.incident_id
            else replace(
                each,
                evidence=each.evidence
                + deploys_near(tables, each.node, anomalies.upstream[each.node], each.onset),
            )
            for each in combine(incidents, rank(anomalies), start, end)
        ]
        # The analysis lacks the edges of routed queues, and of nodes that have long been silent.
        unseen = [*(each.node for each in hypotheses), *anomalies.routes]
        for row in index.rows_touching(unseen).tolist():
            _, source, target = index.series[row]
            if target and target not in anomalies.downstream[source]:
                anomalies.downstream[source].append(target)
                anomalies.upstream[target].append(source)
        return Diagnosis(hypotheses, known, anomalies.upstream, anomalies.downstream)

    def incidents(
        self, tables: GraphTables, start: int | None = None, end: int | None = None, *, now: int
    ) -> list[Incident]:
        """Return the incidents that overlap a window: the open ones first, then the newest."""
        end = end or now
        start = start or end - GRAPH_WINDOW
        if start >= min(end, now):
            return []
        return from_rows(tables.incidents.overlapping(start, end, ["confirmed"], MAX_LISTED))


def _with_defaults(start: int | None, end: int | None, length: int, now: int) -> tuple[int, int]:
    end = end or now
    return max(start or end - length, now - LONGEST), end
