"""The result of one query, as a summary for people and as signals that code can score."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otelquorum.common.sanitize import plain
from otelquorum.common.times import SECOND, format_duration

Source = Literal["graph", "runs", "logs", "metrics", "traces", "panels", "documents"]
SignalKind = Literal["active", "stopped", "silent", "failing", "slow", "bad_requests"]

_MAX_SAMPLE_LENGTH = 240


class Period(NamedTuple):
    """A time range, in nanoseconds, that a query covers."""

    end: int
    length: int

    @property
    def start(self) -> int:
        return self.end - self.length

    @property
    def range(self) -> str:
        """The length as a PromQL and LogQL range, such as `5m`."""
        return format_duration(max(1, round(self.length / SECOND)) * SECOND)


class Signal(NamedTuple):
    """One thing that a query result indicates about a node, and how much it counts."""

    node: str
    kind: SignalKind
    weight: float


class Row(NamedTuple):
    """One series of an instant vector: its labels and its value."""

    labels: dict[str, str]
    value: float


@dataclass
class QueryResult:
    """What one query returned. The API calls these `facts`."""

    source: Source
    summary: str  # written by code: names and numbers, never a log line
    query: str = ""
    link: str | None = None
    rows: list[Row] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)  # untrusted text, never sent to a model
    signals: list[Signal] = field(default_factory=list)
    is_empty: bool = False
    about: str | None = None  # the node that the query examined
    by_model: bool = False


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def safe_sample(text: str) -> str:
    """Shortens text from a log or a span, and escapes its control characters."""
    shown = plain(text[: _MAX_SAMPLE_LENGTH + 1])
    return shown if len(shown) <= _MAX_SAMPLE_LENGTH else f"{shown[:_MAX_SAMPLE_LENGTH]}…"


def join_limited(parts: list[str], limit: int = 8, separator: str = "; ") -> str:
    """Joins the first `limit` parts, and counts the rest."""
    rest = len(parts) - limit
    return separator.join(parts[:limit]) + (f"{separator}and {rest} more" if rest > 0 else "")
