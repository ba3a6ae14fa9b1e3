"""Agent traffic: 40 spans a run, six of them facts, with 50 runs in flight at once.

A run has an HTTP root, a freeze, a parent, an outgoing call, and four branches. Each branch makes
four model calls, with 1 KB of messages, and two tool calls that each query a database. There are 10
workflows on 4 services. One run in twenty skips a branch.
"""

import json
import random
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.exports import (
    Ended,
    Export,
    Trace,
    Values,
    Workload,
    batched,
    interleaved,
    template,
)
from otelquorum.common import semconv as keys

BRANCHES = ("tests", "security_review", "docs", "changelog")
_SERVICES, _SKIPS_ONE_IN = 4, 20
_WORDS = (
    "the release adds a cache for sessions and fixes two races in retry logic please review every "
    "changed file for injection unsafe defaults missing tests or secrets then report what you find"
)


@cache
def _chat(variant: int, prompt_bytes: int) -> Span:
    text = " ".join(random.Random(variant).choices(_WORDS.split(), k=prompt_bytes // 3))
    return template(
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
            "gen_ai.input.messages": json.dumps([{"role": "user", "content": text[:prompt_bytes]}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": text[-270:]}]),
        },
    )


_TOOL = template(
    "execute_tool search",
    Span.SPAN_KIND_INTERNAL,
    {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.id": "call_0123456789abcdef",
        "gen_ai.tool.type": "function",
    },
)
_QUERY = template(
    "SELECT documents",
    Span.SPAN_KIND_CLIENT,
    {
        "db.system.name": "postgresql",
        "db.namespace": "knowledge",
        "db.query.text": "SELECT id, title, body FROM documents WHERE topic = $1 LIMIT 20",
        "server.address": "db.example",
    },
)
_ROOT = template(
    "POST /reviews",
    Span.SPAN_KIND_SERVER,
    {"http.request.method": "POST", "http.route": "/reviews", "http.response.status_code": 200},
)
_CALL = template(
    "GET",
    Span.SPAN_KIND_CLIENT,
    {
        "http.request.method": "GET",
        "server.address": "git.example",
        "url.full": "https://git.example/diff",
    },
)


@dataclass(frozen=True)
class Agents:
    runs: int
    spans_per_export: int = 512
    seed: int = 0
    is_stated: bool = True  # else no span states a fact, and only the policy finds the runs
    only_facts: bool = False
    workflows: int = 10
    in_flight: int = 50
    padding: int = 0  # bytes of prompt in every span

    @property
    def policy(self) -> str:
        owed = {"timeout": "15m", "branches": BRANCHES}
        names = range(self.workflows)
        return json.dumps({"workflows": [{"name": f"workflow_{n}", **owed} for n in names]})

    @property
    def skips(self) -> int:
        return len(range(0, self.runs, _SKIPS_ONE_IN))

    @property
    def verdicts(self) -> dict[str, int]:
        return {"complete": self.runs - self.skips, "false_complete": self.skips}

    def workload(self) -> Workload:
        return Workload(list(self.exports()), self.verdicts, self._edges(), self.policy)

    def exports(self) -> Iterator[Export]:
        chance = random.Random(self.seed)
        runs = (self._run(number, chance) for number in range(self.runs))
        return batched(interleaved(runs, chance, self.in_flight), self.spans_per_export)

    def _names(self, number: int) -> tuple[str, str, list[str]]:
        ran = [b for b in BRANCHES if b != "security_review" or number % _SKIPS_ONE_IN]
        return f"agents-{number % _SERVICES}", f"workflow_{number % self.workflows}", ran

    def _edges(self) -> Counter[tuple[str, str]]:
        edges: Counter[tuple[str, str]] = Counter()
        for service, workflow, branches in map(self._names, range(self.runs)):
            edges[f"service:{service}", f"agent:{workflow}"] += 1
            edges.update((f"agent:{workflow}", f"agent:{name}") for name in branches)
            if not self.only_facts:
                edges[f"agent:{workflow}", "external:git.example"] += 1
                for name in branches:
                    edges[f"agent:{name}", "model:scripted-large"] += 4
                    edges[f"agent:{name}", "tool:search"] += 2
                    edges["tool:search", "database:postgresql/knowledge"] += 2
        return edges

    def _run(self, number: int, chance: random.Random) -> Iterator[Ended]:
        """Returns one run's spans in the order in which they end."""
        service, workflow, branches = self._names(number)
        run_id, trace = str(uuid.UUID(bytes=chance.randbytes(16))), Trace(chance)

        def end(span: Span, claim: str | None = None) -> Ended:
            if self.padding:
                span.attributes.append(_chat(number % 10, self.padding).attributes[-2])
            return trace.end(service, span, claim)

        def fact(name: str, values: Values) -> Span:
            said = {keys.RUN_ID: run_id, **values}.items()
            kept = {k: v for k, v in said if self.is_stated or not k.startswith("otelquorum.")}
            return template(name, Span.SPAN_KIND_INTERNAL, kept)

        def agent(name: str, values: Values) -> Span:
            named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
            return fact(f"invoke_agent {name}", {**named, **values})

        root = None if self.only_facts else trace.start(_ROOT, None)
        parent = trace.start(agent(workflow, {keys.PARENT: True}), root)
        owed = {"workflow": workflow, "timeout": "15m", "branches": [{"id": b} for b in BRANCHES]}
        yield end(trace.start(fact("otelquorum.freeze", {keys.MANIFEST: json.dumps(owed)}), parent))
        if root:
            yield end(trace.start(_CALL, parent))
        for name in branches:
            digest = f"sha256:{chance.randbytes(32).hex()}"
            receipt = agent(name, {keys.BRANCH_ID: name, keys.DIGEST: digest, keys.VERIFIED: True})
            branch = trace.start(receipt, parent)
            for _ in range(2 if root else 0):
                yield end(trace.start(_chat(chance.randrange(1000), 690), branch))
                tool = trace.start(_TOOL, branch)
                yield end(trace.start(_QUERY, tool))
                yield end(tool)
                yield end(trace.start(_chat(chance.randrange(1000), 690), branch))
            yield end(branch)
        derived_id = f"{parent.trace_id.hex()}-{parent.span_id.hex()}"
        yield end(parent, run_id if self.is_stated else derived_id)
        if root:
            yield end(root)
