"""What a query found, reduced to a sentence and to signs about nodes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otelquorum.common.sanitize import plain
from otelquorum.common.times import SECOND, format_duration, format_time

Source = Literal["graph", "runs", "logs", "metrics", "traces", "panels", "documents"]
Sign = Literal["active", "stopped", "silent", "failing", "slow", "bad_requests"]

_LONGEST_SAMPLE = 240


class Period(NamedTuple):
    end: int
    length: int

    @property
    def start(self) -> int:
        return self.end - self.length

    @property
    def range(self) -> str:
        """For PromQL and LogQL."""
        return format_duration(max(1, round(self.length / SECOND)) * SECOND)


class Signal(NamedTuple):
    node: str
    sign: Sign
    weight: float


class Row(NamedTuple):
    labels: dict[str, str]
    value: float


@dataclass
class Fact:
    source: Source
    says: str  # written by code: it holds names and figures, and never a log line
    query: str = ""
    link: str | None = None
    rows: list[Row] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)  # others' text, which no model is shown
    signals: list[Signal] = field(default_factory=list)
    is_empty: bool = False
    about: str | None = None  # the node for whose sake it was asked
    by_model: bool = False


def clock(time: int) -> str:
    return f"{format_time(time)[11:19]} UTC"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def sample(text: str) -> str:
    shown = plain(text[: _LONGEST_SAMPLE + 1])
    return shown if len(shown) <= _LONGEST_SAMPLE else f"{shown[:_LONGEST_SAMPLE]}…"


def listed(parts: list[str], most: int = 8, joint: str = "; ") -> str:
    rest = len(parts) - most
    return joint.join(parts[:most]) + (f"{joint}and {rest} more" if rest > 0 else "")
