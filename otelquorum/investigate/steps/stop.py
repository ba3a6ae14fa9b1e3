"""Step 7: decides when to stop, and when to start team mode. docs/investigator.md has the same
tables."""

from collections.abc import Sequence
from typing import NamedTuple

from otelquorum.investigate.state import Candidate

CONFIDENT = 0.7
LAST_ROUND = 3


class Decision(NamedTuple):
    """Whether to stop after a round, and the reason to show."""

    should_stop: bool
    why: str


def decide(best: Candidate | None, round: int) -> Decision:
    if best is None:
        again = "nothing points at a cause"
    elif len({result.source for result in best.support}) == 1 and not best.has_inbound_work:
        again = "the evidence has one source"
    elif best.confidence >= CONFIDENT:
        return Decision(True, f"confidence {best.confidence:.2f}")
    else:
        again = f"confidence is only {best.confidence:.2f}"
    return Decision(round >= LAST_ROUND, again)


def team_trigger(candidates: Sequence[Candidate], chain: Sequence[str], round: int) -> str | None:
    """Returns why all candidates should be examined in parallel, or None. `chain` holds the silent
    candidates that feed one another and that the graph has not ordered."""
    if len(chain) >= 2:
        return f"a chain of silent nodes that the graph does not settle: {', '.join(chain)}"
    strong = [candidate.node for candidate in candidates if candidate.confidence > CONFIDENT]
    if round == 1 and len(strong) >= 2:
        return f"several hypotheses above {CONFIDENT}: {', '.join(strong)}"
    return None
