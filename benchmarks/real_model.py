"""Scores the policy on a real model's conversations, as model spans alone:
python -m benchmarks.real_model FILE

FILE is xz-compressed JSON: a list of runs, each with `traj` (OpenAI chat messages), `owed` (the
tools in its answer key) and `reward` (1 if the benchmark passed it).
"""

import json
import lzma
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.exports import Values, template
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_protobuf
from otelquorum.settings import Settings

Message = dict[str, Any]


def export_of(messages: list[Message], trace_id: bytes = b"\1" * 16) -> bytes:
    """A parent, and one span for each of the model's replies."""
    began = time.time_ns() - 10 * MINUTE

    def span(name: str, values: Values, number: int, start: int, end: int) -> Span:
        made = template(name, Span.SPAN_KIND_INTERNAL, values)
        made.trace_id, made.span_id = trace_id, (number + 1).to_bytes(8)
        made.parent_span_id = (1).to_bytes(8) if number else b""
        made.start_time_unix_nano, made.end_time_unix_nano = began + start, began + end
        return made

    spans = [span("support", {}, 0, 0, 2 * len(messages) * SECOND)]
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            said: Values = {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": json.dumps(messages[:at]),
                "gen_ai.output.messages": json.dumps([message]),
            }
            spans.append(span("chat", said, at, 2 * at * SECOND, (2 * at + 1) * SECOND))
    request = ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add(spans=spans)
    return request.SerializeToString()


def _implied(messages: list[Message], owed: set[str]) -> str:
    """The state that each owed tool's last result implies, by the verdict's rules."""
    last = {each["name"]: each["content"] for each in messages if each["role"] == "tool"}
    if any(last.get(name, "").startswith("Error:") for name in owed):
        return "incomplete"
    return "complete" if owed <= last.keys() else "false_complete"


def _judged(messages: list[Message], owed: set[str]) -> str:
    workflow = {"name": "support", "timeout": "1h", "branches": sorted(owed)}
    with OfflineEvaluator(Settings.model_validate({"workflows": [workflow]})) as evaluator:
        evaluator.ingest(decode_protobuf.decode(export_of(messages)))
        evaluator.finish()
        [run] = evaluator.runs()
        return run.verdict.state


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def main(file: Path) -> None:
    """Prints how many runs get the state that their tools' results imply."""
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for run in json.loads(lzma.decompress(file.read_bytes())):
        if owed := set(run["owed"]):
            messages = run["traj"]
            # No model call follows a conversation's last result, so no model span holds it.
            is_hidden = messages[-1]["role"] == "tool" and messages[-1]["name"] in owed
            grade, shown = "passed" if run["reward"] else "failed", "no" if is_hidden else "yes"
            counts[grade, shown, _implied(messages, owed), _judged(messages, owed)] += 1
    click.echo("| the benchmark's grade | owed results are in spans | implied | judged | runs |")
    click.echo("|---" * 5 + "|")
    for key, count in sorted(counts.items(), reverse=True):
        click.echo(f"| {' | '.join(key)} | {count} |")


if __name__ == "__main__":
    main()
