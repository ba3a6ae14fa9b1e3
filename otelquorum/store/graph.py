"""Queries on the dependency graph's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Literal, TypeVar

from sqlalchemy import Connection, Executable, delete, func, select, update

from otelquorum.common.times import HOUR
from otelquorum.store.incidents import IncidentTables
from otelquorum.store.locks import GRAPH_LOCK
from otelquorum.store.schema import (
    graph_addresses,
    graph_handovers,
    graph_scopes,
    graph_series,
    graph_steps,
    graph_versions,
)
from otelquorum.store.sql import Insert, is_any_of, keep_stored, upsert

T = TypeVar("T")
Step = tuple[int, int]  # its width and its start

STEPS_AT_ONCE = 16  # each may be megabytes


class GraphTables:
    """Reads and writes the graph's series, time steps, addresses and checkpoints."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.incidents = IncidentTables(connection)

    def lock(self) -> None:
        """Take the graph's lock until the transaction ends: replicas update the same few rows."""
        if self._connection.dialect.name != "sqlite":
            self._connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({GRAPH_LOCK})")

    def series_version(self) -> tuple[int, int]:
        """Return a value that changes whenever a series is added or deleted."""
        query = select(func.count(), func.coalesce(func.max(graph_series.c.id), 0))
        count, last = self._connection.execute(query).one()
        return count, last

    def series(self, after: int = 0) -> Sequence[tuple[int, str, str, str]]:
        columns = (
            graph_series.c.id,
            graph_series.c.measure,
            graph_series.c.source,
            graph_series.c.target,
        )
        query = select(*columns).where(graph_series.c.id > after).order_by(graph_series.c.id)
        return self._connection.execute(query).all()

    def add_series(self, series: Iterable[tuple[str, str, str]], now: int) -> None:
        rows = [{"measure": m, "source": s, "target": t, "used_at": now} for m, s, t in series]
        if rows:
            self._connection.execute(graph_series.insert(), rows)

    def touch_series(self, keys: Iterable[int], now: int) -> None:
        touched = update(graph_series).where(is_any_of(graph_series.c.id, "keys"))
        self._connection.execute(touched, {"keys": keys, "used_at": now})

    def series_used_at(self) -> dict[int, int]:
        return dict(
            self._connection.execute(select(graph_series.c.id, graph_series.c.used_at)).all()
        )

    def rename_series(self, key: int, source: str, target: str) -> None:
        renamed = update(graph_series).where(graph_series.c.id == key)
        self._connection.execute(renamed.values(source=source, target=target))

    def delete_series(self, keys: Iterable[int]) -> None:
        chosen = is_any_of(graph_series.c.id, "keys")
        self._connection.execute(delete(graph_series).where(chosen), {"keys": keys})

    def steps(self) -> list[Step]:
        found = self._connection.execute(select(graph_steps.c.width, graph_steps.c.start))
        return [(width, start) for width, start in found]

    def next_step(self, width: int, since: int) -> int | None:
        """Return the start of the first stored step of that width at or after a time."""
        later = (graph_steps.c.width == width) & (graph_steps.c.start >= since)
        return self._connection.execute(select(func.min(graph_steps.c.start)).where(later)).scalar()

    def has_steps_between(self, start: int, end: int) -> bool:
        """Whether an hour that lies wholly between the two times has any data."""
        first = self.next_step(HOUR, start)
        return first is not None and first + HOUR <= end

    def read_steps(
        self,
        steps: Iterable[Step],
        column: Literal["figures", "sketch"],
        at_once: int = STEPS_AT_ONCE,
    ) -> Iterator[tuple[Step, bytes]]:
        for width, same in groupby(sorted(set(steps)), key=lambda step: step[0]):
            of_width = select(graph_steps.c.start, graph_steps.c[column]).where(
                graph_steps.c.width == width
            )
            for starts in _batches((start for _, start in same), at_once):
                found = self._connection.execute(of_width.where(graph_steps.c.start.in_(starts)))
                yield from (((width, start), packed) for start, packed in found)

    def write_steps(self, steps: Mapping[Step, tuple[bytes, bytes]]) -> None:
        rows = [
            {"width": width, "start": start, "figures": stats, "sketch": histogram}
            for (width, start), (stats, histogram) in steps.items()
        ]
        upsert(self._connection, graph_steps, rows)

    def addresses(self) -> dict[str, str | None]:
        """Return the service at each known address, oldest first."""
        query = select(graph_addresses.c.address, graph_addresses.c.service)
        return dict(self._connection.execute(query.order_by(graph_addresses.c.learnt_at)).all())

    def set_addresses(self, services: Mapping[str, str | None], now: int) -> None:
        rows = [{"address": a, "service": s, "learnt_at": now} for a, s in services.items()]
        upsert(self._connection, graph_addresses, rows)

    def delete_addresses(self, addresses: Iterable[str]) -> None:
        chosen = is_any_of(graph_addresses.c.address, "addresses")
        self._connection.execute(delete(graph_addresses).where(chosen), {"addresses": addresses})

    def versions(self, node: str, start: int, end: int) -> list[tuple[int, str]]:
        """Return the time of each version's first span in each hour, in order."""
        columns = graph_versions.c
        query = select(columns.first_at, columns.version).where(
            columns.node == node, columns.hour >= start - HOUR, columns.first_at < end
        )
        return sorted((at, version) for at, version in self._connection.execute(query))

    def add_versions(self, first_at: Mapping[tuple[str, int, str], int]) -> None:
        """The keys are a service, an hour and a version."""
        rows = [
            {"node": node, "hour": hour, "version": version, "first_at": at}
            for (node, hour, version), at in first_at.items()
        ]
        upsert(self._connection, graph_versions, rows, _keep_earlier)

    def purge_versions(self, before: int) -> None:
        self._connection.execute(delete(graph_versions).where(graph_versions.c.hour < before))

    def scopes(self) -> dict[str, tuple[str, str, str]]:
        """Return each node's plain id, namespace and environment."""
        found = self._connection.execute(select(graph_scopes))
        return {row.node: (row.bare_node, row.namespace, row.environment) for row in found}

    def set_scopes(self, scopes: Mapping[str, tuple[str, str, str]]) -> None:
        rows = [
            {"node": node, "bare_node": plain, "namespace": namespace, "environment": environment}
            for node, (plain, namespace, environment) in scopes.items()
        ]
        upsert(self._connection, graph_scopes, rows)

    def save_checkpoint(self, spans: bytes, now: int) -> None:
        upsert(
            self._connection, graph_handovers, [{"stopped_at": now, "spans": spans}], keep_stored
        )

    def take_checkpoint(self, since: int) -> bytes | None:
        """Delete and return the latest checkpoint, and delete any that is older than `since`."""
        stopped_at = graph_handovers.c.stopped_at
        self._connection.execute(delete(graph_handovers).where(stopped_at < since))
        latest = select(func.max(stopped_at)).scalar_subquery()
        taken = delete(graph_handovers).where(stopped_at == latest)
        return self._connection.execute(taken.returning(graph_handovers.c.spans)).scalar()

    def purge(
        self, steps_before: Mapping[int, int], series_before: int, addresses_before: int
    ) -> None:
        for width, start in steps_before.items():
            old = (graph_steps.c.width == width) & (graph_steps.c.start < start)
            self._connection.execute(delete(graph_steps).where(old))
        self._connection.execute(delete(graph_series).where(graph_series.c.used_at < series_before))
        in_use = select(graph_series.c.source).union(select(graph_series.c.target))
        gone = self.scopes().keys() - set(self._connection.scalars(in_use))
        self._connection.execute(
            delete(graph_scopes).where(is_any_of(graph_scopes.c.node, "gone")), {"gone": gone}
        )
        stale = graph_addresses.c.learnt_at < addresses_before
        self._connection.execute(delete(graph_addresses).where(stale))


def _keep_earlier(insert: Insert) -> Executable:
    return insert.on_conflict_do_update(
        index_elements=[*insert.table.primary_key],
        set_={"first_at": insert.excluded.first_at},
        where=insert.excluded.first_at < insert.table.c.first_at,
    )


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
