"""An investigation as the API gives it and the database keeps it."""

from typing import Literal

from pydantic import BaseModel, Field

from otelquorum.investigate.evidence import Source
from otelquorum.investigate.state import Status


class RowView(BaseModel):
    labels: dict[str, str]
    value: float


class FactView(BaseModel):
    id: int
    source: Source
    says: str
    query: str
    link: str | None
    rows: list[RowView]
    samples: list[str]
    chosen_by: Literal["code", "model"]


class LeadView(BaseModel):
    node: str
    kind: str | None
    status: Status
    confidence: float
    explained_by: str | None
    support: list[int]
    against: list[int]


class Summary(BaseModel):
    id: str
    state: Literal["running", "done", "failed"] = "running"
    question: str
    run_id: str | None
    asked_by: str | None
    asked_at: str
    cause: str | None = None
    confidence: float | None = None


class Report(Summary):
    start: str
    end: str
    answer: str = ""
    answer_in_english: str | None = None  # code's own words, if a model translated them
    next_step: str | None = None
    hypotheses: list[LeadView] = Field(default_factory=list)
    evidence: list[int] = Field(default_factory=list)  # the facts on which the answer rests
    facts: list[FactView] = Field(default_factory=list)
    open: list[str] = Field(default_factory=list)
    progress: list[str] = Field(default_factory=list)
    rounds: int = 0
    team: str | None = None
    model_calls: int = 0
    link: str
    text: str = ""  # all of it, to paste into a chat


class ReportPage(BaseModel):
    investigations: list[Summary]
    next: str | None
