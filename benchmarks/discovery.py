"""Measures discovery: python -m benchmarks.discovery cost | view | suspects FILE"""

import json
import lzma
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import harness, senders, web_traffic
from benchmarks.exports import Ended, Trace, Workload, batched, template
from benchmarks.real_model import export_of
from benchmarks.traffic import Agents
from otelquorum.client import Client
from otelquorum.frameworks.table import builtin_table
from otelquorum.offline.draft import Drafter
from otelquorum.otlp import decode_protobuf

_BURST_EXPORTS = 150_000 // 512


@click.group()
def main() -> None:
    """Each command prints a table."""


@main.command()
@click.option("--runs", default=20_000, show_default=True, help="Of 40 spans.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--only", metavar="NAME", help="A row of the table.")
def cost(runs: int, repeats: int, only: str | None) -> None:
    """Spans per CPU second at saturation, with discovery off and on.

    The first 150,000 spans use up discovery's burst, and their extra CPU time is shown apart.
    """
    unstated = Agents(runs, is_stated=False).workload
    cases: dict[str, Callable[[], Workload]] = {
        "agents, no policy": lambda: replace(unstated(), settings="{}"),
        "agents, under a policy": unstated,
        "agents, with the SDK": Agents(runs).workload,
        "web": lambda: web_traffic.workload(runs * 3),
    }
    click.echo("| traffic | off | on | cost | the burst |\n" + "|---" * 5 + "|")
    for name, make in cases.items():
        if only not in (None, name):
            continue
        workload = make()
        rows = [(*_rate(workload, False), *_rate(workload, True)) for _ in range(repeats)]
        off, off_burst, on, on_burst = map(statistics.median, zip(*rows, strict=True))
        extra = on_burst - off_burst
        click.echo(f"| {name} | {off:,.0f} | {on:,.0f} | {1 - on / off:.0%} | {extra:.1f} s |")


def _rate(workload: Workload, is_on: bool) -> tuple[float, float]:
    """Returns the sustained rate, and the CPU seconds that the first exports took."""
    settings = json.loads(workload.settings or "{}") | {"discovery": is_on}
    with harness.pinned_daemon(settings=json.dumps(settings)) as daemon:
        times = [harness.cpu_seconds(daemon.process.pid)]
        for part in (workload.exports[:_BURST_EXPORTS], rest := workload.exports[_BURST_EXPORTS:]):
            senders.flood([daemon], "grpc", part, 10)
            times.append(harness.cpu_seconds(daemon.process.pid))
    return sum(export.spans for export in rest) / (times[2] - times[1]), times[1] - times[0]


@main.command()
@click.option("--workflows", default=1000, show_default=True)
def view(workflows: int) -> None:
    """The time that the API takes to list workflows of 8 steps and 10 runs each."""
    chance = random.Random(0)
    ended = (span for n in range(10 * workflows) for span in _run(f"w{n % workflows}", chance))
    with harness.pinned_daemon() as daemon:
        senders.flood([daemon], "grpc", list(batched(ended, 512)), 1)
        client = Client(daemon.url)

        def is_learnt() -> bool:
            return sum(w["runs"] for w in client.get("discovered")["workflows"]) == 10 * workflows

        harness.wait_until(is_learnt, "discovery", 2)
        click.echo(f"Learning them took {harness.cpu_seconds(daemon.process.pid):.0f} s of CPU.")
        for query in ("", "?details=true", "?workflow=w7"):
            times = []
            for _ in range(50):
                started = time.perf_counter()
                size = len(client.send("GET", f"/api/v1/discovered{query}").data)
                times.append(1000 * (time.perf_counter() - started))
            median, slow = (harness.percentile(times, share) for share in (0.5, 0.95))
            click.echo(f"discovered{query}: {median:.0f} ms, p95 {slow:.0f} ms, {size:,} bytes")


def _run(workflow: str, chance: random.Random) -> list[Ended]:
    def like(name: str) -> Span:
        return template(name, Span.SPAN_KIND_INTERNAL, {})

    parent = (trace := Trace(chance)).start(like(f"invoke_agent {workflow}"), None)
    steps = (like(f"execute_tool step_{n}") for n in range(8) if chance.random() > 0.01)
    return [*(trace.end("s", trace.start(step, parent)) for step in steps), trace.end("s", parent)]


@main.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def suspects(file: Path) -> None:
    """The suspects among a real model's conversations. FILE is as for benchmarks.real_model."""
    conversations, drafter = (
        json.loads(lzma.decompress(file.read_bytes())),
        Drafter(builtin_table()),
    )
    grades = {}
    for number, each in enumerate(conversations, 1):
        drafter.ingest(decode_protobuf.decode(export_of(each["traj"], number.to_bytes(16))))
        grades[number.to_bytes(16).hex()] = "passed" if each["reward"] else "failed"
    [history] = drafter.histories().values()
    counts = Counter(
        (kind, grades[suspect.trace_id])
        for suspect in history.suspects(history.profile(), history.runs)
        for kind in {each.kind for each in suspect.suspicions}
    )
    totals = Counter(grades.values())
    click.echo(f"| suspect | of {totals['passed']} passed | of {totals['failed']} failed |")
    click.echo("|---" * 3 + "|")
    for kind in ("missing_step", "stopped_early", "failed_call"):
        click.echo(f"| {kind} | {counts[kind, 'passed']} | {counts[kind, 'failed']} |")
    click.echo("\n" + "".join(each.yaml for each in drafter.drafts().values()))


if __name__ == "__main__":
    main()
