"""A reply that is held for a while. It polls, because another replica may make the change."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import Request
from pydantic import AfterValidator

from otelquorum.api.windows import Blank
from otelquorum.common.models import Duration, StrictModel
from otelquorum.common.times import HOUR, SECOND

T = TypeVar("T")

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25


def _at_most_an_hour(wait: int) -> int:
    if wait > HOUR:
        raise ValueError("must be at most 1h")
    return wait


class WaitQuery(StrictModel):
    wait: Annotated[Annotated[Duration, AfterValidator(_at_most_an_hour)] | None, Blank] = None

    async def until(
        self,
        is_enough: Callable[[T], bool],
        look: Callable[[], Awaitable[T]],
        request: Request,
        stopping: asyncio.Event,
    ) -> T:
        """What was last seen, once it is enough or there is no more reason to wait."""
        end, pause = time.monotonic() + (self.wait or 0) / SECOND, _SHORTEST_POLL
        while not is_enough(seen := await look()):
            left = end - time.monotonic()
            if left <= 0 or stopping.is_set() or await request.is_disconnected():
                break
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_POLL)
        return seen
