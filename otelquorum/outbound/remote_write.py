"""Pushes the series of `/metrics` to Mimir or Prometheus by remote write, at a fixed interval."""

import asyncio
import logging
import random
import time
from collections import deque

from otelquorum.common.backoff import Backoff
from otelquorum.common.clock import clock
from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.metrics.scrape import Scraper
from otelquorum.outbound.http_client import HttpClient, RequestFailed
from otelquorum.outbound.priority import prioritised
from otelquorum.outbound.write_request import STALE, Labels, bodies, samples_of
from otelquorum.settings.outbound import RemoteWrite

log = logging.getLogger(__name__)

_BACKOFF = Backoff(0.25, 30)
_MAX_RETRY_AFTER_SECONDS = 120.0
_LOOKBACK_MILLISECONDS = 300_000  # Prometheus' default lookback delta
_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


def next_timestamp(last: int, now: int) -> int:
    """Returns the timestamp for the next push, in milliseconds.

    Receivers reject timestamps that go backwards, so after a small clock step back it keeps
    increasing. After a large step it follows the clock: samples in the future would hide every
    series from alert rules.
    """
    return last + 1 if 0 <= last - now < _LOOKBACK_MILLISECONDS else now


class RemoteWriter:
    """The background task that pushes metrics.

    It keeps no backlog. Counters and alarm timestamps are cumulative, so the first push after an
    outage reports everything that happened, and alert rules still fire.
    """

    def __init__(self, settings: RemoteWrite, scraper: Scraper, instance: str) -> None:
        self._client, self._scraper = HttpClient("remote_write", settings), scraper
        self._interval = settings.interval / SECOND
        self._headers = _HEADERS | ({"X-Scope-OrgID": settings.tenant} if settings.tenant else {})
        self._common_labels = {"job": settings.job, "instance": settings.instance or instance}
        self._unsent: deque[bytes] = deque()
        self._series: set[Labels] = set()
        self._ended: dict[
            Labels, int
        ] = {}  # when each vanished; kept until its stale marker is sent
        self._timestamp = 0
        self._logged_failure: str | None = None

    async def run(self) -> None:
        failures, next_scrape = 0, 0.0
        while True:
            if time.monotonic() >= next_scrape:
                next_scrape = time.monotonic() + self._interval
                await self._scrape()
            unsent = len(self._unsent)
            try:
                await self._send()
            except RequestFailed as failure:
                if len(self._unsent) < unsent:  # throttled but not down, so retry soon
                    failures = 0
                failures += 1
                asked = min(failure.retry_after, _MAX_RETRY_AFTER_SECONDS)
                await asyncio.sleep(_BACKOFF.delay(failures, asked))
            else:
                failures = 0
                await asyncio.sleep(next_scrape - time.monotonic())

    async def _scrape(self) -> None:
        """Scrapes the metrics and replaces the unsent requests. Vanished series get a stale
        marker."""
        self._timestamp = next_timestamp(self._timestamp, clock.now() // MILLISECOND)
        families = await self._scraper.families()

        def encode() -> list[bytes]:
            samples = samples_of(families, self._common_labels)
            ended = self._ended | dict.fromkeys(self._series, self._timestamp)
            self._ended = {
                labels: stamp
                for labels, stamp in ended.items()
                if labels not in samples and self._timestamp - stamp < _LOOKBACK_MILLISECONDS
            }
            self._series = set(samples)
            own, edges = prioritised(samples | dict.fromkeys(self._ended, STALE))
            edge_requests = bodies(edges, self._timestamp)
            random.shuffle(edge_requests)  # or a rate limit would always drop the same edges
            return bodies(own, self._timestamp) + edge_requests

        self._unsent = deque(await asyncio.to_thread(encode))

    async def _send(self) -> None:
        """Sends the unsent requests. Raises on a retryable failure, and drops a request on any
        other."""
        all_sent = True
        while self._unsent:
            try:
                await self._client.post(self._unsent[0], self._headers)
            except RequestFailed as failure:
                self._scraper.process.remote_write_failures.inc()
                kind, all_sent = str(failure.status), False
                if kind != self._logged_failure:
                    log.error("remote write failed: %s", failure)
                    self._logged_failure = kind
                if failure.status is None or failure.status == 429 or failure.status >= 500:
                    raise
            self._unsent.popleft()
        self._ended.clear()
        if all_sent and self._logged_failure:
            log.info("remote write works again")
            self._logged_failure = None
