"""Verifies a task's work in Git and by running its checks. It never reads what the agent said."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from otelquorum import checks
from otelquorum.checks.checkout import Checkout, IsolationError
from otelquorum.checks.outcome import Outcome, digest_of
from otelquorum.checks.redirect import FOLDER_PREFIX
from otelquorum.checks.safe_git import GitError
from otelquorum.common.sanitize import plain
from otelquorum.settings.supervisor import CLEAN_TREE, COMMITS, PROTECTED
from otelquorum.supervise.process.launcher import Launcher
from otelquorum.supervise.process.reaper import ABANDONED
from otelquorum.supervise.text import quoted
from otelquorum.supervise.workspace.repository import BRANCHES, Repository, git

_PATHS_SHOWN = 20


class AcceptanceCriteria(msgspec.Struct, frozen=True):
    """The checks and protected paths of a task, copied from the settings when its run is frozen."""

    checks: dict[str, str]
    protected: list[str]

    @property
    def branches(self) -> list[str]:
        return [COMMITS, CLEAN_TREE, *self.checks, *([PROTECTED] if self.protected else [])]


class TaskEvidence(NamedTuple):
    """What verification found for each branch of a task's manifest."""

    commit: str | None
    found: dict[str, Outcome]  # by branch; one that could not be checked is left out
    absent: dict[str, str]  # by branch: why there was nothing to check, as opposed to a failure

    def gaps(self) -> dict[str, str]:
        return self.absent | {name: o.detail for name, o in self.found.items() if not o.passed}


