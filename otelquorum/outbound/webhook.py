"""Delivers queued notifications of bad and healed runs to the webhook (Standard Webhooks)."""

import asyncio
import base64
import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from otelquorum.common.backoff import Backoff
from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.common.times import DAY, SECOND, format_time
from otelquorum.outbound.http_client import TIMEOUT_SECONDS, HttpClient, RequestFailed
from otelquorum.runs.queries import link_to
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.settings.outbound import Webhook, signing_key
from otelquorum.store.notifications import NotificationQueue
from otelquorum.store.rows import NotificationRow

log = logging.getLogger(__name__)

T = TypeVar("T")

_AT_ONCE = 16
_POLL_SECONDS = 0.25
_LEASE = 3 * TIMEOUT_SECONDS * SECOND  # after which another replica may send it again
_BACKOFF = Backoff(1, 300)
_GIVE_UP_AFTER = 3 * DAY


class WebhookSender:
    def __init__(self, settings: Webhook, public_url: str, reader: Reader, writer: Writer) -> None:
        self._client, self._key = (
            HttpClient("webhook", settings, _AT_ONCE),
            signing_key(settings.secret),
        )
        self._public_url = public_url
        self._reader, self._writer = reader, writer
        self._is_failing = False

    async def run(self) -> None:
        while True:
            delivered = 0
            with suppress(Unavailable):
                if await self._reader.read(
                    lambda s: s.notifications.is_any_due(clock.now()), "stale"
                ):
                    delivered = await self._send_some()
            if not delivered:
                await asyncio.sleep(_POLL_SECONDS)

    async def _send_some(self) -> int:
        rows = await self._write(lambda queue, now: queue.lease(now, now + _LEASE, _AT_ONCE))
        failures = await asyncio.gather(*map(self._send, rows))
        await self._write(lambda queue, now: _finish(queue, now, rows, failures))
        failure = next(filter(None, failures), None)
        if failure and not self._is_failing:
            log.error("the webhook failed, and will be retried: %s", failure)
        self._is_failing = failure is not None
        return failures.count(None)

    async def _send(self, row: NotificationRow) -> RequestFailed | None:
        data = msgspec.json.decode(row.notice)
        data["url"] = link_to(data["run_id"], self._public_url)
        event = {"type": data.pop("type"), "timestamp": format_time(row.created_at), "data": data}
        body = msgspec.json.encode(event)
        name = "msg_" + hashlib.sha256(f"{row.created_at} {row.notice}".encode()).hexdigest()[:32]
        sent_at = str(int(time.time()))
        signature = hmac.digest(self._key, f"{name}.{sent_at}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": sent_at,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            await self._client.post(body, headers)
        except RequestFailed as failure:
            return failure
        return None

    async def _write(self, work: Callable[[NotificationQueue, int], T]) -> T:
        return await self._writer.transact(lambda tx: work(tx.notifications, clock.now()))


def _finish(
    queue: NotificationQueue,
    now: int,
    rows: list[NotificationRow],
    failures: list[RequestFailed | None],
) -> None:
    done = []
    for row, failure in zip(rows, failures, strict=True):
        if failure is None:
            done.append(row.id)
        elif now - row.created_at > _GIVE_UP_AFTER:
            log.error("the webhook gave up, after 3 days, on %s", row.notice[:300])
            done.append(row.id)
        else:
            wait = _BACKOFF.delay(row.attempts + 1, min(failure.retry_after, _BACKOFF.longest))
            queue.postpone(row.id, now + round(wait * SECOND))
    queue.delete(done)
