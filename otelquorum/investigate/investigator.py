"""Starts investigations within the rate limits, runs them in the background and stores their
reports."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from pydantic_core import to_json

from otelquorum.api.extension import Context
from otelquorum.common.errors import NotFound, OverCap, RequestError, Stopping, Unavailable
from otelquorum.common.times import HOUR, MINUTE, SECOND, format_time
from otelquorum.investigate.leases import SECONDS_BETWEEN_RENEWALS, Lease
from otelquorum.investigate.llm.client import CompleteFn, LlmClient
from otelquorum.investigate.pipeline import investigate
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.report.answer import answer
from otelquorum.investigate.report.model import Report, ReportPage, Summary
from otelquorum.investigate.report.render import as_text
from otelquorum.investigate.sources.backends import Backends, servers
from otelquorum.investigate.state import InvestigationState, Sources
from otelquorum.investigate.steps.window import resolve_window
from otelquorum.store.investigations import Investigations

log = logging.getLogger(__name__)

TIMEOUT = 10 * MINUTE
_SECONDS_BETWEEN_SAVES = 0.25
_SECONDS_BETWEEN_PURGES = 600
_SECONDS_TO_CLOSE = 2
_SECONDS_BETWEEN_CANCELS = 0.1


class Investigator:
    """The daemon's one service for starting, reading and listing investigations."""

    def __init__(self, context: Context, ask: CompleteFn | None) -> None:
        self._context, self._settings, self._ask = context, context.settings, ask
        self._servers = servers(context.settings)
        self._tasks: set[asyncio.Task[None]] = set()
        self._cancellable: list[asyncio.Task[Any]] = []  # begun, and not yet storing their reports
        self._admitting = asyncio.Lock()
        self._started_at = time.time_ns()

    async def open(self, asked: Question, asked_by: str | None) -> Report:
        """Starts an investigation, and returns its report while it is still running."""
        context, model = self._context, self._settings.model
        async with self._admitting:
            if context.stopping.is_set():
                raise Stopping("the daemon is stopping")
            if len(self._tasks) >= (limit := self._settings.investigations.at_once):
                raise OverCap(f"{limit} investigations are under way (investigations.at_once)")
            now, key = time.time_ns(), secrets.token_hex(8)
            window, run = await context.reader.read(
                lambda stored: resolve_window(asked, stored, now)
            )
            report = Report(
                id=key,
                question=asked.text,
                run_id=run.run_id if run else None,
                asked_by=asked_by,
                asked_at=format_time(now),
                start=format_time(window.start),
                end=format_time(window.end),
                link=f"{context.public_url}/investigations/{key}",
            )
            await self._write(lambda table: self._admit(table, report, now))
            sources = Sources(
                self._settings,
                context.reader,
                context.graph_queries,
                Backends(self._servers),
                context.public_url,
            )
            llm = LlmClient(self._ask, model.max_calls if model else 0)
            state = InvestigationState(
                asked, sources, llm, now, window, run, report.progress.append
            )
            self._tasks.add(task := asyncio.create_task(self._run(state, report)))
            task.add_done_callback(self._tasks.discard)
        return report.model_copy(deep=True)

    async def report(self, key: str) -> Report:
        text = await self._context.reader.read(
            lambda stored: stored.investigations.report(key), "stale"
        )
        if text is None:
            raise NotFound(f"no investigation has the id {key!r}")
        return Report.model_validate_json(text)

    async def newest(self, before: int | None, limit: int) -> ReportPage:
        rows = await self._context.reader.read(
            lambda s: s.investigations.newest(before, limit + 1), "stale"
        )
        found = [Summary.model_validate_json(text) for _, text in rows[:limit]]
        cursor = str(rows[limit - 1][0]) if len(rows) > limit else None
        return ReportPage(investigations=found, next=cursor)

    async def purge(self) -> None:
        """Background task: deletes reports that are older than the retention."""
        while True:
            with suppress(Unavailable):
                kept = max(self._settings.retention, HOUR)  # the hourly cap counts these rows
                await self._write(lambda table: table.purge(time.time_ns() - kept))  # noqa: B023
            await asyncio.sleep(_SECONDS_BETWEEN_PURGES)

    async def fail_abandoned(self) -> None:
        """Background task: marks as failed each investigation whose daemon has died."""
        since = 0
        while True:
            with suppress(Unavailable):
                await self._fail_abandoned(since)
                since = time.time_ns() - 2 * TIMEOUT  # only the first pass reads them all
            await asyncio.sleep(SECONDS_BETWEEN_RENEWALS)

    async def _fail_abandoned(self, since: int) -> None:
        def find(table: Investigations) -> list[str]:
            leases = ((key, Lease.model_validate_json(text)) for key, text in table.running(since))
            return [key for key, lease in leases if lease.is_abandoned(self._started_at)]

        def fail(table: Investigations) -> None:
            for text in filter(None, map(table.report, find(table))):
                report = Report.model_validate_json(text)
                _fail(report, "its daemon crashed or was killed")
                table.replace(report.id, *_serialized(report))

        if await self._context.reader.read(lambda stored: find(stored.investigations), "stale"):
            await self._write(fail)

    async def close(self) -> None:
        """Cancels the investigations, and waits for them to store their reports. It cancels
        repeatedly, because a library may swallow a cancellation that races with a result."""
        give_up_at = time.monotonic() + _SECONDS_TO_CLOSE
        while self._tasks and time.monotonic() < give_up_at:
            for task in self._cancellable:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=_SECONDS_BETWEEN_CANCELS)

    def _admit(self, table: Investigations, report: Report, now: int) -> None:
        if table.count_since(now - HOUR) >= (limit := self._settings.investigations.per_hour):
            raise OverCap(
                f"{limit} investigations began in the last hour (investigations.per_hour)"
            )
        table.add(report.id, now, *_serialized(report))

    async def _run(self, state: InvestigationState, report: Report) -> None:
        saving = asyncio.create_task(self._save_progress(report))
        own = cast("asyncio.Task[Any]", asyncio.current_task())
        self._cancellable.append(own)
        try:
            async with asyncio.timeout(TIMEOUT / SECOND):
                await self._context.detector.catch_up()
                await investigate(state)
                await answer(state, report)
            report.state, report.text = "done", as_text(report)
        except TimeoutError:
            _fail(report, "it took too long")
        except asyncio.CancelledError:
            _fail(report, "the daemon stopped")
        except RequestError as error:
            _fail(report, str(error))
        except Exception:
            log.exception("an investigation failed")
            _fail(report, "the daemon's log has the cause")
        self._cancellable.remove(own)
        saving.cancel()
        report.model_calls = state.llm.calls
        try:
            await self._save(report)
        except Unavailable as error:
            log.warning("investigation %s could not be kept: %s", report.id, error)

    async def _save_progress(self, report: Report) -> None:
        """Stores progress in the database, because the client may poll another replica."""
        saved, saved_at = 0, time.monotonic()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            is_lease_due = time.monotonic() > saved_at + SECONDS_BETWEEN_RENEWALS
            if saved < len(report.progress) or is_lease_due:
                saved, saved_at = len(report.progress), time.monotonic()
                with suppress(Unavailable):
                    await self._save(report)

    async def _save(self, report: Report) -> None:
        texts = _serialized(report)
        await self._write(lambda table: table.replace(report.id, *texts))

    async def _write(self, change: Callable[[Investigations], None]) -> None:
        await self._context.writer.transact(lambda tx: change(tx.investigations))


def _serialized(report: Report) -> tuple[str, str]:
    summary = report.model_dump(include=set(Summary.model_fields)) | Lease.renewed().model_dump()
    return to_json(summary).decode(), report.model_dump_json()


def _fail(report: Report, why: str) -> None:
    report.state = "failed"
    report.answer = report.text = f"The investigation did not finish: {why}."
