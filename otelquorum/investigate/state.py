"""The one state that every step reads and adds to."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from otelquorum.graph.query import GraphQueries
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.graph.snapshot import GraphSnapshot
from otelquorum.investigate.evidence import Fact, Period
from otelquorum.investigate.llm.client import Adviser
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.sources.backends import MISSHAPEN, Backends, Unknown
from otelquorum.investigate.sources.inventory import Inventory
from otelquorum.runs.reader import Reader
from otelquorum.settings.investigate import InvestigateSettings
from otelquorum.store.rows import RunRow

Status = Literal["unexamined", "supported", "symptom", "unsupported"]


@dataclass
class Lead:
    """The hypothesis that this node is the cause."""

    node: str
    ranked: Hypothesis | None = None  # by the graph
    kind: str | None = None
    status: Status = "unexamined"
    confidence: float = 0
    explained_by: str | None = None
    is_fed: bool = False  # silent, while work still comes its way
    support: list[Fact] = field(default_factory=list)
    against: list[Fact] = field(default_factory=list)


@dataclass(frozen=True)
class Sources:
    settings: InvestigateSettings
    reader: Reader
    graph_queries: GraphQueries
    backends: Backends
    public_url: str


@dataclass
class Case:
    asked: Question
    sources: Sources
    adviser: Adviser
    now: int
    window: Period
    run: RunRow | None = None
    tell: Callable[[str], None] = lambda _: None
    inventory: Inventory = field(default_factory=Inventory)
    ranked: list[Hypothesis] = field(default_factory=list)
    subjects: list[str] = field(default_factory=list)
    is_plain: bool = False
    leads: list[Lead] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    made: set[object] = field(default_factory=set)  # the checks, so that none is made twice
    open: list[str] = field(default_factory=list)
    round: int = 0
    team: str | None = None  # what set it off
    _pictures: dict[tuple[int, int], GraphSnapshot] = field(default_factory=dict)
    _drawing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def picture(self, period: Period) -> GraphSnapshot:
        """Drawn once, however many nodes are looked up in it."""
        times, sources = (period.start, period.end), self.sources
        async with self._drawing:
            if times not in self._pictures:
                self._pictures[times] = await sources.reader.read(
                    lambda stored: sources.graph_queries.snapshot(
                        stored.graph, *times, now=self.now
                    ),
                    "stale",
                )
        return self._pictures[times]

    def leave_open(self, what: str) -> None:
        if what not in self.open:
            self.open.append(what)

    @contextmanager
    def asking(self, backend: str) -> Iterator[None]:
        """A backend's failure is an open question. It never becomes a fact."""
        try:
            yield
        except Unknown as why:
            self.leave_open(str(why))
        except MISSHAPEN:
            if backend not in self.sources.backends.servers:
                raise
            self.leave_open(
                f"{backend.title()} gave a reply that is not its API's, so what it holds is "
                f"unknown: check {backend}.url."
            )

    @property
    def best(self) -> Lead | None:
        """Of those with evidence, the graph's first; otherwise the best supported."""
        supported = [lead for lead in self.leads if lead.status == "supported"]
        return max(supported, key=_standing, default=None)


def _standing(lead: Lead) -> float:
    return 1 if lead.ranked and not lead.against else lead.confidence
