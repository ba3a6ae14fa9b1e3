"""One pipeline's five processes: starting them, breaking one, and ending them."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO

from lab import programs
from lab.errors import LabError
from lab.faults import Fault
from lab.recordings import Line

HOST = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 10
KEPT_LINES = 200_000
_UPSTREAM_FIRST = ("device-gateway", "normalizer", "store", "mongodb", "mosquitto")

_given_ports: set[int] = set()


def _free_port() -> int:
    # A port stays free until its process binds it, so a neighbour could be offered it too.
    while True:
        with socket.create_server((HOST, 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


class Pipeline:
    """A gateway, a normalizer, Mosquitto, a store and MongoDB, as real processes."""

    def __init__(self, traces_url: str, token: str = "") -> None:
        self._mosquitto, self._mongod = programs.mosquitto(), programs.mongod()
        self._temporary = tempfile.TemporaryDirectory(prefix="otelquorum-lab-")
        self._folder = Path(self._temporary.name)
        self._ports = {name: _free_port() for name in ("mosquitto", "mongodb", "normalizer")}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._readers: dict[str, threading.Thread] = {}
        self.lines: deque[Line] = deque(maxlen=KEPT_LINES)
        self._environment = {
            **os.environ,
            **{f"LAB_{name.upper()}_PORT": str(port) for name, port in self._ports.items()},
            "LAB_TRACES_URL": traces_url,
            "LAB_TOKEN": token,
            "PYTHONPATH": str(programs.ROOT),
        }

    def start_servers(self) -> None:
        """Starts everything but the devices, so no span is made yet."""
        self._start_mosquitto()
        self._start_mongodb()
        self._start_service("store")
        self._start_service("normalizer")

    def start_devices(self) -> None:
        self._start_service("device-gateway")

    def inject(self, fault: Fault) -> None:
        if fault.stops:
            self._stop(fault.process)
        else:
            self._running[fault.process].send_signal(signal.SIGUSR1)

    def heal(self, fault: Fault) -> None:
        """Undo a fault. Returns once the process is serving again."""
        if not fault.stops:
            self._running[fault.process].send_signal(signal.SIGUSR2)
        elif fault.process == "mongodb":
            self._start_mongodb()
        else:
            self._start_service(fault.process)

    def check(self) -> None:
        """Raise if a process died by itself: that would make the recording's label wrong."""
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._error(name, f"exited with status {process.returncode}")

    def close(self) -> None:
        try:
            # Upstream first, so that the ending itself causes no errors.
            for name in [name for name in _UPSTREAM_FIRST if name in self._running]:
                self._stop(name)
        finally:
            for process in self._running.values():  # left by a second Ctrl-C
                process.kill()
                process.wait()
            self._temporary.cleanup()

    def _start_mosquitto(self) -> None:
        config = self._folder / "mosquitto.conf"
        config.write_text(
            f"listener {self._ports['mosquitto']} {HOST}\n"
            "allow_anonymous true\n"
            "set_tcp_nodelay true\n"
        )
        self._spawn("mosquitto", [self._mosquitto, "-c", str(config)])
        self._wait_for("mosquitto", lambda: self._listens("mosquitto"))

    def _start_mongodb(self) -> None:
        data = self._folder / "data"
        data.mkdir(exist_ok=True)
        options = [
            f"--dbpath={data}",
            f"--bind_ip={HOST}",
            f"--port={self._ports['mongodb']}",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.25",
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]
        self._spawn("mongodb", [self._mongod, *options])
        self._wait_for("mongodb", lambda: self._listens("mongodb"))

    def _start_service(self, name: str) -> None:
        ready = self._folder / f"{name}.ready"
        ready.unlink(missing_ok=True)
        module = f"lab.services.{name.replace('-', '_')}"
        self._spawn(name, [sys.executable, "-m", module], LAB_READY_FILE=str(ready))
        self._wait_for(name, ready.exists)

    def _spawn(self, name: str, command: list[str], **environment: str) -> None:
        self._running[name] = process = subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches the lab alone, which ends these in order
        )
        reader = threading.Thread(target=self._keep, args=(name, process.stdout), daemon=True)
        self._readers[name] = reader
        reader.start()

    def _keep(self, name: str, output: IO[bytes]) -> None:
        """Collect a process's output, timestamping each line as a log shipper would."""
        with output:
            for line in output:
                text = line.decode(errors="replace").rstrip().replace(str(self._folder), ".")
                self.lines.append(Line(time.time_ns(), name, text))

    def _listens(self, name: str) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._ports[name])) == 0

    def _wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        give_up_at = time.monotonic() + START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > give_up_at:
                raise self._error(name, f"was not ready in {START_SECONDS} s")
            time.sleep(0.1)

    def _stop(self, name: str) -> None:
        process = self._running[name]
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        del self._running[name]

    def _error(self, name: str, what: str) -> LabError:
        self._readers[name].join(1)
        log = "\n".join(line.text for line in self.lines.copy() if line.service == name)
        return LabError(f"{name} {what}. Its log ends:\n{log[-2000:]}")
