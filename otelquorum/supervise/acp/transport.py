"""ACP's messages, one to a line, over a process's standard input and output."""

import asyncio
import json
from asyncio.subprocess import Process
from contextlib import suppress
from typing import Any

from otelquorum.supervise.process.launcher import LONGEST_LINE


class Lines:
    """The SDK's own transport would hold a line of any length in memory."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.fault: str | None = None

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
            self.fault = f"sent a message of more than {LONGEST_LINE // 2**20} MiB"
        return None

    async def close(self) -> None:
        self._input.close()

    async def drain(self) -> None:
        """A pipe is not closed until it has been read to its end."""
        while await self._output.read(2**20):
            pass
