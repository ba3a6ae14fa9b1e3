"""Starts each command under a guard, and keeps telling the guard that the supervisor is alive."""

import asyncio
import os
import secrets
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from otelquorum.checks.safe_git import environment_without_secrets
from otelquorum.supervise.process import reaper

# Every descendant inherits this, and is found by it if its guard is killed too.
_MARK = "SUPERVISED_BY_OTELQUORUM"

LONGEST_LINE = 16 * 2**20
_TAIL_BYTES = 4000
_SECONDS_TO_END = 5


def kill_marked(mark: str) -> None:
    def is_marked(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.pid != os.getpid() and process.environ().get(_MARK, "").startswith(mark)
        return False

    for _ in range(100):  # one may have forked meanwhile
        if not (marked := list(filter(is_marked, psutil.process_iter()))):
            return
        reaper.send(signal.SIGKILL, marked)


class Guarded:
    def __init__(
        self,
        process: Process,
        output: asyncio.StreamReader | None,
        lifeline: socket.socket,
        mark: str,
        pulse: float,
    ) -> None:
        self.process = process
        self._lifeline, self._mark, self._tail = lifeline, mark, b""
        self._reading = asyncio.create_task(self._read(output))
        # Its result is how the command ended, such as "exited 1". By then its whole tree has.
        self.ended = asyncio.create_task(self._keep(pulse))

    @property
    def output(self) -> str:
        """Only its end."""
        return self._tail.decode(errors="replace").strip()

    def tree(self) -> set[psutil.Process]:
        with suppress(psutil.Error):
            if self.process.returncode is None:
                return set(psutil.Process(self.process.pid).children(recursive=True))
        return set()

    async def stop(self) -> str:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        if not (await asyncio.wait([self.ended], timeout=_SECONDS_TO_END))[0]:
            reaper.send(signal.SIGKILL, self.tree())  # the guard itself is frozen
            with suppress(ProcessLookupError):
                self.process.kill()
        return await asyncio.shield(self.ended)

    async def _read(self, stream: asyncio.StreamReader | None) -> None:
        while stream and (chunk := await stream.read(65536)):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    async def _keep(self, pulse: float) -> str:
        cause = b""
        with self._lifeline, suppress(ConnectionError):
            hearing = asyncio.create_task(asyncio.get_running_loop().sock_recv(self._lifeline, 999))
            while not (await asyncio.wait([hearing], timeout=pulse))[0]:
                with suppress(OSError):
                    self._lifeline.send(b".")
            cause = hearing.result()
        if not cause:
            await asyncio.to_thread(kill_marked, self._mark)
        if self.process.stdin:
            self.process.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_END):
                await asyncio.gather(self._reading, self.process.wait())
        return cause.decode(errors="replace") or "lost its guard"


@dataclass(frozen=True)
class Launcher:
    mark: str  # this supervisor's, and no other's
    guard_seconds: float
    max_memory: int

    async def start(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], *, talks: bool = False
    ) -> Guarded:
        """One that `talks` has its standard input and output left for the caller."""
        mark = f"{self.mark}/{secrets.token_hex(8)}"
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        terms = (theirs.fileno(), self.guard_seconds, int(self.max_memory), cwd)
        with theirs:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", reaper.__file__, *map(str, terms), *command),
                    cwd="/",  # with a relative PYTHONPATH, it would load code from the tree
                    env=environment_without_secrets() | dict(env) | {_MARK: mark, "PWD": str(cwd)},
                    stdin=PIPE if talks else DEVNULL,
                    stdout=PIPE,
                    stderr=PIPE if talks else STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # a signal to the supervisor's group must spare it
                    limit=LONGEST_LINE if talks else 65536,
                )
            except BaseException:
                ours.close()
                raise
        output = process.stderr if talks else process.stdout
        return Guarded(process, output, ours, mark, self.guard_seconds / 5)
