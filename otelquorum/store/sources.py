"""Queries on the services that send spans, within a transaction."""

from collections.abc import Iterable, Mapping

from sqlalchemy import delete

from otelquorum.quorum.facts import Origin
from otelquorum.store.driver import Driver
from otelquorum.store.rows import Source, Watermark
from otelquorum.store.schema import sources, watermarks
from otelquorum.store.statements import Statements


class Watermarks:
    def __init__(self, driver: Driver, statements: Statements) -> None:
        self._driver, self._sql = driver, statements

    def of(self, origins: Iterable[Origin]) -> dict[Origin, Watermark]:
        services = self._driver.many({origin.service for origin in origins})
        found = self._driver.fetch(self._sql.watermarks_of, services)
        return {Origin(service, where): Watermark(*rest) for service, where, *rest in found}

    def set(self, moved: Mapping[Origin, Watermark]) -> None:
        rows = [(key.service, key.environment, *each) for key, each in sorted(moved.items())]
        self._driver.each(self._sql.set_watermarks, rows)

    def purge(self, before: int) -> None:
        self._driver.connection.execute(delete(watermarks).where(watermarks.c.heard_at < before))


class Sources:
    def __init__(self, driver: Driver, statements: Statements) -> None:
        self._driver, self._sql = driver, statements

    def of(self, workflow: str) -> list[Source]:
        return [
            Source(workflow, branch, Origin(service, where), *rest)
            for _, branch, service, where, *rest in self._driver.fetch(
                self._sql.sources_of, workflow
            )
        ]

    def set(self, rows: Iterable[Source]) -> None:
        latest = {row[:3]: row for row in rows}
        flat = [
            (workflow, branch, origin.service, origin.environment, *row[3:])
            for (workflow, branch, origin), row in sorted(latest.items())
        ]
        self._driver.each(self._sql.set_sources, flat)

    def purge(self, before: int) -> None:
        self._driver.connection.execute(delete(sources).where(sources.c.seen_at < before))
