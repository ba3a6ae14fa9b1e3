"""A rule that runs once for a shape gives what it would give for each of its spans."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.ingest import fact_columns
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.otlp.columns import Columns
from otelquorum.otlp.shapes import Varies
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher
from tests.fuzz.damage import examples
from tests.support.captures import FRAMEWORKS, TELLING, WORKFLOW, body_of
from tests.support.facts import at
from tests.support.spans import claim, freeze, receipt, span, to_json, to_protobuf

MATCHER, NAMES = Matcher([Policy.model_validate({"workflows": [WORKFLOW]})]), NodeNames()
_CALL = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "tests"}]}]
_MESSAGES = st.sampled_from(
    ['[{"role": "user"}]', '[{"role": "us', json.dumps(_CALL), '[{"finish_reason": "length"}] ', 7]
)
_IDS = st.sampled_from(["a", "b", "", '["c"]', 1, ["d"], "é" * 2000])
_ATTRIBUTES = st.fixed_dictionaries(
    {},
    optional={
        "gen_ai.operation.name": st.sampled_from(["chat", "execute_tool", "invoke_agent"]),
        "gen_ai.tool.name": st.sampled_from(["tests", "search", "x" * 300]),
        "gen_ai.tool.call.id": _IDS,
        "gen_ai.response.id": _IDS,
        "gen_ai.input.messages": _MESSAGES,
        "gen_ai.output.messages": _MESSAGES,
        "url.full": st.sampled_from(["http://a/1", "http://a/2", "http://a:1?/", "//b#", "", 3]),
        "http.url": st.sampled_from(["http://c/", "http://d/"]),
    },
)


def extracted_from(batch):
    """Everything that ingest takes from a batch, in no particular order."""
    found = extract(batch, at(100), MATCHER, names=NAMES)
    spans = {
        trace_id: (sorted(each.each_edge()), sorted(map(repr, each.observations)))
        for trace_id, each in found.batch.fragments()
    }
    graph = Counter(
        (part.shapes[number], ids.tobytes(), part.targets is None)
        for part in found.seen.parts
        for number, ids in zip(part.shape_of, part.ids, strict=True)
    )
    return spans, graph, found.problems, found.rule_ids


def one_at_a_time(batch):
    evaluate = Columns.evaluate

    def nothing_is_shared(columns, purpose, *rest):
        is_per_span = purpose in ("class", "policy", "graph")
        return (
            [Varies()] * len(columns.shapes) if is_per_span else evaluate(columns, purpose, *rest)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Columns, "evaluate", nothing_is_shared)
        return extracted_from(batch)


@examples(150)
@given(st.lists(_ATTRIBUTES, min_size=2, max_size=6), st.sampled_from([1, 3]), st.booleans())
def test_spans_of_one_layout_with_any_values(values, kind, has_bad_end):
    # Each span has the first one's keys, so that most share a shape.
    alike = [values[0] | {k: v for k, v in each.items() if k in values[0]} for each in values]
    sent = [span(each, kind=kind, start=at(1), end=at(2)) for each in alike]
    sent[-1].end_time_unix_nano *= not has_bad_end
    expected = one_at_a_time(decode_protobuf.decode(to_protobuf(sent)))
    assert extracted_from(decode_protobuf.decode(to_protobuf(sent))) == expected
    assert extracted_from(decode_json.decode(to_json(sent))) == expected


def test_every_frameworks_spans():
    for framework in FRAMEWORKS:
        captures = [each for each in TELLING if each.framework == framework][:3]
        body = body_of([entry for each in captures for entry in each.spans(at(0))])
        expected = one_at_a_time(decode_json.decode(body))
        assert extracted_from(decode_json.decode(body)) == expected, framework


_NAMES = st.sampled_from(["a", "b", "é", "", "a\0", 7, "x" * 200, "x" * 201, "x" * 5000, ["a"]])
_FLAGS = st.sampled_from([True, False, "true", "paused", "maybe"])
_OWED = {"workflow": WORKFLOW["name"], "timeout": "1m", "branches": [{"id": "a"}]}
_FACTS = st.fixed_dictionaries(
    {"otelquorum.run.id": _NAMES},
    optional={
        "otelquorum.branch.id": _NAMES,
        "otelquorum.receipt.digest": _NAMES,
        "otelquorum.receipt.verified": _FLAGS,
        "otelquorum.receipt.attempt": st.sampled_from([1, 2, 0]),
        "otelquorum.parent": _FLAGS,
        "otelquorum.manifest": st.sampled_from([json.dumps(_OWED), json.dumps([_OWED]), "{", 7]),
    },
)
_SELDOM = st.sampled_from(
    [{}, {}, {}, {"otelquorum.receipt.item": "i"}, {"otelquorum.open": True}, {"error.type": "E"}]
)
_FIELDS = st.fixed_dictionaries(
    {"start": st.sampled_from([at(1), at(3), 0]), "end": st.sampled_from([at(2), at(4), 0])},
    optional={
        "failed": st.booleans(),
        "trace_id": st.sampled_from([b"t" * 16, bytes(16), b"?"]),
        "trace_state": st.sampled_from(["", "ot=th:8"]),
    },
)


_ONLY_STAGING = Matcher(
    [Policy.model_validate({"workflows": [WORKFLOW | {"resource": {"service.name": "staging"}}]})]
)


def facts_from(batch, min_spans):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fact_columns, "MIN_SPANS_FOR_TEMPLATES", min_spans)
        found = extract(batch, at(100), _ONLY_STAGING)
    facts = {run_id: Counter(own) for run_id, own in found.batch.facts.items()}
    return facts, found.batch.services, found.problems


@examples(300)
@given(st.lists(st.tuples(_FACTS, _SELDOM, _FIELDS), min_size=1, max_size=8))
def test_a_fact_from_a_template_is_the_one_that_its_span_states(given):
    sent = [span(usual | seldom, **fields) for usual, seldom, fields in given]
    sent += [receipt("r", "tests", start=at(1), end=at(2)), claim("r", end=at(3))]
    sent.append(freeze("r", _OWED))
    expected = facts_from(decode_protobuf.decode(to_protobuf(sent)), 1000)
    assert facts_from(decode_protobuf.decode(to_protobuf(sent)), 1) == expected
    assert facts_from(decode_json.decode(to_json(sent)), 1) == expected
