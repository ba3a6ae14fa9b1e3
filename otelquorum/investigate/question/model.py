"""The request that starts an investigation: a question, a node, a run, an alert or a lookup."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from otelquorum.api.windows import Window
from otelquorum.common.lookups import TOOLS, Level, Measure, Outcome, ToolName
from otelquorum.common.models import MAX_TEXT, Duration, Name, StrictModel, Text, Time, at_most
from otelquorum.common.sanitize import plain
from otelquorum.common.times import DAY
from otelquorum.investigate.question import parse
from otelquorum.quorum.states import State

MAX_WINDOW = 7 * DAY
_MAX_ALERTS = 1000

_Labels = Annotated[dict[str, str], at_most(1000)]


class Alert(BaseModel):
    """One alert of a notification. Keys that are not listed here are ignored."""

    status: str = "firing"
    labels: _Labels = Field(default_factory=dict)
    annotations: _Labels = Field(default_factory=dict)
    starts_at: Time | None = Field(None, alias="startsAt")


class Notification(BaseModel):
    """The payload of Alertmanager's webhook."""

    alerts: Annotated[list[Alert], Field(min_length=1, max_length=_MAX_ALERTS, fail_fast=True)]

    @property
    def newest(self) -> Alert:
        """The firing alert that began last, because a notification repeats its older ones."""
        return max(self.alerts, key=lambda alert: (alert.status == "firing", alert.starts_at or 0))


class Lookup(StrictModel):
    """A request for data from one tool. A question in words is translated into these."""

    tool: ToolName
    node: Text | None = None
    client: Text | None = None
    measure: Measure | None = None
    level: Level | None = None
    contains: Text | None = None
    outcome: Outcome | None = None
    longer_than: Duration | None = None
    count: bool = False
    name: Text | None = None
    workflow: Name | None = None
    state: State | None = None

    @model_validator(mode="after")
    def _fits_its_tool(self) -> Self:
        parameters = TOOLS[self.tool].parameters
        if extra := [key for key in self._arguments if key not in parameters]:
            raise ValueError(f"{self.tool} takes no {extra[0]}, only {', '.join(parameters)}")
        if "name" in parameters and not self.name:
            raise ValueError(f"{self.tool} needs a name")
        return self

    @property
    def _arguments(self) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True, exclude={"tool"})

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{k}={v}' for k, v in self._arguments.items())})"


def _stripped(given: object) -> object:
    return given.strip() or None if isinstance(given, str) else given


class Question(Window):
    """What to investigate, and in which time window."""

    question: Annotated[Text | None, BeforeValidator(_stripped)] = None
    run_id: Name | None = None
    alert: Notification | None = None
    node: Text | None = None  # what the question is about, unless it names a node itself
    lookup: Lookup | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        investigates = self.question or self.run_id or self.alert or self.node
        if not (investigates or self.lookup):
            raise ValueError("give a question, a run_id, an alert, a node or a lookup")
        if investigates and self.lookup:
            raise ValueError("a lookup takes no question, run_id, alert or node beside it")
        return self

    @property
    def phrases(self) -> list[str]:
        """The only text that logs may be searched for."""
        if self.lookup:
            return [self.lookup.contains] if self.lookup.contains else []
        return parse.phrases(self.text)

    @property
    def thresholds(self) -> list[int]:
        """The span durations that the asker gave."""
        if self.lookup:
            return [self.lookup.longer_than] if self.lookup.longer_than else []
        return parse.thresholds(self.text)

    @property
    def text(self) -> str:
        if self.question:
            return self.question
        if self.alert:
            alert = self.alert.newest
            name, summary = (
                alert.labels.get("alertname", "an alert"),
                alert.annotations.get("summary"),
            )
            return plain(f"Why did {name} fire?" + (f" ({summary})" if summary else ""))[:MAX_TEXT]
        if self.run_id:
            return f"What happened to run {self.run_id}?"
        return str(self.lookup or f"What is wrong with {self.node}?")[:MAX_TEXT]
