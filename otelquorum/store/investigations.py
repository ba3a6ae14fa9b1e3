"""Queries on the investigator's reports, which are stored as JSON."""

from sqlalchemy import Connection, delete, func, select, update

from otelquorum.store.schema import investigations as table


class Investigations:
    """The table of investigations: a summary and a full report for each."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, key: str, asked_at: int, summary: str, report: str) -> None:
        row = {"id": key, "asked_at": asked_at, "summary": summary, "report": report}
        self._connection.execute(table.insert(), row)

    def replace(self, key: str, summary: str, report: str) -> None:
        self._connection.execute(
            update(table).where(table.c.id == key).values(summary=summary, report=report)
        )

    def report(self, key: str) -> str | None:
        found: str | None = self._connection.scalar(select(table.c.report).where(table.c.id == key))
        return found

    def newest(self, before: int | None, limit: int) -> list[tuple[int, str]]:
        query = select(table.c.asked_at, table.c.summary).order_by(table.c.asked_at.desc())
        if before is not None:
            query = query.where(table.c.asked_at < before)
        return [(at, summary) for at, summary in self._connection.execute(query.limit(limit))]

    def running(self, since: int) -> list[tuple[str, str]]:
        """Returns the id and summary of each unfinished investigation that was asked since then."""
        # Quotes inside a JSON string are escaped, so a question's text cannot match.
        is_running = table.c.summary.contains('"state":"running"')
        query = select(table.c.id, table.c.summary).where(table.c.asked_at >= since, is_running)
        return [(key, summary) for key, summary in self._connection.execute(query)]

    def count_since(self, time: int) -> int:
        query = select(func.count()).select_from(table).where(table.c.asked_at >= time)
        return self._connection.scalar(query) or 0

    def purge(self, before: int) -> None:
        self._connection.execute(delete(table).where(table.c.asked_at < before))
