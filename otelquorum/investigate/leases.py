"""Tells a running investigation from one whose daemon has died.

Several replicas may share the database, so a daemon that starts cannot fail every running one.
"""

import os
import socket
import time

from pydantic import BaseModel

from otelquorum.common.times import SECOND

SECONDS_BETWEEN_RENEWALS = 5
_EXPIRY = 30 * SECOND


class Lease(BaseModel):
    """The process that is running an investigation, and when it last said so. It is stored in the
    summary's JSON; a summary from 0.1.0 has none, and so has expired."""

    host: str = ""
    pid: int = 0
    renewed_at: int = 0

    @classmethod
    def renewed(cls) -> "Lease":
        return cls(host=socket.gethostname(), pid=os.getpid(), renewed_at=time.time_ns())

    def is_abandoned(self, started_at: int) -> bool:
        """`started_at` is when this daemon started."""
        if time.time_ns() > self.renewed_at + _EXPIRY:
            return True
        if self.host != socket.gethostname() or self.renewed_at >= started_at:
            return False
        # A restarted container has its old process id.
        return self.pid == os.getpid() or not _is_alive(self.pid)


def _is_alive(pid: int) -> bool:
    if os.name != "posix":  # there, signal 0 is Ctrl-C
        return True
    try:
        os.kill(pid, 0)  # signal 0 only tests for the process
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
