"""What the hook remembers between events: one file for each session, outside the repository.

It uses plain classes and pickle, because loading msgspec or dataclasses would add half to the time
of an event. The files are private to the user.
"""

# pathlib is slow to load.
# ruff: noqa: PTH103, PTH105, PTH108, PTH111, PTH117, PTH118, PTH123

import fcntl
import hashlib
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from otelquorum.hook.options import Options

_FORMAT = 2  # raise it when a class here changes, so that older files are not read
_KEPT_SECONDS = 7 * 24 * 3600


class Result(NamedTuple):
    """The outcome of one check on one state of the working tree."""

    status: Literal["passed", "failed", "unfinished"]  # unfinished: it timed out, or did not start
    detail: str
    output: str = ""  # its end, and only if it did not pass


class Stop(NamedTuple):
    """What the hook found when the agent tried to stop. It holds no output or text."""

    at: int
    tree: str | None  # None: the turn had changed nothing
    passed: dict[str, bool]  # by the check's name
    is_plan_done: bool


class Turn:
    """The work on one prompt, with every repair that the hook asks for."""

    def __init__(
        self, run_id: str, agent_turn_id: str, options: Options, top: str, base: str
    ) -> None:
        self.run_id, self.agent_turn_id, self.options = run_id, agent_turn_id, options
        self.started_at = time.time_ns()
        self.top = top  # of the working tree
        self.base = base  # the commit to which fingerprints refer
        self.tree: str | None = None  # the fingerprint at the prompt, if the hook saw the prompt
        self.phase: Literal["working", "awaiting_subagent", "repairing", "ended"] = "working"
        self.follows_unchecked_work = False  # an earlier turn changed files and was interrupted
        self.may_have_written = False
        self.open_items: dict[str, str] = {}  # of the agent's plan
        self.subagents: set[str] = set()  # still running
        self.blocks = 0
        self.stops: list[Stop] = []


class Session:
    """One conversation with one agent."""

    def __init__(self) -> None:
        self.turn: Turn | None = None
        self.results: dict[str, Result] = {}  # by fingerprint and command, oldest first
        self.task_subjects: dict[str, str] = {}


@contextmanager
def open_session(agent: str, session_id: str) -> Iterator[Session]:
    """Locks a session, since tools run side by side, and saves it unless the block raises."""
    path = _path(f"{_FORMAT} {agent} {session_id}")
    with open(f"{path}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with open(path, "rb") as file:
                session: Session = pickle.load(file)
        except Exception:  # the file is absent or damaged, and pickle may raise anything
            session = Session()
            _remove_old_files()
        yield session
        with open(f"{path}.new", "wb") as draft:
            pickle.dump(session, draft)
        os.replace(f"{path}.new", path)


def note_write(top: str) -> None:
    """Records that some session has just used a tool that may change this working tree."""
    with open(_path(top), "w") as file:
        file.write(str(time.time_ns()))


def last_write(top: str) -> int:
    with suppress(OSError, ValueError), open(_path(top)) as file:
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
