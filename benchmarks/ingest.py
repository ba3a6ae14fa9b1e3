"""otelquorum beside a Collector, Phoenix and bare parsing: python -m benchmarks.ingest"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks import baselines, captured, chart, harness, web_traffic
from benchmarks.exports import Workload
from benchmarks.measure import Cost, measure
from benchmarks.traffic import Agents

_EXPORTS_FOR_PHOENIX = 6  # it would take hours over them all


class Case(NamedTuple):
    name: str
    make: Callable[[], Workload]
    transport: str = "grpc"
    clients: int = 10


def _cases(runs: int) -> Iterator[Case]:
    yield Case("agents", Agents(runs).workload)
    yield Case("agents, gzip", Agents(runs).workload, "grpc-gzip")
    yield Case("agents, HTTP", Agents(runs).workload, "http")
    yield Case("agents, HTTP, gzip", Agents(runs).workload, "http-gzip")
    yield Case("agents, HTTP, JSON", Agents(runs // 8).workload, "http-json")
    yield Case("agents, 8,192 a request", Agents(runs, 8192).workload)
    yield Case("agents, 32 a request", Agents(runs // 2, 32).workload)
    yield Case("agents, 1 a request, 200 clients", Agents(runs // 20, 1).workload, clients=200)
    yield Case("agents, 2,000 runs in flight", Agents(runs, in_flight=2000).workload)
    yield Case("agents, found by the policy", Agents(runs, is_stated=False).workload)
    yield Case("the same, 1,000 workflows", _wide(runs))
    yield Case("every span a fact", Agents(runs * 3, only_facts=True).workload)
    yield Case("100 KB in each span", Agents(runs // 40, 64, padding=100_000).workload)
    yield Case("web", lambda: web_traffic.workload(runs * 6))
    yield Case("web, two spans a trace, linked", lambda: web_traffic.linked(runs * 18))
    yield Case("frameworks' captures", lambda: captured.workload(runs // 40))


def _wide(runs: int) -> Callable[[], Workload]:
    # One service may bring only 250 agents into the graph, so a fifth of the workflows have runs.
    agents = Agents(runs, is_stated=False, workflows=200)
    return lambda: replace(agents.workload(), settings=Agents(0, workflows=1000).policy)


@click.command()
@click.option("--runs", default=20_000, show_default=True, help="Of 40 spans; scales every case.")
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
@click.option("--only", multiple=True, metavar="NAME", help="A row of the table.")
@click.option("--chart", "picture", type=Path, help="Where to draw the table, as SVG.")
def main(runs: int, repeats: int, only: tuple[str, ...], picture: Path | None) -> None:
    """Prints spans per CPU second. Each program has one core, and gets the same bytes."""
    if not baselines.COLLECTOR.exists():
        raise click.ClickException("build the Collector first, with tests/collector/build")
    click.echo("| traffic | otelquorum | Collector | ratio | of bare parsing | by the clock | MB |")
    click.echo("|---" * 7 + "|")
    rows, phoenix = [], None
    for case in _cases(runs):
        if only and case.name not in only:
            continue
        workload = case.make()
        spans, bare = workload.spans, baselines.bare_parsing(workload)
        ours, theirs = _compare(case, workload, repeats)
        rows.append((case.name, spans / ours.cpu, spans / theirs))
        click.echo(
            f"| {case.name} | {_figure(spans / ours.cpu)} | {_figure(spans / theirs)} "
            f"| {theirs / ours.cpu:.2f} | 1/{ours.cpu / bare:.0f} "
            f"| {_figure(spans / ours.seconds)} | {ours.megabytes:.0f} |"
        )
        if case.name == "agents" and not only and baselines.PHOENIX.exists():
            some = replace(workload, exports=workload.exports[:_EXPORTS_FOR_PHOENIX])
            phoenix = some.spans / baselines.phoenix(some)
    if phoenix:
        click.echo(f"\nPhoenix, on agents: {phoenix:.0f}, or 1/{rows[0][1] / phoenix:.0f} of ours")
    if picture:
        chart.draw(rows, phoenix, picture)


def _compare(case: Case, workload: Workload, repeats: int) -> tuple[Cost, float]:
    """Returns our median cost with our highest memory, and the Collector's median CPU time. The two
    take turns, because a shared machine's speed drifts."""
    ours, theirs = list[Cost](), list[float]()
    for _ in range(repeats):
        with harness.pinned_daemon(settings=workload.settings) as daemon:
            ours.append(measure([daemon], workload, case.transport, case.clients))
        theirs.append(baselines.collector(workload, case.transport, case.clients))
    seconds, cpu, megabytes = zip(*ours, strict=True)
    return Cost(median(seconds), median(cpu), max(megabytes)), median(theirs)


def _figure(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


if __name__ == "__main__":
    main()
