"""Step 5: runs the queries concurrently, and records their results."""

import asyncio
from collections.abc import Iterable

from otelquorum.investigate.evidence import QueryResult
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.steps.plan import Query

_OLD_BASELINE_FACTOR = 0.6  # a difference from an hour or a day ago may be only the time of day


async def execute(state: InvestigationState, queries: Iterable[Query]) -> list[QueryResult]:
    new = []
    for query in queries:
        key = query.tool, query.period, query.before
        # Only discovered names may reach a backend, whether code or the model chose them.
        if key not in state.executed and query.tool.is_valid(state):
            state.executed.add(key)
            new.append(query)
    results = [
        result for result in await asyncio.gather(*(_run_query(state, c) for c in new)) if result
    ]
    state.results += results
    return results


async def _run_query(state: InvestigationState, query: Query) -> QueryResult | None:
    result = None
    with state.backend_errors():
        result = await query.tool.run(state, query.period, query.before)
        result.about, result.by_model = query.about, query.by_model
        if query.tool.backend in state.sources.backends.partial:
            result.signals = []
        if query.before and query.before.end < state.window.start and not state.hypotheses:
            result.signals = [
                s._replace(weight=s.weight * _OLD_BASELINE_FACTOR) for s in result.signals
            ]
    return result
