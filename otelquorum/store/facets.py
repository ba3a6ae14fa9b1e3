"""Facets: the values of a run, such as its version, by which runs are filtered and counted.

The column `runs.facets` lists a run's own. The table `facet_counts` counts the stored runs that
have each, by period, so that a breakdown never scans the runs.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, cast, delete, func, select

from otelquorum.quorum.context import RunContext
from otelquorum.store.run_counts import PERIOD
from otelquorum.store.schema import facet_counts, runs
from otelquorum.store.sql import add_to_value, execute_many, upsert

Facet = tuple[str, str]  # a kind, such as "version", and its value
REPAIRED: Facet = ("repaired", "true")
ANY_MODEL: Facet = ("model", "")  # a run with several models counts once here
Outcome = Literal["open", "good", "bad"]  # open: it has not settled in an ending


class FacetKey(NamedTuple):
    """The primary key of one count. `start` is that of the period in which the runs opened."""

    workflow: str
    facet: str
    start: int
    name: str
    outcome: Outcome


_c = facet_counts.c
_DELETE_IF_EMPTY = delete(facet_counts).where(
    _c.value == 0,
    *(column == bindparam(f"key_{column.name}") for column in facet_counts.primary_key),
)
_TOTAL = cast(func.sum(_c.value), BigInteger)


def facets_of(context: RunContext, is_repaired: bool) -> Iterator[Facet]:
    yield from context.values()
    yield from (("error_type", name) for name in context.error_types)
    if context.conversation_id:
        yield "conversation_id", context.conversation_id
    if context.models:
        yield ANY_MODEL
    if is_repaired:
        yield REPAIRED


def _encode(facets: Iterable[Facet]) -> str:
    """Returns the text of `runs.facets`. JSON escapes quotes, so no value can imitate an entry."""
    return "".join([f",{msgspec.json.encode(f'{kind}={name}').decode()}" for kind, name in facets])


@lru_cache(4096)  # most runs share a few contexts
def facets_text(context: RunContext, is_repaired: bool) -> str:
    return _encode(facets_of(context, is_repaired))


def has_facet(facet: Facet) -> ColumnElement[bool]:
    # Not LIKE, which ignores letter case in SQLite.
    return func.replace(runs.c.facets, _encode([facet]), "") != runs.c.facets


class FacetCounts:
    """Run counts by workflow, facet and five-minute period."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, amounts: Mapping[FacetKey, int]) -> None:
        changes = [(key._asdict(), amount) for key, amount in sorted(amounts.items()) if amount]
        rows = [key | {"value": amount} for key, amount in changes]
        upsert(self._connection, facet_counts, rows, add_to_value)
        lowered = [{f"key_{k}": v for k, v in key.items()} for key, n in changes if n < 0]
        execute_many(self._connection, _DELETE_IF_EMPTY, lowered)

    def ended(
        self, workflow: str, kinds: Iterable[str], start: int, end: int
    ) -> list[tuple[str, str, Outcome, int]]:
        """Counts a workflow's settled runs by facet kind, value and outcome."""
        keys = _c.facet, _c.name, _c.outcome
        query = select(*keys, _TOTAL).where(_c.workflow == workflow, _c.facet.in_(kinds))
        query = query.where(_c.start >= start, _c.start < end, _c.outcome != "open")
        return [(r[0], r[1], r[2], r[3]) for r in self._connection.execute(query.group_by(*keys))]

    def by_workflow(self, facet: Facet, start: int, end: int) -> dict[str, int]:
        """Counts each workflow's runs that have the facet, settled or not."""
        query = select(_c.workflow, _TOTAL).where(_c.facet == facet[0], _c.name == facet[1])
        query = query.where(_c.start >= start, _c.start < end).group_by(_c.workflow)
        return {row[0]: row[1] for row in self._connection.execute(query)}

    def window_of(self, facet: Facet) -> tuple[int, int] | None:
        """Returns the window in which all runs with the facet opened, or None if there are none."""
        starts = select(_c.start).where(_c.facet == facet[0], _c.name == facet[1]).limit(1)
        first = self._connection.scalar(starts.order_by(_c.start))
        last = self._connection.scalar(starts.order_by(_c.start.desc()))
        return None if first is None or last is None else (first, last + PERIOD)
