"""Starts, prompts and stops one coding agent's process, and keeps its ACP session."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
import psutil
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from otelquorum import __version__
from otelquorum.common.backoff import Backoff
from otelquorum.common.times import SECOND
from otelquorum.settings.supervisor import Program, Supervisor
from otelquorum.supervise.acp.client import AcpClient, Turn
from otelquorum.supervise.acp.permissions import Permissions
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.acp.transport import LineTransport
from otelquorum.supervise.process import reaper
from otelquorum.supervise.process.launcher import GuardedProcess, Launcher
from otelquorum.supervise.tasks.store import TaskStore
from otelquorum.supervise.text import quoted, storable
from otelquorum.supervise.workspace.worktree import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")

_START_TIMEOUT_SECONDS = 120.0
_CANCEL_TIMEOUT_SECONDS = 3
_MAX_FAILURES_PER_SESSION = 3
_AUTH_REQUIRED = -32000  # ACP's error code
_RESTART_BACKOFF = Backoff(first=0.5, longest=60)


class AgentError(Exception):
    """The agent did not start, or did not finish its turn. The message completes a sentence that
    begins with the agent's name."""


class _NotAuthenticated(Exception):
    """The agent requires authentication, and the settings do not provide it."""


@dataclass(frozen=True)
class AgentContext:
    """The settings and services that all the agents share."""

    settings: Supervisor
    launcher: Launcher
    store: TaskStore
    transcript: Transcript
    permissions: Permissions


@dataclass
class _AgentProcess:
    guarded: GuardedProcess
    transport: LineTransport
    connection: ClientSideConnection
    session: str = ""
    can_resume: bool = False
    auth_methods: Sequence[str] = ()


