"""The wording of refusals. Each says what was not understood, and what can be asked instead."""

import difflib
from collections.abc import Iterable

from otelquorum.common.lookups import TOOLS, ToolName
from otelquorum.common.sanitize import plain
from otelquorum.graph.series.measures import kind_of, name_of
from otelquorum.investigate.evidence import join_limited
from otelquorum.investigate.sources.inventory import Inventory

_NEAREST_SHOWN = 3
_MAX_COMPARED_LENGTH = 60
_MAX_QUOTED = 6


class CannotAnswer(Exception):
    """The question is not one that the investigator can answer. The message is the whole reply."""

    def __init__(self, reason: str, *offers: str) -> None:
        super().__init__(
            plain(" ".join([f"I cannot answer that: {reason}.", *filter(None, offers)]))
        )


def not_understood(unread: list[str]) -> str:
    quoted = [f'"{each[:_MAX_COMPARED_LENGTH]}"' for each in unread]
    return f"I did not understand {join_limited(quoted, _MAX_QUOTED, ', ')}"


def no_such(what: str, name: str, known: Iterable[str]) -> CannotAnswer:
    return CannotAnswer(f'there is no such {what} as "{name}"', nearest_known(name, known))


def ambiguous(name: str, meanings: list[str]) -> CannotAnswer:
    return CannotAnswer(
        f'"{name}" may mean {join_limited(meanings, separator=" or ")}', "Name one."
    )


def nearest_known(name: str, known: Iterable[str]) -> str:
    """Returns a sentence with the known names that are most like the given one."""
    found = similar(name, known, cutoff=0)
    return f"The nearest known names are {', '.join(found)}." if found else "None is known yet."


def similar(name: str, known: Iterable[str], cutoff: float) -> list[str]:
    by_key = {(name_of(each) or each).lower()[:_MAX_COMPARED_LENGTH]: each for each in known}
    wanted = (name_of(name) or name).lower()[:_MAX_COMPARED_LENGTH]
    return [
        by_key[key] for key in difflib.get_close_matches(wanted, by_key, _NEAREST_SHOWN, cutoff)
    ]


def offer(tool: ToolName | None, nodes: list[str], inventory: Inventory) -> str:
    """Returns a sentence on what the closest tool can do, or else some questions that work."""
    if tool:
        return f"I can give {TOOLS[tool].returns}."
    node = next(iter(nodes or [n for n in inventory.nodes if kind_of(n) == "service"]), "a service")
    return (
        "I can look for the cause of a fault, or look up requests, logs, traces, metrics and runs. "
        f'Try "What is wrong with {node}?" or "What is the error rate of {node}?"'
    )
