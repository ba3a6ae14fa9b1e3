"""What the hook remembers between events: one file for each session, outside the repository."""

# pathlib is slow to load.
# ruff: noqa: PTH103, PTH105, PTH108, PTH111, PTH117, PTH118, PTH123

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from otelquorum.hook.options import Options

_KEPT_SECONDS = 7 * 24 * 3600


class Result(msgspec.Struct):
    """The outcome of one check on one state of the working tree."""

    status: Literal["passed", "failed", "unfinished"]  # unfinished: it timed out, or did not start
    detail: str
    output: str = ""  # its end, and only if it did not pass


class Stop(msgspec.Struct):
    """What the hook found when the agent tried to stop. It holds no output or text."""

    at: int
    tree: str | None  # None: the turn had changed nothing
    passed: dict[str, bool]  # by the check's name
    is_plan_done: bool


class Turn(msgspec.Struct):
    """The work on one prompt, with every repair that the hook asks for."""

    run_id: str
    agent_turn_id: str
    options: Options
    started_at: int
    top: bytes  # of the working tree
    base: str  # the commit to which fingerprints refer
    tree: str | None  # the fingerprint at the prompt. None: the hook did not see the prompt
    phase: Literal["working", "awaiting_subagent", "repairing", "ended"] = "working"
    follows_unchecked_work: bool = False  # the turn before it changed files and was interrupted
    may_have_written: bool = False
    open_items: dict[str, str] = {}  # of the agent's plan
    subagents: set[str] = set()  # still running
    blocks: int = 0
    stops: list[Stop] = []


class Session(msgspec.Struct):
    """One conversation with one agent."""

    turn: Turn | None = None
    results: dict[str, Result] = {}  # by the tree's fingerprint and the command, oldest first
    task_subjects: dict[str, str] = {}


@contextmanager
def open_session(agent: str, session_id: str) -> Iterator[Session]:
    """Locks a session, since tools run side by side, and saves it unless the block raises."""
    path = _path(f"{agent} {session_id}")
    with open(f"{path}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with open(path, "rb") as file:
                session = msgspec.json.decode(file.read(), type=Session)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
            session = Session()
            _remove_old_files()
        yield session
        with open(f"{path}.new", "wb") as draft:
            draft.write(msgspec.json.encode(session))
        os.replace(f"{path}.new", path)


def note_write(top: bytes) -> None:
    """Records that some session has just used a tool that may change this working tree."""
    with open(_path(repr(top)), "w") as file:
        file.write(str(time.time_ns()))


def last_write(top: bytes) -> int:
    with suppress(OSError, ValueError), open(_path(repr(top))) as file:
        return int(file.read())
    return 0


def _folder() -> str:
    parent = os.environ.get("XDG_STATE_HOME", "")
    parent = parent if os.path.isabs(parent) else os.path.expanduser("~/.local/state")
    folder = os.path.join(parent, "otelquorum", "hook")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder


def _path(key: str) -> str:
    return os.path.join(_folder(), hashlib.sha256(ascii(key).encode()).hexdigest()[:32])


def _remove_old_files() -> None:
    for entry in os.scandir(_folder()):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
                os.unlink(entry)
