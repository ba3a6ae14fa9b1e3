"""The state of one investigation, which every step reads and updates."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from otelquorum.common.times import format_time
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.graph.snapshot import GraphSnapshot, NodeStats
from otelquorum.investigate.evidence import Period, QueryResult
from otelquorum.investigate.llm.client import LlmClient
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.sources.backends import Backends, BackendUnavailable
from otelquorum.investigate.sources.inventory import Inventory
from otelquorum.runs.reader import Reader
from otelquorum.settings import Settings
from otelquorum.store.rows import RunRow

Status = Literal["unexamined", "supported", "symptom", "unsupported"]


@dataclass
class Candidate:
    """A node that may be the cause, with the evidence for and against it."""

    node: str
    hypothesis: Hypothesis | None = None  # set if the graph ranked this node as a cause
    kind: str | None = None
    status: Status = "unexamined"
    confidence: float = 0
    explained_by: str | None = None
    has_inbound_work: bool = False  # silent, although its feeders are active
    support: list[QueryResult] = field(default_factory=list)
    against: list[QueryResult] = field(default_factory=list)


@dataclass(frozen=True)
class Sources:
    """Everything that an investigation can query."""

    settings: Settings
    reader: Reader
    graph_queries: GraphQueries
    backends: Backends
    public_url: str


@dataclass
class InvestigationState:
    """The question, what has been discovered and queried so far, and the candidates."""

    asked: Question
    sources: Sources
    llm: LlmClient
    now: int
    window: Period
    run: RunRow | None = None
    report_progress: Callable[[str], None] = lambda _: None
    inventory: Inventory = field(default_factory=Inventory)
    hypotheses: list[Hypothesis] = field(default_factory=list)
    ended_incident: Hypothesis | None = None  # the newest before the window, if that has no fault
    unrelated: list[Hypothesis] = field(default_factory=list)  # to what was asked
    subjects: list[str] = field(default_factory=list)
    is_lookup: bool = False  # it asks for data, and not for a cause
    is_about_slowness: bool = False
    unread: list[str] = field(default_factory=list)  # words of the question that nothing used
    preface: str = ""  # what the answer must say first, about how the question was read
    refusal: str | None = None
    node_stats: dict[str, NodeStats] = field(default_factory=dict)  # over the whole window
    candidates: list[Candidate] = field(default_factory=list)
    results: list[QueryResult] = field(default_factory=list)
    executed: set[object] = field(default_factory=set)  # so that no query runs twice
    open_questions: list[str] = field(default_factory=list)
    round: int = 0
    team_reason: str | None = None  # why team mode started, if it did
    _snapshots: dict[tuple[int, int], GraphSnapshot] = field(default_factory=dict)
    _snapshot_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def graph_snapshot(self, period: Period) -> GraphSnapshot:
        """Returns the graph for a period, loading it at most once."""
        times, sources = (period.start, period.end), self.sources
        async with self._snapshot_lock:
            if times not in self._snapshots:
                self._snapshots[times] = await sources.reader.read(
                    lambda stored: sources.graph_queries.snapshot(
                        stored.graph, *times, now=self.now
                    ),
                    "stale",
                )
        return self._snapshots[times]

    def format_time(self, time: int) -> str:
        """Formats a time for a report, with its date unless that is the day of the question. The
        web UI finds these two forms, and shows them in the browser's zone."""
        text = format_time(time)[:19].replace("T", " ")
        return f"{text.removeprefix(format_time(self.now)[:10]).lstrip()} UTC"

    def add_preface(self, sentence: str) -> None:
        self.preface = f"{self.preface} {sentence}".lstrip()

    def add_open_question(self, what: str) -> None:
        """Records something that the report must list as unknown or doubtful."""
        if what not in self.open_questions:
            self.open_questions.append(what)

    @contextmanager
    def backend_errors(self) -> Iterator[None]:
        """Turns a backend's failure into an open question, so that it never counts as evidence."""
        try:
            yield
        except BackendUnavailable as why:
            self.add_open_question(str(why))

    @property
    def best(self) -> Candidate | None:
        """The most likely cause: the graph's first hypothesis unless evidence contradicts it, and
        otherwise the candidate with the highest confidence."""
        supported = [candidate for candidate in self.candidates if candidate.status == "supported"]
        return max(supported, key=_preference, default=None)


def _preference(candidate: Candidate) -> float:
    return 1 if candidate.hypothesis and not candidate.against else candidate.confidence
