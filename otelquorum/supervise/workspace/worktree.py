"""An agent's working directory, and the worktree that is in it.

A session's working directory cannot change, and an agent keeps its session. So each task's worktree
is moved onto the agent's desk, and off again to a shelf. The desk itself never moves, because
processes stand in it. Each step can be repeated after a crash.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from otelquorum.checks.safe_git import GitError
from otelquorum.supervise.workspace.repository import BRANCHES, Repository, git
from otelquorum.supervise.workspace.state_dir import Folder

_LABEL = ".{}.task"


class Desk:
    def __init__(
        self, agent: str, scratch: Collection[str], folder: Folder, repository: Repository
    ) -> None:
        self.path, self._label = folder.desks / agent, folder.desks / _LABEL.format(agent)
        self._scratch, self._folder, self._repository = scratch, folder, repository

    def seat(self, branch: str) -> None:
        with self._repository.lock:
            self._repository.make_branch(branch)
            # Commits to a branch would look like edits that undo them, in any other checkout of it.
            other = self._repository.checkout_of(branch)
            if other and other.exists() and not other.is_relative_to(self._folder.path):
                raise GitError(f"{branch} is checked out in {other}; leave it, and retry the task")
            self._seat(_shelf_name(branch), branch)

    def seat_copy(self) -> None:
        """A worktree to read, which follows the base unless its files were changed."""
        with self._repository.lock:
            start = self._repository.start()
            self._seat(self.path.name, "--detach", start)
            with suppress(GitError):
                git(self.path, "merge", "--quiet", "--ff-only", start)

    def clear(self) -> None:
        """The worktree is removed only if all that it holds is on a branch."""
        with self._repository.lock:
            shelf = self._folder.shelves / (self._seated() or f"stray-{time.time_ns()}")
            _move(self.path, shelf, self._scratch)
            self._label.unlink(missing_ok=True)
            with suppress(GitError):
                changes = git(shelf, "status", "--porcelain", "--ignored", "--untracked-files=all")
                hidden = [f for f in git(shelf, "ls-files", "-v").splitlines() if f[0] != "H"]
                if not (changes or hidden or git(shelf, "rev-list", "HEAD", "--not", "--branches")):
                    git(self._repository.path, "worktree", "remove", shelf)

    def fingerprint(self) -> object:
        """Differs after any commit or edit."""
        with suppress(GitError):
            options = ("-z", "--porcelain", "--no-renames", "--untracked-files=all")
            changes = git(self.path, "status", *options)
            times = [_modified_at(self.path / line[3:]) for line in changes.split("\0") if line]
            return git(self.path, "rev-parse", "HEAD"), changes, times
        return None

    def _seat(self, name: str, *what: str) -> None:
        shelf = self._folder.shelves / name
        if self._seated() != name:
            self.clear()
        if not (self.path / ".git").exists() and not (shelf / ".git").exists():
            # Forced, since Git may remember a worktree whose folder a person has deleted.
            git(self._repository.path, "worktree", "add", "--quiet", "--force", shelf, *what)
        self._label.write_text(name)
        _move(shelf, self.path, ())
        with suppress(FileNotFoundError):
            shelf.rmdir()
        for own in self._scratch:
            (self.path / own).mkdir(exist_ok=True)
            (self.path / own / ".gitignore").write_text("*\n")

    def _seated(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._label.read_text() or None
        return None


def release(folder: Folder, repository: Repository, branch: str) -> None:
    """Lets a person check out the branch of a worktree that is kept."""
    with repository.lock, suppress(GitError):
        git(folder.shelves / _shelf_name(branch), "checkout", "--quiet", "--detach")


def occupants(folder: Folder) -> list[str]:
    """The agents that have a worktree on their desks."""
    return [label.stem.removeprefix(".") for label in folder.desks.glob(_LABEL.format("*"))]


def _shelf_name(branch: str) -> str:
    """Not the task's id, which a new database would give again."""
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
    # As git-worktree(1) says to. `git worktree repair` would also touch other people's worktrees.
    if (target / ".git").is_file():
        with suppress(GitError):
            pointer = Path(git(target, "rev-parse", "--absolute-git-dir"), "gitdir")
            if pointer.exists():
                pointer.write_bytes(os.fsencode(f"{target / '.git'}\n"))
