"""Fingerprints a Git working tree, without writing to the repository or its index.

A fingerprint covers the files that differ from a base commit, by their content. So staging or
committing does not change it, and neither does an edit that was undone. Ignored files do not count.
"""

# pathlib is slow to load, and slow for each of many files.
# ruff: noqa: PTH110, PTH112, PTH113, PTH115, PTH118, PTH120, PTH123

import hashlib
import os
import re
import stat
import subprocess
from contextlib import suppress
from functools import cache

from otelquorum.hook.errors import HookError

_Change = tuple[bytes, bytes | None, bytes | None]  # a path, its state in the base, its state now

# Past these limits a file is known by its size and times, which can only show more changes.
MAX_HASHED_FILES = 2000
MAX_HASHED_BYTES = 256 * 1024

_FILE_CLOCK_LAG = 20_000_000  # nanoseconds; file times come from a coarser clock
_GIT_SECONDS = 20
# As in `safe_git`, which is slow to load.
_WITHHELD_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("OTELQUORUM_", "PGPASSWORD"),
)
# Running a program or answering a permission prompt writes these, and neither is the agent's work.
_NOT_WORK = ("__pycache__/", ".DS_Store", "**/.claude/settings.local.json")
_DELETED = b"000000"
_SUBMODULE = b"160000"
# A repository's own settings must not hide an edit that keeps a file's size and modification time.
_SETTINGS = ("core.fsmonitor=false", "core.trustctime=true", "core.checkStat=default")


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
    return _git_folder_link(top).split(b"/")[-2:-1] == [b"worktrees"]


def is_worktree_of(top: str, main: str) -> bool:
    return _git_folder_link(top).startswith(os.fsencode(f"gitdir: {main}/.git/worktrees/"))


def _git_folder_link(top: str) -> bytes:
    if not os.path.isfile(link := os.path.join(top, ".git")):
        return b""
    with open(link, "rb") as file:
        return file.read()


def head(top: str) -> str:
    """Returns the current commit, or the empty tree if there is no commit yet."""
    commit = _output(_git(top, "rev-parse", "--revs-only", "HEAD"))
    commit = commit or _output(_git(top, "hash-object", "-t", "tree", "--stdin"))
    return commit.decode().strip()


def fingerprint(top: str, base: str, prompt_at: int = 0) -> str:
    """Returns a digest of the changes to the base commit's files, and one of the new files.
    `prompt_at` is the time of an earlier fingerprint with which it will be compared."""
    return _digests(top, base, _changes(top, base, prompt_at))


def differ_only_in_new_files(one: str, other: str) -> bool:
    return one.partition("-")[0] == other.partition("-")[0]


def has_changed_since(top: str, base: str, nanoseconds: int) -> bool:
    """For a tree with no earlier fingerprint: whether `base` or any change to it is that recent."""
    commit = _output(_git(top, "rev-list", "--timestamp", "-1", base))
    if commit and int(commit.split()[0]) >= nanoseconds // 10**9:
        return True
    for name, _, now in _changes(top, base):
        path = os.path.join(os.fsencode(top), name)
        while not os.path.lexists(path):  # deleting a file changes its folder
            path = os.path.dirname(path)
        is_repository = now and os.path.isdir(path)
        if is_repository or os.lstat(path).st_ctime_ns >= nanoseconds - _FILE_CLOCK_LAG:
            return True
    return False


def _digests(top: str, base: str, changes: list[_Change]) -> str:
    parts = ([c for c in changes if c[1]], [c for c in changes if not c[1]])
    return "-".join(hashlib.sha256(repr((top, base, p)).encode()).hexdigest() for p in parts)


def _changes(top: str, base: str, prompt_at: int = 0) -> list[_Change]:
    # The two scans run side by side: each reads the whole tree.
    options = ("-z", "--no-renames", "--ignore-submodules=none")
    listed = ("-z", "-v", "--stage", "--others", "--exclude-standard")
    with (
        _git(top, "diff-index", *options, base, "--") as tracked,
        _git(top, "ls-files", *listed, *(f"--exclude={name}" for name in _NOT_WORK)) as files,
    ):
        fields = _output(tracked).split(b"\0")
        listing = b"\0" + _output(files)
    unread: dict[bytes, bytes | None] = dict.fromkeys(re.findall(rb"\0\? ([^\0]+)", listing))

    before: dict[bytes, bytes | None] = {}
    now: dict[bytes, bytes | None] = {}
    for header, path in zip(fields[:-1:2], fields[1::2], strict=True):
        old_mode, mode, old_id, blob_id, _ = header[1:].split()
        before[path] = None if old_mode == _DELETED else old_mode + old_id
        if mode == _DELETED:
            now[path] = None
        elif blob_id.strip(b"0") and mode != _SUBMODULE:
            now[path] = mode + blob_id
        else:  # Git knows only that it may have changed, or it is a submodule
            unread[path] = mode
    for mode, blob_id, path in _unwatched_files(top, listing) + _racy_files(
        top, listing, prompt_at
    ):
        before.setdefault(path, mode + blob_id)
        unread.setdefault(path, mode)
    now |= _read(top, unread, "sha1" if len(base) == 40 else "sha256")
    changes = ((path, before.get(path), state) for path, state in sorted(now.items()))
    return [change for change in changes if change[1] != change[2]]


