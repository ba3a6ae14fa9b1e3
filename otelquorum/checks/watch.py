"""Detects with Linux's inotify whether certain files are opened. It cannot tell by which
process."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_IN_OPEN = 0x20
_IN_ONESHOT = 0x80000000
_EVENT = struct.Struct("iIII")


class OpenWatcher:
    """Watches files from its creation until `close`."""

    def __init__(self, files: Iterable[Path]) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
            raise OSError(f"inotify: {os.strerror(ctypes.get_errno())}")
        self._events = os.fdopen(descriptor, "rb", buffering=0)
        self._files: dict[int, Path] = {}
        for file in files:
            mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
            if (watch := libc.inotify_add_watch(descriptor, bytes(file), mask)) >= 0:
                self._files[watch] = file
            elif (code := ctypes.get_errno()) in (errno.ENOSPC, errno.ENOMEM):
                self._events.close()
                raise OSError(f"inotify: {os.strerror(code)}")

    def close(self) -> Path | None:
        """Stops watching, and returns the first file that was opened, if any."""
        with self._events:
            events = self._events.readall() or b""
        # An event of a watched file has no name after it.
        opened = (watch for watch, mask, _, _ in _EVENT.iter_unpack(events) if mask & _IN_OPEN)
        return self._files.get(next(opened, -1))
