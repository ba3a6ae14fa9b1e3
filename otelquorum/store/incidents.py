"""Queries on the graph's incidents, and on the progress of their detection."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, literal, or_, select, update

from otelquorum.store.schema import graph_detection, graph_incidents
from otelquorum.store.sql import is_any_of, upsert

_columns = graph_incidents.c


class IncidentRow(NamedTuple):
    """A stored incident. `body` holds all its fields but the baseline, which can be large."""

    id: str
    status: str
    started_at: int
    ended_at: int | None
    closed_at: int | None
    body: bytes
    baseline: bytes


class IncidentTables:
    """Reads and writes incidents. Hold the graph's lock to write."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def with_id(self, key: str) -> list[IncidentRow]:
        return self._read(_columns.id == key, with_baselines=True)

    def closed_since(self, time: int, with_baselines: bool) -> list[IncidentRow]:
        """Return the incidents of any status that are open, or were closed at `time` or later."""
        return self._read(_closed_since(time), with_baselines)

    def overlapping(
        self,
        start: int,
        end: int,
        statuses: Iterable[str],
        limit: int,
        with_baselines: bool = False,
    ) -> list[IncidentRow]:
        """Return those that overlap a window: the open ones first, and then the newest."""
        overlaps = (_columns.started_at < end) & or_(
            _columns.ended_at.is_(None), _columns.ended_at > start
        )
        wanted = _closed_since(start) & overlaps & _columns.status.in_(statuses)
        return self._read(wanted, with_baselines, limit)

    def count(self, status: str) -> int:
        """Return the number of open incidents with that status."""
        query = select(func.count()).where(_columns.closed_at.is_(None), _columns.status == status)
        return self._connection.execute(query).scalar_one()

    def write(self, rows: Iterable[IncidentRow]) -> None:
        upsert(self._connection, graph_incidents, [row._asdict() for row in rows])

    def delete(self, keys: list[str]) -> None:
        if keys:
            chosen = is_any_of(_columns.id, "keys")
            self._connection.execute(delete(graph_incidents).where(chosen), {"keys": keys})

    def purge(self, before: int) -> None:
        """Of what closed before that time, keep only what users can link to, without baselines."""
        old = _columns.closed_at < before
        never_shown = _columns.status.not_in(("confirmed", "withdrawn"))
        self._connection.execute(delete(graph_incidents).where(old, never_shown))
        has_baseline = func.length(_columns.baseline) > 0
        self._connection.execute(
            update(graph_incidents).where(old, has_baseline).values(baseline=b"")
        )

    def progress(self) -> bytes | None:
        return self._connection.execute(select(graph_detection.c.progress)).scalar()

    def set_progress(self, progress: bytes) -> None:
        upsert(self._connection, graph_detection, [{"id": 1, "progress": progress}])

    def _read(
        self, condition: ColumnElement[bool], with_baselines: bool, limit: int | None = None
    ) -> list[IncidentRow]:
        baseline = _columns.baseline if with_baselines else literal(b"").label("baseline")
        query = (
            select(*(_columns[name] for name in IncidentRow._fields[:-1]), baseline)
            .where(condition)
            .order_by(_columns.ended_at.is_not(None), _columns.started_at.desc(), _columns.id)
            .limit(limit)
        )
        return [IncidentRow(**row) for row in self._connection.execute(query).mappings()]


def _closed_since(time: int) -> ColumnElement[bool]:
    return or_(_columns.closed_at.is_(None), _columns.closed_at >= time)