def _unwatched_files(top: str, listing: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Returns the files that Git was told not to look at, by `assume-unchanged` or `skip-worktree`.
    It omits those that a sparse checkout leaves out."""
    folder_exists = cache(lambda name: os.path.isdir(os.path.join(os.fsencode(top), name)))
    return [
        (mode, blob_id, path)
        for tag, mode, blob_id, path in re.findall(rb"\0([hsS]) (\d+) (\w+) 0\t([^\0]+)", listing)
        if tag == b"h"
        or (
            folder_exists(path.rpartition(b"/")[0])
            and os.path.lexists(os.path.join(os.fsencode(top), path))
        )
    ]


def _racy_files(top: str, listing: bytes, prompt_at: int) -> list[tuple[bytes, bytes, bytes]]:
    """Returns the files that were changed in the second of the prompt. Git compares whole seconds,
    so it misses such an edit if that keeps the size and the modification time."""
    if not prompt_at or listing.count(b"\0") > MAX_HASHED_FILES:
        return []
    racy, start, end = [], prompt_at - _FILE_CLOCK_LAG, (prompt_at // 10**9 + 1) * 10**9
    for mode, blob_id, path in re.findall(rb"\0H (100\d+) (\w+) 0\t([^\0]+)", listing):
        with suppress(OSError):
            found = os.lstat(os.path.join(os.fsencode(top), path))
            if start <= found.st_ctime_ns < end and found.st_size <= MAX_HASHED_BYTES:
                racy.append((mode, blob_id, path))
    return racy


def _read(top: str, modes: dict[bytes, bytes | None], algorithm: str) -> dict[bytes, bytes | None]:
    """Identifies each of these files, whose modes are given where Git knows them."""
    hashed_by = algorithm if len(modes) <= MAX_HASHED_FILES else None
    states, with_crlf = {}, {}
    for path, mode in modes.items():
        states[path], has_crlf = _identify(os.path.join(os.fsencode(top), path), mode, hashed_by)
        if has_crlf:
            with_crlf[path] = (states[path] or b"")[: len(_DELETED)]
    if with_crlf:  # only Git knows whether it would convert their line endings
        with suppress(HookError):
            ids = _output(_git(top, "hash-object", "--", *map(os.fsdecode, with_crlf))).split()
            states |= {path: with_crlf[path] + i for path, i in zip(with_crlf, ids, strict=True)}
    return states


def _identify(path: bytes, mode: bytes | None, algorithm: str | None) -> tuple[bytes | None, bool]:
    """Returns a file's mode and blob id as Git would, or else something that changes with it, and
    whether the blob has CRLF line endings."""
    try:
        found = os.lstat(path)
        if stat.S_ISDIR(found.st_mode):
            return _identify_repository(os.fsdecode(path)), False
        if algorithm and stat.S_ISLNK(found.st_mode):
            return b"120000" + _blob_id(os.readlink(path), algorithm), False
        if algorithm and stat.S_ISREG(found.st_mode) and found.st_size <= MAX_HASHED_BYTES:
            mode = mode or (b"100755" if found.st_mode & stat.S_IXUSR else b"100644")
            with open(path, "rb") as file:
                content = file.read()
            return mode + _blob_id(content, algorithm), b"\r\n" in content and b"\0" not in content
    except (FileNotFoundError, NotADirectoryError):
        return None, False
    except PermissionError:
        return b"unreadable", False
    return b"%d %d %d" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns), False


def _identify_repository(folder: str) -> bytes | None:
    if not os.path.exists(os.path.join(folder, ".git")) or is_linked_worktree(folder):
        return None
    try:
        changes = _changes(folder, commit := head(folder))
    except HookError:  # it is damaged
        return b"unreadable"
    return _digests(folder, commit, changes).encode() if changes else _SUBMODULE + commit.encode()


def _blob_id(content: bytes, algorithm: str) -> bytes:
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest().encode()


def _git(top: str, *arguments: str) -> subprocess.Popen[bytes]:
    env = {name: v for name, v in os.environ.items() if not name.startswith(_WITHHELD_VARIABLES)}
    try:
        return subprocess.Popen(
            ["git", "-C", top, *(word for each in _SETTINGS for word in ("-c", each)), *arguments],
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
