"""An agent that a limit cut off has not finished, although it returned as usual."""

import pytest

from otelquorum.otlp import decode_protobuf
from tests.support import spans
from tests.support.agents import (
    COMPLETE,
    FAILED,
    SKIPPED,
    STOPPED,
    agent,
    answers,
    asks,
    chat,
    endings,
    explanation,
    loop,
    says,
    tool,
    workflow,
)
from tests.support.traces import span

WORK = tool("review/tests", 2, 3)


@pytest.mark.parametrize(
    "finish",
    [
        "length",
        "max_tokens",
        "MAX_TOKENS",
        "content_filter",
        "content-filter",
        "SAFETY",
        "malformed_function_call",
    ],
)
def test_a_last_model_call_that_was_cut_off(finish):
    cut = chat("review/chat", 5, finish=finish)
    assert endings([agent(), WORK, cut]) == [STOPPED]
    assert endings([agent(), cut]) == [SKIPPED]
    assert endings([agent(), WORK, cut, chat("review/chat#2", 7, finish="stop")]) == [COMPLETE]
    branch = [agent("review/tests", 1, 9), chat("review/tests/chat", 5, finish=finish)]
    assert endings([agent(), *branch]) == [FAILED]
    assert "'tests' stopped early, as its last model call was cut off" in explanation(
        [agent(), *branch]
    )


@pytest.mark.parametrize(
    "said",
    [
        {"gen_ai.response.finish_reasons": '["length"]'},
        {"llm.finish_reason": "length"},
        {"ai.response.finishReason": "length"},
        {"gen_ai.completion.0.finish_reason": "length"},
        {"output.value": '{"choices": [{"finish_reason": "length"}]}'},
        {"output.value": '{"incomplete_details": {"reason": "max_output_tokens"}}'},
        {"gen_ai.output.messages": '[{"role": "assistant", "finish_reason": "length"}]'},
    ],
)
def test_where_a_finish_reason_may_be(said):
    assert endings([agent(), WORK, chat("review/chat", 5, more=said)]) == [STOPPED]


def test_only_the_agents_own_model_calls_count():
    optional = workflow("tests", {"id": "docs", "required": False})
    for inside in ("docs", "summarise"):
        cut = [tool(f"review/{inside}", 4, 9), chat(f"review/{inside}/chat", 5, finish="length")]
        assert endings([agent(), WORK, *cut], optional) == [COMPLETE]
    wrapped = [
        agent("review/helper", 1, 9),
        tool("review/helper/tests"),
        chat("review/helper/chat", 5, finish="length"),
    ]
    assert endings([span("review", 0, 10), *wrapped]) == [STOPPED]


def test_a_classifier_that_asks_for_one_token_was_not_cut_off():
    classifier = chat(
        "review/tests/chat", 2, finish="length", more={"gen_ai.request.max_tokens": 1}
    )
    assert endings([agent(), WORK, classifier]) == [COMPLETE]


def test_a_failed_last_model_call_unless_the_work_went_on():
    assert endings([agent(), WORK, chat("review/chat", 5, failed=True)]) == [STOPPED]
    assert endings([agent(), chat("review/chat", 0, failed=True), WORK]) == [COMPLETE]


@pytest.mark.parametrize(
    "said",
    [
        {"output.value": '{"exit_reason": "max_agent_steps"}'},
        {"output.value": '{"subtype": "error_max_turns"}'},
        {"acme.stop_reason": "max_iterations"},
    ],
)
def test_an_agent_that_reports_a_step_limit(said):
    assert endings([agent(more=said), WORK]) == [STOPPED]
    assert endings([agent(), agent("review/tests", 1, 2, said)]) == [FAILED]


def test_an_agent_may_answer_in_its_last_step():
    limited = agent(more={"acme.max_steps": 2})
    turns = [chat("review/chat", 0, finish="tool_calls"), WORK]
    assert endings([limited, *turns, chat("review/chat#2", 5, finish="stop")]) == [COMPLETE]
    turns += [chat("review/chat#2", 5, finish="tool_calls"), tool("review/tests#2", 7, 8)]
    assert endings([limited, *turns]) == [STOPPED]


@pytest.mark.parametrize("reply", [None, [asks(("c", "lookup"))]])
def test_a_requested_call_that_never_ran(reply):
    sent = [agent(), WORK, chat("review/chat", 5, None, reply, "tool_calls")]
    assert endings(sent) == [STOPPED]
    assert "it requested a call that never ran" in explanation(sent)
    assert endings([*sent, tool("review/lookup", 7, 8)]) == [COMPLETE]


def test_one_of_several_requested_calls_that_never_ran():
    turn = chat("review/chat", 0, None, [asks(("a", "tests"), ("b", "lookup"))], "tool_calls")
    assert endings([agent(), turn, tool("review/tests", 2, 3, call_id="a")]) == [STOPPED]


