"""Long polling for `?wait=`. It polls the database, because another replica may make the change."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import Request
from pydantic import AfterValidator

from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.models import Duration, StrictModel
from otelquorum.common.times import HOUR, SECOND

T = TypeVar("T")

_MIN_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.25


def _at_most_an_hour(wait: int) -> int:
    if wait > HOUR:
        raise ValueError("must be at most 1h")
    return wait


class WaitQuery(StrictModel):
    """The `wait` parameter: the longest time to delay the response."""

    wait: Annotated[Annotated[Duration, AfterValidator(_at_most_an_hour)] | None, EmptyAsNone] = (
        None
    )

    async def until(
        self,
        is_done: Callable[[T], bool],
        read: Callable[[], Awaitable[T]],
        request: Request,
        stopping: asyncio.Event,
    ) -> T:
        """Calls `read` until `is_done` accepts its result, the wait ends, the client disconnects or
        the daemon stops. Returns the last result."""
        end, pause = time.monotonic() + (self.wait or 0) / SECOND, _MIN_POLL_SECONDS
        while not is_done(result := await read()):
            left = end - time.monotonic()
            if left <= 0 or stopping.is_set() or await request.is_disconnected():
                break
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.5, _MAX_POLL_SECONDS)
        return result
