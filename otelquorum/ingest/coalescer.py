"""Gathers small protobuf exports, so that they are decoded and committed together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from otelquorum.common.errors import Unavailable
from otelquorum.otlp.spans import Rejections

MAX_EXPORT_BYTES = 2**20
_MAX_GROUP_BYTES = 2 * 2**20
_MAX_GROUP_EXPORTS = 1000
_LINGER_SECONDS, _MAX_LINGERS = 0.002, 10
_MAX_WAIT_SECONDS = 0.02  # for the last group's commit; a slow database must not hold up refusals

Handle = Callable[[Sequence[bytes]], Awaitable[list[Rejections]]]
_Waiting = tuple[bytes, "asyncio.Future[Rejections]"]


class Coalescer:
    """Exports gather while the group before them is committed. A lone export never waits."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._waiting: deque[_Waiting] = deque()
        self._gathering: asyncio.Task[None] | None = None
        self._in_progress: set[asyncio.Task[None]] = set()

    async def export(self, body: bytes) -> Rejections:
        reply: asyncio.Future[Rejections] = asyncio.get_running_loop().create_future()
        self._waiting.append((body, reply))
        if self._gathering is None or self._gathering.done():
            self._gathering = asyncio.create_task(self._gather())
        return await reply

    async def _gather(self) -> None:
        while self._waiting:
            await self._linger()
            group, size = list[_Waiting](), 0
            while self._waiting and size < _MAX_GROUP_BYTES and len(group) < _MAX_GROUP_EXPORTS:
                group.append(self._waiting.popleft())
                size += len(group[-1][0])
            self._in_progress.add(task := asyncio.create_task(self._reply_to(group)))
            task.add_done_callback(self._in_progress.discard)
            if not self._waiting:
                await asyncio.wait([task], timeout=_MAX_WAIT_SECONDS)

    async def _linger(self) -> None:
        """Waits while small exports keep arriving, as each group has a fixed cost."""
        seen = 1
        for _ in range(_MAX_LINGERS):
            size = sum(len(body) for body, _ in self._waiting)
            if len(self._waiting) == seen or size >= _MAX_GROUP_BYTES:
                return
            seen = len(self._waiting)
            await asyncio.sleep(_LINGER_SECONDS)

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
