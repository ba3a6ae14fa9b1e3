"""Gathers small exports of one encoding, so that they are decoded and committed together."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from otelquorum.common.errors import Unavailable
from otelquorum.otlp.spans import Rejections

MAX_EXPORT_BYTES = 2**20
_MAX_GROUP_BYTES = 4 * 2**20
_MAX_GROUP_EXPORTS = 1000
_LINGER_SECONDS = 0.05
_WINDOW_SECONDS, _BUSY_EXPORTS_PER_WINDOW = 0.5, 16
_MAX_WAIT_SECONDS = 0.02  # for the last group's commit; a slow database must not hold up refusals

Handle = Callable[[list[bytes]], Awaitable[list[Rejections]]]
_Waiting = tuple[bytes, "asyncio.Future[Rejections]"]


class _Senders:
    """Estimates how many exports the senders keep in flight, while exports come often."""

    def __init__(self) -> None:
        self.in_flight = self.expected = 0
        self._window_end, self._exports, self._most = 0.0, 0, 0

    def add(self, now: float) -> None:
        if now >= self._window_end:
            is_recent = now < self._window_end + _WINDOW_SECONDS
            is_busy = is_recent and self._exports >= _BUSY_EXPORTS_PER_WINDOW
            self.expected = self._most if is_busy else 0
            self._window_end, self._exports, self._most = now + _WINDOW_SECONDS, 0, 0
        self.in_flight += 1
        self._exports, self._most = self._exports + 1, max(self._most, self.in_flight)


class Coalescer:
    """Exports gather while the group before them is committed. Each group has a fixed cost, so
    under load it also waits briefly for the other senders. A lone sender waits at most once."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._senders, self._has_enough = _Senders(), asyncio.Event()
        self._gathering: asyncio.Task[None] | None = None
        self._in_progress: set[asyncio.Task[None]] = set()

    async def export(self, body: bytes) -> Rejections:
        reply: asyncio.Future[Rejections] = asyncio.get_running_loop().create_future()
        self._waiting.append((body, reply))
        self._waiting_bytes += len(body)
        self._senders.add(time.monotonic())
        if not self._expects_more():
            self._has_enough.set()
        if self._gathering is None or self._gathering.done():
            self._gathering = asyncio.create_task(self._gather())
        try:
            return await reply
        finally:
            self._senders.in_flight -= 1

    def _expects_more(self) -> bool:
        has_room = (
            self._waiting_bytes < _MAX_GROUP_BYTES and len(self._waiting) < _MAX_GROUP_EXPORTS
        )
        return has_room and self._senders.in_flight < self._senders.expected

    async def _gather(self) -> None:
        while self._waiting:
            if self._expects_more():
                self._has_enough.clear()
                try:
                    await asyncio.wait_for(self._has_enough.wait(), _LINGER_SECONDS)
                except TimeoutError:
                    if self._senders.in_flight <= 1:  # the others have stopped
                        self._senders.expected = 0
            group, size = list[_Waiting](), 0
            while self._waiting and size < _MAX_GROUP_BYTES and len(group) < _MAX_GROUP_EXPORTS:
                group.append(self._waiting.popleft())
                size += len(group[-1][0])
            self._waiting_bytes -= size
            self._in_progress.add(task := asyncio.create_task(self._reply_to(group)))
            task.add_done_callback(self._in_progress.discard)
            if not self._waiting:
                await asyncio.wait([task], timeout=_MAX_WAIT_SECONDS)

    async def _reply_to(self, group: list[_Waiting]) -> None:
        try:
            results = await self._handle([body for body, _ in group])
        except Exception as error:
            if len(group) > 1 and not isinstance(error, Unavailable):  # one of them may be at fault
                await asyncio.gather(*(self._reply_to([each]) for each in group))
            for _, reply in group:
                if not reply.done():
                    reply.set_exception(error)
        else:
            for (_, reply), result in zip(group, results, strict=True):
                if not reply.done():
                    reply.set_result(result)
