"""The supervisor's state directory, `.otelquorum` by default."""

import fcntl
import hashlib
import os
import secrets
import socket
from pathlib import Path

from otelquorum.common.errors import StartupError


class StateDir:
    """Creates and locks the directory that holds the token, the port and the worktrees."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.token_file = self.path / "token"
        self.port_file = self.path / "port"
        self.workspaces = self.path / "agents"  # each agent's working directory
        self.parked = self.path / "tasks"  # worktrees that no agent is using
        # Tags the processes that this supervisor starts. It is the same after a restart.
        place = os.fsencode(f"{socket.gethostname()}:{self.path}")
        self.tag = hashlib.sha256(place).hexdigest()[:24]
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for part in (self.workspaces, self.parked):
                part.mkdir(exist_ok=True)
            if not (self.path / ".gitignore").exists():  # it may be inside a repository
                (self.path / ".gitignore").write_text(
                    "/.gitignore\n/lock\n/token\n/port\n/agents\n/tasks\n"
                )
        except BlockingIOError:
            raise StartupError(f"another supervisor is using {self.path}") from None
        except OSError as error:
            raise StartupError(f"cannot use the folder {self.path}: {error.strerror}") from None

    def token(self) -> str:
        """Returns the operator's token, which is generated at the first start."""
        with open(self.token_file, "a+", encoding="utf-8-sig", opener=_privately) as file:
            file.seek(0)
            if token := file.read().strip():
                return token
        token = secrets.token_urlsafe(32)
        self.token_file.write_text(f"{token}\n")
        return token


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
