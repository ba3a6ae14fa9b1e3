"""Fingerprints a Git working tree, without writing to the repository or its index.

A fingerprint covers the files that differ from a base commit, by their content. So staging or
committing does not change it, and neither does an edit that was undone. Ignored files do not count.
"""

# pathlib is slow to load, and slow for each of many files.
# ruff: noqa: PTH110, PTH113, PTH115, PTH118, PTH120, PTH123

import hashlib
import os
import stat
import subprocess

from otelquorum.hook.errors import HookError

# Past these limits a file is known by its size and times, which can only show more changes.
MAX_HASHED_FILES = 2000
MAX_HASHED_BYTES = 256 * 1024

_GIT_SECONDS = 20
_GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Running a program or answering a permission prompt writes these, and neither is the agent's work.
_NOT_WORK = ("__pycache__/", ".DS_Store", "**/.claude/settings.local.json")
_DELETED = b"000000"


def find_top(folder: str) -> str | None:
    """Returns the top of the working tree that contains `folder`."""
    path = os.path.realpath(folder)
    while not os.path.exists(os.path.join(path, ".git")):
        path, below = os.path.dirname(path), path
        if path == below:
            return None
    return path


def is_linked_worktree(top: str) -> bool:
    """Whether `git worktree add` made it, in which case it is no part of a tree around it."""
    if not os.path.isfile(link := os.path.join(top, ".git")):
        return False
    with open(link, "rb") as file:
        return file.read().split(b"/")[-2:-1] == [b"worktrees"]


def head(top: str) -> str:
    """Returns the current commit, or the empty tree if there is no commit yet."""
    commit = _output(_git(top, "rev-parse", "--revs-only", "HEAD"))
    commit = commit or _output(_git(top, "hash-object", "-t", "tree", "--stdin"))
    return commit.decode().strip()


def fingerprint(top: str, base: str) -> str:
    # The two scans run side by side: each reads the whole tree.
    options = ("-z", "--no-renames", "--ignore-submodules=none")
    excluded = (f"--exclude={pattern}" for pattern in _NOT_WORK)
    with (
        _git(top, "diff-index", *options, base, "--") as tracked,
        _git(top, "ls-files", "-z", "--others", "--exclude-standard", *excluded) as untracked,
    ):
        fields = _output(tracked).split(b"\0")
        unread: dict[bytes, bytes | None] = dict.fromkeys(_output(untracked).split(b"\0")[:-1])

    before: dict[bytes, bytes | None] = {}
    now: dict[bytes, bytes | None] = {}
    for header, path in zip(fields[:-1:2], fields[1::2], strict=True):
        old_mode, mode, old_id, blob_id, _ = header[1:].split()
        before[path] = None if old_mode == _DELETED else old_mode + old_id
        if mode == _DELETED:
            now[path] = None
        elif blob_id.strip(b"0") and mode != b"160000":
            now[path] = mode + blob_id
        else:  # Git knows only that it may have changed, or it is a submodule
            unread[path] = mode
    algorithm = None if len(unread) > MAX_HASHED_FILES else "sha1" if len(base) == 40 else "sha256"
    for path, known_mode in unread.items():
        now[path] = _identify(os.path.join(os.fsencode(top), path), known_mode, algorithm)
    changes = sorted((path, state) for path, state in now.items() if state != before.get(path))
    return hashlib.sha256(repr((top, base, changes)).encode()).hexdigest()


def _identify(path: bytes, mode: bytes | None, algorithm: str | None) -> bytes | None:
    """Returns a file's mode and blob id as Git would, or else something that changes with it."""
    try:
        found = os.lstat(path)
        if stat.S_ISDIR(found.st_mode):
            return _identify_repository(os.fsdecode(path))
        if algorithm and stat.S_ISLNK(found.st_mode):
            return b"120000" + _blob_id(os.readlink(path), algorithm)
        if algorithm and stat.S_ISREG(found.st_mode) and found.st_size <= MAX_HASHED_BYTES:
            mode = mode or (b"100755" if found.st_mode & stat.S_IXUSR else b"100644")
            with open(path, "rb") as file:
                return mode + _blob_id(file.read(), algorithm)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (PermissionError, HookError):  # the latter from a damaged repository inside this one
        return b"unreadable"
    return b"%d %d %d" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _identify_repository(folder: str) -> bytes | None:
    if not os.path.exists(os.path.join(folder, ".git")) or is_linked_worktree(folder):
        return None
    return fingerprint(folder, head(folder)).encode()


def _blob_id(content: bytes, algorithm: str) -> bytes:
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest().encode()


def _git(top: str, *arguments: str) -> subprocess.Popen[bytes]:
    env = {name: v for name, v in os.environ.items() if name not in _GIT_LOCATION_VARIABLES}
    try:
        return subprocess.Popen(
            ["git", "-C", top, "-c", "core.fsmonitor=false", *arguments],
            env=env | {"GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise HookError(f"git did not start: {error}") from None


def _output(process: subprocess.Popen[bytes]) -> bytes:
    try:
        output, errors = process.communicate(timeout=_GIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        raise HookError(f"git took more than {_GIT_SECONDS} s to read the working tree") from None
    if process.returncode:
        cause = errors.decode(errors="replace").strip().partition("\n")[0]
        raise HookError(f"git cannot read the working tree: {cause}")
    return output
