"""Liveness and readiness, shared by the HTTP and gRPC probes."""

import asyncio
from dataclasses import dataclass, field

from otelquorum.common.errors import DatabaseDown, Stopping, Unavailable
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer


@dataclass(frozen=True)
class Health:
    """Checks that the writer thread is running (alive), and that it can commit (ready)."""

    reader: Reader
    writer: Writer
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def check_alive(self) -> None:
        if not self.writer.is_alive:
            raise Unavailable("the writer has stalled")

    async def check_ready(self) -> None:
        if self.stopping.is_set():
            raise Stopping("the daemon is stopping")
        self.check_alive()
        if outage := self.writer.outage:
            raise DatabaseDown(outage)
        await self.reader.ping()
