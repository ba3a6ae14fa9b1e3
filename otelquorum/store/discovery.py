"""Queries on discovery's tables: the traces that await analysis, and the discovered workflows."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Executable, delete, func, null, select, update

from otelquorum.store.locks import DISCOVERY_LOCK
from otelquorum.store.schema import discovered_workflows as workflows
from otelquorum.store.schema import discovery_traces as traces
from otelquorum.store.sql import Insert, is_any_of, upsert

_ESTABLISHED_RUNS = 5


class PendingTrace(NamedTuple):
    """A row of `discovery_traces`."""

    trace_id: str
    due_at: int | None
    expires_at: int
    active_at: int | None
    spans: int
    content: bytes


class WorkflowRow(NamedTuple):
    """A row of `discovered_workflows`, without its report."""

    name: str
    updated_at: int
    runs: int
    report_due_at: int | None
    history: bytes


class Listing(NamedTuple):
    """A workflow's report, as JSON."""

    suspects: int
    summary: str
    details: str


_WORKFLOW_ROWS = select(*(workflows.c[name] for name in WorkflowRow._fields))


def _keep_report(insert: Insert) -> Executable:
    values = {name: insert.excluded[name] for name in WorkflowRow._fields[1:]}
    return insert.on_conflict_do_update(index_elements=[workflows.c.name], set_=values)


class DiscoveryTables:
    """Reads and writes discovery's tables. A writer calls `lock` first."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def lock(self) -> None:
        if self._connection.dialect.name != "sqlite":
            self._connection.execute(select(func.pg_advisory_xact_lock(DISCOVERY_LOCK)))

    def next_due(self) -> int | None:
        times = (traces.c.due_at, workflows.c.report_due_at)
        earliest = (select(func.min(at)).where(at.is_not(None)).scalar_subquery() for at in times)
        return min(filter(None, self._connection.execute(select(*earliest)).one()), default=None)

    def traces(self, trace_ids: list[str]) -> dict[str, PendingTrace]:
        query = select(traces).where(is_any_of(traces.c.trace_id, "ids"))
        rows = self._connection.execute(query, {"ids": trace_ids})
        return {row.trace_id: PendingTrace(**row._mapping) for row in rows}

    def due_traces(self, now: int, limit: int) -> list[PendingTrace]:
        query = select(traces).where(traces.c.due_at <= now).order_by(traces.c.due_at).limit(limit)
        return [PendingTrace(**row._mapping) for row in self._connection.execute(query)]

    def put_traces(self, rows: list[PendingTrace]) -> None:
        upsert(self._connection, traces, [row._asdict() for row in rows])

    def purge_traces(self, now: int, max_traces: int, max_spans: int) -> int | None:
        """Deletes the expired traces, and those that expire first if there are too many. Returns
        the latest `active_at` among them."""
        execute = self._connection.execute
        count, spans = execute(select(func.count(), func.sum(traces.c.spans))).one()
        doomed = (traces.c.expires_at <= now) & traces.c.due_at.is_(None)
        if (kept := min(max_traces, count * max_spans // max(spans or 0, 1))) < count:
            newest_first = select(traces.c.expires_at).order_by(traces.c.expires_at.desc())
            doomed |= traces.c.expires_at <= execute(newest_first.offset(kept).limit(1)).scalar()
        active_at: int | None = execute(select(func.max(traces.c.active_at)).where(doomed)).scalar()
        execute(delete(traces).where(doomed))
        return active_at

    def has_runs(self, name: str) -> bool:
        return bool(
            self._connection.scalar(select(workflows.c.runs).where(workflows.c.name == name))
        )

    def workflows(self, names: list[str]) -> dict[str, WorkflowRow]:
        query = _WORKFLOW_ROWS.where(is_any_of(workflows.c.name, "names"))
        rows = self._connection.execute(query, {"names": names})
        return {row.name: WorkflowRow(**row._mapping) for row in rows}

    def due_workflows(self, now: int, limit: int) -> list[WorkflowRow]:
        due_at = workflows.c.report_due_at
        query = _WORKFLOW_ROWS.where(due_at <= now)
        rows = self._connection.execute(query.order_by(due_at).limit(limit))
        return [WorkflowRow(**row._mapping) for row in rows]

    def put_workflows(self, rows: list[WorkflowRow]) -> None:
        upsert(self._connection, workflows, [row._asdict() for row in rows], _keep_report)

    def set_report(self, name: str, listing: Listing | None) -> None:
        """Stores a workflow's report, or with None takes it off the list."""
        values = {"report_due_at": None} | (listing._asdict() if listing else {"summary": None})
        self._connection.execute(update(workflows).where(workflows.c.name == name), values)

    def reports(
        self, name: str | None, with_details: bool
    ) -> Sequence[tuple[str, str, str | None]]:
        """Returns each workflow's name, summary and details, those with most suspects first."""
        columns = workflows.c
        query = select(columns.name, columns.summary, columns.details if with_details else null())
        query = query.where(columns.summary.is_not(None))
        if name is not None:
            query = query.where(columns.name == name)
        order = columns.suspects.desc(), columns.runs.desc(), columns.name
        return self._connection.execute(query.order_by(*order)).all()

    def purge_workflows(self, before: int, limit: int) -> None:
        """Deletes idle workflows. Over the limit, it deletes those with few runs first, so that a
        flood of one-off names displaces no established workflow."""
        columns = workflows.c
        order = (columns.runs >= _ESTABLISHED_RUNS).desc(), columns.updated_at.desc(), columns.name
        excess = select(columns.name).order_by(*order).offset(limit)
        doomed = (columns.updated_at < before) | columns.name.in_(excess)
        self._connection.execute(delete(workflows).where(doomed))
