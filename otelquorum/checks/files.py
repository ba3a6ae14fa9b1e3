"""The check that the work left a file."""

import hashlib
import mmap
import os
import stat
from datetime import datetime
from pathlib import Path

from otelquorum.checks.outcome import Outcome


def file(
    path: str | os.PathLike[str],
    *,
    contains: str | None = None,
    sha256: str | None = None,
    newer_than: datetime | None = None,
) -> Outcome:
    """Passes if the path is a non-empty file, and each given condition holds."""

    def failed(why: str) -> Outcome:
        return Outcome("file", False, f"{path} {why}")

    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return failed("is empty, or is not a file")
        if newer_than and status.st_mtime < newer_than.timestamp():
            return failed(f"was last changed before {newer_than.isoformat()}")
        with Path(path).open("rb") as content:
            found = hashlib.file_digest(content, "sha256").hexdigest()
            if contains is not None:
                with mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                    if mapped.find(contains.encode(errors="surrogateescape"), 0) < 0:
                        return failed(f"does not contain {contains!r}")
    except (OSError, ValueError) as error:
        return failed(f"cannot be read: {getattr(error, 'strerror', None) or error}")
    if sha256 is not None and found != sha256.strip().lower().removeprefix("sha256:"):
        return failed(f"has the SHA-256 {found}")
    return Outcome("file", True, f"{path} has {status.st_size:,} bytes", f"sha256:{found}")
