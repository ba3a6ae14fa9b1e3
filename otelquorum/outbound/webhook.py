"""Sends each notification to the webhook as JSON, signed as Standard Webhooks specifies."""

import asyncio
import base64
import hashlib
import hmac
import time

import msgspec

from otelquorum.common.times import SECOND, format_time
from otelquorum.outbound.dispatcher import Outcome
from otelquorum.outbound.http_client import TIMEOUT_SECONDS, HttpClient, RequestFailed
from otelquorum.runs.queries import link_to
from otelquorum.settings.outbound import Webhook, signing_key
from otelquorum.store.notifications import Subscription
from otelquorum.store.rows import WEBHOOK, NotificationRow

_CONCURRENT_REQUESTS = 16


class WebhookNotifier:
    """The notifier for the `webhook` settings: one request for each notification."""

    label = "the webhook"
    subscription = Subscription(WEBHOOK, _CONCURRENT_REQUESTS, 3 * TIMEOUT_SECONDS * SECOND)

    def __init__(self, settings: Webhook, public_url: str) -> None:
        self._client = HttpClient("webhook", settings, _CONCURRENT_REQUESTS)
        self._key, self._public_url = signing_key(settings.secret), public_url

    async def deliver(self, rows: list[NotificationRow]) -> list[Outcome]:
        return await asyncio.gather(*map(self._send, rows))

    async def _send(self, row: NotificationRow) -> Outcome:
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
            return Outcome([row], failure)
        return Outcome([row], None)
