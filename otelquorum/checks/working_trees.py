"""Finds a repository's working trees, and the files in them that a check could load by mistake."""

import os
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

from otelquorum.checks.mask import BUILD_FOLDERS
from otelquorum.checks.redirect import VERSION_FILE
from otelquorum.checks.safe_git import Folder, Git, GitError

_CODE = (".py", ".pyc", ".so")
_SUBMODULE = "160000"

_git = Git()


def trees_of(repository: Folder) -> list[Path]:
    """Returns the repository's working trees, the main one first."""
    listed = _git(repository, "worktree", "list", "--porcelain").split("\n\n")
    entries = (entry.splitlines() for entry in listed)
    trees = (Path(e[0].removeprefix("worktree ")).resolve() for e in entries if "bare" not in e)
    return [tree for tree in trees if (tree / ".git").exists()]


def top_of(folder: Folder) -> Path | None:
    with suppress(GitError):  # it is bare
        return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
    return None


def changes(tree: Path, commit: str) -> list[str]:
    """Returns the paths in which the tree's HEAD differs from `commit`. It opens none of them,
    because that would trigger another check's watcher."""
    head = _git.commit(tree, "HEAD")
    options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
    return _names(tree, "diff-tree", *options, head, commit) if head else []


def kept_paths(tree: Path, checkout: Path, changed: list[str]) -> list[str]:
    """Returns the paths that stay visible in a masked tree: those that are neither the project's
    code nor its builds, such as a venv or a data set."""
    kept = [".git"]
    for name in _names(tree, "ls-files", "-z", "--others", "--directory"):
        path = Path(name)
        if path.name in BUILD_FOLDERS:
            venvs = (tree / path).glob("*/pyvenv.cfg")
            link_trees = (tree / path).glob("__editable__.*")  # of setuptools' strict mode
            kept += (str(p.relative_to(tree)) for p in (*(v.parent for v in venvs), *link_trees))
        elif not os.path.lexists(checkout / path) and (
            (tree / path).is_dir()
            or path.name == VERSION_FILE
            or (len(path.parts) == 1 and path.suffix not in _CODE)
        ):
            kept.append(str(path))
    if (tree / ".gitmodules").exists():
        entries = (entry.partition("\t") for entry in _names(tree, "ls-files", "-z", "--stage"))
        kept += (n for about, _, n in entries if about.startswith(_SUBMODULE) and n not in changed)
    return kept


def files_to_watch(tree: Path, changed: list[str]) -> set[Path]:
    """The files that a program opens if it loads the tree's version of a changed path."""
    files: set[Path] = set()
    folders: set[Path] = set()
    neighbouring: set[Path] = set()  # watched in place of a file that the tree lacks
    for path in (Path(name) for name in changed):
        inner = [tree / parent for parent in path.parents[:-1]]
        folders.update(inner)
        if not (tree / path).exists():
            neighbouring.update([folder for folder in inner if folder.is_dir()][:1])
        files.add(tree / path)
    files.update(file for folder in neighbouring for file in folder.iterdir())
    files.update(folder / "package.json" for folder in folders)  # built files have other names
    # Git reads its own files whenever a prompt or an editor asks for the status.
    real = [file for file in files if file.is_file() and not file.name.startswith(".git")]
    own = [file for file in real if not file.is_symlink()]
    # In setuptools' strict mode, bytecode lies beside a link to the source.
    names = {file.name for file in own}
    links = [
        link
        for folder in (tree, *folders)
        for link in folder.glob("build/__editable__.*/**/*.py")
        if link.name in names
    ]
    return with_bytecode([*own, *links])


def with_bytecode(files: list[Path]) -> set[Path]:
    return {*files, *(cache for file in files for cache in _bytecode_of(file))}


def _bytecode_of(file: Path) -> Iterator[Path]:
    if file.suffix == ".py":
        yield from (file.parent / "__pycache__").glob(f"{escape(file.stem)}.*.pyc")


def _names(tree: Path, *arguments: str) -> list[str]:
    return [name for name in _git(tree, *arguments).split("\0") if name]
