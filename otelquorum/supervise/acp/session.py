"""One resident agent: its process and its session."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
import psutil
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from otelquorum.common.times import SECOND
from otelquorum.settings.supervisor import Program, Supervisor
from otelquorum.supervise.acp.client import Listener, Turn
from otelquorum.supervise.acp.permissions import Permissions
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.acp.transport import Lines
from otelquorum.supervise.process import reaper
from otelquorum.supervise.process.launcher import Guarded, Launcher
from otelquorum.supervise.tasks.scheduler import backoff
from otelquorum.supervise.tasks.store import Board
from otelquorum.supervise.text import quoted, storable
from otelquorum.supervise.workspace.worktree import Desk

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_START_SECONDS = 120.0
_SECONDS_TO_YIELD = 3
_FAILURES_THAT_SPOIL_A_SESSION = 3


class Failed(Exception):
    """The agent did not start, or did not finish its turn. The message follows its name."""


@dataclass(frozen=True)
class House:
    """What all the agents share."""

    settings: Supervisor
    launcher: Launcher
    board: Board
    transcript: Transcript
    permissions: Permissions


@dataclass
class _Life:
    guarded: Guarded
    lines: Lines
    connection: ClientSideConnection
    session: str = ""
    can_resume: bool = False


class Resident:
    def __init__(
        self,
        name: str,
        program: Program,
        desk: Desk,
        house: House,
        env: Mapping[str, str],
        tools: Sequence[schema.McpServerStdio] = (),
    ) -> None:
        self.name, self.desk, self._command, self._house = name, desk, program.command, house
        self._env, self._tools = {**env, **program.env}, list(tools)
        self._listener = Listener(name, house.transcript, house.permissions)
        self._life: _Life | None = None
        self._prompt: asyncio.Future[schema.PromptResponse] | None = None
        self._its_own: set[psutil.Process] = set()
        self.is_briefed = False  # forgotten with its process
        self.failures, self.rests_until = 0, 0.0
        self.error: str | None = None

    @property
    def is_running(self) -> bool:
        return self._life is not None and not self._life.guarded.ended.done()

    @property
    def is_in_turn(self) -> bool:
        return self._listener.turn is not None

    async def wake(self) -> None:
        """Starts it if it is not running, after its backoff."""
        await asyncio.sleep(max(0.0, self.rests_until - time.monotonic()))
        if self.is_running:
            return
        await self.stop()
        first, *rest = self._command
        # Relative to where the settings were read, not to a tree that an agent writes.
        command = [str(Path(first).expanduser().absolute()) if os.sep in first else first, *rest]
        guarded = await self._house.launcher.start(command, self.desk.path, self._env, talks=True)
        lines = Lines(guarded.process)
        connection = acp.connect_to_agent(cast(acp.Client, self._listener), lines)
        self._life = life = _Life(guarded, lines, connection)
        try:
            stall = self._house.settings.stall_timeout / SECOND
            async with asyncio.timeout(min(_LONGEST_START_SECONDS, 20 * stall)):
                await self._answer(self._open_session(life))
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                raise self._failure("did not open a session in time", guarded.output) from None
            raise
        self._its_own = guarded.tree()

    async def turn(self, blocks: Sequence[str], task: int | None, deadline: int | None) -> Turn:
        """If the deadline comes first, the stop reason is `cancelled`."""
        assert self._life
        life, stall = self._life, self._house.settings.stall_timeout / SECOND
        turn = self._listener.turn = Turn(task)
        content: list[Any] = [schema.TextContentBlock(type="text", text=text) for text in blocks]
        prompt = asyncio.ensure_future(life.connection.prompt(life.session, content))
        self._prompt = prompt
        while not prompt.done():
            patience = stall if turn.asking else turn.heard_at + stall - time.monotonic()
            left = (deadline - time.time_ns()) / SECOND if deadline else patience
            if patience <= 0:
                await self.stop()
                raise self._failure(f"was silent for {stall:g} s (stall_timeout)")
            if left <= 0:
                await self.interrupt()
                turn.stop_reason = "cancelled"
                return turn
            await asyncio.wait([prompt], timeout=min(patience, left))
        await self._listener.end_turn()
        turn.stop_reason = (await self._answer(prompt)).stop_reason
        self.failures, self.error = 0, None
        return turn

    async def interrupt(self) -> None:
        """Ends its turn, if need be with its process."""
        prompt, life = self._prompt, self._life
        if life and prompt and not prompt.done():
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_YIELD):
                    await life.connection.cancel(life.session)
                    await self._listener.end_turn()
                    await asyncio.wait([prompt])
            if not prompt.done() or prompt.exception():
                await self.stop()
        await self._listener.end_turn()

    async def tidy(self) -> None:
        """Ends what it has started since its session opened. It may have been counting on some
        of that, such as a language server, so if it can resume it is started afresh."""
        if not (life := self._life):
            return
        for _ in range(100):
            if not (extra := {p for p in life.guarded.tree() - self._its_own if _is_alive(p)}):
                return
            if life.can_resume:
                break
            reaper.send(signal.SIGKILL, extra)
            await asyncio.sleep(0.02)
        await self.stop()

    async def stop(self) -> str:
        if not (life := self._life):
            return ""
        if self._prompt and not self._prompt.done():
            self._prompt.cancel()
        with suppress(ConnectionError):
            await life.connection.close()
        draining = asyncio.create_task(life.lines.drain())
        try:
            ending = await life.guarded.stop()
        finally:
            draining.cancel()
        self._life, self._prompt, self.is_briefed = None, None, False
        await self._listener.end_turn()
        return life.lines.fault or ending

    async def _open_session(self, life: _Life) -> None:
        board, connection = self._house.board, life.connection
        us = schema.Implementation(name="otelquorum", version=version("otelquorum"))
        hello = await connection.initialize(acp.PROTOCOL_VERSION, client_info=us)
        if (theirs := hello.protocol_version) != acp.PROTOCOL_VERSION:
            raise self._failure(f"speaks version {theirs} of ACP, not {acp.PROTOCOL_VERSION}")
        able = hello.agent_capabilities or schema.AgentCapabilities()
        resumes = able.session_capabilities and able.session_capabilities.resume is not None
        life.can_resume = bool(resumes or able.load_session)
        place: dict[str, Any] = {"cwd": str(self.desk.path), "mcp_servers": self._tools}
        earlier = await board.read(lambda stored: stored.agents.session(self.name).id)
        if earlier and life.can_resume and self.failures < _FAILURES_THAT_SPOIL_A_SESSION:
            reopen = connection.resume_session if resumes else connection.load_session
            with suppress(acp.RequestError):
                await reopen(session_id=earlier, **place)
                life.session = earlier
                return
        life.session = (await connection.new_session(**place)).session_id
        session = storable(life.session, 2000)
        await board.write(lambda tx: tx.agents.remember(self.name, session=session))

    async def _answer(self, request: Awaitable[T]) -> T:
        assert self._life
        guarded = self._life.guarded
        try:
            return await request
        except ConnectionError:
            await asyncio.wait([guarded.ended], timeout=_SECONDS_TO_YIELD)  # it knows the cause
            raise self._failure(await self.stop(), guarded.output) from None
        except (acp.RequestError, ValidationError) as error:
            failure = self._failure(f"failed: {error}", str(getattr(error, "data", None) or ""))
            if self.failures >= _FAILURES_THAT_SPOIL_A_SESSION:
                await self.stop()
            raise failure from None

    def _failure(self, what: str, output: str = "") -> Failed:
        self.failures += 1
        self.rests_until = time.monotonic() + backoff(self.failures)
        self.error = storable(f"{what}\n{quoted(output[-1000:])}".strip(), 2000)
        log.warning("the agent %s %r", self.name, storable(what, 300))
        return Failed(self.error)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
