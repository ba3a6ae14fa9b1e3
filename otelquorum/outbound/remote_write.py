"""Pushes every series of `/metrics` to Mimir or Prometheus, each interval."""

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
_LONGEST_RETRY_AFTER = 120.0
_LOOKBACK_MILLISECONDS = 300_000  # a query sees a sample for this long
_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


def next_stamp(last: int, now: int) -> int:
    """A receiver refuses a stamp that goes back, so a small step of the clock is waited out. After
    a large one, stamps in the future would hide every series from the rules for as long."""
    return last + 1 if 0 <= last - now < _LOOKBACK_MILLISECONDS else now


class RemoteWriter:
    """It keeps no backlog. Counters and times of alarms are totals, so the first reading after
    an outage says all that happened, and rules see it as news."""

    def __init__(self, settings: RemoteWrite, scraper: Scraper, instance: str) -> None:
        self._client, self._scraper = HttpClient("remote_write", settings), scraper
        self._interval = settings.interval / SECOND
        self._headers = _HEADERS | ({"X-Scope-OrgID": settings.tenant} if settings.tenant else {})
        self._common = {"job": settings.job, "instance": settings.instance or instance}
        self._unsent: deque[bytes] = deque()
        self._series: set[Labels] = set()
        self._ended: dict[Labels, int] = {}  # with when, until the receiver has been told
        self._stamp = 0
        self._failure: str | None = None

    async def run(self) -> None:
        failures, next_reading = 0, 0.0
        while True:
            if time.monotonic() >= next_reading:
                next_reading = time.monotonic() + self._interval
                await self._read()
            unsent = len(self._unsent)
            try:
                await self._send()
            except RequestFailed as failure:
                if len(self._unsent) < unsent:  # it is throttled, not down: health must not wait
                    failures = 0
                failures += 1
                asked = min(failure.retry_after, _LONGEST_RETRY_AFTER)
                await asyncio.sleep(_BACKOFF.delay(failures, asked))
            else:
                failures = 0
                await asyncio.sleep(next_reading - time.monotonic())

    async def _read(self) -> None:
        self._stamp = next_stamp(self._stamp, clock.now() // MILLISECOND)
        families = await self._scraper.families()

        def encode() -> list[bytes]:
            samples = samples_of(families, self._common)
            ended = self._ended | dict.fromkeys(self._series, self._stamp)
            self._ended = {
                labels: stamp
                for labels, stamp in ended.items()
                if labels not in samples and self._stamp - stamp < _LOOKBACK_MILLISECONDS
            }
            self._series = set(samples)
            own, edges = prioritised(samples | dict.fromkeys(self._ended, STALE))
            of_edges = bodies(edges, self._stamp)
            random.shuffle(of_edges)  # so that under a rate limit each has its turn
            return bodies(own, self._stamp) + of_edges

        self._unsent = deque(await asyncio.to_thread(encode))

    async def _send(self) -> None:
        """Raises what is worth a retry."""
        is_whole = True
        while self._unsent:
            try:
                await self._client.post(self._unsent[0], self._headers)
            except RequestFailed as failure:
                self._scraper.process.remote_write_failures.inc()
                kind, is_whole = str(failure.status), False
                if kind != self._failure:
                    log.error("remote write failed: %s", failure)
                    self._failure = kind
                if failure.status is None or failure.status == 429 or failure.status >= 500:
                    raise
            self._unsent.popleft()
        self._ended.clear()
        if is_whole and self._failure:
            log.info("remote write works again")
            self._failure = None
