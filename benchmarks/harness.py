"""Runs a daemon pinned to one core, and reads its CPU time and memory. Linux only."""

import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client

CORES = sorted(os.sched_getaffinity(0))  # the first is for what is measured
_LONGEST_WAIT = 600


def pinned(*command: str) -> list[str]:
    os.sched_setaffinity(0, CORES[1:] or CORES)
    return ["taskset", "-c", str(CORES[0]), *command]


def pinned_command() -> list[str]:
    return pinned(sys.executable, "-m", "otelquorum")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes a folder in the checkout: /tmp may be in memory, where a commit costs nothing."""
    with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".benchmark-") as folder:
        yield Path(folder)


@contextmanager
def pinned_daemon(database: str | None = None, settings: str = "") -> Iterator[ChildDaemon]:
    flags = ["--config=settings.yaml", *([f"--database={database}"] if database else [])]
    # Traffic is made before it is sent, so it looks late. The cap keeps settling inside the run.
    environment = {"OTELQUORUM_MAX_HOLD": "3s"}
    with scratch_folder() as folder:
        (folder / "settings.yaml").write_text(settings)
        with ChildDaemon(folder, flags, environment, pinned_command()) as daemon:
            yield daemon


def cpu_seconds(pid: int) -> float:
    """Returns a process's CPU time, including that of its live and ended children."""
    process, seconds = psutil.Process(pid), 0.0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def peak_megabytes(daemon: ChildDaemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def totals(daemon: ChildDaemon, metric: str, by: str = "") -> Counter[str]:
    lines = Client(daemon.url).send("GET", "/metrics").data.decode().splitlines()
    text = "\n".join(line for line in lines if line.startswith(metric))
    found: Counter[str] = Counter()
    for sample in (s for family in text_string_to_metric_families(text) for s in family.samples):
        found[sample.labels.get(by, "")] += round(sample.value)
    return +found


def edges(daemon: ChildDaemon) -> dict[tuple[str, str], int]:
    time.sleep(1.5)  # the graph is stored each second
    found = Client(daemon.url).get("graph")["edges"]
    return {(e["source"], e["target"]): e["requests"] for e in found if e["requests"]}


def wait_until(condition: Callable[[], bool], what: str, every: float = 0.5) -> None:
    give_up_at = time.monotonic() + _LONGEST_WAIT
    while not condition():
        if time.monotonic() > give_up_at:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(every)


def wait_until_counted(daemon: ChildDaemon, runs: int) -> None:
    time.sleep(4)  # each scrape counts against the daemon, so they are few
    wait_until(lambda: totals(daemon, "otelquorum_verdicts_total").total() >= runs, "verdicts", 2)


def milliseconds(work: Callable[[], object], times: int) -> float:
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        taken.append((time.perf_counter() - started) * 1000)
    return statistics.median(taken)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
