"""The check that work is committed on a Git branch, and that its tests pass there."""

import os
from pathlib import Path

from otelquorum.checks.checkout import Checkout, IsolationError
from otelquorum.checks.commands import Command, command
from otelquorum.checks.outcome import Outcome
from otelquorum.checks.safe_git import GIT_LOCATION_VARIABLES, Folder, Git, GitError

_git = Git()


class _CheckFailed(Exception):
    pass


def git(
    branch: str,
    *,
    base: str,
    test: Command | None = None,
    repository: Folder = ".",
    timeout: float | None = None,
) -> Outcome:
    """Passes if `branch` has commits that `base` lacks and they change something, no file is dirty
    or untracked, and `test` exits 0 in a clean checkout of the branch's commit."""
    try:
        if not (commit := _git.commit(repository, f"refs/heads/{branch}")):
            raise _CheckFailed(f"there is no branch {branch!r}")
        if not (start := _git.commit(repository, base)):
            raise _CheckFailed(f"there is no commit {base!r}")
        count = int(_git(repository, "rev-list", "--count", f"{start}..{commit}"))
        if not count:
            raise _CheckFailed(f"{branch!r} has no commit that {base!r} lacks")
        if not _git(repository, "diff", "--name-only", "--no-ext-diff", f"{start}...{commit}"):
            raise _CheckFailed(f"the new commits of {branch!r} change nothing")
        for tree in {os.fspath(repository), *_trees_on(repository, branch)}:
            _require_clean(tree)
        if test is not None and not (tested := _test(repository, commit, test, timeout)):
            raise _CheckFailed(f"on a clean checkout of {commit[:12]}, {tested.detail}")
    except (_CheckFailed, GitError, OSError) as error:
        return Outcome("git", False, str(error))
    tests = ", and its tests pass" if test is not None else ""
    detail = f"{branch!r} is {count} ahead of {base!r}, at {commit[:12]}, and clean{tests}"
    return Outcome("git", True, detail, f"git:{commit}")


def _trees_on(repository: Folder, branch: str) -> list[str]:
    listed = _git(repository, "worktree", "list", "--porcelain").split("\n\n")
    entries = (entry.splitlines() for entry in listed)
    return [e[0].removeprefix("worktree ") for e in entries if f"branch refs/heads/{branch}" in e]


def _require_clean(tree: str) -> None:
    options = ("--porcelain", "--untracked-files=all", "--ignore-submodules=none")
    if changes := _git(tree, "status", *options).splitlines():
        names = ", ".join(line[3:] for line in changes[:3])
        raise _CheckFailed(f"{len(changes)} dirty or untracked: {names}")

    # Git can be told to overlook a file's changes. A sparse checkout's absent files are no sign.
    for entry in filter(None, _git(tree, "ls-files", "-v", "-z").split("\0")):
        if (entry[0].islower() or entry[0] == "S") and Path(tree, entry[2:]).exists():
            raise _CheckFailed(f"Git is set to overlook changes to {entry[2:]}")


def _test(repository: Folder, commit: str, test: Command, timeout: float | None) -> Outcome:
    env = {name: value for name, value in os.environ.items() if name not in GIT_LOCATION_VARIABLES}
    words = ["/bin/sh", "-c", test] if isinstance(test, str) else test
    for needs_mask in (False, True):
        checkout = Checkout(_git)
        try:
            checkout.clone(repository)
            checkout.prepare(commit, needs_mask=needs_mask)
            outcome = command(
                [*checkout.wrapper, *words] if checkout.wrapper else test,
                cwd=checkout.path,
                env=env | checkout.variables,
                timeout=timeout,
            )
        finally:
            opened = checkout.close()
        if not opened:
            return outcome
    raise IsolationError(f"{opened} was read while it ran")
