"""What a run still owes before its parent ends, as gaps and as a message for the agent's model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import Claim, Fact
from otelquorum.quorum.gap_text import gaps_text, names
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchStatus


class Gap(NamedTuple):
    """A branch that is owed, and its status."""

    id: str
    status: BranchStatus


@dataclass(frozen=True)
class Owed:
    """A run's gaps. It is falsy when there are none, and `str()` is a message for the model."""

    gaps: tuple[Gap, ...]
    message: str
    run_id: str | None = None  # None: the run gets its id when its parent's span arrives
    known: bool = True  # False: nothing could be found out, and `message` says why

    def __bool__(self) -> bool:
        return bool(self.gaps)

    def __str__(self) -> str:
        return self.message


def owed_by(facts: Iterable[Fact], run_id: str | None, now: int, tolerance: int) -> Owed | None:
    """Returns what would keep a claim made now from being complete, or None with no manifest.

    Work that a person declined is not owed: the model must not be told to do it.
    """
    run = RunFacts(fact for fact in facts if not isinstance(fact, Claim))
    if run.manifest is None:
        return None
    coverage = Coverage(run, now, tolerance)
    if declined := [gap.id for gap in coverage.gaps if gap.status == "declined"]:
        # The run cannot be complete, and its other work may depend on what was refused.
        return Owed((), f"A person declined {names(declined)}, so nothing more is owed.", run_id)
    if not coverage.gaps:
        return Owed((), "Nothing is owed.", run_id)
    message = (
        f"You have not finished: {gaps_text(run, coverage, for_agent=True)}. "
        "Do that work now, without repeating what is done, and then give your final answer."
    )
    return Owed(tuple(Gap(gap.id, gap.status) for gap in coverage.gaps), message, run_id)
