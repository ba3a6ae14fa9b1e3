"""`otelquorum check` on a large file, beside the daemon: python -m benchmarks.files"""

import json
import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks import harness, senders
from benchmarks.traffic import Agents


@click.command()
@click.option("--runs", default=37_000, show_default=True, help="This many make 1 GB of protobuf.")
def main(runs: int) -> None:
    with harness.scratch_folder() as folder:
        (folder / "policy").write_text(Agents(0).policy)
        # The files come first, so that no child's peak memory counts the traffic that we hold.
        spans = _write(folder / "protobuf", runs, as_json=False)
        json_spans = _write(folder / "json", runs // 2, as_json=True)
        rate = _check(folder, "protobuf", runs, spans)
        _check(folder, "json", runs // 2, json_spans)

    bodies = [export.body for export in Agents(runs, is_stated=False).exports()]
    with harness.pinned_daemon(settings=Agents(0).policy) as daemon:
        send, started = senders.connect(daemon, "grpc").send, time.perf_counter()
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(send, bodies))
        daemon_rate = spans / (time.perf_counter() - started)
    click.echo(f"The daemon takes {daemon_rate:,.0f} spans/s: check is {rate / daemon_rate:.2f}x")


def _write(path: Path, runs: int, as_json: bool) -> int:
    spans = 0
    with path.open("wb") as file:
        for export in Agents(runs, is_stated=False).exports():
            file.write(senders.to_json(export.body) + b"\n" if as_json else export.body)
            spans += export.spans
    return spans


def _check(folder: Path, name: str, runs: int, spans: int) -> float:
    command = [*harness.pinned_command(), "check", name, "--config=policy", "--json"]
    started = time.perf_counter()
    with (folder / "verdicts").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, _, usage = os.wait4(process.pid, 0)
    rate = spans / (time.perf_counter() - started)
    with (folder / "verdicts").open() as lines:
        states = [json.loads(line.rstrip(",\n"))["state"] for line in lines if '"state"' in line]
    if Counter(states) != Counter(Agents(runs).verdicts):
        raise click.ClickException("the verdicts are wrong")
    size, peak = (folder / name).stat().st_size / 1e6, usage.ru_maxrss * 1024 / 1e6
    click.echo(f"{name}: {size:,.0f} MB at {rate:,.0f} spans/s, in {peak:.0f} MB of memory")
    return rate


if __name__ == "__main__":
    main()
