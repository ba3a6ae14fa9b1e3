"""The request that starts an investigation: a question, a run or an Alertmanager notification."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from otelquorum.api.windows import Window
from otelquorum.common.models import MAX_TEXT, Name, Text, Time, at_most
from otelquorum.common.sanitize import plain
from otelquorum.common.times import DAY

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
    def first(self) -> Alert:
        """The first firing alert, or the first alert if none is firing."""
        return min(self.alerts, key=lambda alert: alert.status != "firing")


def _stripped(given: object) -> object:
    return given.strip() or None if isinstance(given, str) else given


class Question(Window):
    """What to investigate, and in which time window."""

    question: Annotated[Text | None, BeforeValidator(_stripped)] = None
    run_id: Name | None = None
    alert: Notification | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.question or self.run_id or self.alert):
            raise ValueError("give a question, a run_id or an alert")
        return self

    @property
    def text(self) -> str:
        if self.question:
            return self.question
        if self.alert:
            alert = self.alert.first
            name, summary = (
                alert.labels.get("alertname", "an alert"),
                alert.annotations.get("summary"),
            )
            return plain(f"Why did {name} fire?" + (f" ({summary})" if summary else ""))[:MAX_TEXT]
        return f"What happened to run {self.run_id}?"
