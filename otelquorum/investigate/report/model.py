"""The report of an investigation, as the API returns it and the database stores it."""

from typing import Literal

from pydantic import BaseModel, Field

from otelquorum.investigate.evidence import Source
from otelquorum.investigate.state import Status


class RowView(BaseModel):
    """One labelled value of a query result."""

    labels: dict[str, str]
    value: float


class FactView(BaseModel):
    """One query and its result."""

    id: int
    source: Source
    says: str
    query: str
    link: str | None
    rows: list[RowView]
    samples: list[str]
    chosen_by: Literal["code", "model"]


class CandidateView(BaseModel):
    """A possible cause. `support` and `against` hold ids of facts."""

    node: str
    kind: str | None
    status: Status
    confidence: float
    explained_by: str | None
    support: list[int]
    against: list[int]


class Summary(BaseModel):
    """The fields that a list of investigations shows."""

    id: str
    state: Literal["running", "done", "failed"] = "running"
    question: str
    run_id: str | None
    asked_by: str | None
    asked_at: str
    cause: str | None = None
    confidence: float | None = None
    refused: bool = False  # `answer` says why, and what can be asked instead


class Report(Summary):
    """A whole investigation: its progress while it runs, and then its answer and evidence."""

    start: str
    end: str
    answer: str = ""
    answer_in_english: str | None = None  # set if a model translated `answer`
    unread: list[str] = Field(default_factory=list)  # words of the question that were not used
    next_step: str | None = None
    hypotheses: list[CandidateView] = Field(default_factory=list)
    evidence: list[int] = Field(default_factory=list)  # ids of the facts behind the answer
    facts: list[FactView] = Field(default_factory=list)
    open: list[str] = Field(default_factory=list)
    progress: list[str] = Field(default_factory=list)
    rounds: int = 0
    team: str | None = None
    model_calls: int = 0
    link: str
    text: str = ""  # the whole report, to paste into a chat


class ReportPage(BaseModel):
    """One page of investigations, newest first."""

    investigations: list[Summary]
    next: str | None
