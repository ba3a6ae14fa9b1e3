"""Runs pipelines side by side: healthy at first, then each with its fault."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from lab import recordings
from lab.faults import Fault
from lab.pipeline import Pipeline
from lab.recorder import Recorder


def daemon_url() -> str:
    return (os.environ.get("OTELQUORUM_URL") or "http://127.0.0.1:4318").rstrip("/")


class Trial:
    """One pipeline, its fault if any, and the file to record its spans in instead of sending
    them."""

    def __init__(self, fault: Fault | None, path: Path | None) -> None:
        self._fault, self._path = fault, path
        self._recorder: Recorder | None = None
        self._started_at = self._injected_at = 0
        self._healed_at: int | None = None

    def open(self, stack: ExitStack) -> None:
        url, token = daemon_url(), os.environ.get("OTELQUORUM_TOKEN", "")
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._recorder = stack.enter_context(closing(Recorder()))
            url, token = self._recorder.url, ""
        self.pipeline = stack.enter_context(closing(Pipeline(f"{url}/v1/traces", token)))

    def begin(self) -> None:
        self.pipeline.start_devices()
        self._started_at = time.time_ns()

    def inject(self) -> None:
        self._injected_at = time.time_ns()
        if self._fault:
            self.pipeline.inject(self._fault)

    def heal(self) -> None:
        if self._fault:
            self.pipeline.heal(self._fault)
            self._healed_at = time.time_ns()

    def save(self, ended_at: int) -> None:
        if self._path and self._recorder:
            fault = self._fault if self._injected_at else None  # Ctrl-C may have come first
            label = recordings.Label(
                fault=fault.name if fault else None,
                cause=fault.cause if fault else None,
                started_at=self._started_at,
                injected_at=self._injected_at or ended_at,
                ended_at=ended_at,
                healed_at=self._healed_at,
            )
            recordings.write(
                self._path, self._recorder.exports(), self.pipeline.lines.copy(), label
            )


def run_trials(
    trials: Sequence[Trial],
    healthy: float,
    faulty: float,
    healed: float,
    echo: Callable[[str], None],
) -> bool:
    """Run the trials for `healthy`, `faulty` and then `healed` seconds, and save them. Return False
    if Ctrl-C cut them short."""
    finished = True
    with ExitStack() as stack:
        for trial in trials:
            trial.open(stack)
        # Starting takes the whole processor, so no device sends until every server is up.
        _in_parallel(trials, lambda trial: trial.pipeline.start_servers())
        _in_parallel(trials, Trial.begin)
        try:
            echo("The devices are sending.")
            _watch(trials, healthy)
            _in_parallel(trials, Trial.inject)
            echo("The second phase has begun, with its fault if there is one.")
            _watch(trials, faulty)
            if healed:
                _in_parallel(trials, Trial.heal)
                echo("Any fault has been undone.")
                _watch(trials, healed)
        except KeyboardInterrupt:
            finished = False
        ended_at = time.time_ns()
        _in_parallel(trials, lambda trial: trial.pipeline.close())
    for trial in trials:
        trial.save(ended_at)
    return finished


def _in_parallel(trials: Sequence[Trial], step: Callable[[Trial], None]) -> None:
    with ThreadPoolExecutor(len(trials)) as pool:
        list(pool.map(step, trials))


def _watch(trials: Sequence[Trial], seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 1))
        for trial in trials:
            trial.pipeline.check()
