"""What discovery found. A query may hold no name that is not here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from otelquorum.graph.query import spellings
from otelquorum.graph.series.measures import Edge, name_of
from otelquorum.investigate.question.parse import telling, words

_ENDING = re.compile("(service|svc|server|api)$")


class PanelQueries(NamedTuple):
    backend: str
    queries: tuple[str, ...]
    link: str


class Section(NamedTuple):
    heading: str
    text: str


@dataclass
class Inventory:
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
    _spelt: dict[str, str] = field(default_factory=dict)
    _nicknames: dict[str, set[str]] = field(default_factory=dict)

    def add_nodes(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self.nodes.append(node)
            for spelling in spellings(node):
                self._spelt.setdefault(_key(spelling), node)
            self._spelt[node] = node
            joined = "".join(words(name_of(node)))
            for nickname in filter(telling, (joined, _ENDING.sub("", joined))):
                self._nicknames.setdefault(nickname, set()).add(node)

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
        """The node that a backend, a document or a person means by the name."""
        exact = self._spelt.get(f"service:{name}") or self._spelt.get(name)
        return exact or self._spelt.get(_key(name))

    def name_among(self, node: str | None, names: list[str]) -> str | None:
        """What a backend calls the node. OTLP makes a `job` of `namespace/name`."""
        if not node:
            return None
        if exact := next((name for name in names if self.node(name) == node), None):
            return exact
        jobs = [n for n in names if ":" not in n and f"service:{n.partition('/')[2]}" == node]
        return jobs[0] if len(jobs) == 1 else None

    def mentioned(self, text: str) -> list[str]:
        """In the text's order."""
        return list(dict.fromkeys(node for _, node in self._read(text) if node))

    def without_names(self, text: str) -> str:
        """Its words, so that `log-shipper` does not ask for logs."""
        return " ".join(said for said, node in self._read(text) if not node or not telling(said))

    def _read(self, text: str) -> Iterator[tuple[str, str | None]]:
        """Each name with its node, and each other word. The longest name wins."""
        said, at = words(text), 0
        while at < len(said):
            runs = (said[at : at + n] for n in range(8, 0, -1))
            run = next(filter(self._meant, runs), said[at : at + 1])
            yield " ".join(run), self._meant(run)
            at += len(run)

    def _meant(self, said: list[str]) -> str | None:
        """People say "payment" or "the payment service" for PaymentService."""
        nodes = self._nicknames.get("".join(said), ())
        return self._spelt.get(" ".join(said)) or (next(iter(nodes)) if len(nodes) == 1 else None)


@lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    return " ".join(words(name)) or name


def closest(text: str, names: Iterable[str]) -> list[str]:
    """Those that share the most words with the text come first."""
    said = set(words(text))
    return sorted(names, key=lambda name: (-len(said & set(words(name))), len(name)))
