"""Moves each task's Git worktree into and out of an agent's working directory.

An ACP session's working directory cannot change, and an agent keeps its session between tasks. So a
task's worktree is moved into the agent's workspace, and parked in the state directory afterwards.
The workspace itself never moves, because it is the current directory of running processes. Each
step can be repeated after a crash.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from otelquorum.checks.safe_git import GitError
from otelquorum.supervise.workspace.repository import BRANCHES, Repository, git
from otelquorum.supervise.workspace.state_dir import StateDir

_ATTACHED_FILE = ".{}.task"


class Workspace:
    """An agent's fixed working directory, which holds one worktree at a time."""

    def __init__(
        self, agent: str, scratch: Collection[str], state_dir: StateDir, repository: Repository
    ) -> None:
        self.path = state_dir.workspaces / agent
        self._attached_file = state_dir.workspaces / _ATTACHED_FILE.format(agent)
        self._scratch, self._state_dir, self._repository = scratch, state_dir, repository

    def attach(self, branch: str) -> None:
        """Moves the branch's worktree into the workspace, creating both if need be."""
        with self._repository.lock:
            self._repository.make_branch(branch)
            # In any other checkout of the branch, new commits would look like edits that undo them.
            other = self._repository.checkout_of(branch)
            if other and other.exists() and not other.is_relative_to(self._state_dir.path):
                raise GitError(f"{branch} is checked out in {other}; leave it, and retry the task")
            self._attach(_parked_name(branch), branch)

    def attach_base(self) -> None:
        """Attaches a copy of the base for the lead to read. It is fast-forwarded unless its files
        were changed."""
        with self._repository.lock:
            start = self._repository.start()
            self._attach(self.path.name, "--detach", start)
            with suppress(GitError):
                git(self.path, "merge", "--quiet", "--ff-only", start)

    def clear(self) -> None:
        """Parks the attached worktree, and removes it if everything in it is on a branch."""
        with self._repository.lock:
            parked_at = self._state_dir.parked / (self._attached() or f"stray-{time.time_ns()}")
            _move(self.path, parked_at, self._scratch)
            self._attached_file.unlink(missing_ok=True)
            with suppress(GitError):
                changes = git(
                    parked_at, "status", "--porcelain", "--ignored", "--untracked-files=all"
                )
                hidden = [f for f in git(parked_at, "ls-files", "-v").splitlines() if f[0] != "H"]
                if not (
                    changes or hidden or git(parked_at, "rev-list", "HEAD", "--not", "--branches")
                ):
                    git(self._repository.path, "worktree", "remove", parked_at)

    def fingerprint(self) -> object:
        """Returns a value that differs after any commit or edit in the workspace."""
        with suppress(GitError):
            options = ("-z", "--porcelain", "--no-renames", "--untracked-files=all")
            changes = git(self.path, "status", *options)
            times = [_modified_at(self.path / line[3:]) for line in changes.split("\0") if line]
            return git(self.path, "rev-parse", "HEAD"), changes, times
        return None

    def _attach(self, name: str, *what: str) -> None:
        parked_at = self._state_dir.parked / name
        if self._attached() != name:
            self.clear()
        if not (self.path / ".git").exists() and not (parked_at / ".git").exists():
            # Forced, since Git may remember a worktree whose folder a person has deleted.
            git(self._repository.path, "worktree", "add", "--quiet", "--force", parked_at, *what)
        self._attached_file.write_text(name)
        _move(parked_at, self.path, ())
        with suppress(FileNotFoundError):
            parked_at.rmdir()
        for own in self._scratch:
            (self.path / own).mkdir(exist_ok=True)
            (self.path / own / ".gitignore").write_text("*\n")

    def _attached(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._attached_file.read_text() or None
        return None


def release(state_dir: StateDir, repository: Repository, branch: str) -> None:
    """Detaches a parked worktree from its branch, so that a person can check the branch out."""
    with repository.lock, suppress(GitError):
        git(state_dir.parked / _parked_name(branch), "checkout", "--quiet", "--detach")


def agents_with_worktree(state_dir: StateDir) -> list[str]:
    """Returns the names of the agents whose workspace holds a worktree."""
    return [
        label.stem.removeprefix(".")
        for label in state_dir.workspaces.glob(_ATTACHED_FILE.format("*"))
    ]


def _parked_name(branch: str) -> str:
    """Names a worktree after its branch. A task's id would repeat in a new database."""
    return branch.removeprefix(BRANCHES)


def _modified_at(path: Path) -> int | None:
    with suppress(OSError):
        return path.lstat().st_mtime_ns
    return None


def _move(source: Path, target: Path, but: Collection[str]) -> None:
    for entry in list(source.iterdir()) if source.is_dir() else []:
        if entry.name not in but:
            target.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(place := target / entry.name):
                place = target / f"{entry.name}.{time.time_ns()}"
            entry.rename(place)
    # Update the link as git-worktree(1) describes. `git worktree repair` would also touch other
    # people's worktrees.
    if (target / ".git").is_file():
        with suppress(GitError):
            pointer = Path(git(target, "rev-parse", "--absolute-git-dir"), "gitdir")
            if pointer.exists():
                pointer.write_bytes(os.fsencode(f"{target / '.git'}\n"))
