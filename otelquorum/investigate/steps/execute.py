"""Makes the checks, side by side, and keeps what they found. No model takes part."""

import asyncio
from collections.abc import Iterable

from otelquorum.investigate.evidence import Fact
from otelquorum.investigate.state import Case
from otelquorum.investigate.steps.plan import Check

_LONG_AGO = 0.6  # a difference from an hour or a day ago may be only the time of day


async def execute(case: Case, checks: Iterable[Check]) -> list[Fact]:
    new = []
    for check in checks:
        key = check.tool, check.period, check.before
        # Whoever chose it, this is the gate: only discovered names reach a backend.
        if key not in case.made and check.tool.is_valid(case):
            case.made.add(key)
            new.append(check)
    facts = [fact for fact in await asyncio.gather(*(_make(case, c) for c in new)) if fact]
    case.facts += facts
    return facts


async def _make(case: Case, check: Check) -> Fact | None:
    fact = None
    with case.asking(check.tool.backend):
        fact = await check.tool.run(case, check.period, check.before)
        fact.about, fact.by_model = check.about, check.by_model
        if check.tool.backend in case.sources.backends.partial:
            fact.signals = []
        if check.before and check.before.end < case.window.start and not case.ranked:
            fact.signals = [s._replace(weight=s.weight * _LONG_AGO) for s in fact.signals]
    return fact
