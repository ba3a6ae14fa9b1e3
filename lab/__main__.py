"""The lab's command: `python -m lab`."""

import math
import re
import signal
import sys
from pathlib import Path

import click

from lab import recordings
from lab import score as scoring
from lab.errors import LabError
from lab.experiment import Trial, daemon_url, run_trials
from lab.faults import FAULTS

FILE = click.Path(dir_okay=False, path_type=Path)


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smh])", text)
    if match is None:
        raise ValueError(f"{text!r} is not a duration such as 90s, 3m or 1h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]


@click.group(context_settings={"show_default": True})
def lab() -> None:
    """A real pipeline, with faults to inject."""


@lab.command()
@click.option("--fault", type=click.Choice(list(FAULTS)))
@click.option("--after", type=duration, help="Healthy time first.  [default: 3m with a fault]")
@click.option("--for", "length", type=duration, help="Time after that.  [default: until Ctrl-C]")
@click.option("--healed", type=duration, default="0s", help="Time with the fault undone, last.")
@click.option("--record", "path", type=FILE, help="Write the spans here, and send none.")
def run(
    fault: str | None, after: float | None, length: float | None, healed: float, path: Path | None
) -> None:
    """Run one pipeline, and send its spans to OTELQUORUM_URL."""
    if after is None:
        after = 180 if fault else 0
    click.echo(f"Starting. Spans go to {path or daemon_url()}.")
    trial = Trial(FAULTS[fault] if fault else None, path)
    run_trials([trial], after, math.inf if length is None else length, healed, click.echo)


@lab.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--after", type=duration, default="3m", help="Healthy time first.")
@click.option("--for", "length", type=duration, default="140s", help="Time under the fault.")
@click.option("--healed", type=duration, default="3m", help="Time with the fault undone, last.")
def record(folder: Path, rounds: int, after: float, length: float, healed: float) -> None:
    """Record every fault and a healthy pipeline, side by side."""
    for number in range(1, rounds + 1):
        click.echo(f"Round {number} of {rounds}.")
        trials = [
            Trial(FAULTS.get(name), folder / f"{name}-{number}.jsonl.gz")
            for name in (*FAULTS, "healthy")
        ]
        if not run_trials(trials, after, length, healed, click.echo):
            raise click.Abort


@lab.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def score(folder: Path) -> None:
    """Count the windows of the recordings in which the cause comes first."""
    for line in scoring.score(folder):
        click.echo(line)


@lab.command()
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("target", type=FILE)
@click.option("--before", type=duration, default="90s", help="Time kept before the injection.")
@click.option("--after", type=duration, default="60s", help="Time kept after it.")
def cut(source: Path, target: Path, before: float, after: float) -> None:
    """Copy the part of a recording around its injection."""
    recordings.cut(source, target, before, after)


if __name__ == "__main__":
    # Each acts as Ctrl-C does, so that no process is left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        lab()
    except (LabError, OSError) as error:
        sys.exit(f"Error: {error}")
