"""Runs a command with the repository's working trees masked: they show a fresh checkout's files.

    mask.py LAYOUT_FILE COMMAND...

The mounts are in a namespace of the command's own, so no other process sees them. Each tree becomes
links into the checkout, around the paths that the layout keeps. Each installed copy of a package
shows that package's source in the checkout. It needs Linux.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000

# Folders of build output. One in a working tree was made from that tree's code.
BUILD_FOLDERS = {"__pycache__", "_build", "build", "dist", "out", "target"}


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: Path, kind: bytes | None, flags: int) -> None:
    _call("mount", os.fsencode(source), bytes(target), kind, ctypes.c_ulong(flags), None)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", Path("/"), None, _MS_REC | _MS_SLAVE)


def _mask(tree: Path, kept: list[str], checkout: Path) -> None:
    hidden = Path(f"/proc/self/fd/{os.open(tree, os.O_PATH)}")
    _mount("tmpfs", tree, b"tmpfs", 0)
    folders = {Path()}
    for name in (Path(each) for each in kept if os.path.lexists(hidden / each)):
        source, target = hidden / name, tree / name
        folders.update(name.parents)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(source.readlink())
        else:
            target.mkdir() if source.is_dir() else target.touch()
            _mount(str(source), target, None, _MS_BIND | _MS_REC)
    for folder in folders:
        committed = {entry.name for entry in (checkout / folder).glob("*")}
        rebuilt = {each for each in BUILD_FOLDERS if (hidden / folder / each).exists()}
        for name in (folder / each for each in committed | rebuilt):
            if not os.path.lexists(tree / name):
                (tree / name).symlink_to(checkout / name)


def main(layout_file: str, *command: str) -> None:
    layout = json.loads(Path(layout_file).read_text())
    _unshare()
    for tree, kept in sorted(layout["trees"].items()):  # one inside another comes after it
        _mask(Path(tree), kept, Path(layout["checkout"]))
    for copy, source in layout["copies"].items():
        if source:
            _mount(source, Path(copy), None, _MS_BIND)
        elif Path(copy).is_dir():  # the commit has nothing in its place
            _mount("tmpfs", Path(copy), b"tmpfs", 0)
        else:
            _mount(os.devnull, Path(copy), None, _MS_BIND)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
