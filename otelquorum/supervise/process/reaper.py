"""The guard process: runs one command for the supervisor, and kills everything that it starts.

    reaper.py HEARTBEAT_FD SECONDS BYTES FOLDER COMMAND...

The guard is a Linux subreaper, so a descendant that detaches stays its descendant, and it signals
no other process. It kills them all when the command exits, when together they use more than BYTES,
or when the heartbeat socket closes or is silent for SECONDS. It then writes the cause to that
socket.
"""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 1.0
_GRACE_SECONDS = 2.0
_STOPPED = "was stopped"
ABANDONED = "was ended, because the supervisor was silent"


class _Tree:
    def __init__(self, command: int) -> None:
        self._command = command
        self._members: list[psutil.Process] = []
        self._seen: set[int] = set()
        self.status: int | None = None

    def reap(self) -> bool:
        """Collects exited children. Returns whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def uses_more_than(self, limit: int) -> bool:
        present = set(psutil.pids())
        # Listing the machine's processes is cheap; reading them all is not.
        ours = {os.getpid(), *(member.pid for member in self._members)}
        if any(_parent(newcomer) in ours for newcomer in present - self._seen):
            self._members = psutil.Process().children(recursive=True)
        self._seen = present
        # RSS is cheap to read, but counts a shared page once for each process that maps it.
        return (
            self._sum(lambda p: p.memory_info().rss) > limit
            and self._sum(_proportional_memory) > limit
        )

    def end(self) -> None:
        send(signal.SIGTERM, psutil.Process().children(recursive=True))
        kill_at = time.monotonic() + _GRACE_SECONDS
        while self.reap():
            if time.monotonic() > kill_at:
                send(signal.SIGKILL, psutil.Process().children(recursive=True))
            time.sleep(0.01)

    def _sum(self, measure: Callable[[psutil.Process], int]) -> int:
        total = 0
        for member in self._members:
            with suppress(psutil.Error):
                total += measure(member) if member.is_running() else 0
        return total


def _parent(pid: int) -> int | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).ppid()
    return None


def _proportional_memory(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.AccessDenied:
        return process.memory_info().rss


def send(number: int, processes: Iterable[psutil.Process]) -> None:
    """Signals processes. psutil skips one whose id has been reused."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _watch(
    tree: _Tree, heartbeat: socket.socket, signal_reader: int, seconds: float, limit: int
) -> str:
    last_message_at = time.monotonic()
    while True:
        ready, _, _ = select.select([heartbeat.fileno(), signal_reader], [], [], _POLL_SECONDS)
        signals = set(os.read(signal_reader, 4096)) if signal_reader in ready else set()
        tree.reap()
        if tree.status is not None:
            status = tree.status
            return f"exited {status}" if status >= 0 else f"was killed by signal {-status}"
        if signals - {signal.SIGCHLD}:
            return _STOPPED
        if heartbeat.fileno() in ready:
            if not heartbeat.recv(4096):
                return _STOPPED
            last_message_at = time.monotonic()
        elif time.monotonic() - last_message_at > seconds:
            return f"{ABANDONED} for {seconds:g} s"
        if tree.uses_more_than(limit):
            send(signal.SIGKILL, psutil.Process().children(recursive=True))
            return f"was ended for using more than {limit / 1e6:.0f} MB (max_memory)"


def _guard(
    heartbeat: socket.socket, seconds: float, limit: int, folder: str, command: list[str]
) -> str:
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        return "did not start: this system has no subreapers"
    signal_reader, signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(signal_writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(command, cwd=folder, start_new_session=True)
    except OSError as error:
        return f"did not start: {error.filename or command[0]}: {error.strerror}"
    tree = _Tree(child.pid)
    try:
        return _watch(tree, heartbeat, signal_reader, seconds, limit)
    except ConnectionError:
        return _STOPPED
    finally:
        tree.end()


def main(heartbeat: str, seconds: str, limit: str, folder: str, *command: str) -> None:
    with socket.socket(fileno=int(heartbeat)) as line:
        cause = _guard(line, float(seconds), int(limit), folder, list(command))
        with suppress(ConnectionError):
            line.sendall(cause.encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
