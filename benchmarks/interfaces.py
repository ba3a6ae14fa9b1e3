"""The API, the SDK and the command, small and large: python -m benchmarks.interfaces"""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import click
from opentelemetry.sdk.trace import TracerProvider

import otelquorum
from benchmarks import harness, senders, traffic
from benchmarks.harness import milliseconds
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client
from otelquorum.quorum.facts import Claim, Expansion, Fact, Freeze, Receipt
from otelquorum.quorum.verdict import judge


def _report(name: str, taken: float, floor: float) -> None:
    click.echo(f"  {name:<50} {taken:>9.3f} ms {taken / floor:>7.1f}x")


@click.command()
@click.option("--runs", default=20_000, show_default=True, help="Stored before the timing.")
def main(runs: int) -> None:
    with harness.pinned_daemon() as daemon:
        sender = senders.connect(daemon, "grpc")
        for export in traffic.Agents(runs).exports():
            sender.send(export.body)
        harness.wait_until_counted(daemon, runs)
        complete = Client(daemon.url).list_runs(state="complete")["runs"][0]["run_id"]
        otelquorum.configure(url=daemon.url)
        _api(Client(daemon.url), complete)
        _sdk()
        _large_runs(Client(daemon.url))
        _items()
        _command(daemon, complete)


def _api(client: Client, run_id: str) -> None:
    floor = milliseconds(lambda: client.send("GET", "/healthz"), 200)
    click.echo(f"API, against GET /healthz ({floor:.2f} ms)")
    calls: dict[str, Callable[[], object]] = {
        "a run": lambda: client.get_run(run_id),
        "a page of 50": lambda: client.list_runs(state="false_complete"),
        "a page of 1,000": lambda: client.list_runs(limit=1000),
        "/metrics, 10 workflows": lambda: client.send("GET", "/metrics"),
        "a claim, committed": lambda: client.post(
            "claims", run_id=uuid.uuid4().hex, status="error"
        ),
    }
    for name, call in calls.items():
        _report(name, milliseconds(call, 50), floor)


def _deliver(run: otelquorum.RunHandle, name: str) -> None:
    with run.branch(name) as branch:
        branch.result({"passed": 212, "failed": 0}, check=True)


def _fan_out(size: int, enforce: bool = False) -> str:
    names = [f"source-{n}" for n in range(size)]
    with otelquorum.run(f"fan_out_{size}", names, timeout="1h", enforce=enforce) as run:
        for name in names:
            _deliver(run, name)
    return run.id


def _sdk() -> None:
    tracer = TracerProvider().get_tracer("floor")

    def span() -> None:
        with tracer.start_as_current_span("span"):
            pass

    floor = milliseconds(span, 2000)
    click.echo(f"SDK, against one OpenTelemetry span ({floor:.3f} ms)")
    with otelquorum.run("timed", ["a"], timeout="1h") as run:
        _report("a branch with a result", milliseconds(lambda: _deliver(run, "a"), 2000), floor)
    _report("a run of four branches", milliseconds(lambda: _fan_out(4), 500), floor)
    otelquorum.flush(60)
    _report("the same with enforce=True", milliseconds(lambda: _fan_out(4, True), 50), floor)


def _large_runs(client: Client) -> None:
    click.echo("One large run, against the size before")
    before: dict[str, float] = {}
    for size in (100, 1000, 10_000):
        started = time.perf_counter()
        run_id = _fan_out(size)
        if not otelquorum.flush(600):
            raise click.ClickException("the facts did not arrive")
        taken = {"all of it, SDK to commit": (time.perf_counter() - started) * 1000}
        if client.get_run(run_id)["state"] != "complete":
            raise click.ClickException("the run is not complete")
        taken["one more receipt"] = milliseconds(
            partial(_deliver, otelquorum.join(run_id), "source-0"), 9
        )
        taken["reading it"] = milliseconds(partial(client.get_run, run_id), 5)
        for name, each in taken.items():
            _report(f"{size:,} branches: {name}", each, before.get(name, each))
        before = taken


def _items() -> None:
    click.echo("Judging a fan-out, against the size before")
    owed = {"workflow": "w", "timeout": "1h", "branches": [{"id": "fetch", "each": True}]}
    now, before = time.time_ns(), 0.0
    when: dict[str, Any] = {"at": now, "received_at": now}
    for size in (1000, 10_000, 100_000):
        names = tuple(f"source-{n}" for n in range(size))
        done: dict[str, Any] = {"status": "succeeded", "verified": True, "started_at": now}
        facts: list[Fact] = [
            Freeze(manifest=json.dumps(owed), **when),
            Expansion(branch_id="fetch", items=names, **when),
            *(Receipt(branch_id="fetch", item=name, digest=name, **done, **when) for name in names),
            Claim(status="success", **when),
        ]
        if judge(facts, now).state != "complete":
            raise click.ClickException("the run is not complete")
        taken = milliseconds(partial(judge, facts, now), 5)
        _report(f"{size:,} items", taken, before or taken)
        before = taken


def _command(daemon: ChildDaemon, run_id: str) -> None:
    def python(*arguments: str) -> float:
        environment = os.environ | {"OTELQUORUM_URL": daemon.url}
        command = [sys.executable, *arguments]
        run = partial(subprocess.run, command, env=environment, capture_output=True, check=True)
        return milliseconds(run, 5)

    floor = python("-c", "")
    click.echo(f"Start to exit, against an empty Python ({floor:.0f} ms)")
    _report("from otelquorum import run", python("-c", "from otelquorum import run"), floor)
    for words in ("--help", "runs", "runs show ID", "runs show ID --json", "gate ID", "demo"):
        arguments = words.replace("ID", run_id).split()
        _report(f"otelquorum {words}", python("-m", "otelquorum", *arguments), floor)


if __name__ == "__main__":
    main()