@pytest.mark.parametrize(
    ("name", "ending"),
    [("lookup", STOPPED), ("final_answer", COMPLETE), ("transfer_to_human_agents", COMPLETE)],
)
def test_a_hand_written_loop_that_ends_on_a_request(name, ending):
    sent = [span("review", 0, 100), *loop([("tests", "ok")], [(name, "")])[:-1]]
    assert endings(sent) == [ending]
    assert endings(sent, frameworks=[{"name": "ours", "final_tools": name}]) == [COMPLETE]


def test_a_structured_answer_is_no_call_that_never_ran():
    extraction = ([says("Classify it.", "user")], [asks(("c", "Ticket"))], "tool_calls")
    node = [span("review/tests", 1, 9), chat("review/tests/chat", 2, *extraction)]
    assert endings([agent(), *node]) == [COMPLETE]

    transcript = {"gen_ai.output.messages": [asks(("c", "Ticket")), answers("c", "Returned.")]}
    assert endings([agent(more=transcript), WORK, chat("review/chat", 5, *extraction)]) == [
        COMPLETE
    ]


@pytest.mark.parametrize(
    "said",
    [
        {"gen_ai.response.finish_reasons": ["tool-calls"]},
        {"ai.response.finishReason": "tool-calls"},
    ],
)
def test_a_step_limit_is_never_a_pause(said):
    sent = [agent(more=said), chat("review/chat", 0, finish="tool-calls")]
    assert endings(sent) == endings([*sent, tool("review/lookup", 2, 3)]) == [SKIPPED]


def test_a_call_that_awaits_approval_is_a_pause():
    paused = agent(more={"final_result": '{"calls":[],"approvals":[{"tool_name":"send"}]}'})
    turn = chat("review/chat", 5, None, [asks(("c", "send"))], "tool_calls")
    assert endings([paused, WORK, turn]) == [("waiting", "paused")]


def test_an_interrupt_that_is_only_an_error_type_is_a_pause():
    held = span("review/tests", 1, 2, {"error.type": "GraphInterrupt"}, failed=True)
    assert endings([agent(), held]) == [("waiting", "paused")]


def test_it_needs_a_person_and_heals_if_the_missing_span_comes(timeline):
    timeline.adopt(workflow())
    sent = [agent(), WORK, chat("review/chat", 5, None, [asks(("c", "lookup"))], "tool_calls")]
    timeline.ingest(decode_protobuf.decode(spans.to_protobuf(sent)), 100)
    timeline.until(300)
    [run] = timeline.rows()
    assert (run.settled, run.verdict.alarming, run.verdict.claim) == (True, True, "success")
    assert timeline.count("unsupported_claims", "incomplete") == 1

    timeline.ingest(decode_protobuf.decode(spans.to_protobuf([tool("review/lookup", 7, 8)])))
    assert timeline.endings() == [COMPLETE]


USER = says("Review it.", "user")
LOOP = [agent(), *loop([("tests", "ok")])[:1]]
HISTORY = [USER, asks(("call-0-0", "tests")), answers("call-0-0", "ok")]


@pytest.mark.parametrize(
    ("side", "ending"),
    [
        ({"finish": "stop"}, COMPLETE),
        ({"failed": True}, COMPLETE),
        ({"finish": "length", "more": {"gen_ai.request.max_tokens": 12}}, COMPLETE),
        ({"finish": "length"}, STOPPED),
    ],
)
def test_a_call_with_a_fresh_prompt_after_the_loop(side, ending):
    title = chat("review/chat#title", 20, [says("Name it.", "user")], [says("A review")], **side)
    answered = chat("review/chat#1", 10, HISTORY, [says("Done.")], "stop")
    assert endings([*LOOP, answered, title]) == [ending]
    for reply, finish in [(says("Do"), "length"), (asks(("c", "fix")), "tool_calls")]:
        assert endings([*LOOP, chat("review/chat#1", 10, HISTORY, [reply], finish), title]) == [
            STOPPED
        ]


def test_the_loser_of_a_request_that_was_sent_twice():
    won = chat("review/chat#1", 10, HISTORY, [says("Done.")], "stop")
    assert endings([*LOOP, won, chat("review/chat#2", 10.2, HISTORY, failed=True)]) == [COMPLETE]


def test_a_request_by_a_class_name_is_an_answer_unless_tools_have_such_names():
    report = chat("review/chat#1", 10, HISTORY, [asks(("c", "ReviewReport"))], "tool_calls")
    assert endings([*LOOP, report]) == [COMPLETE]
    sent = [agent(), *loop([("tests", "ok"), ("Read", "")], [("Bash", "")])[:-1]]
    assert endings([*sent, tool("review/Read", 2, 3, call_id="call-0-1")]) == [STOPPED]


@pytest.mark.parametrize("inner", [{"failed": True}, {"finish": "length"}])
def test_a_tool_may_handle_its_own_model_call_but_not_its_agents(inner):
    answered = tool("review/tests", 1, 9, {"failed": 0})
    assert endings([agent(), answered, chat("review/tests/chat", 2, **inner)]) == [COMPLETE]
    helper = [agent("review/tests/helper", 1, 9), chat("review/tests/helper/chat", 2, **inner)]
    assert endings([agent(), answered, *helper]) == [FAILED]
