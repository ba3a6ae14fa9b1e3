"""Starts each command under a guard process (reaper.py), and sends the guard heartbeats."""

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

# Every descendant inherits this variable, so it can be found even if its guard was killed.
_TAG_VARIABLE = "SUPERVISED_BY_OTELQUORUM"

MAX_LINE_BYTES = 16 * 2**20
_TAIL_BYTES = 4000
_STOP_TIMEOUT_SECONDS = 5


def kill_tagged(tag: str) -> None:
    """Kills every process whose tag starts with `tag`."""

    def is_tagged(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.pid != os.getpid() and process.environ().get(
                _TAG_VARIABLE, ""
            ).startswith(tag)
        return False

    for _ in range(100):  # one may have forked meanwhile
        if not (tagged := list(filter(is_tagged, psutil.process_iter()))):
            return
        reaper.send(signal.SIGKILL, tagged)


class GuardedProcess:
    """A running command together with its guard process."""

    def __init__(
        self,
        process: Process,
        output: asyncio.StreamReader | None,
        heartbeat: socket.socket,
        tag: str,
        interval: float,
    ) -> None:
        self.process = process
        self._heartbeat, self._tag, self._tail = heartbeat, tag, b""
        self._reading = asyncio.create_task(self._read(output))
        # Resolves to how the command ended, such as "exited 1", once all its processes are gone.
        self.ended = asyncio.create_task(self._send_heartbeats(interval))

    @property
    def output(self) -> str:
        """The last few thousand bytes of the command's output."""
        return self._tail.decode(errors="replace").strip()

    def tree(self) -> set[psutil.Process]:
        with suppress(psutil.Error):
            if self.process.returncode is None:
                return set(psutil.Process(self.process.pid).children(recursive=True))
        return set()

    async def stop(self) -> str:
        with suppress(OSError):
            self._heartbeat.shutdown(socket.SHUT_WR)
        if not (await asyncio.wait([self.ended], timeout=_STOP_TIMEOUT_SECONDS))[0]:
            reaper.send(signal.SIGKILL, self.tree())  # the guard itself is frozen
            with suppress(ProcessLookupError):
                self.process.kill()
        return await asyncio.shield(self.ended)

    async def _read(self, stream: asyncio.StreamReader | None) -> None:
        while stream and (chunk := await stream.read(65536)):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    async def _send_heartbeats(self, interval: float) -> str:
        cause = b""
        with self._heartbeat, suppress(ConnectionError):
            receiving = asyncio.create_task(
                asyncio.get_running_loop().sock_recv(self._heartbeat, 999)
            )
            while not (await asyncio.wait([receiving], timeout=interval))[0]:
                with suppress(OSError):
                    self._heartbeat.send(b".")
            cause = receiving.result()
        if not cause:
            await asyncio.to_thread(kill_tagged, self._tag)
        if self.process.stdin:
            self.process.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_TIMEOUT_SECONDS):
                await asyncio.gather(self._reading, self.process.wait())
        return cause.decode(errors="replace") or "lost its guard"


@dataclass(frozen=True)
class Launcher:
    """Starts guarded commands with this supervisor's tag and limits."""

    tag: str  # unique to this supervisor
    guard_seconds: float
    max_memory: int

    async def start(
        self,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        interactive: bool = False,
    ) -> GuardedProcess:
        """Starts a command. If `interactive`, the caller gets its standard input and output."""
        tag = f"{self.tag}/{secrets.token_hex(8)}"
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        guard_arguments = (theirs.fileno(), self.guard_seconds, int(self.max_memory), cwd)
        with theirs:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", reaper.__file__, *map(str, guard_arguments), *command),
                    cwd="/",  # with a relative PYTHONPATH, it would load code from the tree
                    env=environment_without_secrets()
                    | dict(env)
                    | {_TAG_VARIABLE: tag, "PWD": str(cwd)},
                    stdin=PIPE if interactive else DEVNULL,
                    stdout=PIPE,
                    stderr=PIPE if interactive else STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # a signal to the supervisor's group must spare it
                    limit=MAX_LINE_BYTES if interactive else 65536,
                )
            except BaseException:
                ours.close()
                raise
        output = process.stderr if interactive else process.stdout
        return GuardedProcess(process, output, ours, tag, self.guard_seconds / 5)
