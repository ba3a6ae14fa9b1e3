"""The names that discovery found. A query may use only names that are listed here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from otelquorum.graph.query import spellings
from otelquorum.graph.series.measures import Edge, name_of
from otelquorum.investigate.question.parse import significant_words, words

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
    metrics: dict[str, str] = field(default_factory=dict)  # each one's type
    panels: dict[str, PanelQueries] = field(default_factory=dict)
    sections: dict[str, Section] = field(default_factory=dict)
    _by_spelling: dict[str, str] = field(default_factory=dict)
    _by_short_name: dict[str, set[str]] = field(default_factory=dict)

    def add_nodes(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self.nodes.append(node)
            for spelling in spellings(node):
                self._by_spelling.setdefault(_key(spelling), node)
            self._by_spelling[node] = node
            joined = "".join(words(name_of(node)))
            for short_name in filter(significant_words, (joined, _ENDING.sub("", joined))):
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
        return exact or self._by_spelling.get(_key(name))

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
        return list(dict.fromkeys(node for _, node in self._read(text) if node))

    def without_names(self, text: str) -> str:
        """Returns the words of the text without node names, so that `log-shipper` is not read as a
        request for logs."""
        return " ".join(
            said for said, node in self._read(text) if not node or not significant_words(said)
        )

    def _read(self, text: str) -> Iterator[tuple[str, str | None]]:
        """Yields each node name with its node, and each other word with None. The longest name
        wins."""
        said, at = words(text), 0
        while at < len(said):
            runs = (said[at : at + n] for n in range(8, 0, -1))
            run = next(filter(self._node_for, runs), said[at : at + 1])
            yield " ".join(run), self._node_for(run)
            at += len(run)

    def _node_for(self, said: list[str]) -> str | None:
        """Returns the node that the words name. People say "payment" or "the payment service" for
        PaymentService."""
        nodes = self._by_short_name.get("".join(said), ())
        return self._by_spelling.get(" ".join(said)) or (
            next(iter(nodes)) if len(nodes) == 1 else None
        )


@lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    return " ".join(words(name)) or name


def closest(text: str, names: Iterable[str]) -> list[str]:
    """Sorts names by how many words they share with the text, most first."""
    said = set(words(text))
    return sorted(names, key=lambda name: (-len(said & set(words(name))), len(name)))
