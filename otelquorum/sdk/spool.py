"""Keeps facts that the daemon has not confirmed on disk, for a process that outlives their sender.

    TEMP/otelquorum-spool-USER/DESTINATION/RUN/FILE

A file is never changed, and is removed once the daemon has confirmed it. Two processes may both
send it, since a repeated fact changes nothing.
"""

import hashlib
import logging
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext

from otelquorum.quorum.facts import Stated
from otelquorum.sdk.fact_spans import FactLetter, own_resource

log = logging.getLogger("otelquorum")

MAX_BYTES = 128 * 2**20
MAX_AGE = 24 * 3600.0
_BLOCK = 4096  # what the smallest file or folder takes
_RECENT = 10.0  # seconds for which a count of the bytes, or a refusal, stands
_ORIGIN = ("service.", "deployment.")  # the rest of a resource may hold a command line


class _File(msgspec.Struct):
    run_id: str
    resource: dict[str, str]
    facts: list[tuple[Stated, str, str]]  # each with its trace id, and its parent span's if any


class Spool:
    def __init__(self, destination: str) -> None:
        """Facts never pass between destinations, which differ by URL or token."""
        self._destination = _hashed(destination)
        self._known: dict[Path, list[FactLetter]] = {}  # what this process is sending
        self._bytes = 0
        self._counted_at: float | None = None
        self._refused_at: float | None = None

    @cached_property
    def _root(self) -> Path:
        return Path(tempfile.gettempdir(), f"otelquorum-spool-{_user()}")

    @cached_property
    def _folder(self) -> str:
        return str(self._root / self._destination)

    @property
    def is_refusing(self) -> bool:
        return _is_recent(self._refused_at)

    def write(self, run_id: str, letters: Sequence[FactLetter]) -> Path | None:
        try:
            self._root.mkdir(mode=0o700, exist_ok=True)
            self._require_private()
            self._count()
            if self._bytes >= MAX_BYTES:
                raise OSError(f"{self._root} is full")
            content = _encode(run_id, letters)
            name = f"{time.time_ns()}-{secrets.token_hex(4)}"
            path = Path(self._folder, _hashed(run_id), name)
            _publish(content, self._root / name, path)
        except (OSError, UnicodeError) as error:
            if self._refused_at is None:
                log.warning("otelquorum cannot keep facts on disk: %s", error)
            self._refused_at = time.monotonic()
            return None
        self._bytes += len(content) + 2 * _BLOCK
        self._known[path] = list(letters)
        return path

    def read(self, run_id: str) -> tuple[dict[Path, list[FactLetter]], list[FactLetter]]:
        """The run's files that are new to this process, and the facts in all of its files."""
        try:
            if not os.access(self._folder, os.F_OK):  # the usual case, and the cheapest test
                return {}, []
            self._require_private()
            paths = sorted(Path(self._folder, _hashed(run_id)).iterdir())
        except OSError:
            return {}, []
        new = self._load(paths)
        return new, [letter for path in paths for letter in self._known.get(path, ())]

    def read_any(self, files: int) -> dict[Path, list[FactLetter]]:
        """About so many new files, in whole runs: a claim must not go without its receipts."""
        new: dict[Path, list[FactLetter]] = {}
        with suppress(OSError):
            self._require_private()
            if self._counted_at is None:
                self._count()
            for run in Path(self._folder).iterdir():
                with suppress(FileNotFoundError):
                    new |= self._load(sorted(run.iterdir()))
                if len(new) >= files:
                    break
        return new

    def remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(OSError):
                path.unlink(missing_ok=True)
                self._known.pop(path, None)
                path.parent.rmdir()
                path.parent.parent.rmdir()

    def _load(self, paths: Iterable[Path]) -> dict[Path, list[FactLetter]]:
        new = {}
        for path in paths:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                if path not in self._known and time.time() - path.stat().st_mtime < MAX_AGE:
                    new[path] = self._known[path] = _decode(path.read_bytes())
        return new

    def _require_private(self) -> None:
        """Whoever can write there can vouch for any run."""
        found = self._root.lstat()
        is_shared = hasattr(os, "geteuid") and (found.st_uid != _user() or found.st_mode & 0o077)
        if is_shared or not stat.S_ISDIR(found.st_mode):
            raise PermissionError(f"{self._root} is not a folder of this user's alone")

    def _count(self) -> None:
        """Measures what all processes keep, and removes what is too old."""
        if _is_recent(self._counted_at):
            return
        self._bytes, self._counted_at = 0, time.monotonic()
        for folder, _, names in os.walk(self._root, topdown=False):
            for path in (Path(folder, name) for name in names):
                with suppress(OSError):
                    if time.time() - (found := path.stat()).st_mtime > MAX_AGE:
                        path.unlink()
                    else:
                        self._bytes += found.st_size + 2 * _BLOCK
            if folder != str(self._root):
                with suppress(OSError):
                    Path(folder).rmdir()  # if it is empty


def _publish(content: bytes, draft: Path, path: Path) -> None:
    try:
        draft.touch(0o600)
        draft.write_bytes(content)
        for _ in range(10):  # another process may remove the folder while it is empty
            with suppress(FileNotFoundError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(path)
                return
        raise FileNotFoundError(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _encode(run_id: str, letters: Iterable[FactLetter]) -> bytes:
    resource = {k: str(v) for k, v in own_resource().attributes.items() if k.startswith(_ORIGIN)}
    facts = [
        (each.fact, f"{each.trace_id:x}", f"{each.parent.span_id:x}" if each.parent else "")
        for each in letters
    ]
    return msgspec.json.encode(_File(run_id, resource, facts))


def _decode(content: bytes) -> list[FactLetter]:
    file = msgspec.json.decode(content, type=_File)
    resource, letters = Resource(file.resource), []
    for fact, trace_id, span_id in file.facts:
        trace = int(trace_id, 16)
        parent = SpanContext(trace, int(span_id, 16), is_remote=True) if span_id else None
        letters.append(FactLetter(file.run_id, fact, trace, parent, resource))
    return letters


def _is_recent(moment: float | None) -> bool:
    return moment is not None and time.monotonic() - moment < _RECENT


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0  # elsewhere, TEMP is the user's own
