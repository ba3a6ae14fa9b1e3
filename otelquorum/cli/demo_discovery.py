"""The demo's first part: an agent that knows nothing of otelquorum, and skips a step once."""

import time
from collections.abc import Sequence
from typing import Any

import click
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otelquorum.cli.discover import Workflow, print_workflow
from otelquorum.client import Client, DaemonError
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_protobuf
from otelquorum.settings import Settings

_NAME = "refund_agent"
_STEPS = ("look_up_order", "fraud_check", "issue_refund")
_SKIP = ("look_up_order", "issue_refund")
_RUNS = 30
_SKIPPING_RUN = 17
_LONGEST_WAIT_SECONDS = 60


def past_runs() -> Sequence[ReadableSpan]:
    return _spans([_SKIP if number == _SKIPPING_RUN else _STEPS for number in range(_RUNS)])


def await_discovery(client: Client) -> Workflow:
    give_up_at = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < give_up_at:
        found: list[Workflow] = client.get("discovered", workflow=_NAME)["workflows"]
        if found and found[0]["runs"] == _RUNS:
            return found[0]
        time.sleep(0.1)
    raise DaemonError(f"the daemon did not discover {_NAME}")


def judge_next_skip(discovered: Workflow) -> dict[str, Any]:
    """Judges one more run under the draft, as `otelquorum check` does. The daemon keeps no policy,
    so that its Workflows view still shows the suspect."""
    settings = Settings.model_validate({"workflows": [discovered["policy"]]})
    with OfflineEvaluator(settings) as evaluator:
        evaluator.ingest(decode_protobuf.decode(encode_spans(_spans([_SKIP])).SerializeToString()))
        evaluator.finish()
        [run] = evaluator.runs()
    return {"state": run.verdict.state, "explanation": run.verdict.explanation}


def show(discovered: Workflow, next_skip: dict[str, Any]) -> None:
    click.echo(
        f"\nWith no settings, the daemon saw {_RUNS} runs. `otelquorum discover {_NAME}` says:\n"
    )
    print_workflow(discovered)
    click.echo(
        f"\nUnder that draft, the next skip is {next_skip['state']}: {next_skip['explanation']}"
    )


def _spans(runs: list[tuple[str, ...]]) -> Sequence[ReadableSpan]:
    """Returns the spans that an agent framework emits for runs with these tool calls."""
    provider = TracerProvider(resource=Resource({"service.name": "support"}))
    provider.add_span_processor(SimpleSpanProcessor(recorded := InMemorySpanExporter()))
    tracer = provider.get_tracer("demo")
    for tools in runs:
        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": _NAME}
        with tracer.start_as_current_span(f"invoke_agent {_NAME}", attributes=agent):
            for name in tools:
                tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
                tracer.start_span(f"execute_tool {name}", attributes=tool).end()
    return recorded.get_finished_spans()
