"""Keeps unconfirmed facts on disk, so that another process can send them if this one ends.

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
from otelquorum.sdk.fact_spans import PendingFact, own_resource

log = logging.getLogger("otelquorum")

MAX_BYTES = 128 * 2**20
MAX_AGE = 24 * 3600.0
_DISK_BLOCK = 4096  # the disk space of the smallest file or folder
_CACHE_SECONDS = 10.0  # how long the measured size, or a failure to write, is remembered
_ORIGIN_PREFIXES = ("service.", "deployment.")  # the rest of a resource may hold a command line


class _File(msgspec.Struct):
    run_id: str
    resource: dict[str, str]
    facts: list[tuple[Stated, str, str]]  # each with its trace id, and its parent span's if any


class Spool:
    """One destination's folder of undelivered facts, shared by this user's processes."""

    def __init__(self, destination: str) -> None:
        """Facts never pass between destinations, which differ by URL or token."""
        self._destination = _hashed(destination)
        self._known: dict[Path, list[PendingFact]] = {}  # what this process is sending
        self._bytes = 0
        self._measured_at: float | None = None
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

    def write(self, run_id: str, batch: Sequence[PendingFact]) -> Path | None:
        try:
            self._root.mkdir(mode=0o700, exist_ok=True)
            self._require_private()
            self._measure()
            if self._bytes >= MAX_BYTES:
                raise OSError(f"{self._root} is full")
            content = _encode(run_id, batch)
            name = f"{time.time_ns()}-{secrets.token_hex(4)}"
            path = Path(self._folder, _hashed(run_id), name)
            _write_atomically(content, self._root / name, path)
        except (OSError, UnicodeError) as error:
            if self._refused_at is None:
                log.warning("otelquorum cannot keep facts on disk: %s", error)
            self._refused_at = time.monotonic()
            return None
        self._bytes += len(content) + 2 * _DISK_BLOCK
        self._known[path] = list(batch)
        return path

    def read(self, run_id: str) -> tuple[dict[Path, list[PendingFact]], list[PendingFact]]:
        """Returns the run's files that are new to this process, and the facts in all its files."""
        try:
            if not os.access(self._folder, os.F_OK):  # the usual case, and the cheapest test
                return {}, []
            self._require_private()
            paths = sorted(Path(self._folder, _hashed(run_id)).iterdir())
        except OSError:
            return {}, []
        new = self._load(paths)
        return new, [pending for path in paths for pending in self._known.get(path, ())]

    def read_any(self, files: int) -> dict[Path, list[PendingFact]]:
        """Returns about `files` new files, in whole runs: a claim must not be sent without its
        receipts."""
        new: dict[Path, list[PendingFact]] = {}
        with suppress(OSError):
            self._require_private()
            if self._measured_at is None:
                self._measure()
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

    def _load(self, paths: Iterable[Path]) -> dict[Path, list[PendingFact]]:
        new = {}
        for path in paths:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                if path not in self._known and time.time() - path.stat().st_mtime < MAX_AGE:
                    new[path] = self._known[path] = _decode(path.read_bytes())
        return new

    def _require_private(self) -> None:
        """Raises unless only this user can write there: any writer could forge a run's facts."""
        found = self._root.lstat()
        is_shared = hasattr(os, "geteuid") and (found.st_uid != _user() or found.st_mode & 0o077)
        if is_shared or not stat.S_ISDIR(found.st_mode):
            raise PermissionError(f"{self._root} is not a folder of this user's alone")

    def _measure(self) -> None:
        """Measures the size of the whole spool, and removes expired files."""
        if _is_recent(self._measured_at):
            return
        self._bytes, self._measured_at = 0, time.monotonic()
        for folder, _, names in os.walk(self._root, topdown=False):
            for path in (Path(folder, name) for name in names):
                with suppress(OSError):
                    if time.time() - (found := path.stat()).st_mtime > MAX_AGE:
                        path.unlink()
                    else:
                        self._bytes += found.st_size + 2 * _DISK_BLOCK
            if folder != str(self._root):
                with suppress(OSError):
                    Path(folder).rmdir()  # if it is empty


def _write_atomically(content: bytes, draft: Path, path: Path) -> None:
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


def _encode(run_id: str, batch: Iterable[PendingFact]) -> bytes:
    resource = {
        k: str(v) for k, v in own_resource().attributes.items() if k.startswith(_ORIGIN_PREFIXES)
    }
    facts = [
        (each.fact, f"{each.trace_id:x}", f"{each.parent.span_id:x}" if each.parent else "")
        for each in batch
    ]
    return msgspec.json.encode(_File(run_id, resource, facts))


def _decode(content: bytes) -> list[PendingFact]:
    file = msgspec.json.decode(content, type=_File)
    resource, batch = Resource(file.resource), []
    for fact, trace_id, span_id in file.facts:
        trace = int(trace_id, 16)
        parent = SpanContext(trace, int(span_id, 16), is_remote=True) if span_id else None
        batch.append(PendingFact(file.run_id, fact, trace, parent, resource))
    return batch


def _is_recent(moment: float | None) -> bool:
    return moment is not None and time.monotonic() - moment < _CACHE_SECONDS


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0  # elsewhere, TEMP is the user's own
