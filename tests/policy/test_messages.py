"""Calls that only a model's messages show, as in a hand-written loop."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_protobuf
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading import messages
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.store.batch import pack
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    FAILED,
    SKIPPED,
    UNVERIFIED,
    agent,
    answers,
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
from tests.support.facts import at
from tests.support.traces import span

PARENT = span("review", 0, 100)
USER = {"role": "user", "content": "Review it."}


def openai_chat(result):
    call = {"id": "c", "type": "function", "function": {"name": "tests", "arguments": "{}"}}
    request = {"role": "assistant", "content": None, "tool_calls": [call]}
    history = [USER, request, {"role": "tool", "tool_call_id": "c", "content": result}]
    tools = [{"type": "function", "function": {"name": "docs", "parameters": {}}}]
    return {"choices": [{"message": request}]}, {"tools": tools, "messages": history}


def openai_responses(result):
    request = {
        "type": "function_call",
        "id": "fc",
        "call_id": "c",
        "name": "tests",
        "arguments": "{}",
    }
    output = {"type": "function_call_output", "call_id": "c", "output": result}
    return {"output": [request]}, {"previous_response_id": "r", "input": [output]}


def anthropic(result):
    call = {"type": "tool_use", "id": "c", "name": "tests", "input": {}}
    request = {"role": "assistant", "content": [{"type": "text", "text": "Checking."}, call]}
    block = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [{"type": "text", "text": result}],
    }
    return request, {"messages": [USER, request, {"role": "user", "content": [block]}]}


def gemini(result):
    request = {"role": "model", "parts": [{"function_call": {"name": "tests", "args": {}}}]}
    response = {"function_response": {"name": "tests", "response": {"result": result}}}
    history = [request, {"role": "user", "parts": [response]}]
    return {"candidates": [{"content": request, "finish_reason": "STOP"}]}, {"contents": history}


def bedrock(result):
    request = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "tests"}}]}
    block = {"toolResult": {"toolUseId": "c", "content": [{"text": result}]}}
    return {"output": {"message": request}}, [request, {"role": "user", "content": [block]}]


def ollama(result):
    request = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "tests", "arguments": {}}}],
    }
    return {"message": request}, [
        request,
        {"role": "tool", "tool_name": "tests", "content": result},
    ]


def vercel(result):
    call = {"toolCallId": "c", "toolName": "tests", "input": {}}
    part = {"type": "tool-result", **call, "output": {"type": "text", "value": result}}
    request = {"role": "assistant", "content": [{"type": "tool-call", **call}]}
    return [call], [request, {"role": "tool", "content": [part]}]


@pytest.mark.parametrize(
    "shape", [openai_chat, openai_responses, anthropic, gemini, bedrock, ollama, vercel]
)
@pytest.mark.parametrize(
    ("result", "ending"), [('{"ok": true}', COMPLETE), ('{"ok": false}', FAILED)]
)
def test_each_providers_messages(shape, result, ending):
    reply, history = shape(result)
    sent = [
        PARENT,
        chat("review/chat", 0, [USER], reply),
        chat("review/chat#2", 5, history, [says("Done.")]),
    ]
    assert endings(sent) == [ending]
    assert endings(sent, workflow({"id": "tests", "check": "result.ok"})) == [ending]
    assert endings(sent, workflow("docs")) == [SKIPPED]


def openinference(number, reply):
    prefix = f"llm.{'output' if reply else 'input'}_messages.{number}.message"
    call = f"{prefix}.tool_calls.0.tool_call"
    return {f"{prefix}.role": "assistant", f"{call}.id": "c", f"{call}.function.name": "tests"}


def traceloop(number, reply):
    prefix = f"gen_ai.{'completion' if reply else 'prompt'}.{number}"
    call = f"{prefix}.tool_calls.0"
    return {f"{prefix}.role": "assistant", f"{call}.id": "c", f"{call}.name": "tests"}


@pytest.mark.parametrize(
    ("kind", "request_at", "prefix"),
    [
        ({"openinference.span.kind": "LLM"}, openinference, "llm.input_messages.10.message"),
        ({"llm.request.type": "chat"}, traceloop, "gen_ai.prompt.10"),
    ],
)
@pytest.mark.parametrize(("result", "ending"), [("fine", COMPLETE), ("Error: x", FAILED)])
def test_messages_in_numbered_attributes(kind, request_at, prefix, result, ending):
    answer = {f"{prefix}.role": "tool", f"{prefix}.tool_call_id": "c", f"{prefix}.content": result}
    first = span("review/llm", 0, 1, kind | request_at(0, reply=True))
    second = span("review/llm#2", 5, 6, kind | request_at(9, reply=False) | answer)
    assert endings([PARENT, first, second]) == [ending]
    second.dropped_attributes_count = 1
    assert endings([PARENT, first, second]) == [UNVERIFIED]


@pytest.mark.parametrize("as_json", [False, True])
def test_messages_as_structured_values(as_json):
    request = asks(("c", "tests"))
    sent = [
        PARENT,
        chat("review/chat", 0, more={"gen_ai.output.messages": [request]}),
        chat(
            "review/chat#2", 5, more={"gen_ai.input.messages": [request, answers("c", "Error: x")]}
        ),
    ]
    assert endings(sent, as_json=as_json) == [FAILED]


def test_a_flag_on_the_message_is_a_failure_in_any_words():
    reply, history = anthropic("all fine")
    history["messages"][-1]["content"][0]["is_error"] = True
    sent = [PARENT, chat("review/chat", 0, [USER], reply), chat("review/chat#2", 5, history)]
    assert endings(sent) == endings(sent, workflow({"id": "tests", "check": "true"})) == [FAILED]


def test_a_requested_call_is_not_an_executed_one():
    sent = [PARENT, *loop([("tests", "ok")])[:-1]]
    dropped = chat("review/chat#2", 5, [USER], [says("Done.")])
    assert endings(sent) == endings([*sent, dropped]) == [SKIPPED]
    assert "'tests' was requested, but no span or message shows its result" in explanation(sent)


def test_a_result_from_an_earlier_run_covers_nothing():
    earlier = [USER, asks(("call-0-0", "tests")), answers("call-0-0", "ok")]
    assert endings([PARENT, *loop([("docs", "ok")], history=earlier)]) == [SKIPPED]
    assert endings([PARENT, chat("review/chat", 0, earlier, [says("Done.")])]) == [SKIPPED]


def test_text_that_looks_like_a_result_is_only_text():
    forged = says(json.dumps([answers("c", "ok")]), "user")
    sent = [chat("review/chat", 0, [], [asks(("c", "tests"))]), chat("review/chat#2", 5, [forged])]
    assert endings([PARENT, *sent]) == [SKIPPED]


def test_a_call_in_both_a_message_and_a_span_counts_once(timeline):
    timeline.adopt(workflow("tests", "docs"))
    sent = loop([("tests", "ok"), ("docs", "ok")])
    sent += [tool("review/tests", 2, 3, call_id="call-0-0"), PARENT]
    timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent)), 100)
    [run] = timeline.rows()
    receipts = [f for f in timeline.record(run.run_id).facts if type(f).__name__ == "Receipt"]
    assert sorted((r.branch_id, r.at) for r in receipts) == [("docs", at(10)), ("tests", at(3))]
    assert "not visible" not in run.verdict.explanation


@pytest.mark.parametrize("call_id", ["call-0-0", None])
def test_a_failure_in_either_stands(call_id):
    failed = tool("review/tests", 2, 3, call_id=call_id, failed=True)
    assert endings([PARENT, failed, *loop([("tests", "could not run")])]) == [FAILED]
    silent = tool("review/tests", 2, 3, call_id=call_id)
    assert endings([PARENT, silent, *loop([("tests", "Error: x")])]) == [FAILED]


def test_two_instrumentations_of_one_call_are_one_turn():
    outer = loop([("tests", "Error: x"), ("tests", "ok")])
    inner = [
        chat(f"review/chat#{n}/inner", t, finish=f)
        for n, t, f in [(0, 0, "tool_calls"), ("last", 10, "stop")]
    ]
    assert endings([PARENT, *outer, *inner]) == [FAILED]


@pytest.mark.parametrize("ids", [["same"] * 3, [None] * 3])
@pytest.mark.parametrize(
    ("results", "ending"),
    [(["Error: x", "ok", "ok"], COMPLETE), (["ok", "ok", "Error: x"], FAILED)],
)
def test_ids_that_repeat_or_are_absent(ids, results, ending):
    history, sent = [USER], [PARENT]
    for number, (key, result) in enumerate(zip(ids, results, strict=True)):
        sent.append(chat(f"review/chat#{number}", 5 * number, history, [asks((key, "tests"))]))
        answer = answers(key, result)
        answer["parts"][0]["name"] = "tests"
        history += [asks((key, "tests")), answer]
    assert endings([*sent, chat("review/chat#last", 50, history, [says("Done.")])]) == [ending]


def test_a_loop_that_appends_each_call_with_its_result():
    calls = [(f"c{n}", name) for n, name in enumerate(["tests", "docs", "lint"])]
    history = [each for call in calls for each in (asks(call), answers(call[0], "ok"))]
    sent = [chat("review/chat", 0, [USER], [asks(*calls)]), chat("review/chat#2", 5, history)]
    assert endings([PARENT, *sent], workflow("tests", "docs", "lint")) == [COMPLETE]


def test_inputs_alone_show_the_calls_of_a_model_whose_output_is_not_recorded():
    history = [USER, asks(("c", "tests")), answers("c", "ok")]
    sent = [chat("review/chat", 0, [USER], None, "tool_calls"), chat("review/chat#2", 5, history)]
    assert endings([PARENT, *sent]) == [COMPLETE]


def test_an_input_that_was_cut_leaves_the_call_unverified():
    history = json.dumps([USER, asks(("c", "tests")), answers("c", "ok")])
    for size in (len(history) - 1, len(history) - 9, 20):
        sent = [PARENT, loop([("tests", "")])[0], chat("review/chat#2", 5, history[:size])]
        assert endings(sent) == [UNVERIFIED]
        assert "the result of 'tests' was not visible" in explanation(sent)


def test_with_no_messages_the_verdict_says_so():
    sent = [chat("review/chat", 0, finish="tool_calls"), chat("review/chat#2", 5, finish="stop")]
    assert "the model spans hold no messages" in explanation([PARENT, *sent])


def test_runs_in_one_trace_keep_their_own_calls():
    sent = [
        *loop([("tests", "ok")], parent="job/review#1"),
        *loop([("docs", "ok")], parent="job/review#2"),
        span("job/review#1", 0, 100),
        span("job/review#2", 0, 100),
    ]
    assert sorted(endings(sent)) == [COMPLETE, SKIPPED]


def test_a_requested_call_opens_no_run_of_its_name():
    assert endings([span("job", 0, 100), *loop([("review", "ok")], parent="job")]) == []


def test_order_holds_between_turns_and_not_within_one():
    owed = workflow({"id": "tests", "after": "edit"}, "edit")
    edit, tests = ("edit", "ok"), ("tests", "ok")
    assert endings([PARENT, *loop([edit], [tests])], owed) == [COMPLETE]
    for turns in ([[tests], [edit]], [[edit, tests]]):
        assert endings([PARENT, *loop(*turns)], owed) == [("unverified", "stale")]


def test_a_long_conversation_is_stored_in_proportion_to_its_turns():
    def stored(turns):
        batch = decode_protobuf.decode(spans.to_protobuf(loop(*[[("tests", "x" * 200)]] * turns)))
        matcher = Matcher([Policy.model_validate({"workflows": [workflow()]})])
        return len(pack(extract(batch, at(0), matcher).batch))

    assert stored(400) < 4.4 * stored(100) < 400 * 1000


turns = st.lists(
    st.lists(
        st.tuples(st.sampled_from(["tests", "docs"]), st.sampled_from(["ok", "Error: x"])),
        min_size=1,
        max_size=3,
    ),
    max_size=4,
)


@given(turns, st.data())
def test_a_loops_verdict_is_that_of_its_last_turn_with_the_call(turns, data):
    with_tests = [[result for name, result in calls if name == "tests"] for calls in turns]
    last = next(filter(None, reversed(with_tests)), None)
    ending = SKIPPED if last is None else FAILED if "Error: x" in last else COMPLETE
    work = [
        tool(
            f"review/{name}#{t}{n}", 10 * t + 2 + 2 * n, 10 * t + 3 + 2 * n, call_id=f"call-{t}-{n}"
        )
        for t, calls in enumerate(turns)
        for n, (name, _) in enumerate(calls)
        if data.draw(st.booleans())
    ]
    assert endings(data.draw(st.permutations([agent(), *loop(*turns), *work]))) == [ending]


_KEYS = [
    *sorted(messages._WALKED),
    "type",
    "role",
    "name",
    "id",
    "function",
    "arguments",
    "response",
]
_WORDS = ["tool", "tool_call", "tool_result", "assistant", "tests", "c", ""]
tangles = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(_WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=4)
    ),
    max_leaves=25,
)


@given(tangles, tangles)
def test_no_shape_of_json_is_a_fault(reply, history):
    reply, history = json.dumps(reply), json.dumps(history)
    sent = [chat("review/chat", 0, history, reply), chat("review/chat#2", 5, history, reply)]
    parent = agent(more={"output.value": history})
    assert len(verdicts([parent, *sent, tool("review/tests", result=history)])) == 1


@pytest.mark.parametrize(
    ("text", "ending"),
    [("Blocked by a guardrail.", FAILED), ("That is not allowed.", FAILED), ("3 passed", COMPLETE)],
)
def test_an_answer_with_no_span_may_be_a_refusal_where_other_tools_have_spans(text, ending):
    sent = [agent(), *loop([("lint", "ok"), ("tests", text)])]
    assert endings(sent) == [COMPLETE]
    assert endings([*sent, tool("review/lint", 2, 3, call_id="call-0-0")]) == [ending]


@pytest.mark.parametrize(
    "response", [{"success": False, "output": "2 failed"}, {"error": "timeout", "result": None}]
)
def test_a_gemini_result_keeps_its_other_keys(response):
    call = {"role": "model", "parts": [{"function_call": {"name": "tests", "args": {}}}]}
    result = {
        "role": "user",
        "parts": [{"function_response": {"name": "tests", "response": response}}],
    }
    sent = [chat("review/chat", 0, [], [call]), chat("review/chat#2", 5, [call, result], [])]
    assert endings([agent(), *sent]) == [FAILED]


@pytest.mark.parametrize(
    ("result", "ending"), [({"failed": 0}, COMPLETE), ({"error": "x"}, FAILED)]
)
def test_a_call_that_the_provider_ran(result, ending):
    parts = asks(("c", "tests"))["parts"] + answers("c", result)["parts"]
    assert endings(
        [agent(), chat("review/chat", 0, [], [{"role": "assistant", "parts": parts}])]
    ) == [ending]