class Verifier:
    """Checks a task's commits, working tree, protected paths and commands."""

    def __init__(self, repository: Repository, launcher: Launcher, seconds: float) -> None:
        self._repository, self._launcher, self._seconds = repository, launcher, seconds
        self._tag = f"{launcher.tag}-"
        for leftover in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}{self._tag}*"):
            shutil.rmtree(leftover, ignore_errors=True)

    async def verify(
        self, branch: str, base: str, criteria: AcceptanceCriteria, tree: Path
    ) -> TaskEvidence:
        evidence = await asyncio.to_thread(self._in_git, branch, base, criteria, tree)
        if not evidence.commit or not criteria.checks:
            return evidence
        ran = {
            n: await self._run(c, evidence.commit, tree.parent) for n, c in criteria.checks.items()
        }
        # The checks took time, in which something may have written to the tree or the branch.
        after = await asyncio.to_thread(self._in_git, branch, base, criteria, tree)
        if after.commit != evidence.commit:
            return TaskEvidence(None, {}, {COMMITS: "the branch moved while it was being checked"})
        return after._replace(found=after.found | ran)

    def _in_git(
        self, branch: str, base: str, criteria: AcceptanceCriteria, tree: Path
    ) -> TaskEvidence:
        with self._repository.lock:
            commit = self._repository.tip(branch)
            wrong_branch = _wrong_branch(tree, branch)
            if not commit or not self._has_work(branch, base, commit):
                lack = f"the branch {branch} has no commit of its own that changes anything"
                return TaskEvidence(
                    None, {}, {COMMITS: "; ".join(filter(None, [lack, wrong_branch]))}
                )
            proof = f"git:{commit}"
            found = {
                COMMITS: Outcome("git", True, "", proof),
                CLEAN_TREE: Outcome("git", False, wrong_branch)
                if wrong_branch
                else checks.git(branch, base=base, repository=tree),
            }
        if not criteria.protected:
            return TaskEvidence(commit, found, {})
        if touched := self._protected_changes(base, commit, criteria.protected):
            more = len(touched) - _PATHS_SHOWN
            shown = ", ".join(map(plain, touched[:_PATHS_SHOWN])) + f" and {more:,} more" * (
                more > 0
            )
            return TaskEvidence(
                commit, found, {PROTECTED: f"it changes {shown}, which needs a person"}
            )
        return TaskEvidence(commit, found | {PROTECTED: Outcome("git", True, "", proof)}, {})

    def _has_work(self, branch: str, base: str, commit: str) -> bool:
        """Returns whether the branch has a commit of its own that changes something. Commits taken
        from the base branch or from another task do not count."""
        path, since = self._repository.path, ("rev-list", "--no-merges", commit, "--not", base)
        others = (self._repository.start(), f"--exclude={branch}", f"--branches={BRANCHES}*")
        # A commit that was made on this branch still counts after another branch has taken it.
        made_here = ("rev-list", "--walk-reflogs", "--grep-reflog=^commit", f"refs/heads/{branch}")
        own = git(path, *since, *others) or (
            set(git(path, *since).split()) & set(git(path, *made_here).split())
        )
        return bool(own and self._changed(base, commit))

    def _protected_changes(self, base: str, commit: str, protected: list[str]) -> list[str]:
        """Returns the protected paths that differ from the task's start, or from a base commit that
        it has merged. The task may have reverted what that commit changed, and merging the task
        would then revert it on the base too."""
        path, start = self._repository.path, self._repository.start()
        # A pattern may name a folder. Only with `glob` can `**/` stand for no folder at all, and
        # only without it does `*` pass a slash.
        matching = [
            f":(icase{magic}){pattern}{inside}"
            for pattern in protected
            for magic in ("", ",glob")
            for inside in ("", "/**")
        ]
        taken_in: list[str] = []
        with suppress(GitError):  # they have no commit in common
            taken_in = git(path, "merge-base", "--all", start, commit).split()
        forks = {base, *taken_in} - {commit}
        return sorted({name for fork in forks for name in self._changed(fork, commit, matching)})

    def _changed(self, base: str, commit: str, matching: Sequence[str] = ()) -> list[str]:
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        names = git(self._repository.path, "diff-tree", *options, base, commit, "--", *matching)
        return [name for name in names.split("\0") if name]

    def _check_out(
        self, commit: str, checkout: Checkout, workspaces: Path, needs_mask: bool
    ) -> None:
        with self._repository.lock:
            checkout.clone(self._repository.path, workspaces.glob("*/"))
        checkout.prepare(commit, needs_mask=needs_mask)

    async def _run(
        self, command: str, commit: str, workspaces: Path, needs_mask: bool = False
    ) -> Outcome:
        """Runs one check in a checkout of its own, because a check may rewrite what the next one
        tests."""
        checkout = Checkout(git, self._tag)
        try:
            await asyncio.to_thread(self._check_out, commit, checkout, workspaces, needs_mask)
            # The variables go through `env`, or the guard too would import from the checkout.
            variables = (f"{name}={value}" for name, value in checkout.variables.items())
            words = [*checkout.wrapper, "/usr/bin/env", *variables, "/bin/sh", "-c", command]
            check = await self._launcher.start(words, checkout.path, {})
            try:
                in_time, _ = await asyncio.wait([check.ended], timeout=self._seconds)
            finally:
                ending = await check.stop()
        finally:
            opened = await asyncio.to_thread(checkout.close)
        if ending.startswith(ABANDONED):  # the supervisor was frozen, so run the check again
            return await self._run(command, commit, workspaces, needs_mask)
        if opened and needs_mask:
            raise IsolationError(f"{plain(str(opened))} was read while `{command}` ran")
        if opened:
            return await self._run(command, commit, workspaces, needs_mask=True)
        if not in_time:
            ending = f"took more than {self._seconds:g} s (check_timeout)"
        detail = (
            f"on a fresh checkout of {commit[:12]}, `{command}` {ending}\n{quoted(check.output)}"
        )
        return Outcome("command", ending == "exited 0", detail.strip(), digest_of(command, commit))


def _wrong_branch(tree: Path, branch: str) -> str | None:
    with suppress(GitError):
        if (current := git(tree, "branch", "--show-current")) == branch:
            return None
        return f"the working tree is on {current or 'no branch'}, not on {branch}"
    return "the working tree is no longer a Git worktree"
