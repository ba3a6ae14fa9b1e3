"""ACP's messages, one to a line, over a process's standard input and output."""

import asyncio
import json
from asyncio.subprocess import Process
from contextlib import suppress
from typing import Any

from otelquorum.supervise.process.launcher import MAX_LINE_BYTES


class LineTransport:
    """Newline-delimited JSON with a size limit. The ACP library's own transport would buffer a line
    of any length."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.error: str | None = None

    async def send(self, message: dict[str, Any]) -> None:
        self._input.write(json.dumps(message).encode() + b"\n")
        await self._input.drain()

    async def receive(self) -> dict[str, Any] | None:
        try:
            while line := await self._output.readline():
                await asyncio.sleep(0)  # a flood must not starve the daemon
                with suppress(ValueError, RecursionError):  # a banner or a stray log line
                    if isinstance(message := json.loads(line), dict):
                        return message
        except ValueError:
            self.error = f"sent a message of more than {MAX_LINE_BYTES // 2**20} MiB"
        return None

    async def close(self) -> None:
        self._input.close()

    async def drain(self) -> None:
        """Discards the remaining output. asyncio closes a pipe only after it is read to the end."""
        while await self._output.read(2**20):
            pass
