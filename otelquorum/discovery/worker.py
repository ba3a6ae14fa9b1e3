"""The background task that runs discovery's transactions within a share of one core."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from otelquorum.api.extension import Context
from otelquorum.common.clock import clock
from otelquorum.common.errors import Unavailable
from otelquorum.common.times import MINUTE
from otelquorum.discovery.learner import Learner
from otelquorum.discovery.sampler import Sampled, Sampler
from otelquorum.store.transaction import Transaction

_TICK_SECONDS = 0.5
_IDLE_POLL_SECONDS = 5  # for work that another replica left
_PURGE_SECONDS = 30
_LAST_WRITE_SECONDS = 2
_CPU_SHARE = 0.2
_CPU_SHARE_WHEN_BUSY = 0.04
_BUSY_SPANS_PER_SECOND = 5000
_CPU_BURST_SECONDS = 60.0
_BEHIND_AFTER = MINUTE
_TRACES_PER_WRITE = 1000


class Worker:
    """Moves what the sampler has read into the database, and learns from it."""

    def __init__(self, context: Context, sampler: Sampler) -> None:
        self._reader, self._writer, self._sampler = context.reader, context.writer, sampler
        self._learner = Learner(context.settings.settle, context.settings.retention)
        self._unstored: list[Sampled] = []  # these wait out a database outage
        self._cpu_seconds = _CPU_BURST_SECONDS  # a token bucket
        self._reserve = 0.0  # the part of it that may not be spent for now
        self._spans_seen, self._is_busy = 0, False
        self._due_at: int | None = None

    async def run(self) -> None:
        ticked_at = purged_at = time.monotonic()
        polled_at = -math.inf
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            elapsed, ticked_at = time.monotonic() - ticked_at, time.monotonic()
            self._earn_cpu_time(elapsed)
            with suppress(Unavailable):
                if await self._store() or ticked_at - polled_at > _IDLE_POLL_SECONDS:
                    self._due_at, polled_at = await self._next_due(), ticked_at
                if self._due_at is not None and self._due_at <= clock.now():
                    await self._learn(until=time.monotonic() + _TICK_SECONDS)
                    self._due_at = await self._next_due()
                if ticked_at - purged_at > _PURGE_SECONDS:
                    await self._transact(partial(self._learner.purge, now=clock.now()))
                    purged_at = ticked_at

    async def flush(self) -> None:
        """Stores the last spans as the daemon stops. The next daemon analyses them."""
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._store(is_last=True), _LAST_WRITE_SECONDS)

    async def _store(self, is_last: bool = False) -> bool:
        """Returns whether there was anything to store."""
        now = clock.now()
        if is_last or not self._unstored:
            is_behind = self._due_at is not None and self._due_at < now - _BEHIND_AFTER
            self._unstored += _split(self._sampler.take(now, is_behind))
        had_any = bool(self._unstored)
        while self._unstored:  # storing spans twice changes nothing
            await self._transact(partial(self._learner.store, sampled=self._unstored[0], now=now))
            del self._unstored[0]
        return had_any

    def _earn_cpu_time(self, elapsed: float) -> None:
        """Refills the token bucket. While ingest is busy it needs the core, so the share is small
        and what was saved up is set aside."""
        spans, self._spans_seen = (
            self._sampler.spans_seen - self._spans_seen,
            self._sampler.spans_seen,
        )
        is_busy = spans > _BUSY_SPANS_PER_SECOND * elapsed
        if is_busy != self._is_busy:
            self._is_busy, self._reserve = is_busy, max(0.0, self._cpu_seconds) * is_busy
        earned = elapsed * (_CPU_SHARE_WHEN_BUSY if is_busy else _CPU_SHARE)
        self._cpu_seconds = min(self._cpu_seconds + earned, _CPU_BURST_SECONDS + earned)

    async def _learn(self, until: float) -> None:
        while self._cpu_seconds > self._reserve and time.monotonic() < until:
            if not await self._transact(partial(self._learner.learn, now=clock.now())):
                return

    async def _next_due(self) -> int | None:
        return await self._reader.read(lambda snapshot: snapshot.discovery.next_due(), "stale")

    async def _transact(self, work: Callable[[Transaction], bool | None]) -> bool | None:
        def timed(transaction: Transaction) -> bool | None:
            # On a shared core, exports wait for longer than the CPU time shows.
            timer = time.perf_counter if self._is_busy else time.thread_time
            started = timer()
            result = work(transaction)
            self._cpu_seconds -= timer() - started
            return result

        return await self._writer.transact(timed)


def _split(sampled: Sampled) -> list[Sampled]:
    """Splits a burst, so that no one transaction keeps exports waiting."""
    parts = [Sampled(stated=sampled.stated)] if sampled.stated else []
    fragments = iter(sampled.fragments.items())
    while some := dict(islice(fragments, _TRACES_PER_WRITE)):
        parts.append(Sampled(some, sampled.skipped_at))
    return parts
