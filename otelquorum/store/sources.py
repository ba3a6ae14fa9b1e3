"""Queries on the services that send spans: their watermarks, and the branches that they run."""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, delete, select

from otelquorum.quorum.facts import Origin
from otelquorum.store.rows import BranchSource, Watermark
from otelquorum.store.schema import sources, watermarks
from otelquorum.store.sql import is_any_of, upsert

_WATERMARKS = select(watermarks).where(is_any_of(watermarks.c.service, "services"))
_SOURCES = select(sources).where(sources.c.workflow == bindparam("workflow"))


class WatermarkTable:
    """The watermark of each service and environment."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, origins: Iterable[Origin]) -> dict[Origin, Watermark]:
        found = self._connection.execute(_WATERMARKS, {"services": {o.service for o in origins}})
        return {
            Origin(row.service, row.environment): Watermark(
                row.reached, row.heard_at, row.lag, row.earlier_lag
            )
            for row in found
        }

    def set(self, moved: Mapping[Origin, Watermark]) -> None:
        rows = [asdict(origin) | each._asdict() for origin, each in sorted(moved.items())]
        upsert(self._connection, watermarks, rows)

    def purge(self, before: int) -> None:
        self._connection.execute(delete(watermarks).where(watermarks.c.heard_at < before))


class SourceTable:
    """The services from which each branch's receipts have come."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, workflow: str) -> list[BranchSource]:
        return [
            BranchSource(
                workflow,
                row.branch,
                Origin(row.service, row.environment),
                row.first_seen_at,
                row.seen_at,
                row.ratio,
                row.delay,
                row.delayed_at,
            )
            for row in self._connection.execute(_SOURCES, {"workflow": workflow})
        ]

    def set(self, changed: Iterable[BranchSource]) -> None:
        latest = {(each.workflow, each.branch, each.origin): each._asdict() for each in changed}
        rows = [asdict(row.pop("origin")) | row for _, row in sorted(latest.items())]
        upsert(self._connection, sources, rows)

    def purge(self, before: int) -> None:
        self._connection.execute(delete(sources).where(sources.c.seen_at < before))
