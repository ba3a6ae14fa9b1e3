"""Sends notifications to Slack, Teams, PagerDuty, e-mail and other services, through Apprise."""

import asyncio
import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import unquote

import apprise
import msgspec
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from otelquorum.common.errors import StartupError
from otelquorum.common.sanitize import plain
from otelquorum.common.times import SECOND
from otelquorum.outbound import messages
from otelquorum.outbound.dispatcher import Outcome
from otelquorum.outbound.http_client import RequestFailed
from otelquorum.outbound.messages import Message
from otelquorum.runs.notifications import Notification
from otelquorum.settings.outbound import Destination
from otelquorum.store.notifications import Subscription
from otelquorum.store.rows import NotificationRow

_MAX_SEPARATE_MESSAGES = 3  # more runs than this become one digest
_MAX_DIGEST_RUNS = 10_000
_MESSAGES_PER_LEASE = 4
_SEND_TIMEOUT_SECONDS = 30
_LEASE = (_MESSAGES_PER_LEASE + 1) * _SEND_TIMEOUT_SECONDS * SECOND
_MAX_BODY = 2900  # a Slack block holds 3,000 characters
_MAX_ERROR_CHARACTERS = 300

# Apprise's own log can quote a URL's secrets. `_send` reports its warnings, redacted.
logging.getLogger("apprise").propagate = False


class AppriseNotifier:
    """The notifier for one entry of `notify`. It turns a burst of runs into one digest."""

    def __init__(self, settings: Destination, public_url: str) -> None:
        self.label = f"the destination {settings.name!r}"
        self.subscription = Subscription(
            settings.name, _MAX_DIGEST_RUNS, _LEASE, settings.group_wait
        )
        self._url, self._public_url = settings.secret_url(), public_url
        asset = apprise.AppriseAsset(
            app_id="otelquorum",
            app_desc="otelquorum",
            app_url=public_url,
            image_url_mask="",
            image_url_logo="",
            async_mode=False,
        )
        service = apprise.Apprise.instantiate(self._url, asset)
        if service is None:
            raise StartupError(
                f"{self.label} has a URL that Apprise cannot use: see docs/notifications.md"
            )
        self._service, self._apprise = service, apprise.Apprise(service, asset)
        # Apprise blocks. With a thread of its own, a hung service delays nothing else.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="notify")

    async def deliver(self, rows: list[NotificationRow]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        planned = await asyncio.to_thread(
            lambda: list(islice(self._plan(rows), _MESSAGES_PER_LEASE))
        )
        for covered, message in planned:
            try:
                await self.send(message)
            except RequestFailed as failure:
                outcomes.append(Outcome(covered, failure))
            else:
                outcomes.append(Outcome(covered, None))
        return outcomes

    async def send(self, message: Message) -> None:
        try:
            async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
                await asyncio.wrap_future(self._thread.submit(self._send, message))
        except TimeoutError:
            raise RequestFailed("it did not answer in time") from None

    def _plan(self, rows: list[NotificationRow]) -> Iterator[tuple[list[NotificationRow], Message]]:
        """Yields each message with the rows that it covers. Only a run's latest state is told."""
        latest: dict[str, Notification] = {}
        rows_of: dict[str, list[NotificationRow]] = {}
        for row in rows:
            run = msgspec.json.decode(row.notice, type=Notification)
            latest[run.run_id] = run
            rows_of.setdefault(run.run_id, []).append(row)
        for kind in ("run.bad", "run.healed"):
            runs = [run for run in latest.values() if run.type == kind]
            resolves_incidents = kind == "run.healed" and isinstance(self._service, NotifyPagerDuty)
            if len(runs) > _MAX_SEPARATE_MESSAGES and not resolves_incidents:
                covered = [row for run in runs for row in rows_of[run.run_id]]
                yield covered, messages.digest(runs, self._public_url)
            else:
                for run in runs:
                    yield rows_of[run.run_id], messages.for_run(run, self._public_url)

    def _send(self, message: Message) -> None:
        service = self._service
        if isinstance(service, NotifyPagerDuty):
            # By default, each message would open an incident, even a recovery or a retry.
            service.action, service.dedup = PagerDutyAction.MAP, message.incident_key
        # Where only Markdown is offered, as in Teams, a bare URL would not be a link.
        is_markdown = service.resolve_format("text") == apprise.NotifyFormat.MARKDOWN
        room = min(service.body_maxlen, _MAX_BODY)
        if not service.title_maxlen:  # Apprise then puts the title in the body
            room -= len(message.title) + len("\r\n")
        result = self._apprise.notify(
            message.body(room, is_markdown),
            message.title,
            apprise.NotifyType.FAILURE if message.is_bad else apprise.NotifyType.SUCCESS,
            body_format="markdown" if is_markdown else "text",
        )
        if not result:
            warnings = " ".join(entry.message for entry in result.logs())
            raise RequestFailed(self._redacted(warnings) or "Apprise gave no reason")

    def _redacted(self, text: str) -> str:
        """Any part of the URL may be a secret, so all are removed."""
        parts = re.findall(r"[^/:@?&=#]{4,}", self._url.partition("://")[2])
        for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
            text = text.replace(part, "***")
        return plain(text)[:_MAX_ERROR_CHARACTERS]
