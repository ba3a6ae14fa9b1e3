"""When to stop, and when to call in a team. docs/investigator.md has the same tables."""

from collections.abc import Sequence
from typing import NamedTuple

from otelquorum.investigate.state import Lead

ENOUGH, LAST_ROUND = 0.7, 3


class Decision(NamedTuple):
    closes: bool
    why: str


def decide(best: Lead | None, round: int) -> Decision:
    if best is None:
        again = "nothing points at a cause"
    elif len({fact.source for fact in best.support}) == 1 and not best.is_fed:
        again = "the evidence has one source"
    elif best.confidence >= ENOUGH:
        return Decision(True, f"confidence {best.confidence:.2f}")
    else:
        again = f"confidence is only {best.confidence:.2f}"
    return Decision(round >= LAST_ROUND, again)


def team_trigger(leads: Sequence[Lead], chain: Sequence[str], round: int) -> str | None:
    """`chain` has the silent leads that feed one another, and that the graph has not ordered."""
    if len(chain) >= 2:
        return f"a chain of silent nodes that the graph does not settle: {', '.join(chain)}"
    strong = [lead.node for lead in leads if lead.confidence > ENOUGH]
    if round == 1 and len(strong) >= 2:
        return f"several hypotheses above {ENOUGH}: {', '.join(strong)}"
    return None
