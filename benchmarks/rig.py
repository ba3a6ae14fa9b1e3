"""A daemon on a core of its own, and what it has used. Linux only."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client

_DAEMON_CORE, *_OTHER_CORES = sorted(os.sched_getaffinity(0))
_LONGEST_SETTLING = 900


def pinned_command() -> list[str]:
    os.sched_setaffinity(0, _OTHER_CORES or [_DAEMON_CORE])
    return ["taskset", "-c", str(_DAEMON_CORE), sys.executable, "-m", "otelquorum"]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the checkout, because the temporary folder may be in memory, where a commit is free."""
    with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".benchmark-") as folder:
        yield Path(folder)


@contextmanager
def pinned_daemon(database: str | None = None, settings: str = "") -> Iterator[ChildDaemon]:
    flags = ["--config=settings.yaml", *([f"--database={database}"] if database else [])]
    # Traffic is made before it is sent, so it looks late. The cap keeps settling inside the run.
    environment = {"OTELQUORUM_MAX_HOLD": "1s"}
    with scratch_folder() as folder:
        (folder / "settings.yaml").write_text(settings)
        with ChildDaemon(folder, flags, environment, pinned_command()) as daemon:
            yield daemon


def cpu_seconds(daemon: ChildDaemon) -> float:
    return sum(psutil.Process(daemon.process.pid).cpu_times()[:2])


def peak_megabytes(daemon: ChildDaemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def total(daemon: ChildDaemon, metric: str) -> int:
    text = Client(daemon.url).send("GET", "/metrics").data.decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return round(sum(sample.value for sample in samples if sample.name == metric))


def wait_until_counted(daemon: ChildDaemon, runs: int) -> None:
    give_up_at = time.monotonic() + _LONGEST_SETTLING
    while total(daemon, "otelquorum_verdicts_total") < runs:
        if time.monotonic() > give_up_at:
            raise RuntimeError("the runs did not settle")
        time.sleep(0.5)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
