"""Looks at a task's work. Nothing here reads what its agent said."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from otelquorum import checks
from otelquorum.checks.checkout import Checkout, Strayed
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


class Terms(msgspec.Struct, frozen=True):
    """From the settings, at the freeze."""

    checks: dict[str, str]
    protected: list[str]

    @property
    def branches(self) -> list[str]:
        return [COMMITS, CLEAN_TREE, *self.checks, *([PROTECTED] if self.protected else [])]


class TaskEvidence(NamedTuple):
    commit: str | None
    found: dict[str, Outcome]  # by branch; one that could not be looked at is left out
    absent: dict[str, str]  # what is not there, or not yet, as opposed to what failed

    def gaps(self) -> dict[str, str]:
        return self.absent | {name: o.detail for name, o in self.found.items() if not o.passed}


class Examiner:
    def __init__(self, repository: Repository, launcher: Launcher, seconds: float) -> None:
        self._repository, self._launcher, self._seconds = repository, launcher, seconds
        self._mark = f"{launcher.mark}-"
        for left_by_a_crash in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}{self._mark}*"):
            shutil.rmtree(left_by_a_crash, ignore_errors=True)

    async def examine(self, branch: str, base: str, terms: Terms, tree: Path) -> TaskEvidence:
        evidence = await asyncio.to_thread(self._in_git, branch, base, terms, tree)
        if not evidence.commit or not terms.checks:
            return evidence
        ran = {n: await self._run(c, evidence.commit, tree.parent) for n, c in terms.checks.items()}
        # The checks took time, in which something may have written to the tree or the branch.
        after = await asyncio.to_thread(self._in_git, branch, base, terms, tree)
        if after.commit != evidence.commit:
            return TaskEvidence(None, {}, {COMMITS: "the branch moved while it was being checked"})
        return after._replace(found=after.found | ran)

    def _in_git(self, branch: str, base: str, terms: Terms, tree: Path) -> TaskEvidence:
        with self._repository.lock:
            commit = self._repository.tip(branch)
            astray = _astray(tree, branch)
            if not commit or not self._has_work(branch, base, commit):
                lack = f"the branch {branch} has no commit of its own that changes anything"
                return TaskEvidence(None, {}, {COMMITS: "; ".join(filter(None, [lack, astray]))})
            proof = f"git:{commit}"
            found = {
                COMMITS: Outcome("git", True, "", proof),
                CLEAN_TREE: Outcome("git", False, astray)
                if astray
                else checks.git(branch, base=base, repository=tree),
            }
        if not terms.protected:
            return TaskEvidence(commit, found, {})
        if touched := self._protected_changes(base, commit, terms.protected):
            more = len(touched) - _PATHS_SHOWN
            shown = ", ".join(map(plain, touched[:_PATHS_SHOWN])) + f" and {more:,} more" * (
                more > 0
            )
            return TaskEvidence(
                commit, found, {PROTECTED: f"it changes {shown}, which needs a person"}
            )
        return TaskEvidence(commit, found | {PROTECTED: Outcome("git", True, "", proof)}, {})

    def _has_work(self, branch: str, base: str, commit: str) -> bool:
        """Commits taken from the base branch, or from another task, are not its work."""
        path, since = self._repository.path, ("rev-list", "--no-merges", commit, "--not", base)
        others = (self._repository.start(), f"--exclude={branch}", f"--branches={BRANCHES}*")
        # One that was made here stays its own when another branch takes it.
        made_here = ("rev-list", "--walk-reflogs", "--grep-reflog=^commit", f"refs/heads/{branch}")
        own = git(path, *since, *others) or (
            set(git(path, *since).split()) & set(git(path, *made_here).split())
        )
        return bool(own and self._changed(base, commit))

    def _protected_changes(self, base: str, commit: str, protected: list[str]) -> list[str]:
        """Since its start, and since the base's commits that it has taken in: it may have undone
        what those changed, and merging it would then undo that too."""
        path, start = self._repository.path, self._repository.start()
        # A pattern may name a folder. Only with `glob` can `**/` stand for no folder at all, and
        # only without it does `*` pass a slash.
        among = [
            f":(icase{magic}){pattern}{inside}"
            for pattern in protected
            for magic in ("", ",glob")
            for inside in ("", "/**")
        ]
        taken_in: list[str] = []
        with suppress(GitError):  # they have no commit in common
            taken_in = git(path, "merge-base", "--all", start, commit).split()
        forks = {base, *taken_in} - {commit}
        return sorted({name for fork in forks for name in self._changed(fork, commit, among)})

    def _changed(self, base: str, commit: str, among: Sequence[str] = ()) -> list[str]:
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        names = git(self._repository.path, "diff-tree", *options, base, commit, "--", *among)
        return [name for name in names.split("\0") if name]

    def _check_out(self, commit: str, checkout: Checkout, desks: Path, has_strayed: bool) -> None:
        with self._repository.lock:
            checkout.clone(self._repository.path, desks.glob("*/"))
        checkout.prepare(commit, has_strayed=has_strayed)

    async def _run(
        self, command: str, commit: str, desks: Path, has_strayed: bool = False
    ) -> Outcome:
        """In a checkout of its own, since one check may rewrite what the next would judge."""
        checkout = Checkout(git, self._mark)
        try:
            await asyncio.to_thread(self._check_out, commit, checkout, desks, has_strayed)
            # Through `env`, or the guard too would import from the checkout.
            variables = (f"{name}={value}" for name, value in checkout.variables.items())
            words = [*checkout.wrapper, "/usr/bin/env", *variables, "/bin/sh", "-c", command]
            check = await self._launcher.start(words, checkout.path, {})
            try:
                in_time, _ = await asyncio.wait([check.ended], timeout=self._seconds)
            finally:
                ending = await check.stop()
        finally:
            opened = await asyncio.to_thread(checkout.close)
        if ending.startswith(ABANDONED):  # which says nothing of the work
            return await self._run(command, commit, desks, has_strayed)
        if opened and has_strayed:
            raise Strayed(f"{plain(str(opened))} was read while `{command}` ran")
        if opened:
            return await self._run(command, commit, desks, has_strayed=True)
        if not in_time:
            ending = f"took more than {self._seconds:g} s (check_timeout)"
        detail = (
            f"on a fresh checkout of {commit[:12]}, `{command}` {ending}\n{quoted(check.output)}"
        )
        return Outcome("command", ending == "exited 0", detail.strip(), digest_of(command, commit))


def _astray(tree: Path, branch: str) -> str | None:
    with suppress(GitError):
        if (current := git(tree, "branch", "--show-current")) == branch:
            return None
        return f"the working tree is on {current or 'no branch'}, not on {branch}"
    return "the working tree is no longer a Git worktree"
