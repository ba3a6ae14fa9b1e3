"""An investigation, from its question to its facts."""

from otelquorum.investigate.state import Case
from otelquorum.investigate.steps import compare, plan
from otelquorum.investigate.steps.discover import discover
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.hypothesize import hypothesize
from otelquorum.investigate.steps.score import weigh
from otelquorum.investigate.steps.stop import decide, team_trigger
from otelquorum.investigate.steps.triage import triage


async def investigate(case: Case) -> None:
    await discover(case)
    await triage(case)
    if case.is_plain:
        await execute(case, await plan.for_plain_question(case))
        return
    await hypothesize(case)
    while not await _round(case):
        pass
    if not case.team:  # of the leads that stand, name the one that accounts for the others
        compare.rebut(case)
    if best := case.best:
        await execute(case, [*plan.scrutiny(case, best), *plan.runbook(case, best)])
        weigh(case)


async def _round(case: Case) -> bool:
    case.round += 1
    facts = await execute(case, await plan.choose(case))
    weigh(case)
    if not case.team and (why := team_trigger(case.leads, compare.silent_chain(case), case.round)):
        case.team = why
        case.tell(f"Team mode: {why}")
        await compare.convene(case)
    closes, why = decide(case.best, case.round)
    outcome = "closing" if closes else "going round again"
    case.tell(
        f"Round {case.round}: {len(facts)} new fact{'s' * (len(facts) != 1)}; {why}; {outcome}"
    )
    return closes
