"""Read-only queries on the stored graph. They block, so call them on the reader's threads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from otelquorum.common.errors import NotFound
from otelquorum.common.models import nearest
from otelquorum.common.redaction import UNNAMED
from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.build.node_ids import node_id, redacted_id
from otelquorum.graph.rca.anomalies import Anomalies
from otelquorum.graph.rca.hypotheses import Hypothesis, rank, relevant_to
from otelquorum.graph.rca.window import LONGEST, load_window
from otelquorum.graph.series.index import SeriesIndex
from otelquorum.graph.series.measures import KINDS, Edge, kind_of, name_of
from otelquorum.graph.snapshot import GraphSnapshot, load_snapshot
from otelquorum.store.graph import GraphTables

GRAPH_WINDOW, HYPOTHESES_WINDOW, BASELINE = HOUR, 5 * MINUTE, HOUR


def spellings(node: str) -> tuple[str, ...]:
    """Return the names by which a user may refer to a node."""
    parts = name_of(node).split("/") if node.startswith("database:") else ()
    return node, name_of(node), *parts, *(f"database:{part}" for part in parts)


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
        return load_snapshot(
            tables, self.series_index(tables), self.declared, start, min(end, now + HOUR), now
        )

    def diagnose(
        self,
        tables: GraphTables,
        start: int | None = None,
        end: int | None = None,
        baseline: int = BASELINE,
        *,
        now: int,
    ) -> Diagnosis:
        # End the window now at the latest, or the future would look like silence.
        start, end = _with_defaults(start, end and min(end, now), HYPOTHESES_WINDOW, now)
        series_index = self.series_index(tables)
        known = list(
            dict.fromkeys([*series_index.nodes, *(node for edge in self.declared for node in edge)])
        )
        if start >= end:
            return Diagnosis([], known)
        window = load_window(tables, series_index, start, end, baseline, now)
        anomalies = Anomalies(series_index, window, self.declared, now)
        return Diagnosis(rank(anomalies), known, anomalies.upstream, anomalies.downstream)


def _with_defaults(start: int | None, end: int | None, length: int, now: int) -> tuple[int, int]:
    end = end or now
    return max(start or end - length, now - LONGEST), end
