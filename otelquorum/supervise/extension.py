"""Builds the supervisor from its settings, and runs the daemon with it as an extension."""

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
from otelquorum.supervise.acp.session import AgentContext, AgentSession
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.lead import LeadAgent
from otelquorum.supervise.lease import Lease
from otelquorum.supervise.metrics import TaskMetrics
from otelquorum.supervise.process.launcher import Launcher, kill_tagged
from otelquorum.supervise.routes import agents, tasks
from otelquorum.supervise.tasks.dispatcher import Dispatcher
from otelquorum.supervise.tasks.finish import TaskFinisher
from otelquorum.supervise.tasks.operator_actions import OperatorActions
from otelquorum.supervise.tasks.runs import TaskRuns
from otelquorum.supervise.tasks.store import TaskStore
from otelquorum.supervise.tasks.verify import Verifier
from otelquorum.supervise.workspace.repository import BRANCHES, Repository
from otelquorum.supervise.workspace.state_dir import StateDir
from otelquorum.supervise.workspace.worktree import Workspace, agents_with_worktree, release

log = logging.getLogger(__name__)

_PR_SET_DUMPABLE = 4


async def serve(settings: Settings, file: Path | None) -> None:
    """Runs the daemon with the supervisor until it is stopped."""
    if not (supervisor := settings.supervisor):
        raise StartupError(
            "give --config a file whose `supervisor:` section names a repository and agents "
            "(see docs/supervisor.md)"
        )
    state_dir = StateDir(supervisor.folder)
    repository = _repository(supervisor)
    if not supervisor.checks:
        log.warning("supervisor.checks is empty, so a commit and a clean tree close a task")
    # Otherwise any agent could read the tokens in this process's environment and memory.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    build = partial(_build, supervisor, state_dir, repository)
    await daemon.serve(_with_operator(settings, state_dir), file, build)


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


def _with_operator(settings: Settings, state_dir: StateDir) -> Settings:
    """Adds a generated operator token to the settings, unless they already have one."""
    operates = (token for token in settings.tokens if "operate" in token.scopes)
    if settings.token or settings.operate_token or any(operates):
        return settings
    token = Token(name="operator", token=SecretStr(state_dir.token()), scopes=list(EVERY_SCOPE))
    log.info("your token is in %s", state_dir.token_file)
    return settings.model_copy(update={"tokens": [*settings.tokens, token]})


def _build(
    settings: configured.Supervisor, state_dir: StateDir, repository: Repository, context: Context
) -> Extension:
    store = TaskStore(context)
    lease = Lease(state_dir.tag, store, context)
    kill_tagged(state_dir.tag)
    workspaces = {
        name: Workspace(name, p.scratch, state_dir, repository)
        for name, p in settings.programs.items()
    }
    # After a crash, a task that was not yet bound to its agent may go to another.
    for name in agents_with_worktree(state_dir):
        with suppress(OSError):
            (workspaces.get(name) or Workspace(name, (), state_dir, repository)).clear()
    state_dir.port_file.write_text(f"{urlsplit(context.url).port}\n")

    transcript = Transcript(store)
    permissions = Permissions(settings.permissions, store, transcript)
    launcher = Launcher(state_dir.tag, settings.guard_timeout / SECOND, settings.max_memory)
    shared = AgentContext(settings, launcher, store, transcript, permissions)
    runs = TaskRuns(context.reader, context.writer, settings.workflow)
    finisher = TaskFinisher(store, runs, transcript, partial(release, state_dir, repository))
    dispatcher = Dispatcher(
        [
            AgentSession(a.name, a, workspaces[a.name], shared, _agent_environment(a.name, context))
            for a in settings.agents
        ],
        shared,
        repository,
        Verifier(repository, launcher, settings.check_timeout / SECOND),
        runs,
        finisher,
    )
    purge = partial(store.purge_periodically, context.settings.retention)
    background_tasks: list[BackgroundTask] = [dispatcher.run, transcript.run, lease.run, purge]
    lead = None
    if settings.lead:
        env = _agent_environment(LEAD, context)
        lead = LeadAgent(
            AgentSession(
                LEAD, settings.lead, workspaces[LEAD], shared, env, [_task_tools_server(env)]
            ),
            shared,
        )
        background_tasks.append(lead.run)

    async def close() -> None:
        closing = [dispatcher.close(), *([lead.agent.stop()] if lead else [])]
        await asyncio.gather(*closing, return_exceptions=True)
        await asyncio.gather(transcript.flush(), lease.end(), return_exceptions=True)
        state_dir.port_file.unlink(missing_ok=True)

    actions = OperatorActions(dispatcher, shared, repository, runs, finisher)
    routers = [
        *tasks.routers(actions, store, context.stopping),
        *agents.routers(dispatcher.workers.values(), lead, shared),
    ]
    return Extension(
        routers=routers,
        views=("chat", "tasks", "agents"),
        tasks=background_tasks,
        metrics=[TaskMetrics],
        close=close,
    )


def _agent_environment(agent: str, context: Context) -> dict[str, str]:
    """Returns an agent's environment variables, with a read-only token that is never stored."""
    secret = secrets.token_urlsafe(32)
    context.keyring.add(tasks.token_name(agent), secret, ["read"])
    url = context.public_url if context.settings.tls else context.url
    authority = {name: os.environ[name] for name in {"OTELQUORUM_CA_FILE"} & os.environ.keys()}
    return {"OTELQUORUM_URL": url, "OTELQUORUM_TOKEN": secret, **authority}


def _task_tools_server(env: Mapping[str, str]) -> schema.McpServerStdio:
    """Describes the MCP server through which the lead agent files and reads tasks."""
    return schema.McpServerStdio(
        name="otelquorum",
        command=sys.executable,
        args=["-P", "-m", "otelquorum", "mcp", "--tasks"],
        env=[schema.EnvVariable(name=name, value=value) for name, value in env.items()],
    )
