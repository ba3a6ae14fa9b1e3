"""The routes that count runs. They read precomputed counts, and never scan the runs."""

from collections import Counter, defaultdict
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from typing_extensions import TypedDict

from otelquorum.api.responses import Timestamp
from otelquorum.api.windows import EmptyAsNone, Window
from otelquorum.common.clock import clock
from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND, format_time
from otelquorum.quorum.states import BAD_STATES
from otelquorum.runs.counters.rules import RUNS, UNACKNOWLEDGED_RUNS
from otelquorum.runs.reader import Reader
from otelquorum.store.facets import REPAIRED
from otelquorum.store.run_counts import PERIOD, RunCount
from otelquorum.store.snapshot import Snapshot

_STEPS = (PERIOD, 10 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)
_MAX_STEPS = 64
_GAPS_SHOWN = 5
_FOREVER = 2**62 // DAY * DAY

ByState = dict[str, int]


class OverviewQuery(Window):
    """A time window, and how many workflows to return."""

    limit: Annotated[Annotated[int, Field(ge=1, le=1000)] | None, EmptyAsNone] = None


class Counts(TypedDict):
    """The number of runs of each workflow in each state."""

    workflows: dict[str, ByState]


class Gap(TypedDict):
    """The number of bad runs in which a branch had this status."""

    branch: str
    status: str
    runs: int


class StateCounts(TypedDict):
    """Runs by state: in total, and for each time step."""

    states: ByState
    steps: list[ByState]


class WorkflowCounts(StateCounts):
    """One workflow's run counts, and its most frequent gaps."""

    workflow: str
    gaps: list[Gap]
    repaired: int


class Overview(StateCounts):
    """The data of the web UI's overview."""

    start: Timestamp
    end: Timestamp
    step_seconds: int  # steps begin at multiples of it since 1970, so the first may be partial
    workflows: list[WorkflowCounts]  # those with the most bad runs first
    workflow_count: int
    repaired: int  # complete runs that first ended with work missing
    stored: int  # `stored` and `unacknowledged` ignore the window
    unacknowledged: ByState


def router(reader: Reader) -> APIRouter:
    routes = APIRouter(tags=["runs"])

    @routes.get("/counts")
    async def get_counts(query: Annotated[Window, Query()]) -> Counts:
        """Each workflow's runs by state: all of them, or those opened in a window."""
        start, end = query.in_periods(clock.now())
        rows = await reader.read(
            lambda s: s.run_counts.by_state(start or 0, end or _FOREVER, _FOREVER)
        )
        workflows: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for _, workflow, state, runs in rows:
            workflows[workflow][state] += runs
        return {"workflows": dict(workflows)}

    @routes.get("/overview")
    async def get_overview(query: Annotated[OverviewQuery, Query()]) -> Overview:
        """Verdicts over time and the branches most often uncovered, by default for the last day
        and 20 workflows."""
        now = clock.now()
        start, end = query.in_periods(now)
        end = end or (now // PERIOD + 1) * PERIOD
        start = min(end - PERIOD - DAY if start is None else start, end - PERIOD)
        return await reader.read(lambda stored: _overview(stored, start, end, query.limit or 20))

    return routes


def _step(length: int) -> int:
    days = -(-length // (_MAX_STEPS * DAY)) * DAY
    return next((step for step in _STEPS if length <= step * _MAX_STEPS), days)


def _overview(stored: Snapshot, start: int, end: int, limit: int) -> Overview:
    step = _step(end - start)
    starts = range(start // step * step, end, step)
    rows = stored.run_counts.by_state(start, end, step)
    by_workflow: defaultdict[str, list[RunCount]] = defaultdict(list)
    for row in rows:
        by_workflow[row[1]].append(row)

    def state_counts(rows: list[RunCount]) -> StateCounts:
        states: Counter[str] = Counter()
        steps: dict[int, Counter[str]] = {at: Counter() for at in starts}
        for at, _, state, runs in rows:
            states[state] += runs
            steps[at][state] += runs
        return {"states": states, "steps": [*steps.values()]}

    def worst_first(name: str) -> tuple[int, int, str]:
        bad = sum(runs for *_, state, runs in by_workflow[name] if state in BAD_STATES)
        return -bad, -sum(runs for *_, runs in by_workflow[name]), name

    gaps: defaultdict[str, list[Gap]] = defaultdict(list)
    for name, branch, status, runs in sorted(
        stored.run_counts.by_gap(start, end), key=lambda g: -g[3]
    ):
        gaps[name].append({"branch": branch, "status": status, "runs": runs})
    repaired = stored.facet_counts.by_workflow(REPAIRED, start, end)
    unacknowledged = stored.totals_by_outcome(UNACKNOWLEDGED_RUNS)
    return {
        **state_counts(rows),
        "start": format_time(start),
        "end": format_time(end),
        "step_seconds": step // SECOND,
        "workflows": [
            {
                **state_counts(by_workflow[name]),
                "workflow": name,
                "repaired": repaired.get(name, 0),
                "gaps": gaps[name][:_GAPS_SHOWN],
            }
            for name in sorted(by_workflow, key=worst_first)[:limit]
        ],
        "repaired": sum(repaired.values()),
        "workflow_count": len(by_workflow),
        "stored": sum(stored.totals_by_outcome(RUNS).values()),
        "unacknowledged": unacknowledged,
    }
