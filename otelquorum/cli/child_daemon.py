"""Starts a daemon in a child process on free ports, for the demo, tests and benchmarks."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from otelquorum.common.errors import StartupError

_READY = re.compile(r"ready: OTLP/gRPC on (\S+), HTTP on (\S+:\d+)[\n\"]")
_START_TIMEOUT = 60
_STOP_TIMEOUT = 30


class ChildDaemon:
    """A daemon that runs in `folder`, and ignores its parent's OTELQUORUM_* variables."""

    verb = "serve"

    def __init__(
        self,
        folder: Path,
        flags: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        command: Sequence[str] = (sys.executable, "-m", "otelquorum"),
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTELQUORUM_")}
        self._log = folder / f"daemon-{time.monotonic_ns()}.log"
        self._log.touch()
        arguments = [*command, self.verb, "--grpc=127.0.0.1:0", "--http=127.0.0.1:0", *flags]
        self.process = self._spawn(arguments, folder, inherited | dict(environment or {}))
        try:
            self.grpc, self.url = self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _spawn(
        self, arguments: list[str], folder: Path, environment: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            return subprocess.Popen(
                arguments,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _wait_until_ready(self) -> tuple[str, str]:
        give_up_at = time.monotonic() + _START_TIMEOUT
        while not (ready := _READY.search(self.log)):
            if self.process.poll() is not None or time.monotonic() > give_up_at:
                raise StartupError(f"the daemon did not start: {self.log.strip()}")
            time.sleep(0.02)
        return ready[1], ready[2]
