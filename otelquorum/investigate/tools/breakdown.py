"""Checks whether a bad run's version, model or other context has more bad runs than the rest."""

import shlex
from urllib.parse import urlencode

from otelquorum.common.times import DAY, SECOND, format_time
from otelquorum.investigate.evidence import QueryResult
from otelquorum.investigate.state import InvestigationState
from otelquorum.quorum.states import BAD_STATES
from otelquorum.runs.breakdown import breakdowns
from otelquorum.store.run_counts import PERIOD

_LOOK_BACK = 7 * DAY


async def breakdown_results(state: InvestigationState) -> list[QueryResult]:
    """Returns a result for each part of the run's context that is worse beyond chance."""
    run = state.run
    if not run or run.verdict.state not in BAD_STATES or not (workflow := run.verdict.workflow):
        return []
    start = (run.created_at - _LOOK_BACK) // PERIOD * PERIOD
    found = await state.sources.reader.read(lambda stored: breakdowns(stored, workflow, start))
    since = format_time(start // SECOND * SECOND)
    return [
        QueryResult(
            "runs",
            f"Its {by}, {value!r}, has more bad runs than chance explains: {group.bad:,} of "
            f"{group.runs:,}, against {group.other_bad:,} of the other {group.other_runs:,}.",
            shlex.join(["otelquorum", "breakdown", workflow, f"--by={by}", f"--start={since}"]),
            f"{state.sources.public_url}/runs?{urlencode({'workflow': workflow, by: value})}",
        )
        for by, value in run.verdict.context.values()
        for group in found[by].worse
        if group.value == value
    ]
