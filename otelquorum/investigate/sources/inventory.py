"""The names that discovery found. A query may use only names that are listed here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from otelquorum.graph.query import spellings
from otelquorum.graph.series.measures import Edge, name_of
from otelquorum.investigate.question.parse import words
from otelquorum.investigate.question.vocabulary import first_term

MAX_NAME_WORDS = 8
_ENDING = re.compile("(service|svc|server|api)$")


class PanelQueries(NamedTuple):
    """The runnable queries of a Grafana panel."""

    backend: str
    queries: tuple[str, ...]
    link: str


class Section(NamedTuple):
    """One section of a runbook."""

    heading: str
    text: str


@dataclass
class Inventory:
    """The nodes, edges, services, metrics, panels and runbook sections that exist, and the lookup
    from a person's or a backend's name to a node."""

    nodes: list[str] = field(default_factory=list)
    in_graph: set[str] = field(default_factory=set)
    feeders: dict[str, list[str]] = field(default_factory=dict)
    targets: dict[str, list[str]] = field(default_factory=dict)
    workflows: list[str] = field(default_factory=list)
    log_services: list[str] = field(default_factory=list)
    trace_services: list[str] = field(default_factory=list)
    metric_services: list[str] = field(default_factory=list)
    clients: list[str] = field(default_factory=list)  # of the service graph's metrics
    servers: list[str] = field(default_factory=list)
    own_job: str | None = None  # under which Mimir has otelquorum's own service graph metrics
    metrics: dict[str, str] = field(default_factory=dict)  # each one's type
    panels: dict[str, PanelQueries] = field(default_factory=dict)
    sections: dict[str, Section] = field(default_factory=dict)
    _by_id: dict[str, list[str]] = field(default_factory=dict)
    _by_spelling: dict[str, list[str]] = field(default_factory=dict)
    _by_short_name: dict[str, set[str]] = field(default_factory=dict)

    def add_nodes(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self.nodes.append(node)
            self._by_id.setdefault(_key(node), []).append(node)
            for key in {node, *map(_key, spellings(node))}:
                self._by_spelling.setdefault(key, []).append(node)
            joined = "".join(words(name_of(node)))
            for short_name in (joined, _ENDING.sub("", joined)):
                if len(short_name) > 1 and not first_term(short_name):
                    self._by_short_name.setdefault(short_name, set()).add(node)

    def add_services(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.node(name):
                self.add_nodes([f"service:{name}"])

    def add_edges(self, edges: Iterable[Edge]) -> None:
        for source, target in edges:
            if source != target and source not in self.feeders.setdefault(target, []):
                self.feeders[target].append(source)
                self.targets.setdefault(source, []).append(target)

    def node(self, name: str) -> str | None:
        """Returns the node that a backend, a runbook or a person means by the name."""
        exact = self._by_spelling.get(f"service:{name}") or self._by_spelling.get(name)
        return next(iter(exact or self._by_spelling.get(_key(name), [])), None)

    def backend_name(self, node: str | None, names: list[str]) -> str | None:
        """Returns the node's name among a backend's names. Prometheus turns an OTLP service into
        the job `namespace/name`."""
        if not node:
            return None
        if exact := next((name for name in names if self.node(name) == node), None):
            return exact
        jobs = [n for n in names if ":" not in n and f"service:{n.partition('/')[2]}" == node]
        return jobs[0] if len(jobs) == 1 else None

    def mentioned(self, text: str) -> list[str]:
        """Returns the nodes that the text names, in order."""
        said, at, found = words(text), 0, []
        while at < len(said):
            runs = (said[at : at + length] for length in range(MAX_NAME_WORDS, 0, -1))
            run = next(filter(self.nodes_named, runs), said[at : at + 1])
            found += self.nodes_named(run)[:1]
            at += len(run)
        return list(dict.fromkeys(found))

    def nodes_named(self, said: list[str]) -> list[str]:
        """Returns every node that the words may mean. People say "payment" or "the payment
        service" for PaymentService."""
        key = " ".join(said)
        short = sorted(self._by_short_name.get("".join(said), ()))
        return self._by_id.get(key) or self._by_spelling.get(key) or short

    def workflow_named(self, said: list[str]) -> str | None:
        return self._workflows_by_key.get(" ".join(said))

    def metric_named(self, said: list[str]) -> str | None:
        """Accepts Prometheus's spelling, and OpenTelemetry's, which has dots and no `_total`."""
        names = ("_".join(said), "_".join([*said, "total"]))
        return next(filter(None, map(self._metrics_by_key.get, names)), None)

    @cached_property
    def _workflows_by_key(self) -> dict[str, str]:
        return {_key(name): name for name in self.workflows}

    @cached_property
    def _metrics_by_key(self) -> dict[str, str]:
        return {"_".join(words(name)): name for name in self.metrics}


@lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    return " ".join(words(name)) or name


def closest(text: str, names: Iterable[str]) -> list[str]:
    """Sorts names by how many words they share with the text, most first."""
    said = set(words(text))
    return sorted(names, key=lambda name: (-len(said & set(words(name))), len(name)))
