"""What all tools share: their lists of values, quoting, and the test of a change."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar

from otelquorum.investigate.evidence import Fact, Period, Source
from otelquorum.investigate.state import Case

ANY = "(any)"
Choices = dict[str, Sequence[str]]

STEADY = 12  # fewer calls or lines than this may stop by chance
_FEWEST_ERRORS = 3


@dataclass(frozen=True)
class Tool(ABC):
    source: ClassVar[Source]
    backend: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def choices(cls, case: Case) -> Choices:
        """The values that each field may take. An empty list puts the tool out of use."""

    @abstractmethod
    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        """Signs of trouble come only from a comparison with `before`."""

    def is_valid(self, case: Case) -> bool:
        choices = self.choices(case)
        return all(value in choices[name] for name, value in asdict(self).items())


def or_any(values: Sequence[str]) -> list[str]:
    return [ANY, *values] if values else []


def quoted(value: str) -> str:
    """A string as LogQL, PromQL and TraceQL all read it: they share Go's escapes."""
    return json.dumps(value, ensure_ascii=False)


def selector(**labels: str) -> str:
    matchers = [f"{name}={quoted(value)}" for name, value in labels.items() if value != ANY]
    return f"{{{','.join(matchers)}}}" if matchers else ""


def has_risen(errors: float, before: float) -> bool:
    return errors >= _FEWEST_ERRORS + 2 * before
