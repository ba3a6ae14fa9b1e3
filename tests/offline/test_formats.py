"""A trace gets the same verdict in every file format."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.offline.trace_files import BadTraceFile, read_traces
from otelquorum.settings import Settings
from tests.support.captures import TELLING, WORKFLOW, Capture, endings_of
from tests.support.trace_formats import WRITERS

START = 1_577_836_800 * 10**9
POLICY = {"workflows": [{"name": "review", "timeout": "1m", "branches": ["tests"]}]}
LOST = {
    # Langfuse stores no exception events, so LangGraph's interrupt reads as a failure.
    "langfuse": {"langgraph_openinference/paused"},
    # These drop the scope, and no span of this run shows which framework made it.
    "console": {"semantic_kernel/hung"},
    "phoenix": {"semantic_kernel/hung"},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("formats") / "traces"


def spans_of(file, content):
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    found = []
    read_traces(str(file), lambda batch: found.extend(s for *_, all in batch.groups for s in all))
    return found


def verdicts_of(file, contents, policy=POLICY):
    with OfflineEvaluator(Settings.model_validate(policy)) as evaluator:
        for content in contents:
            file.write_text(content if isinstance(content, str) else json.dumps(content))
            read_traces(str(file), evaluator.ingest)
        evaluator.finish()
        assert not evaluator.problems
        return [run.verdict for run in evaluator.runs()]


@pytest.fixture(scope="module")
def captured():
    return {capture: spans for capture in TELLING if (spans := capture.spans(START))}


@pytest.mark.parametrize("name", ["jaeger", "zipkin", "console", "langfuse", "phoenix"])
def test_every_capture_gets_its_true_verdict(file, captured, name):
    verdicts = verdicts_of(file, map(WRITERS[name], captured.values()), {"workflows": [WORKFLOW]})
    runs = [(each.trace_ids, (each.state, each.reason)) for each in verdicts]
    wrong = {str(c) for c, spans in captured.items() if not c.is_right(endings_of(spans, runs))}
    assert wrong == LOST.get(name, set())


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_too_large_to_parse_at_once_reads_the_same(file, monkeypatch, name):
    entries = Capture("pydantic_ai", "ok").spans(START)
    expected = [(e["scopeSpans"][0]["spans"][0]["spanId"]) for e in entries]
    assert [span.span_id.hex() for span in spans_of(file, WRITERS[name](entries))] == expected
    monkeypatch.setattr("otelquorum.offline.json_stream.PARSED_WHOLE", 50)
    assert [span.span_id.hex() for span in spans_of(file, WRITERS[name](entries))] == expected


def test_console_output_that_ends_inside_a_span_is_refused(file):
    with pytest.raises(BadTraceFile, match=r"line \d+: it is cut off inside a span"):
        spans_of(file, WRITERS["console"](Capture("pydantic_ai", "ok").spans(START))[:-20])


def test_a_zipkin_server_span_that_shares_its_id_keeps_its_children(file):
    def span(name, own, parent, service, **more):
        times = {"timestamp": START // 1000, "duration": 5}
        ids = {"traceId": "a1", "id": own, "parentId": parent}
        return ids | times | {"name": name, "localEndpoint": {"serviceName": service}} | more

    trace = [
        span("tests", "3", "2", "agent"),
        span("review", "2", "1", "agent", kind="SERVER", shared=True),
        span("post", "2", "1", "web", kind="CLIENT"),
        span("request", "1", None, "web"),
    ]
    tests, review, post, _ = spans_of(file, trace)
    assert (tests.parent_span_id, review.parent_span_id) == (review.span_id, post.span_id)
    assert review.span_id != post.span_id
    assert [each.state for each in verdicts_of(file, [trace])] == ["complete"]


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({}, "complete"),
        ({"level": "ERROR"}, "incomplete"),
        ({"output": {"failed": 2}}, "incomplete"),
        ({"output": json.dumps(json.dumps({"failed": 0}))}, "complete"),
        ({"endTime": None}, "false_complete"),
    ],
)
def test_a_langfuse_trace_from_before_opentelemetry_is_its_observations_parent(file, change, state):
    observation = {
        "id": "step-1",
        "traceId": "my trace",
        "type": "SPAN",
        "name": "tests",
        "level": "DEFAULT",
        "startTime": "2020-01-01 00:00:00.100000",
        "endTime": "2020-01-01 00:00:01.000000",
        "output": {"failed": 0},
    }
    download = {
        "trace": {"id": "my trace", "name": "review"},
        "observations": [observation | change],
    }
    branches = [{"id": "tests", "check": "result.failed == 0"}]
    policy = {"workflows": [POLICY["workflows"][0] | {"branches": branches}]}
    assert [each.state for each in verdicts_of(file, [download], policy)] == [state]


ROW = {
    "name": "chat",
    "span_kind": "LLM",
    "context.trace_id": "0a" * 16,
    "context.span_id": "0b" * 8,
    "parent_id": None,
    "start_time": START // 10**6,
    "end_time": START // 10**6 + 1,
    "status_code": "ERROR",
    "attributes.llm.output_messages": [{"message.role": "assistant"}],
    "attributes.metadata": {"thread_id": 7},
    "attributes.tool.name": None,
}
OTLP_ROW = {
    "name": "chat",
    "trace_id": "0a" * 16,
    "span_id": "0b" * 8,
    "start_time_unix_nano": START,
    "end_time_unix_nano": str(START + 10**6),
    "status": {"code": 2},
    "attributes": [
        {"key": "openinference.span.kind", "value": {"int_value": None, "string_value": "LLM"}},
        {"key": "llm.output_messages.0.message.role", "value": {"string_value": "assistant"}},
        {"key": "metadata.thread_id", "value": {"int_value": 7}},
    ],
}


@pytest.mark.parametrize(
    "content", [[ROW], {key: {"0b": cell} for key, cell in ROW.items()}, {"data": [OTLP_ROW]}]
)
def test_phoenix_data_frames_and_otlp_rows_get_their_attributes_back(file, content):
    [span] = spans_of(file, content)
    assert (span.status.code, span.end_time_unix_nano) == (2, START + 10**6)
    assert span.attributes == {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.role": "assistant",
        "metadata": '{"thread_id": 7}',
    }


_ENTRIES = Capture("strands", "swallowed").spans(START)[:3]
_DOCUMENTS = [json.loads(write(_ENTRIES)) for name, write in WRITERS.items() if name != "console"]
_ODD = [None, True, -1, 10**30, 1e308, "", "\ud800", "x", [], [None], [[]], {}, {"values": 1}]


@pytest.fixture(scope="module")
def evaluator():
    with OfflineEvaluator(Settings.model_validate({"workflows": [WORKFLOW]})) as made:
        yield made
        made.finish()


@settings(max_examples=200)
@given(st.sampled_from([*_DOCUMENTS, [ROW], [OTLP_ROW]]), st.data())
def test_any_value_in_any_place_is_read_or_refused(file, evaluator, document, data):
    document, places = copy.deepcopy(document), []

    def collect(value):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                places.append((value, key))
                collect(value[key])

    collect(document)
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(st.sampled_from(_ODD))
    file.write_text(json.dumps(document))
    with suppress(BadTraceFile):
        read_traces(str(file), evaluator.ingest)
