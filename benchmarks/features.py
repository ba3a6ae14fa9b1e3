"""Each feature at its usual size and at ten times that: python -m benchmarks.features"""

import json
import os
import random
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from opentelemetry.proto.trace.v1.trace_pb2 import Span

import otelquorum
from benchmarks import filled, harness, senders
from benchmarks.exports import Ended, Trace, Values, batched, template
from benchmarks.harness import milliseconds
from benchmarks.traffic import Agents
from otelquorum.client import Client
from tests.support.trace_formats import WRITERS

Timings = Iterator[tuple[str, float]]  # what was timed at the usual size, and its milliseconds

_CHECKED = {"id": "search", "check": "result.rows.all(row, row.score >= 0)"}
_POLICY = json.dumps({"workflows": [{"name": "review", "timeout": "1h", "branches": [_CHECKED]}]})


def _expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise click.ClickException(f"expected {wanted}, and got {found}")


def _command(*words: str, url: str = "", folder: Path | None = None) -> str:
    command, environment = [*harness.pinned_command(), *words], os.environ | {"OTELQUORUM_URL": url}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode > 1:  # 1 says that a run is bad
        raise click.ClickException(done.stderr.decode())
    return done.stdout.decode()


def _stored_runs(scale: int) -> Timings:
    with harness.scratch_folder() as folder:
        filled.fill(url := f"sqlite:///{folder}/runs.db", 50_000 * scale)
        with harness.pinned_daemon(url) as daemon:
            client, workflow = Client(daemon.url), "workflow_01"
            _expect(len(client.get("breakdown", workflow=workflow)["groups"]), filled.VERSIONS)
            closing = {
                "disposition": "accepted",
                "reason": "timed",
                "filter": {"state": "incomplete"},
            }
            close = partial(client.post, "acknowledgements", **closing)
            calls: dict[str, Callable[[], object]] = {
                "`GET breakdown`": partial(client.get, "breakdown", workflow=workflow),
                "`otelquorum breakdown`": partial(_command, "breakdown", workflow, url=daemon.url),
                "the runs of a version": partial(client.list_runs, version="1.3"),
                "the runs of a model that none used": partial(client.list_runs, model="none"),
                "a dry run of closing 3% of them": partial(close, dry_run=True),
            }
            for name, call in calls.items():
                yield f"50,000 stored runs: {name}", milliseconds(call, 5)
            yield "50,000 stored runs: closing those", milliseconds(close, 1)
            _expect(close(dry_run=True)["count"], 0)


def _span(operation: str, name: str, values: Values) -> Span:
    named = {"gen_ai.operation.name": operation, **values}
    return template(f"{operation} {name}", Span.SPAN_KIND_INTERNAL, named)


def _result(rows: int) -> str:
    return json.dumps({"rows": [{"score": n, "title": f"document {n:024}"} for n in range(rows)]})


def _tool_calls(calls: int, rows: int) -> list[Span]:
    return [_span("execute_tool", "search", {"gen_ai.tool.call.result": _result(rows)})] * calls


def _conversation(turns: int) -> Iterator[Span]:
    """Only the model's messages show its tool calls, and each input repeats all earlier turns."""
    history: list[Any] = [{"role": "user", "parts": [{"type": "text", "content": "Review it."}]}]
    for turn in range(turns + 1):
        call = {"type": "tool_call", "id": f"call_{turn}", "name": "search", "arguments": {}}
        said = call if turn < turns else {"type": "text", "content": "Done."}
        reply = {"role": "assistant", "parts": [said]}
        sent = {"input": json.dumps(history), "output": json.dumps([reply])}
        yield _span("chat", "large", {f"gen_ai.{key}.messages": each for key, each in sent.items()})
        answer = {"type": "tool_call_response", "id": call["id"], "response": _result(2)}
        history += [reply, {"role": "tool", "parts": [answer]}]


def _policy_runs(scale: int) -> Timings:
    chance = random.Random(0)

    def run_of(spans: list[Span]) -> list[Ended]:
        trace = Trace(chance)
        parent = trace.start(_span("invoke_agent", "review", {}), None)
        return [*(trace.end("a", trace.start(s, parent)) for s in spans), trace.end("a", parent)]

    with harness.pinned_daemon(settings=_POLICY) as daemon:
        client, send = Client(daemon.url), senders.connect(daemon, "grpc").send
        for name, spans in {
            "a `check` on each row of a 10 KB result": _tool_calls(1, 160 * scale),
            "a conversation of 20 turns, in messages": list(_conversation(20 * scale)),
        }.items():
            runs = [run_of(spans) for _ in range(5)]
            bodies = iter([next(batched(each, len(each))).body for each in runs])
            yield f"exporting {name}", milliseconds(lambda: send(next(bodies)), 5)  # noqa: B023
            run_id = f"{runs[0][-1].span.trace_id.hex()}-{runs[0][-1].span.span_id.hex()}"
            _expect(client.get_run(run_id, wait=30)["state"], "complete")

        *calls, parent = run_of(_tool_calls(100 * scale, 1))
        send(next(batched(calls, len(calls))).body)
        owed = partial(client.get, "owed", workflow="review", trace_id=parent.span.trace_id.hex())
        _expect(owed()["gaps"], [])
        yield "`GET owed`, after 100 calls", milliseconds(owed, 9)

        otelquorum.configure(url=daemon.url)
        names = [f"step-{n}" for n in range(10 * scale)]
        with otelquorum.run("stated", names, timeout="1h") as run:
            _expect(len(run.owed().gaps), len(names))
            yield "the SDK's `owed()`, with 10 branches", milliseconds(run.owed, 9)
        otelquorum.flush(60)


def _files(scale: int) -> Timings:
    agents = Agents(100 * scale, is_stated=False)
    requests = [senders.to_json(export.body) for export in agents.exports()]
    entries = [entry for each in requests for entry in json.loads(each)["resourceSpans"]]
    contents = {name: write(entries).encode() for name, write in WRITERS.items()}
    alone = [export.body for export in replace(agents, spans_per_export=1).exports()]
    contents["otlp"] = b"\n".join(requests)
    contents["otlp, a span a line"] = b"\n".join(map(senders.to_json, alone))
    contents["protobuf, a span a record"] = b"".join(len(b).to_bytes(4) + b for b in alone)
    with harness.scratch_folder() as folder:
        (folder / "policy").write_text(agents.policy)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
            check = partial(_command, "check", name, "--config=policy", "--json", folder=folder)
            states = Counter(run["state"] for run in json.loads(check())["runs"])
            _expect(states, agents.verdicts)
            yield f"a file of 4,000 spans: `check`, {name}", milliseconds(check, 1)
        draft = partial(_command, "policy", "draft", "otlp", folder=folder)
        _expect(draft().count("name: workflow_"), agents.workflows)
        yield "a file of 4,000 spans: `policy draft`", milliseconds(draft, 1)


_PARTS = {"runs": _stored_runs, "policy": _policy_runs, "files": _files}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    click.echo("| what | at that size | at ten times the size | growth |\n|---|---|---|---|")
    for part in parts or _PARTS:
        usual, large = dict(_PARTS[part](1)), dict(_PARTS[part](10))
        for name, taken in usual.items():
            growth = large[name] / taken
            click.echo(f"| {name} | {taken:,.1f} ms | {large[name]:,.1f} ms | {growth:.1f}x |")


if __name__ == "__main__":
    main()
