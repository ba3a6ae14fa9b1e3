"""Drains one destination's part of the durable notification queue, with retries."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from otelquorum.common.backoff import Backoff
from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.common.times import DAY, SECOND
from otelquorum.outbound.http_client import RequestFailed
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.notifications import NotificationQueue, Subscription
from otelquorum.store.rows import NotificationRow

log = logging.getLogger(__name__)

T = TypeVar("T")

GIVE_UP_AFTER = 3 * DAY
_POLL_SECONDS = 0.25
_BACKOFF = Backoff(1, 300)


class Outcome(NamedTuple):
    """The result of one message, which covered these queued notifications."""

    rows: list[NotificationRow]
    failure: RequestFailed | None


class Notifier(Protocol):
    """Sends notifications to one destination. The dispatcher does the queueing and retries."""

    label: str  # names the destination in the log
    subscription: Subscription

    async def deliver(self, rows: list[NotificationRow]) -> list[Outcome]:
        """Must return within the subscription's lease. Rows in no outcome are offered again."""


class Dispatcher:
    """The background task of one destination. Each has its own, so none can delay another."""

    def __init__(self, notifier: Notifier, reader: Reader, writer: Writer) -> None:
        self._notifier, self._reader, self._writer = notifier, reader, writer
        self._is_failing = False

    async def run(self) -> None:
        while True:
            has_delivered = False
            with suppress(Unavailable):
                has_delivered = await self._deliver_due()
            if not has_delivered:
                await asyncio.sleep(_POLL_SECONDS)

    async def _deliver_due(self) -> bool:
        subscription = self._notifier.subscription
        if not await self._reader.read(
            lambda snapshot: snapshot.notifications.is_due(subscription, clock.now()), "stale"
        ):
            return False
        rows = await self._write(lambda queue, now: queue.lease(subscription, now))
        if not rows:
            return False
        outcomes = await self._notifier.deliver(rows)
        await self._write(lambda queue, now: self._record(queue, now, rows, outcomes))
        failure = next((each.failure for each in outcomes if each.failure), None)
        if failure and not self._is_failing:
            log.error("%s failed, and will be retried: %s", self._notifier.label, failure)
        self._is_failing = failure is not None
        return any(each.failure is None for each in outcomes)

    def _record(
        self,
        queue: NotificationQueue,
        now: int,
        leased: list[NotificationRow],
        outcomes: list[Outcome],
    ) -> None:
        untried, done = {row.id for row in leased}, []
        for rows, failure in outcomes:
            untried -= {row.id for row in rows}
            if failure is None:
                done += rows
                continue
            for row in rows:
                if now - row.created_at > GIVE_UP_AFTER:
                    label, text = self._notifier.label, row.notice[:300]
                    log.error("%s gave up, after 3 days, on %s", label, text)
                    done.append(row)
            failures = max(row.attempts for row in rows) + 1
            wait = _BACKOFF.delay(failures, min(failure.retry_after, _BACKOFF.longest))
            queue.postpone([row.id for row in rows], now + round(wait * SECOND))
        queue.release(list(untried), now)
        queue.delete([row.id for row in done])

    async def _write(self, work: Callable[[NotificationQueue, int], T]) -> T:
        return await self._writer.transact(lambda tx: work(tx.notifications, clock.now()))
