"""The supervisor as a part of the daemon."""

import asyncio
import ctypes
import logging
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from acp import schema
from pydantic import SecretStr

from otelquorum.api.extension import BackgroundTask, Context, Extension
from otelquorum.checks.safe_git import GitError
from otelquorum.common.auth import EVERY_SCOPE
from otelquorum.common.errors import StartupError
from otelquorum.common.times import SECOND
from otelquorum.server import daemon
from otelquorum.settings import Settings
from otelquorum.settings import supervisor as configured
from otelquorum.settings.access import Token
from otelquorum.settings.supervisor import LEAD
from otelquorum.supervise.acp.permissions import Permissions
from otelquorum.supervise.acp.session import House, Resident
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.lead import LeadAgent
from otelquorum.supervise.lease import Lease
from otelquorum.supervise.process.launcher import Launcher, kill_marked
from otelquorum.supervise.routes import agents, tasks
from otelquorum.supervise.tasks.dispatcher import Dispatcher
from otelquorum.supervise.tasks.finish import Closer
from otelquorum.supervise.tasks.operator_actions import Decisions
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import Board
from otelquorum.supervise.tasks.verify import Examiner
from otelquorum.supervise.workspace.repository import BRANCHES, Repository
from otelquorum.supervise.workspace.state_dir import Folder
from otelquorum.supervise.workspace.worktree import Desk, occupants, release

log = logging.getLogger(__name__)

_PR_SET_DUMPABLE = 4


async def serve(settings: Settings, file: Path | None) -> None:
    if not (wanted := settings.supervisor):
        raise StartupError(
            "give --config a file whose `supervisor:` section names a repository and agents "
            "(see docs/supervisor.md)"
        )
    folder = Folder(wanted.folder)
    repository = _repository(wanted)
    if not wanted.checks:
        log.warning("supervisor.checks is empty, so a commit and a clean tree close a task")
    # Else any agent could read the tokens in this process's environment and memory.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    build = partial(_build, wanted, folder, repository)
    await daemon.serve(_with_operator(settings, folder), file, build)


def _repository(settings: configured.Supervisor) -> Repository:
    try:
        repository = Repository(settings.repository, settings.base)
    except GitError as error:
        raise StartupError(f"supervisor.repository: {settings.repository}: {error}") from None
    if settings.base == "HEAD" and repository.base.startswith(f"refs/heads/{BRANCHES}"):
        raise StartupError(
            f"{repository.path} is on a task's branch: check out another, or set supervisor.base"
        )
    for name, program in settings.programs.items():
        for tracked in filter(repository.tracks, program.scratch):
            raise StartupError(
                f"the scratch folder {tracked} of {name} is a part of the repository"
            )
    log.info("tasks start from %s in %s", repository.base, repository.path)
    return repository


def _with_operator(settings: Settings, folder: Folder) -> Settings:
    operates = (token for token in settings.tokens if "operate" in token.scopes)
    if settings.token or settings.operate_token or any(operates):
        return settings
    token = Token(name="operator", token=SecretStr(folder.token()), scopes=list(EVERY_SCOPE))
    log.info("your token is in %s", folder.token_file)
    return settings.model_copy(update={"tokens": [*settings.tokens, token]})


def _build(
    settings: configured.Supervisor, folder: Folder, repository: Repository, context: Context
) -> Extension:
    board = Board(context)
    lease = Lease(folder.mark, board, context)
    kill_marked(folder.mark)
    desks = {
        name: Desk(name, p.scratch, folder, repository) for name, p in settings.programs.items()
    }
    # After a crash, a task that was not yet bound to its agent may go to another.
    for name in occupants(folder):
        with suppress(OSError):
            (desks.get(name) or Desk(name, (), folder, repository)).clear()
    folder.port_file.write_text(f"{urlsplit(context.url).port}\n")

    transcript = Transcript(board)
    permissions = Permissions(settings.permissions, board, transcript)
    launcher = Launcher(folder.mark, settings.guard_timeout / SECOND, settings.max_memory)
    house = House(settings, launcher, board, transcript, permissions)
    runs = TaskRuns(context.reader, context.writer, settings.workflow)
    closer = Closer(board, runs, transcript, partial(release, folder, repository))
    dispatcher = Dispatcher(
        [
            Resident(a.name, a, desks[a.name], house, _admit(a.name, context))
            for a in settings.agents
        ],
        house,
        repository,
        Examiner(repository, launcher, settings.check_timeout / SECOND),
        runs,
        closer,
    )
    purging = partial(board.keep_purged, context.settings.retention)
    chores: list[BackgroundTask] = [dispatcher.run, transcript.run, lease.run, purging]
    lead = None
    if settings.lead:
        env = _admit(LEAD, context)
        lead = LeadAgent(
            Resident(LEAD, settings.lead, desks[LEAD], house, env, [_bridge(env)]), house
        )
        chores.append(lead.run)

    async def close() -> None:
        closing = [dispatcher.close(), *([lead.agent.stop()] if lead else [])]
        await asyncio.gather(*closing, return_exceptions=True)
        await asyncio.gather(transcript.store(), lease.end(), return_exceptions=True)
        folder.port_file.unlink(missing_ok=True)

    decisions = Decisions(dispatcher, house, repository, runs, closer)
    routers = [
        *tasks.routers(decisions, board, context.stopping),
        *agents.routers(dispatcher.workers.values(), lead, house),
    ]
    return Extension(routers=routers, views=("chat", "tasks", "agents"), tasks=chores, close=close)


def _admit(agent: str, context: Context) -> dict[str, str]:
    """Gives an agent's environment. Its token only reads, and is stored nowhere."""
    secret = secrets.token_urlsafe(32)
    context.keyring.add(tasks.token_name(agent), secret, ["read"])
    url = context.public_url if context.settings.tls else context.url
    authority = {name: os.environ[name] for name in {"OTELQUORUM_CA_FILE"} & os.environ.keys()}
    return {"OTELQUORUM_URL": url, "OTELQUORUM_TOKEN": secret, **authority}


def _bridge(env: Mapping[str, str]) -> schema.McpServerStdio:
    return schema.McpServerStdio(
        name="otelquorum",
        command=sys.executable,
        args=["-P", "-m", "otelquorum", "mcp", "--tasks"],
        env=[schema.EnvVariable(name=name, value=value) for name, value in env.items()],
    )
