"""The route that compares a workflow's share of bad runs by version, model and other context."""

from typing import Annotated

from fastapi import APIRouter, Query
from typing_extensions import TypedDict

from otelquorum.api.windows import EmptyAsNone, Window
from otelquorum.common.clock import clock
from otelquorum.common.models import Name
from otelquorum.quorum.context import Dimension
from otelquorum.runs.breakdown import breakdowns
from otelquorum.runs.reader import Reader

MAX_GROUPS = 100


class BreakdownQuery(Window):
    """The query of `GET /breakdown`."""

    workflow: Name
    by: Annotated[Dimension | None, EmptyAsNone] = None


class GroupView(TypedDict):
    """The settled runs that have one value, and how many of them are bad."""

    value: str
    runs: int
    bad: int


class BreakdownView(TypedDict):
    """A workflow's runs, grouped by one part of their context."""

    workflow: str
    by: Dimension
    groups: list[GroupView]  # the worse ones first, then those with the most bad runs
    group_count: int  # `groups` has at most 100
    worse: str | None  # the group most surely worse than the rest, if any is beyond chance
    also_worse: list[str]


def router(reader: Reader) -> APIRouter:
    routes = APIRouter(tags=["runs"])

    @routes.get("/breakdown")
    async def get_breakdown(query: Annotated[BreakdownQuery, Query()]) -> BreakdownView:
        """Settled runs and bad runs for each value, by default of `version` and over all stored
        runs. `worse` names a group only if its share of bad runs is higher beyond chance."""
        by, window = query.by or "version", query.in_periods(clock.now())
        found = await reader.read(lambda stored: breakdowns(stored, query.workflow, *window))
        groups, worse = found[by]
        shown = [*dict.fromkeys(worse + groups)][:MAX_GROUPS]
        return {
            "workflow": query.workflow,
            "by": by,
            "groups": [{"value": g.value, "runs": g.runs, "bad": g.bad} for g in shown],
            "group_count": len(groups),
            "worse": worse[0].value if worse else None,
            "also_worse": [group.value for group in worse[1:MAX_GROUPS]],
        }

    return routes
