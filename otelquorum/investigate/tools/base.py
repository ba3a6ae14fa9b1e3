"""The base class of the tools, and helpers for quoting values and comparing counts."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar

from otelquorum.investigate.evidence import Period, QueryResult, Source
from otelquorum.investigate.state import InvestigationState

ANY = "(any)"
Choices = dict[str, Sequence[str]]

MIN_BASELINE_COUNT = 12  # fewer calls or lines than this may stop by chance
_MIN_ERRORS = 3


@dataclass(frozen=True)
class Tool(ABC):
    """One kind of query. The dataclass fields are its parameters, and the docstring is shown to the
    model."""

    source: ClassVar[Source]
    backend: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def choices(cls, state: InvestigationState) -> Choices:
        """Returns the values that each field may take. An empty list makes the tool unavailable."""

    @abstractmethod
    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        """Runs the query. Signals of a change need `before`, the baseline period."""

    def is_valid(self, state: InvestigationState) -> bool:
        choices = self.choices(state)
        return all(value in choices[name] for name, value in asdict(self).items())


def or_any(values: Sequence[str]) -> list[str]:
    return [ANY, *values] if values else []


def quoted(value: str) -> str:
    """Quotes a string for LogQL, PromQL and TraceQL, which all use Go's escapes."""
    return json.dumps(value, ensure_ascii=False)


def selector(**labels: str) -> str:
    matchers = [f"{name}={quoted(value)}" for name, value in labels.items() if value != ANY]
    return f"{{{','.join(matchers)}}}" if matchers else ""


def has_risen(errors: float, before: float) -> bool:
    return errors >= _MIN_ERRORS + 2 * before
