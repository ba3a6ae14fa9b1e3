"""What an acknowledgement covers: the problems that the run had when a person closed it."""

from otelquorum.quorum.facts import Acknowledgement, Fact, Relapse
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchVerdict, Reason, State


def problems_of(
    state: State, reason: Reason, branches: list[BranchVerdict]
) -> set[tuple[str, str]]:
    """Returns each gap as its branch and item ("" for none). An uncertain run's reason is a problem
    too, under the branch ""."""
    problems = {("", str(reason))} if state == "uncertain" else set()
    for branch in branches:
        if branch.is_gap:
            items = branch.items.uncovered if branch.items else ()
            problems.update([(branch.id, "")], ((branch.id, item.id or "") for item in items))
    return problems


def is_acknowledged(
    run: RunFacts, state: State, reason: Reason, branches: list[BranchVerdict]
) -> bool:
    """Whether a person has closed the run in this state, and has seen each problem that it has."""
    if not run.acknowledgements:
        return False
    in_force = [a for a in run.acknowledgements if a.state == state and a.id not in run.lapsed]
    problems = problems_of(state, reason, branches)
    return any(each.problems is None or problems <= set(each.problems) for each in in_force)


def relapse(facts: list[Fact], now: int) -> list[Fact]:
    """For a run that has just gone bad: the fact that ends its earlier acknowledgements, if any."""
    ended = tuple(sorted(fact.id for fact in facts if isinstance(fact, Acknowledgement)))
    return [Relapse(at=now, received_at=now, dated=False, ends=ended)] if ended else []
