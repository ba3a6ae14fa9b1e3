"""A branch's `check`."""

import pytest

from otelquorum.common.errors import StartupError
from otelquorum.otlp import decode_protobuf
from otelquorum.settings import load_file_settings
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    FAILED,
    UNVERIFIED,
    agent,
    endings,
    explanation,
    loop,
    tool,
    verdicts,
    workflow,
)

CLEAN, DIRTY = {"critical": 0}, {"critical": 3}


def checked(expression="result.critical == 0", **keys):
    return workflow({"id": "tests", "check": expression} | keys)


@pytest.mark.parametrize(
    ("expression", "call", "ending"),
    [
        ("result.critical == 0", {"result": CLEAN}, COMPLETE),
        ("result.critical == 0", {"result": {"critical": 0.0}}, COMPLETE),
        ("result.critical == 0", {"result": "{'critical': 0}"}, COMPLETE),
        (
            "result.critical == 0",
            {"result": [{"type": "text", "text": '{"critical": 0}'}]},
            COMPLETE,
        ),
        ("result.critical == 0", {"result": DIRTY}, FAILED),
        ("result.critical == 0", {"result": {"error": "x"}}, UNVERIFIED),
        ("result.critical == 0", {"result": "clean"}, UNVERIFIED),
        ("result.critical == 0", {"result": '{"critical": 0, "cut'}, UNVERIFIED),
        ("result.critical == 0", {}, UNVERIFIED),
        ("result.critical == 0", {"result": CLEAN, "failed": True}, FAILED),
        ("result.critical == 0", {"result": CLEAN, "more": {"success": False}}, FAILED),
        ("result.critical == 0", {"result": CLEAN | {"status": "failed"}}, COMPLETE),
        ("result.critical", {"result": CLEAN}, UNVERIFIED),
        ("result.startsWith('Error: not found')", {"result": "Error: not found"}, COMPLETE),
        ("!result.contains('FAILED')", {"result": "ok\0FAILED"}, FAILED),
        ("!has(result.error)", {}, UNVERIFIED),
        ("result > 0.9", {"result": "0.95"}, COMPLETE),
        ("result.v == arguments.v", {"result": {"v": 1}, "arguments": {"v": 1}}, COMPLETE),
        ("arguments.v == 1", {"arguments": {"args": [], "kwargs": {"v": 2}}}, FAILED),
        ("attributes['exit.code'] == 0", {"more": {"exit.code": 0}}, COMPLETE),
        ("attributes['exit.code'] == 0", {"more": {"exit.code": 1}}, FAILED),
        ("attributes['exit.code'] == 0", {}, UNVERIFIED),
        ("result.all(a, a >= 0)", {"result": list(range(5000))}, COMPLETE),
        ("result.all(a, result.all(b, a + b >= 0))", {"result": list(range(5000))}, UNVERIFIED),
    ],
)
@pytest.mark.parametrize("as_json", [False, True])
def test_one_call(expression, call, ending, as_json):
    [verdict] = verdicts(
        [agent(), tool("review/tests", **call)], checked(expression), as_json=as_json
    )
    assert (verdict.state, verdict.reason, verdict.assurance) == (*ending, "outcome")


@pytest.mark.parametrize(
    ("results", "ending"),
    [
        ([CLEAN, CLEAN | {"took": 2}], COMPLETE),
        ([DIRTY, CLEAN], COMPLETE),
        ([CLEAN, DIRTY], FAILED),
        (["crashed", CLEAN], COMPLETE),
        ([CLEAN, "crashed"], UNVERIFIED),
        ([CLEAN, DIRTY, "crashed"], FAILED),
    ],
)
def test_several_calls_in_spans_and_in_messages(results, ending):
    work = [tool(f"review/tests#{n}", 2 * n, 2 * n + 1, each) for n, each in enumerate(results)]
    turns = loop(*([("tests", each)] for each in results))
    assert endings([agent(), *work], checked()) == endings([agent(), *turns], checked()) == [ending]


@pytest.mark.parametrize(
    ("expression", "ending"),
    [
        ("result.names.all(n, !result.log.contains(n))", UNVERIFIED),
        ("[result].all(r, r.names.all(n, !r.log.contains(n)))", UNVERIFIED),
        ("[result].all(r, r.names.all(n, n != '(result')) && result.log != ''", COMPLETE),
        ("result.names.all(n, n != arguments.result)", COMPLETE),
    ],
)
def test_a_loop_may_not_read_a_large_result_again_and_again(expression, ending):
    result = {"names": [f"n{n}" for n in range(5000)], "log": "a line " * 100_000}
    call = tool("review/tests", result=result, arguments={"result": "x"})
    assert endings([agent(), call], checked(expression)) == [ending]


def test_a_messages_arguments_and_result_reach_the_check_of_its_span():
    sent = [agent(), *loop([("tests", CLEAN, {"depth": "full"})]), tool("review/tests", 2, 3)]
    assert endings(sent, checked("result.critical == 0 && arguments.depth == 'full'")) == [COMPLETE]


def test_each_workflow_has_its_own_check_of_one_tool():
    strict = checked("result.critical < 0") | {"name": "audit"}
    sent = [
        agent(),
        tool("review/tests", result=CLEAN),
        agent("audit", 1),
        tool("audit/tests", result=CLEAN),
    ]
    assert endings(sent, checked(), strict) == [COMPLETE, FAILED]


def test_the_explanation_says_why():
    def why(**call):
        return explanation([agent(), tool("review/tests", **call)], checked())

    assert "'tests' failed its check" in why(result=DIRTY)
    assert "the check of 'tests' met an error" in why(result={})
    assert "the result of 'tests' was not visible" in why()


def test_a_run_under_way_keeps_its_check_through_an_edit(timeline):
    timeline.adopt(checked())
    timeline.ingest(decode_protobuf.decode(spans.to_protobuf([tool("review/lookup")])), 5)
    timeline.adopt(checked("result.critical == 3"))
    sent = [tool("review/tests", 6, 7, CLEAN), agent()]
    sent += [tool("review/tests", 6, 7, CLEAN, trace="new"), agent(start=6, trace="new")]
    timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent)), 100)
    assert timeline.endings() == [COMPLETE, FAILED]


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("result.critical ==", "is not valid CEL: Syntax error"),
        ("reslt.critical == 0", "the variables are result, arguments, attributes"),
        ("result.critical = 0", "is not valid CEL"),
        ("size(result)", "must give true or false"),
        ("[result]" + ".map(a, a + a)" * 5 + " == []", "may grow a value over 16 times"),
        ("(" * 900 + "true" + ")" * 900, "is not valid CEL"),
        ("true || " * 300 + "true", "must have 1 to 2000 characters"),
    ],
    ids=range(7),
)
def test_a_bad_check_is_refused_at_load_with_its_key(tmp_path, expression, problem):
    branches = f"[docs, {{id: tests, check: '{expression}'}}]"
    (tmp_path / "policy").write_text(f"workflows: [{{name: a, timeout: 1m, branches: {branches}}}]")
    with pytest.raises(StartupError, match=r"workflows\[0\]\.branches\[1\]\.check: ") as error:
        load_file_settings(tmp_path / "policy")
    assert problem in str(error.value)
