"""Settings for the supervisor: its repository, checks and agents."""

import re
import shlex
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from otelquorum.common.models import (
    Duration,
    KeyProblem,
    StrictModel,
    Word,
    check_text,
    scalar_as_text,
)
from otelquorum.common.times import HOUR, MINUTE, SECOND
from otelquorum.settings.values import LocalPath

# The branches that the supervisor itself puts in a task's manifest.
COMMITS, CLEAN_TREE, PROTECTED = "commits", "clean_tree", "protected"
LEAD = "lead"

ToolKind = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]


def _agent_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("must be 1 to 64 letters, digits, dots, dashes or underscores")
    return name


def _in_repository(given: str) -> str:
    path = PurePosixPath(given.strip().lstrip("/"))
    if ".." in path.parts:
        raise ValueError("must be a path inside the repository")
    return str(path)


def _top_folder(path: str) -> str:
    if "/" in path or path in (".", ".git"):
        raise ValueError("must name one folder at the top of the working tree")
    return path


def _not_blank(command: str) -> str:
    if not command.strip():
        raise ValueError("must not be blank")
    return command


def _at_least(minimum: int, minimum_text: str, value: int) -> int:
    if value < minimum:
        raise ValueError(f"must be at least {minimum_text}")
    return value


_Argument = Annotated[
    str,
    BeforeValidator(scalar_as_text),
    AfterValidator(lambda text: text and check_text(text, 100_000)),
]
_Arguments = Annotated[list[_Argument], Field(min_length=1)]
_Script = Annotated[_Argument, AfterValidator(_not_blank)]
_Check = Annotated[
    _Script,
    BeforeValidator(lambda c: shlex.join(map(str, c)) if isinstance(c, list) else c),
]
_RepositoryPath = Annotated[Word, AfterValidator(_in_repository)]
_Timeout = Annotated[Duration, AfterValidator(partial(_at_least, SECOND, "1s"))]
_Memory = Annotated[ByteSize, AfterValidator(partial(_at_least, 10**7, "10MB; give a unit"))]


class Program(StrictModel):
    """A command that speaks the Agent Client Protocol on its standard input and output."""

    command: Annotated[
        _Arguments, BeforeValidator(lambda c: shlex.split(c) if isinstance(c, str) else c)
    ]
    env: dict[Annotated[str, Field(pattern=r"^\w+$")], _Argument] = Field(default_factory=dict)
    auth_method: Word | None = None  # the id of one of the agent's ACP `authMethods`
    scratch: list[Annotated[_RepositoryPath, AfterValidator(_top_folder)]] = Field(
        default_factory=list
    )


class Agent(Program):
    """A worker agent."""

    name: Annotated[Word, AfterValidator(_agent_name)]


class PermissionRules(StrictModel):
    """The kinds of tool call that are allowed or denied without asking a person."""

    allow: list[ToolKind] = Field(default_factory=list)
    deny: list[ToolKind] = Field(default_factory=list)


class Supervisor(StrictModel):
    """The `supervisor` section."""

    repository: LocalPath
    agents: Annotated[list[Agent], Field(min_length=1, max_length=200)]
    lead: Program | None = None
    checks: dict[Word, _Check] = Field(default_factory=dict, max_length=100)
    protected: list[_RepositoryPath] = Field(default_factory=list, max_length=1000)
    permissions: PermissionRules = PermissionRules()
    base: Word = "HEAD"
    folder: LocalPath = Path(".otelquorum")
    workflow: Word = "task"
    max_active: Annotated[int, Field(ge=1)] = 4
    max_turns: Annotated[int, Field(ge=1)] = 20
    max_retries: Annotated[int, Field(ge=0)] = 3
    max_memory: _Memory = ByteSize(4 * 2**30)
    tick: Duration = SECOND
    task_timeout: _Timeout = 2 * HOUR
    stall_timeout: _Timeout = 15 * MINUTE
    check_timeout: _Timeout = 30 * MINUTE
    guard_timeout: _Timeout = 30 * SECOND

    @property
    def programs(self) -> dict[str, Program]:
        """The lead and the workers, by name."""
        return ({LEAD: self.lead} if self.lead else {}) | {a.name: a for a in self.agents}

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [LEAD]
        for index, agent in enumerate(self.agents):
            if agent.name.lower() in names:
                raise KeyProblem(f"agents[{index}].name", f"{agent.name!r} is taken")
            names.append(agent.name.lower())
        for name in self.checks.keys() & {COMMITS, CLEAN_TREE, PROTECTED}:
            raise KeyProblem(f"checks.{name}", "the supervisor has a check of that name itself")
        return self


class SupervisorSettings(StrictModel):
    """The top-level key for the supervisor."""

    supervisor: Supervisor | None = None
