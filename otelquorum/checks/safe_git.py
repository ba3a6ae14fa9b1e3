"""Runs Git in a repository whose files and configuration an agent may have written."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

Folder = str | os.PathLike[str]

GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Disables the repository's hooks, its file monitor and replacement objects.
_SAFE_GIT = (
    *("git", "--no-replace-objects", "--no-optional-locks"),
    *("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"),
)
_TIMEOUT_SECONDS = 600


class GitError(Exception):
    """Git failed or could not run. The message is the first line of its error."""


def environment_without_secrets() -> dict[str, str]:
    """Returns the environment for a process that an agent controls. That includes Git, which runs
    the repository's filters."""
    withheld = ("OTELQUORUM_", "PGPASSWORD", *GIT_LOCATION_VARIABLES)
    return {name: value for name, value in os.environ.items() if not name.startswith(withheld)}


@dataclass(frozen=True)
class Git:
    """Runs a Git command in a folder and returns its output, or raises GitError."""

    # Set for the supervisor's worktrees. Git then does not mistake one that has lost its .git for
    # part of the enclosing repository, and Ctrl-C does not leave one half created.
    owns_trees: bool = False

    def __call__(self, folder: Folder, *arguments: Folder) -> str:
        # Editors set these, and they would change what a pattern matches.
        env = {n: v for n, v in environment_without_secrets().items() if "_PATHSPECS" not in n}
        if self.owns_trees:
            env["GIT_CEILING_DIRECTORIES"] = str(Path(folder).parent)
        try:
            done = subprocess.run(
                [*_SAFE_GIT, "-C", folder, *arguments],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="surrogateescape",
                timeout=_TIMEOUT_SECONDS,
                start_new_session=self.owns_trees,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took more than {_TIMEOUT_SECONDS} s") from None
        except (OSError, ValueError) as error:
            raise GitError(f"git did not start: {error}") from None
        if done.returncode:
            raise GitError(done.stderr.strip().partition("\n")[0])
        return done.stdout.rstrip("\n")

    def commit(self, folder: Folder, name: str) -> str | None:
        """Returns the id of the commit that `name` refers to, or None if there is none."""
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
        try:
            return self(folder, *verify, f"{name}^{{commit}}")
        except GitError as error:
            if str(error):
                raise
            return None
