"""`otelquorum.owed()`, the route and the MCP tool, against a real daemon."""

import asyncio
import json
import os
import sys

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support import spans
from tests.support.daemon import Daemon
from tests.support.helpers import COMMAND, execute, free_port

IN_A_RUN = """
import otelquorum
with otelquorum.run("owed", ["tests", "docs"], timeout="1m", evidence="span") as run:
    with run.branch("tests"):
        pass
    print(otelquorum.owed().gaps, otelquorum.owed() == run.owed())
    with otelquorum.branch("docs"):
        pass
    print(bool(otelquorum.owed()), otelquorum.owed().known)
print(bool(otelquorum.owed()), otelquorum.owed().known)
"""
WITH_OWN_EXPORTER = """
import os, otelquorum
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
exporter = OTLPSpanExporter(os.environ["EXPORT_TO"] + "/v1/traces")
provider.add_span_processor(export.BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
with (tracer := trace.get_tracer("agent")).start_as_current_span("review"):
    for step in ("tests", "docs"):
        tracer.start_span(step).end()
        owed = otelquorum.owed()
        print([gap.id for gap in owed.gaps], owed.known)
"""


@pytest.fixture(scope="module")
def policy_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owed")
    policy = {"workflows": [{"name": "review", "timeout": "10m", "branches": ["tests", "docs"]}]}
    (folder / "policy.json").write_text(json.dumps(policy))
    with Daemon(folder, config=folder / "policy.json") as running:
        yield running


def output(program, **environment):
    done = execute(sys.executable, "-c", program, **environment)
    assert done.returncode == 0, done.stderr
    assert ("cannot tell what is owed" in done.stderr) == done.stdout.endswith("False\n")
    return done.stdout.splitlines()


def test_a_run_of_the_sdk_knows_its_gaps(policy_daemon):
    lines = output(IN_A_RUN, OTELQUORUM_URL=policy_daemon.url)
    assert lines == ["(Gap(id='docs', status='missing'),) True", "False True", "False False"]


def test_under_a_policy_it_flushes_the_applications_spans_and_never_traps(policy_daemon):
    url, nobody = policy_daemon.url, f"http://127.0.0.1:{free_port()}"
    assert output(WITH_OWN_EXPORTER, OTELQUORUM_URL=url, EXPORT_TO=url) == [
        "['docs'] True",
        "[] True",
    ]
    assert output(WITH_OWN_EXPORTER, OTELQUORUM_URL=nobody, EXPORT_TO=url) == ["[] False"] * 2


def test_the_route_and_the_mcp_tool_answer_before_the_parent_has_ended(policy_daemon):
    trace_id = os.urandom(16)
    policy_daemon.export(spans.span(name="tests", trace_id=trace_id, parent_span_id=b"12345678"))
    path = "/api/v1/owed?workflow=review&trace_id="
    reply = policy_daemon.request("GET", path + trace_id.hex().upper()).json()
    assert reply["gaps"] == [{"id": "docs", "status": "missing"}]
    assert policy_daemon.request("GET", path + "0" * 32).status == 422

    async def ask():
        environment = {"OTELQUORUM_URL": policy_daemon.url}
        server = StdioServerParameters(
            command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=environment
        )
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            context = {"traceparent": f"00-{trace_id.hex()}-{'1' * 16}-01"}
            return [
                await session.call_tool(
                    "what_is_owed", {"workflow": "review", "trace_id": trace_id.hex()}
                ),
                await session.call_tool("what_is_owed", {"run_id": trace_id.hex()}),
                await session.call_tool("what_is_owed", {}, meta=context),
            ]

    assert [json.loads(result.content[0].text) for result in asyncio.run(ask())] == [reply] * 3
