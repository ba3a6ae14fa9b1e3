"""Answers questions about the stored graph. Its calls run on the reader's threads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from otelquorum.common.errors import NotFound
from otelquorum.common.models import nearest
from otelquorum.common.redaction import UNNAMED
from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.build.node_ids import node_id, redacted_id
from otelquorum.graph.rca import window
from otelquorum.graph.rca.anomalies import Survey
from otelquorum.graph.rca.hypotheses import Hypothesis, rank, relevant_to
from otelquorum.graph.series.index import Catalog
from otelquorum.graph.series.measures import KINDS, Edge, kind_of, name_of
from otelquorum.graph.snapshot import GraphSnapshot, load_snapshot
from otelquorum.store.graph import GraphTables

GRAPH_WINDOW, HYPOTHESES_WINDOW, BASELINE = HOUR, 5 * MINUTE, HOUR


def spellings(node: str) -> tuple[str, ...]:
    parts = name_of(node).split("/") if node.startswith("database:") else ()
    return node, name_of(node), *parts, *(f"database:{part}" for part in parts)


@dataclass(frozen=True)
class Diagnosis:
    hypotheses: list[Hypothesis]
    nodes: list[str] = field(default_factory=list)
    feeders: dict[str, list[str]] = field(default_factory=dict)
    targets: dict[str, list[str]] = field(default_factory=dict)

    def named(self, name: str) -> set[str]:
        """By id, by name, or by a part of a database's name; if need be, in any letter case, or
        as it was before it was redacted."""
        exact = {node for node in self.nodes if name in spellings(node)}
        if found := exact or {
            n for n in self.nodes if name.lower() in map(str.lower, spellings(n))
        }:
            return found
        ids = [redacted_id(name)] if kind_of(name) in KINDS else [node_id(k, name) for k in KINDS]
        return {node for node in ids if name_of(node) != UNNAMED}.intersection(self.nodes)

    def about(self, symptom: str) -> list[Hypothesis]:
        if nodes := self.named(symptom):
            return relevant_to(self.hypotheses, nodes, self.feeders, self.targets)
        hint = nearest(symptom, self.nodes, at_least=0.4)
        raise NotFound(
            f"no node is called {symptom!r}" + (f"; the nearest is {hint!r}" if hint else "")
        )

    def behind(self, name: str) -> list[Hypothesis]:
        """About the nodes of that name, and all that they call."""
        return relevant_to(self.hypotheses, self.named(name), self.targets)


class GraphQueries:
    def __init__(self, declared: Sequence[Edge] = ()) -> None:
        self.declared = [(redacted_id(source), redacted_id(target)) for source, target in declared]
        self._known = (0, 0), Catalog(())

    def catalog(self, tables: GraphTables) -> Catalog:
        version, catalog = self._known
        if (current := tables.series_version()) != version:
            self._known = current, (catalog := Catalog(tables.series()))
        return catalog

    def snapshot(
        self, tables: GraphTables, start: int | None = None, end: int | None = None, *, now: int
    ) -> GraphSnapshot:
        start, end = _window(start, end, GRAPH_WINDOW, now)
        return load_snapshot(
            tables, self.catalog(tables), self.declared, start, min(end, now + HOUR), now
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
        # What has not happened yet is not silence.
        start, end = _window(start, end and min(end, now), HYPOTHESES_WINDOW, now)
        catalog = self.catalog(tables)
        known = list(
            dict.fromkeys([*catalog.nodes, *(node for edge in self.declared for node in edge)])
        )
        if start >= end:
            return Diagnosis([], known)
        figures = window.load(tables, catalog, start, end, baseline, now)
        survey = Survey(catalog, figures, self.declared, now)
        return Diagnosis(rank(survey), known, survey.feeders, survey.targets)


def _window(start: int | None, end: int | None, length: int, now: int) -> tuple[int, int]:
    end = end or now
    return max(start or end - length, now - window.LONGEST), end
