"""Agent traffic: 40 spans a run, six of them facts, with 50 runs in flight at once.

A run has an HTTP root, a freeze, a parent, an outgoing call, and four branches. Each branch makes
four model calls, with 1 KB of messages, and two tool calls that each query a database. There are 10
workflows on 4 services. One run in twenty skips a branch.
"""

import json
import random
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count, islice

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otelquorum import attributes as keys

BRANCHES = ("tests", "security_review", "docs", "changelog")
_WORKFLOWS, _SERVICES, _IN_FLIGHT, _SKIPS_ONE_IN = 10, 4, 50, 20
POLICY = json.dumps(
    {
        "workflows": [
            {"name": f"workflow_{n}", "timeout": "15m", "branches": BRANCHES}
            for n in range(_WORKFLOWS)
        ]
    }
)
_STEP = 1000  # nanoseconds between a run's events
_WORDS = (
    "the release adds a cache for sessions and fixes two races in retry logic please review every "
    "changed file for injection unsafe defaults missing tests or secrets then report what you find"
)


@dataclass
class Export:
    body: bytes
    spans: int
    claims: list[str] = field(default_factory=list)  # the runs whose parent ends in it


def false_completions(runs: int) -> int:
    return len(range(0, runs, _SKIPS_ONE_IN))


def _pairs(values: dict[str, str | int | bool]) -> list[KeyValue]:
    kinds = {str: "string_value", int: "int_value", bool: "bool_value"}
    return [
        KeyValue(key=key, value=AnyValue(**{kinds[type(value)]: value}))  # type: ignore[arg-type]
        for key, value in values.items()
    ]


def _template(
    name: str, kind: "Span.SpanKind.ValueType", values: dict[str, str | int | bool]
) -> Span:
    return Span(name=name, kind=kind, attributes=_pairs(values))


@cache
def _chat(variant: int) -> Span:
    words = random.Random(variant).choices(_WORDS.split(), k=200)
    text = " ".join(words)
    return _template(
        "chat scripted-large",
        Span.SPAN_KIND_CLIENT,
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "scripted",
            "gen_ai.request.model": "scripted-large",
            "gen_ai.response.model": "scripted-large-2",
            "gen_ai.response.id": f"reply-{variant:020d}",
            "gen_ai.usage.input_tokens": 900 + variant,
            "gen_ai.usage.output_tokens": 120,
            "server.address": "models.example",
            "gen_ai.input.messages": json.dumps([{"role": "user", "content": text[:690]}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": text[-270:]}]),
        },
    )


_TOOL = _template(
    "execute_tool search",
    Span.SPAN_KIND_INTERNAL,
    {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.id": "call_0123456789abcdef",
        "gen_ai.tool.type": "function",
    },
)
_QUERY = _template(
    "SELECT documents",
    Span.SPAN_KIND_CLIENT,
    {
        "db.system.name": "postgresql",
        "db.namespace": "knowledge",
        "db.query.text": "SELECT id, title, body FROM documents WHERE topic = $1 LIMIT 20",
        "server.address": "db.example",
    },
)
_ROOT = _template(
    "POST /reviews",
    Span.SPAN_KIND_SERVER,
    {"http.request.method": "POST", "http.route": "/reviews", "http.response.status_code": 200},
)
_CALL = _template(
    "GET",
    Span.SPAN_KIND_CLIENT,
    {
        "http.request.method": "GET",
        "server.address": "git.example",
        "url.full": "https://git.example/diff",
    },
)


def _run(
    number: int, chance: random.Random, stated: bool
) -> Iterator[tuple[int, Span, str | None]]:
    """Gives the spans in the order in which they end: the service, the span, and its claim."""
    workflow, service = f"workflow_{number % _WORKFLOWS}", number % _SERVICES
    run_id, trace_id = str(uuid.UUID(bytes=chance.randbytes(16))), chance.randbytes(16)
    clock = count(time.time_ns(), _STEP)

    def start(template: Span, parent: Span | None) -> Span:
        span = Span()
        span.CopyFrom(template)
        span.trace_id, span.span_id = trace_id, chance.randbytes(8)
        span.parent_span_id = parent.span_id if parent else b""
        span.start_time_unix_nano = next(clock)
        return span

    def end(span: Span, claim: str | None = None) -> tuple[int, Span, str | None]:
        span.end_time_unix_nano = next(clock)
        return service, span, claim

    def fact(name: str, values: dict[str, str | int | bool]) -> Span:
        said = {keys.RUN_ID: run_id} | values
        return _template(
            name,
            Span.SPAN_KIND_INTERNAL,
            {k: v for k, v in said.items() if stated or not k.startswith("otelquorum.")},
        )

    def agent(name: str, values: dict[str, str | int | bool]) -> Span:
        named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return fact(f"invoke_agent {name}", {**named, **values})

    root = start(_ROOT, None)
    parent = start(agent(workflow, {keys.PARENT: True}), root)
    manifest = {"workflow": workflow, "timeout": "15m", "branches": [{"id": b} for b in BRANCHES]}
    yield end(start(fact("otelquorum.freeze", {keys.MANIFEST: json.dumps(manifest)}), parent))
    yield end(start(_CALL, parent))
    for name in BRANCHES:
        if name == "security_review" and number % _SKIPS_ONE_IN == 0:
            continue
        digest = f"sha256:{chance.randbytes(32).hex()}"
        receipt = agent(name, {keys.BRANCH_ID: name, keys.DIGEST: digest, keys.VERIFIED: True})
        branch = start(receipt, parent)
        for _ in range(2):
            yield end(start(_chat(chance.randrange(1000)), branch))
            tool = start(_TOOL, branch)
            yield end(start(_QUERY, tool))
            yield end(tool)
            yield end(start(_chat(chance.randrange(1000)), branch))
        yield end(branch)
    yield end(parent, run_id if stated else f"{trace_id.hex()}-{parent.span_id.hex()}")
    yield end(root)


def _interleaved(
    runs: int, chance: random.Random, stated: bool
) -> Iterator[tuple[int, Span, str | None]]:
    waiting = (_run(number, chance, stated) for number in range(runs))
    active = list(islice(waiting, _IN_FLIGHT))
    while active:
        index = chance.randrange(len(active))
        if (ended := next(active[index], None)) is not None:
            yield ended
        else:
            active[index : index + 1] = islice(waiting, 1)


def exports(runs: int, spans_per_export: int, seed: int, stated: bool = True) -> Iterator[Export]:
    """Unless `stated`, no span states a fact, and only `POLICY` can find the runs."""
    spans = _interleaved(runs, random.Random(seed), stated)
    while batch := list(islice(spans, spans_per_export)):
        request = ExportTraceServiceRequest()
        for service in sorted({service for service, _, _ in batch}):
            resource = request.resource_spans.add()
            resource.resource.attributes.extend(_pairs({"service.name": f"agents-{service}"}))
            resource.scope_spans.add().spans.extend(s for at, s, _ in batch if at == service)
        claims = [claim for _, _, claim in batch if claim]
        yield Export(request.SerializeToString(), len(batch), claims)
