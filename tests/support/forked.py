"""Starts the real command from a fork server that has already imported it.

The tests start some hundred daemons, and imports are most of a start. The install tests, the demo
and the fault campaign still start a new interpreter.
"""

import multiprocessing
import os
import signal
import subprocess

from tests.support.helpers import COMMAND

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["tests.support.preloaded"])


def can_fork(arguments, environment):
    """Whether it is the usual command, with no variable that acts when an interpreter starts."""
    changed = {name for name, value in environment.items() if os.environ.get(name) != value}
    return tuple(arguments[: len(COMMAND)]) == COMMAND and not any(
        name.startswith(("PYTHON", "LD_", "TZ", "LC_", "LANG")) for name in changed
    )


class ForkedCommand:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, folder, environment, log):
        environment = {name: str(value) for name, value in environment.items()}
        given = list(map(str, arguments)), folder, environment, log.absolute()
        self._process = _forkserver.Process(target=_run, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("otelquorum", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, folder, environment, log):
    from otelquorum.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main(arguments, prog_name="otelquorum")
