"""How a span's call gets its name, by the general rules and by a user's rows."""

import pytest

from otelquorum.common.errors import StartupError
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.otlp import decode_protobuf
from otelquorum.settings import load_file_settings
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    FAILED,
    SKIPPED,
    STOPPED,
    agent,
    chat,
    endings,
    loop,
    tool,
    workflow,
)
from tests.support.traces import span
from tests.support.world import Graph

ACME = {
    "name": "acme",
    "scope": "acme",
    "kinds": [
        {"kind": "tool", "attributes": {"acme.op": "act"}, "name": "acme.what"},
        {"kind": "agent", "span": r"Worker\[(?P<name>.+)\]"},
    ],
    "result": "acme.gave",
    "rules": [
        {"means": "failed", "attributes": {"acme.mood": "sad|angry"}},
        {"means": "step_limit", "contains": {r"/acme\.note.*/": "out of fuel"}},
    ],
}


def named(name, attributes=None, path="review/x"):
    made = span(path, 1, 2, attributes)
    made.name = name
    return made


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("tool.tests", {}),
        ("Tool: tests", {}),
        ("tool_call tests", {}),
        ("running tool: tests", {}),
        ("tests.tool", {}),
        ("tests.run", {}),
        ("agent run: 'tests'", {}),
        ("workflow_step tests", {"gen_ai.operation.name": "workflow_step"}),
        ("MCP send tools/call tests", {"mcp.method.name": "tools/call"}),
        ("execute_tool mcp__ci__tests", {"gen_ai.operation.name": "execute_tool"}),
        ("acme.tool", {"tool_name": "tests"}),
        ("x", {"acme.span.kind": "TOOL", "acme.tool.name": "tests"}),
        ("acme.agent.run", {"acme.agent.name": "tests"}),
        (
            "x",
            {
                "openinference.span.kind": "TOOL",
                "tool.name": "Agent",
                "input.value": '{"subagent_type": "tests"}',
            },
        ),
        ("acme.tool", {"tool_name": "Agent", "subagent_type": "tests"}),
    ],
)
def test_spans_that_are_a_call(name, attributes):
    assert endings([agent(), named(name, attributes)]) == [COMPLETE]
    assert endings([agent(), named(name, attributes)], workflow(name)) == [COMPLETE]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("execute_tool skip-tests", {}),
        ("tests.setup", {}),
        ("plan tests", {"gen_ai.operation.name": "plan"}),
        ("approval_request", {"tool_name": "tests"}),
        ("tool.permission", {"tool_name": "tests"}),
        ("prompts/get tests", {"mcp.method.name": "prompts/get"}),
        ("execute_tool describe_agent", {"gen_ai.tool.call.arguments": '{"agent_name": "tests"}'}),
        (
            "execute_tool Agent",
            {"gen_ai.tool.call.arguments": '{"subagent_type": "tests", "run_in_background": true}'},
        ),
    ],
)
def test_spans_that_only_mention_one(name, attributes):
    assert endings([agent(), named(name, attributes)]) == [SKIPPED]


def test_a_glob_is_not_tried_on_a_decoration():
    owed = workflow({"id": "query", "match": {"name": "execute*"}})
    assert endings([agent(), named("execute_tool tests")], owed) == [SKIPPED]


def test_a_sub_agent_named_in_a_requests_arguments():
    turns = loop(
        [
            ("task", "ok", {"subagent_type": "docs"}),
            ("task", "Error: x", {"subagent_type": "tests"}),
        ]
    )
    assert endings([agent(), *turns]) == [FAILED]
    assert endings([agent(), *turns], workflow("docs")) == [COMPLETE]


def test_a_sub_agent_in_the_background_ends_with_its_last_model_call():
    call = tool("review/Agent", more={"subagent_type": "tests"})
    sent = [agent(end=5), call, chat("review/Agent/chat", 20, finish="stop")]
    assert endings(sent) == [("false_complete", "finished_after_claim")]


@pytest.mark.parametrize(
    ("said", "of_parent", "ending"),
    [
        ({}, {}, COMPLETE),
        ({"acme.gave": '{"ok": false}'}, {}, FAILED),
        ({"acme.mood": "sad"}, {}, FAILED),
        ({"acme.mood": "not sad"}, {}, COMPLETE),
        ({}, {"acme.note.last": "ran out of fuel"}, STOPPED),
    ],
)
def test_a_users_own_row(said, of_parent, ending):
    parent = span("review", 0, 9, of_parent)
    parent.name = "Worker[review]"
    sent = [parent, named("do", {"acme.op": "act", "acme.what": "tests"} | said)]
    assert endings(sent, scope="acme.agents", frameworks=[ACME]) == [ending]
    assert endings(sent, scope="other", frameworks=[ACME]) == []


def test_a_users_row_overrules_a_built_in_one():
    sent = [agent(), tool("review/tests", more={"status": "failed"})]
    row = {"name": "ours", "rules": {"means": "not_failed", "attributes": {"status": "failed"}}}
    assert (endings(sent), endings(sent, frameworks=[row])) == ([FAILED], [COMPLETE])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("kinds: [{kind: tol, span: x}]", r"frameworks\[0\]\.kinds\[0\]\.kind: "),
        ("kinds: [{kind: tool}]", "give a span or attributes"),
        (
            "kinds: [{kind: tool, span: '('}]",
            r"kinds\[0\]\.span: is not a valid regular expression",
        ),
        ("result: /(/", "is not a valid regular expression"),
        ("result: {attribute: a, pattern: b}", "needs a group"),
        ("rules: {means: failed}", "give a condition, or give the row a scope"),
        ("results: a", "the nearest valid key is 'result'"),
    ],
)
def test_a_bad_row_is_refused_with_its_key(tmp_path, row, problem):
    (tmp_path / "settings").write_text(f"frameworks:\n  - name: acme\n    {row}\n")
    with pytest.raises(StartupError, match=problem):
        load_file_settings(tmp_path / "settings")


def test_names_made_for_one_request_do_not_grow_the_memos():
    table = FrameworkTable().for_scope("")
    for number in range(30_000):
        found = table.classify(f"tool.t{number}", {f"k{number}": 1}, str)
    assert found.name.text == "t29999"
    assert len(table._layouts) + len(table._table_keys) < 10_000


@pytest.mark.parametrize(
    ("sides", "edges"),
    [
        ("client", {("service:bot", "tool:tests")}),
        ("server", {("service:tools", "tool:tests")}),
        ("client server", {("service:bot", "tool:tests"), ("tool:tests", "service:tools")}),
    ],
)
def test_an_mcp_call_is_a_tool_node_from_either_side(tmp_path, sides, edges):
    called = {"mcp.method.name": "tools/call"}
    client, server = span("job/c", 1, 4, called, kind=3), span("job/c/s", 2, 3, called, kind=2)
    client.name, server.name = "MCP send tools/call tests", "tools/call tests"
    graph = Graph(f"sqlite:///{tmp_path}/graph")
    with graph.closing():
        if "client" in sides:
            graph.ingest(batch([span("job", 0, 5), client], "bot"))
        if "server" in sides:
            graph.ingest(batch([server], "tools"))
        assert {tuple(edge.split("->")) for edge in graph.edges()} == edges


def batch(sent, service):
    return decode_protobuf.decode(spans.to_protobuf(sent, {"service.name": service}))
