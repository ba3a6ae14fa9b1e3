"""A fresh checkout, in which a command must test the commit and no other copy of the project.

An editable install, a variable or a link can lead a command back to a working tree. Variables and
Python's imports are pointed at the checkout. For all else the trees are watched, and a command
that may have read one is tried again with the trees masked.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from otelquorum.checks import mask, redirect, working_trees
from otelquorum.checks.redirect import Layout
from otelquorum.checks.safe_git import Folder, Git, GitError, environment_without_secrets
from otelquorum.checks.watch import OpenWatcher


class IsolationError(GitError):
    """A check may have read a working tree, so it is unknown which code it tested."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the check may have tested other code than the commit: {cause}, and this system "
            "allows no mount namespace in which to hide that copy; make the check use only its "
            "own checkout"
        )


class Checkout:
    """A temporary clone, with the variables and the wrapper that keep a command inside it."""

    def __init__(self, git: Git, tag: str = "") -> None:
        self._git = git
        self._temporary = tempfile.TemporaryDirectory(
            prefix=redirect.FOLDER_PREFIX + tag, ignore_cleanup_errors=True
        )
        self._folder = Path(self._temporary.name).resolve()
        self._trees: list[Path] = []
        self._given: Path | None = None
        self._watch: OpenWatcher | None = None
        self.path = self._folder / redirect.CHECKOUT
        self.variables: dict[str, str] = {}  # to set for the command
        self.wrapper: list[str] = []  # to put before the command

    def clone(self, repository: Folder, others: Iterable[Path] = ()) -> None:
        """Clones the repository. It is separate from `prepare` so that the caller can lock out
        changes to worktrees for just this step. `others` are folders that may become worktrees
        later."""
        source = self._git(repository, "rev-parse", "--path-format=absolute", "--git-common-dir")
        self.path.mkdir()
        self._git(self.path, "clone", "--quiet", "--shared", "--no-checkout", source, ".")
        self._trees = [*working_trees.trees_of(repository), *others]
        self._given = working_trees.top_of(repository)

    def prepare(self, commit: str, *, needs_mask: bool) -> None:
        """Checks out the commit, and then watches the working trees or, with `needs_mask`, masks
        them."""
        self._git(self.path, "checkout", "--quiet", "--detach", commit)
        changed, kept = {}, {}
        for tree in self._trees_in_use():
            try:
                changed[tree] = working_trees.changes(tree, commit)
                kept[str(tree)] = working_trees.kept_paths(tree, self.path, changed[tree])
            except GitError:
                if (tree / ".git").exists():  # else its agent has just finished with it
                    raise
        layout = Layout(str(self.path), {str(tree): [] for tree in self._trees} | kept)
        self._redirect(layout)
        if sys.platform != "linux":
            return
        copied, copies = _installed_copies(layout, _python_sites(changed))
        # Hide bytecode beside a link: Python would reuse it for a source of equal size and time.
        links = (Path(t, n) for t, names in kept.items() for n in names if "__editable__." in n)
        copies |= {str(cache): None for each in links for cache in each.glob("**/__pycache__")}
        masked = {"checkout": layout.checkout, "trees": kept, "copies": copies}
        if needs_mask and self._mask(masked):
            return
        # Without a mask, a second watched run still helps: an editor may have opened the file.
        files = [file for each in changed.items() for file in working_trees.files_to_watch(*each)]
        files += working_trees.with_bytecode(copied)
        try:
            self._watch = OpenWatcher(files) if files else None
        except OSError as error:
            if not self._mask(masked):
                raise IsolationError(f"the working tree cannot be watched ({error})") from None

    def close(self) -> Path | None:
        """Removes the clone. Returns a working tree's file that the command may have read, if
        any."""
        opened = self._watch.close() if self._watch else None
        self._temporary.cleanup()
        return opened

    def _trees_in_use(self) -> set[Path]:
        """Returns the working trees that the environment could lead to. Watching every tree would
        give false alarms, because agents read their own all the time."""
        used = {*self._trees[:1], *filter(None, [self._given])}
        layout = Layout(str(self.path), {str(tree): [] for tree in self._trees})
        for site in _python_sites(used):
            for _, source, _ in redirect.local_installs(str(site)):
                if (tree := layout.tree_of(source)) in layout.trees:
                    used.add(Path(tree))
        return {tree for tree in used if (tree / ".git").exists()}

    def _redirect(self, layout: Layout) -> None:
        hook = self._folder / "python"
        hook.mkdir()
        shutil.copyfile(redirect.__file__, hook / "sitecustomize.py")
        _write_layout(hook, {"checkout": layout.checkout, "trees": layout.trees})
        for name, value in environment_without_secrets().items():
            moved = os.pathsep.join(_moved(layout, name, each) for each in value.split(os.pathsep))
            if moved != value:
                self.variables[name] = moved
        rest = self.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hook), rest]))
        if os.environ.get("PYTHONPYCACHEPREFIX"):  # bytecode there would be read unwatched
            self.variables["PYTHONPYCACHEPREFIX"] = ""

    def _mask(self, layout: Mapping[str, object]) -> bool:
        layout_file = _write_layout(self._folder, layout)
        wrapper = [sys.executable, "-I", "-S", mask.__file__, str(layout_file)]
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run([*wrapper, "true"], capture_output=True, check=True, timeout=60)
            self.wrapper = wrapper
        return bool(self.wrapper)


def _python_sites(trees: Iterable[Path]) -> Iterator[Path]:
    programs = [Path(folder) for folder in os.get_exec_path()]
    venvs = [found.parent for tree in trees for found in tree.glob("*/pyvenv.cfg")]
    for prefix in {*(folder.parent for folder in programs), *venvs}:
        yield from prefix.glob("lib/python*/site-packages")


def _installed_copies(
    layout: Layout, sites: Iterable[Path]
) -> tuple[list[Path], dict[str, str | None]]:
    """Returns the project's modules that are installed as copies in `sites`, and the source of each
    top-level one."""
    files, sources = [], {}
    for site in sites:
        for name, roots in layout.copies_in(str(site)).items():
            top = name.partition("/")[0]
            if name.endswith(".py") and top != ".." and (site / name).exists():
                files.append(site / name)
                found = (str(Path(root, top)) for root in roots if Path(root, top).exists())
                sources[str(site / top)] = next(found, None)
    return files, sources


def _moved(layout: Layout, variable: str, entry: str) -> str:
    if variable in ("HOME", "TMPDIR") or not Path(entry).is_absolute():
        return entry
    moved = layout.moved(entry)
    # A search path may name what the check will build. Another variable may name a local file.
    is_searched = variable.endswith("PATH") and not os.path.isfile(entry)  # noqa: PTH113
    return moved if is_searched or os.path.lexists(moved) else entry


def _write_layout(folder: Path, layout: Mapping[str, object]) -> Path:
    file = folder / redirect.LAYOUT_FILE
    file.write_text(json.dumps(layout))
    return file
