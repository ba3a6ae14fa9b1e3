"""The steps of an investigation, in order, from the question to the scored candidates."""

from otelquorum.investigate.question.refusals import CannotAnswer
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.steps import compare, plan
from otelquorum.investigate.steps.discover import discover
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.hypothesize import hypothesize, reopen_ended_incident
from otelquorum.investigate.steps.score import score_candidates
from otelquorum.investigate.steps.stop import decide, team_trigger
from otelquorum.investigate.steps.triage import triage


async def investigate(state: InvestigationState) -> None:
    await discover(state)
    try:
        lookups = await triage(state)
    except CannotAnswer as refusal:
        state.refusal = str(refusal)
        return
    if lookups:
        await execute(state, lookups)
        return
    await hypothesize(state)
    await _find_cause(state)
    if not state.best and await reopen_ended_incident(state):
        await _find_cause(state)


async def _find_cause(state: InvestigationState) -> None:
    while not await _round(state):
        pass
    if not state.team_reason:  # team mode has already done this
        compare.fold_symptoms(state)
    if best := state.best:
        await execute(state, [*plan.detailed_queries(state, best), *plan.runbook(state, best)])
        score_candidates(state)


async def _round(state: InvestigationState) -> bool:
    """Runs and scores one round of queries. Returns whether to stop."""
    state.round += 1
    results = await execute(state, await plan.choose(state))
    score_candidates(state)
    if not state.team_reason and (
        why := team_trigger(state.candidates, compare.silent_chain(state), state.round)
    ):
        state.team_reason = why
        state.report_progress(f"Team mode: {why}")
        await compare.examine_all(state)
    should_stop, why = decide(state.best, state.round)
    outcome = "closing" if should_stop else "going round again"
    state.report_progress(
        f"Round {state.round}: {len(results)} new fact{'s' * (len(results) != 1)}; {why}; {outcome}"
    )
    return should_stop
