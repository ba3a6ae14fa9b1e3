"""The project's Git repository: its base branch, and the branches of tasks."""

import threading
from pathlib import Path

from otelquorum.checks.safe_git import Git, GitError

BRANCHES = "otelquorum/"

git = Git(owns_trees=True)


class Repository:
    """Resolves the base, and creates and reads task branches."""

    def __init__(self, path: Path, base: str) -> None:
        self.path = path.resolve()
        # A Git command fails if it meets a worktree that another command is still creating.
        self.lock = threading.RLock()
        # HEAD is resolved once: a person who checks out a task's branch has not accepted it.
        self.base = base
        if base == "HEAD":
            self.base = self.start()
            if branch := git(self.path, "branch", "--show-current"):
                self.base = f"refs/heads/{branch}"
        self.start()

    def tip(self, branch: str) -> str | None:
        return git.commit(self.path, f"refs/heads/{branch}")

    def start(self) -> str:
        """Returns the commit from which a task would start now."""
        if commit := git.commit(self.path, self.base):
            return commit
        raise GitError(f"there is no commit {self.base!r}")

    def make_branch(self, branch: str) -> None:
        if not self.tip(branch):
            git(self.path, "branch", "--no-track", branch, self.start())

    def checkout_of(self, branch: str) -> Path | None:
        found = git(self.path, "for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
        return Path(found) if found else None

    def tracks(self, path: str) -> bool:
        return bool(git(self.path, "ls-tree", self.start(), "--", path))
