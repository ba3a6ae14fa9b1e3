"""A failure that a call returns as data, or records somewhere else than in its status."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from otelquorum.common.semconv import MAX_CONTENT
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.content import UNKNOWN, parse
from otelquorum.policy.reading.matcher import Matcher
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    FAILED,
    agent,
    asks,
    chat,
    endings,
    explanation,
    loop,
    says,
    tool,
    verdicts,
    workflow,
)
from tests.support.traces import span

FAILURES = [
    {"error": "scanner unavailable"},
    {"error": {"code": 5}},
    {"isError": True},
    {"is_error": True, "critical": 0},
    {"success": False},
    {"ok": False},
    {"status": "error"},
    {"status": "FAILED"},
    {"status": "failure"},
    "Error: user not found",
    '"Error: quoted as JSON"',
    json.dumps(json.dumps({"error": "encoded twice"})),
    '\ufeff {"error": "after a BOM"}\r\n',
    "{'error': 'as Python prints it', 'retry': None}",
    "{'error': ValueError('x')}",
    '{"error": "x", "score": NaN}',
    # Frameworks' wrappers
    {"type": "tool", "data": {"content": "refused", "tool_call_id": "1", "status": "error"}},
    {
        "type": "tool",
        "data": {"content": '{"ok": false}', "tool_call_id": "1", "status": "success"},
    },
    {"content": [{"type": "text", "text": '{"error": "x"}'}], "isError": False},
    {"content": [{"type": "text", "text": "Error: x"}]},
    [{"text": "Error: x"}],
    {"type": "error-text", "value": "x"},
    {"output": {"error": "x"}, "kwargs": {}},
    "An error occurred while running the tool. Please try again. Error: x",
]
SUCCESSES = [
    {"error": None},
    {"error": ""},
    {"error": False},
    {"errors": []},
    {"error_count": 0},
    {"success": True, "ok": True, "isError": False},
    {"success": 0.5},
    {"status": "cancelled"},
    {"status": {"error": "x"}},
    {"rows": [{"error": "x"}]},
    {"result": {"error": "x"}},
    {"data": {"status": "failed"}, "type": "order"},
    {"content": "Error: the first line of a log file"},
    [{"error": "x"}],
    "No errors found",
    "Errors: 0",
    "Error rate is 0.1%",
    "The log says Error: x",
    "[INFO] done",
    "",
    "null",
    "0",
]


@pytest.mark.parametrize(
    ("result", "ending"), [*((r, FAILED) for r in FAILURES), *((r, COMPLETE) for r in SUCCESSES)]
)
def test_a_result_reads_the_same_in_a_span_and_in_a_message(result, ending):
    in_a_span = [agent(), tool("review/tests", result=result)]
    assert endings(in_a_span) == endings(in_a_span, as_json=True) == [ending]
    assert endings([agent(), *loop([("tests", result)])]) == [ending]
    assert "not visible" not in explanation(in_a_span)


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "TOOL", "tool.name": "tests", "output.value": '{"ok": false}'},
        {"traceloop.span.kind": "tool", "traceloop.entity.output": '{"ok": false}'},
        {"langfuse.observation.type": "tool", "langfuse.observation.output": '{"ok": false}'},
        {"ai.operationId": "ai.toolCall", "ai.toolCall.result": '{"ok": false}'},
        {"mlflow.spanType": '"TOOL"', "mlflow.spanOutputs": '{"ok": false}'},
        {"gen_ai.tool.call.result": {"ok": False}},
        {"acme.step.output": '{"ok": false}'},
        {"langfuse.observation.level": "ERROR"},
        {"success": False},
        {"acme.tool.error": True},
        {"acme.tool.success": "false"},
        {"gen_ai.tool.status": "error"},
        {"mcp.method.name": "tools/call", "rpc.status_code": "-32602"},
        {"mcp.method.name": "tools/call", "rpc.jsonrpc.error_code": -32601},
    ],
)
@pytest.mark.parametrize("as_json", [False, True])
def test_where_a_failure_may_be_recorded(attributes, as_json):
    assert endings([agent(), span("review/tests", 1, 2, attributes)], as_json=as_json) == [FAILED]


@pytest.mark.parametrize(
    "attributes", [{"cache.success": False}, {"acme.tool.error": False}, {"rpc.status_code": "0"}]
)
def test_other_flags_fail_nothing(attributes):
    assert endings([agent(), tool("review/tests", more=attributes)]) == [COMPLETE]


def test_a_server_that_marks_no_error_fails_its_clients_call():
    called = {"mcp.method.name": "tools/call"}
    client, server = span("review/c", 1, 4, called), span("review/c/s", 2, 3, called, kind=2)
    client.name, server.name = "MCP send tools/call tests", "tools/call tests"
    assert endings([agent(), client]) == endings([agent(), client, server]) == [COMPLETE]
    server.attributes.add(key="rpc.response.status_code", value={"string_value": "-32602"})
    assert endings([agent(), client, server]) == [FAILED]


@pytest.mark.parametrize(
    ("inside", "ending"),
    [
        ([span("review/tests/acme.tool.execution", failed=True)], FAILED),
        ([span("review/tests/run", 1, 2, {"tool_use_id": "c1"}, failed=True)], FAILED),
        (
            [
                span("review/tests/execution", 1, 2, failed=True),
                span("review/tests/execution#2", 3, 4),
            ],
            COMPLETE,
        ),
        ([span("review/tests/GET", failed=True)], COMPLETE),
        ([tool("review/tests/lookup", call_id="c2", failed=True)], COMPLETE),
        ([agent("review/tests/tests", 1, 2, failed=True)], FAILED),
        (
            [agent("review/tests/tests", 1, 2, failed=True), agent("review/tests/tests#2", 3, 4)],
            COMPLETE,
        ),
    ],
)
def test_only_a_tools_own_last_execution_fails_it(inside, ending):
    assert endings([agent(), tool("review/tests", 1, 5, call_id="c1"), *inside]) == [ending]


def test_a_parents_own_result_is_no_claim():
    parent = agent(more={"output.value": '{"ok": false}'})
    assert endings([parent, tool("review/tests")]) == [COMPLETE]


@pytest.mark.parametrize(
    "result",
    [
        None,
        '{"error": "cut off in the mid',
        "{'error': 'cut off",
        '{"a": ' * 100_000,
        '{"n": 1' + "0" * 5000 + "}",
        '{"error": "' + "x" * MAX_CONTENT + '"}',
        "__REDACTED__",
    ],
    ids=range(7),
)
def test_a_result_that_cannot_be_read_is_unknown_and_the_verdict_says_so(result):
    [verdict] = verdicts([agent(), tool("review/tests", result=result)])
    assert (verdict.state, verdict.branches[0].result_visible) == ("complete", False)
    assert "the results of 'tests' were not visible" in verdict.explanation


def test_a_result_cut_inside_a_character_is_unknown():
    cut = AnyValue(bytes_value=b'{"error": "\xc3')
    sent = [agent(), tool("review/tests", more={"gen_ai.tool.call.result": cut})]
    assert "not visible" in explanation(sent)


def calls_of_one_turn(*results, ids=True, messages=True):
    calls = [(f"c{n}", "tests") for n in range(len(results))]
    work = [
        tool(f"review/tests#{n}", 2 + 2 * n, 3 + 2 * n, result, f"c{n}" if ids else None)
        for n, result in enumerate(results)
    ]
    return [agent(), chat("review/chat", 0, reply=[asks(*calls)] if messages else None), *work]


@pytest.mark.parametrize("shown", [{}, {"ids": False}, {"messages": False}])
def test_calls_of_one_turn_are_not_retries_of_each_other(shown):
    sent = calls_of_one_turn("ok", "Error: x", "ok", **shown)
    assert endings(sent) == [FAILED]
    again = [
        chat("review/chat#2", 20, reply=[asks(("c9", "tests"))]),
        tool("review/tests#9", 22, 23, "ok", "c9"),
    ]
    assert endings(sent + again) == [COMPLETE]


def test_calls_of_one_turn_in_messages_alone():
    turn = [("tests", "Error: x"), ("tests", "ok")]
    assert endings([agent(), *loop(turn)]) == [FAILED]
    assert endings([agent(), *loop(turn, [("tests", "ok")])]) == [COMPLETE]


@pytest.mark.parametrize("ids", [True, False])
def test_a_frameworks_own_retry_of_one_request_is_a_retry(ids):
    again = tool("review/tests#again", 8, 9, "ok", "c1" if ids else None)
    assert endings([*calls_of_one_turn("ok", "Error: x", ids=ids), again]) == [COMPLETE]


def test_a_fan_out_judges_each_items_result():
    sent = [
        tool(f"review/tests#{n}", n, n + 1, result, more={"source": n})
        for n, result in enumerate(["ok", {"error": "x"}, "ok"])
    ]
    [verdict] = verdicts([agent(), *sent], workflow({"id": "tests", "each": "source"}))
    assert [(item.id, item.status) for item in verdict.branches[0].items.uncovered] == [
        ("1", "failed")
    ]


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
json_objects = st.dictionaries(st.text("abc"), json_values, min_size=1, max_size=3)


@given(json_objects)
def test_json_and_pythons_text_of_it_parse_alike(value):
    assert parse(json.dumps(value)) == parse(repr(value)) == value


@given(json_objects, st.data())
def test_every_cut_of_an_object_is_unknown(value, data):
    text = json.dumps(value)
    assert parse(text[: data.draw(st.integers(1, len(text) - 1))]) is UNKNOWN


def text(said):
    return {"type": "text", "text": said}


@pytest.mark.parametrize(
    ("result", "ending"),
    [
        ({"content": [text("Ran it")], "structuredContent": {"success": False}}, FAILED),
        ({"content": [], "structuredContent": {"result": "Error: no runner"}}, FAILED),
        ({"content": [text("Error: no runner"), text("A hint")]}, FAILED),
        (["Error: an entry of the log", "Another"], COMPLETE),
        ({"claim": 7, "denied": True}, COMPLETE),
        ("Function failed to converge in 0 of 40 cases", COMPLETE),
    ],
)
def test_wrappers_and_what_only_looks_like_one(result, ending):
    assert endings([agent(), tool("review/tests", result=result)]) == [ending]


def test_an_agents_result_is_its_last_message():
    def answering(said):
        more = {"gen_ai.output.messages": json.dumps([says(json.dumps(said))])}
        return [agent(), agent("review/tests", 1, 5, more)]

    assert endings(answering({"error": "no access"})) == [FAILED]
    checked = workflow({"id": "tests", "check": "result.failed == 0"})
    assert endings(answering({"failed": 0, "id": 2**70, "cut": "\ud83d"}), checked) == [COMPLETE]


def test_a_handled_database_statement_is_not_the_tools_execution():
    statement = span("review/tests/EXECUTE", 1, 2, {"db.system.name": "mssql"}, failed=True)
    assert endings([agent(), tool("review/tests"), statement]) == [COMPLETE]


def test_content_that_cannot_be_read_loses_no_other_span():
    checked = workflow("docs", {"id": "tests", "check": "attributes['x'] == 1"})
    matcher = Matcher([Policy.model_validate({"workflows": [checked]})])
    turn = chat("review/chat", 0)
    turn.events.add(name="gen_ai.choice", attributes=[{"key": "KEY__"}])
    sent = [
        turn,
        tool("review/tests", more={"KEY__": "1"}),
        tool("review/docs", result="{'denied': 0x" + "f" * 4000 + "}"),
        tool("review/docs#2", more={"gen_ai.tool.call.result": 7}),
    ]
    for batch in (
        decode_protobuf.decode(spans.to_protobuf(sent).replace(b"KEY__", b"KEY\xff\xfe")),
        decode_json.decode(spans.to_json(sent).replace(b'"intValue": "7"', b'"intValue": 1e999')),
    ):
        [(_, trace)] = extract(batch, 1, matcher).batch.fragments()
        assert len(trace.observations) == len(sent)
