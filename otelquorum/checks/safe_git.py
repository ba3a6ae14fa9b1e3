"""Runs Git in a repository whose files and configuration an agent may have written."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

Folder = str | os.PathLike[str]

POINT_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# No hook or monitor may run, and nothing may stand in for a commit.
_INERT = (
    *("git", "--no-replace-objects", "--no-optional-locks"),
    *("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"),
)
_LONGEST_SECONDS = 600


class GitError(Exception):
    pass


def environment_without_secrets() -> dict[str, str]:
    """For what an agent controls. Git is such a thing: it runs the repository's filters."""
    withheld = ("OTELQUORUM_", "PGPASSWORD", *POINT_ELSEWHERE)
    return {name: value for name, value in os.environ.items() if not name.startswith(withheld)}


@dataclass(frozen=True)
class Git:
    # For the supervisor's trees. One that has lost its .git is not taken for a part of the
    # repository around it, and Ctrl-C leaves none half made.
    owns_trees: bool = False

    def __call__(self, folder: Folder, *arguments: Folder) -> str:
        # Editors set these, and they would change what a pattern matches.
        env = {n: v for n, v in environment_without_secrets().items() if "_PATHSPECS" not in n}
        if self.owns_trees:
            env["GIT_CEILING_DIRECTORIES"] = str(Path(folder).parent)
        try:
            done = subprocess.run(
                [*_INERT, "-C", folder, *arguments],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="surrogateescape",
                timeout=_LONGEST_SECONDS,
                start_new_session=self.owns_trees,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took more than {_LONGEST_SECONDS} s") from None
        except (OSError, ValueError) as error:
            raise GitError(f"git did not start: {error}") from None
        if done.returncode:
            raise GitError(done.stderr.strip().partition("\n")[0])
        return done.stdout.rstrip("\n")

    def commit(self, folder: Folder, name: str) -> str | None:
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
        try:
            return self(folder, *verify, f"{name}^{{commit}}")
        except GitError as error:
            if str(error):
                raise
            return None
