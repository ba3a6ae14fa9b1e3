"""Queries that change the stored metrics."""

from collections.abc import Mapping

from sqlalchemy import Connection, Executable, bindparam, select

from otelquorum.store.codec import encode
from otelquorum.store.marks import replaces
from otelquorum.store.rows import CounterKey, LabelSet
from otelquorum.store.schema import counters, workflows
from otelquorum.store.sql import Insert, add_to_value, upsert

_VALUE = select(counters.c.value).where(*(c == bindparam(c.name) for c in counters.primary_key))


def _keep_later_time(insert: Insert) -> Executable:
    return insert.on_conflict_do_update(
        index_elements=[*counters.primary_key],
        set_={"value": insert.excluded.value},
        where=replaces(insert.excluded.value, counters.c.value),
    )


class CounterTable:
    """Reads and increments the stored values of metrics."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def value(self, series: CounterKey) -> int:
        return self._connection.scalar(_VALUE, series._asdict()) or 0

    def branch_labels(self, metric: str, workflow: str) -> set[str]:
        of_workflow = (counters.c.metric == metric) & (counters.c.workflow == workflow)
        return set(self._connection.scalars(select(counters.c.branch).where(of_workflow)))

    def add(self, amounts: Mapping[CounterKey, int]) -> None:
        rows = [key._asdict() | {"value": amount} for key, amount in sorted(amounts.items())]
        upsert(self._connection, counters, rows, add_to_value)

    def set_times(self, times: Mapping[CounterKey, int]) -> None:
        rows = [key._asdict() | {"value": at} for key, at in sorted(times.items())]
        upsert(self._connection, counters, rows, _keep_later_time)

    def set_labels(self, by_key: Mapping[str, LabelSet]) -> None:
        rows = [
            {"workflow": key, "name": by_key[key].workflow, "labels": encode(by_key[key].labels)}
            for key in sorted(by_key)
        ]
        upsert(self._connection, workflows, rows)
