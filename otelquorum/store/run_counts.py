"""Counts of the stored runs by when they were opened, so that no view has to scan the runs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, delete, func, literal, select

from otelquorum.common.times import HOUR, MINUTE
from otelquorum.store.schema import periods
from otelquorum.store.sql import add_to_value, upsert

PERIOD = 5 * MINUTE
# A period's start, a workflow, and "" with a state, or a branch with its status.
PeriodKey = tuple[int, str, str, str]
RunCount = tuple[int, str, str, int]


def _within(start: int, end: int, by_the_hour: bool) -> ColumnElement[bool]:
    def between(width: int, first: int, last: int) -> ColumnElement[bool]:
        return (periods.c.width == width) & (periods.c.start >= first) & (periods.c.start < last)

    start = start // PERIOD * PERIOD
    first, last = -(-start // HOUR) * HOUR, end // HOUR * HOUR
    if not by_the_hour or first >= last:
        return between(PERIOD, start, end)
    return between(PERIOD, start, first) | between(HOUR, first, last) | between(PERIOD, last, end)


class RunCounts:
    """Run counts by five-minute period and by hour. A query's window is widened to whole
    periods."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, amounts: Mapping[PeriodKey, int]) -> None:
        """Adds each amount to its five-minute period, and to its hour."""
        totals: Counter[tuple[int, int, str, str, str]] = Counter()
        for (start, workflow, branch, outcome), amount in amounts.items():
            for width in (PERIOD, HOUR):
                totals[width, start // width * width, workflow, branch, outcome] += amount
        rows = [
            {
                "width": width,
                "start": start,
                "workflow": workflow,
                "branch": branch,
                "outcome": outcome,
                "value": n,
            }
            for (width, start, workflow, branch, outcome), n in sorted(totals.items())
            if n
        ]
        upsert(self._connection, periods, rows, add_to_value)

    def by_state(self, start: int, end: int, step: int) -> list[RunCount]:
        """Counts runs by the step in which they were opened, their workflow and their state."""
        # As a parameter, PostgreSQL would not see that it selects what it groups by.
        into_step = periods.c.start % literal(step, BigInteger, literal_execute=True)
        keys = (periods.c.start - into_step).label("step"), periods.c.workflow
        wanted = _within(start, end, step % HOUR == 0) & (periods.c.branch == "")
        return self._sums(wanted, *keys)

    def by_gap(self, start: int, end: int) -> list[tuple[str, str, str, int]]:
        """Counts settled bad runs by workflow, uncovered required branch, and its status."""
        wanted = _within(start, end, True) & (periods.c.branch != "")
        return self._sums(wanted, periods.c.workflow, periods.c.branch)

    def drop_empty(self, starts: set[int]) -> None:
        every = {start // width * width for start in starts for width in (PERIOD, HOUR)}
        among = periods.c.width.in_((PERIOD, HOUR)) & periods.c.start.in_(every)
        self._connection.execute(delete(periods).where(among, periods.c.value == 0))

    def _sums(self, wanted: ColumnElement[bool], *keys: ColumnElement[Any]) -> list[Any]:
        total = cast(func.sum(periods.c.value), BigInteger)
        query = select(*keys, periods.c.outcome, total).where(wanted)
        query = query.group_by(*keys, periods.c.outcome).having(total > 0)
        return sorted(map(tuple, self._connection.execute(query)))