class AgentSession:
    """One long-lived agent. Its process is restarted after a failure, and its session is resumed if
    the agent supports that."""

    def __init__(
        self,
        name: str,
        program: Program,
        workspace: Workspace,
        shared: AgentContext,
        env: Mapping[str, str],
        tools: Sequence[schema.McpServerStdio] = (),
    ) -> None:
        self.name, self.workspace, self._command, self._shared = (
            name,
            workspace,
            program.command,
            shared,
        )
        self._env, self._tools = {**env, **program.env}, list(tools)
        self._auth_method = program.auth_method
        self._client = AcpClient(name, shared.transcript, shared.permissions)
        self._process: _AgentProcess | None = None
        self._prompt: asyncio.Future[schema.PromptResponse] | None = None
        self._startup_processes: set[psutil.Process] = set()
        # whether this process has had the task's or the lead's first prompt
        self.is_briefed = False
        self.failures, self.backoff_until = 0, 0.0
        self.error: str | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self._process.guarded.ended.done()

    @property
    def is_in_turn(self) -> bool:
        return self._client.turn is not None

    async def ensure_started(self) -> None:
        """Waits out the backoff, then starts the agent's process if it is not running."""
        await asyncio.sleep(max(0.0, self.backoff_until - time.monotonic()))
        if self.is_running:
            return
        await self.stop()
        first, *rest = self._command
        # A relative path starts at the supervisor's directory, not at a tree that an agent writes.
        command = [str(Path(first).expanduser().absolute()) if os.sep in first else first, *rest]
        guarded = await self._shared.launcher.start(
            command, self.workspace.path, self._env, interactive=True
        )
        transport = LineTransport(guarded.process)
        connection = acp.connect_to_agent(cast(acp.Client, self._client), transport)
        self._process = running = _AgentProcess(guarded, transport, connection)
        try:
            stall = self._shared.settings.stall_timeout / SECOND
            async with asyncio.timeout(min(_START_TIMEOUT_SECONDS, 20 * stall)):
                await self._await_response(self._open_session(running))
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                raise self._failure("did not open a session in time", guarded.output) from None
            raise
        self._startup_processes = guarded.tree()

    async def turn(self, blocks: Sequence[str], task: int | None, deadline: int | None) -> Turn:
        """Sends a prompt and waits for the turn to end. If the deadline comes first, the turn's
        stop reason is `cancelled`."""
        assert self._process
        running, stall = self._process, self._shared.settings.stall_timeout / SECOND
        turn = self._client.turn = Turn(task)
        content: list[Any] = [schema.TextContentBlock(type="text", text=text) for text in blocks]
        prompt = asyncio.ensure_future(
            self._authenticated(
                running, partial(running.connection.prompt, running.session, content)
            )
        )
        self._prompt = prompt
        while not prompt.done():
            until_stall = stall if turn.asking else turn.last_message_at + stall - time.monotonic()
            left = (deadline - time.time_ns()) / SECOND if deadline else until_stall
            if until_stall <= 0:
                await self.stop()
                raise self._failure(f"was silent for {stall:g} s (stall_timeout)")
            if left <= 0:
                await self.interrupt()
                turn.stop_reason = "cancelled"
                return turn
            await asyncio.wait([prompt], timeout=min(until_stall, left))
        await self._client.end_turn()
        turn.stop_reason = (await self._await_response(prompt)).stop_reason
        self.failures, self.error = 0, None
        return turn

    async def interrupt(self) -> None:
        """Cancels the current turn, and stops the process if the agent does not respond."""
        prompt, running = self._prompt, self._process
        if running and prompt and not prompt.done():
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_CANCEL_TIMEOUT_SECONDS):
                    await running.connection.cancel(running.session)
                    await self._client.end_turn()
                    await asyncio.wait([prompt])
            if not prompt.done() or prompt.exception():
                await self.stop()
        await self._client.end_turn()

    async def kill_task_processes(self) -> None:
        """Kills the processes that the agent started after its session opened. The agent may depend
        on one of them, such as a language server, so an agent that can resume its session is
        stopped too, and restarts with its next task."""
        if not (running := self._process):
            return
        for _ in range(100):
            if not (
                extra := {
                    p for p in running.guarded.tree() - self._startup_processes if _is_alive(p)
                }
            ):
                return
            if running.can_resume:
                break
            reaper.send(signal.SIGKILL, extra)
            await asyncio.sleep(0.02)
        await self.stop()

    async def stop(self) -> str:
        """Stops the agent's process, and returns how it ended."""
        if not (running := self._process):
            return ""
        if self._prompt and not self._prompt.done():
            self._prompt.cancel()
        with suppress(ConnectionError):
            await running.connection.close()
        draining = asyncio.create_task(running.transport.drain())
        try:
            ending = await running.guarded.stop()
        finally:
            draining.cancel()
        self._process, self._prompt, self.is_briefed = None, None, False
        await self._client.end_turn()
        return running.transport.error or ending

    async def _open_session(self, running: _AgentProcess) -> None:
        store, connection = self._shared.store, running.connection
        client_info = schema.Implementation(name="otelquorum", version=__version__)
        hello = await connection.initialize(acp.PROTOCOL_VERSION, client_info=client_info)
        if (theirs := hello.protocol_version) != acp.PROTOCOL_VERSION:
            raise self._failure(f"speaks version {theirs} of ACP, not {acp.PROTOCOL_VERSION}")
        running.auth_methods = [method.id for method in hello.auth_methods or ()]
        capabilities = hello.agent_capabilities or schema.AgentCapabilities()
        resumes = (
            capabilities.session_capabilities
            and capabilities.session_capabilities.resume is not None
        )
        running.can_resume = bool(resumes or capabilities.load_session)
        place: dict[str, Any] = {"cwd": str(self.workspace.path), "mcp_servers": self._tools}
        earlier = await store.read(lambda stored: stored.agents.session(self.name).id)
        if earlier and running.can_resume and self.failures < _MAX_FAILURES_PER_SESSION:
            reopen = connection.resume_session if resumes else connection.load_session
            with suppress(acp.RequestError):
                await self._authenticated(running, partial(reopen, session_id=earlier, **place))
                running.session = earlier
                return
        opened = await self._authenticated(running, partial(connection.new_session, **place))
        running.session = opened.session_id
        session = storable(running.session, 2000)
        await store.write(lambda tx: tx.agents.update_session(self.name, session=session))

    async def _authenticated(self, running: _AgentProcess, send: Callable[[], Awaitable[T]]) -> T:
        """Sends a request. If the agent asks for authentication, authenticates and sends it again.
        No method is ever guessed: one may open a browser, or bill another account."""
        try:
            return await send()
        except acp.RequestError as error:
            if error.code != _AUTH_REQUIRED or not running.auth_methods:
                raise
            problem, method = str(error), self._auth_method
        if method is not None and method in running.auth_methods:
            try:
                await running.connection.authenticate(method_id=method)
                return await send()
            except acp.RequestError as error:
                problem = f"{error}, with the `auth_method` {method!r}"
        elif method is not None:
            problem = f"it has no `auth_method` {method!r}"
        methods = ", ".join(map(repr, running.auth_methods))
        raise _NotAuthenticated(
            f"is not signed in ({problem}). Set its `auth_method` to one of {methods}, and put "
            "any key in its `env`; or sign in with the agent's own command first"
        )

    async def _await_response(self, request: Awaitable[T]) -> T:
        assert self._process
        guarded = self._process.guarded
        try:
            return await request
        except ConnectionError:
            # the guard reports why
            await asyncio.wait([guarded.ended], timeout=_CANCEL_TIMEOUT_SECONDS)
            raise self._failure(await self.stop(), guarded.output) from None
        except _NotAuthenticated as error:
            await self.stop()  # a new process will find the credentials of a later sign-in
            raise self._failure(str(error)) from None
        except (acp.RequestError, ValidationError) as error:
            failure = self._failure(f"failed: {error}", str(getattr(error, "data", None) or ""))
            if self.failures >= _MAX_FAILURES_PER_SESSION:
                await self.stop()
            raise failure from None

    def _failure(self, what: str, output: str = "") -> AgentError:
        self.failures += 1
        self.backoff_until = time.monotonic() + _RESTART_BACKOFF.delay(self.failures)
        self.error = storable(f"{what}\n{quoted(output[-1000:])}".strip(), 2000)
        log.warning("the agent %s %r", self.name, storable(what, 300))
        return AgentError(self.error)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
