"""One span's fault costs no other span its place, on either database."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from otelquorum.common.errors import Malformed
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.quorum.verdict import judge
from otelquorum.store.codec import decode_facts, encode
from tests.fuzz.damage import ODD, places
from tests.support.daemon import JSON
from tests.support.helpers import ending, manifest, outside_engine, statuses, unique
from tests.support.spans import claim, freeze, receipt, span, to_json, to_protobuf


def healthy(run_id):
    return [freeze(run_id, manifest("a")), receipt(run_id, "a"), claim(run_id)]


def send(daemon, encoding, spans, resource=None):
    """Gives the count and the message of the partial success."""
    if encoding == "protobuf":
        partial = daemon.send_grpc(to_protobuf(spans, resource))
        return partial.rejected_spans, partial.error_message
    response = daemon.send_http(to_json(spans, resource), JSON)
    assert response.status == 200
    partial = response.json().get("partialSuccess", {})
    return int(partial.get("rejectedSpans", 0)), partial.get("errorMessage", "")


def with_field(name, value):
    return lambda run_id: receipt(run_id, "a", {f"otelquorum.receipt.{name}": value})


BAD_FACTS = {
    "NUL in a branch": (lambda run_id: receipt(run_id, "a\0"), "NUL"),
    "NUL in a digest": (with_field("digest", "\0"), "NUL"),
    "a long digest": (with_field("digest", "x" * 2001), "1 to 2000"),
    "a huge attempt": (with_field("attempt", 2**63 - 1), "attempt"),
    "a huge attempt as text": (with_field("attempt", "1e999999999"), "attempt"),
    "attempt 1.5": (with_field("attempt", 1.5), "attempt"),
    "attempt NaN": (with_field("attempt", float("nan")), "attempt"),
    "verified maybe": (with_field("verified", "maybe"), "true or false"),
    "a list": (with_field("digest", AnyValue(array_value={})), "must be text"),
    "an index of profiles": (with_field("digest", AnyValue(string_value_strindex=7)), "be text"),
    "end 0": (lambda run_id: receipt(run_id, "a", start=time.time_ns(), end=0), "end time"),
    "end 2^64-1": (lambda run_id: claim(run_id, end=2**64 - 1), "end time"),
    "milliseconds": (lambda run_id: claim(run_id, end=time.time_ns() // 10**6), "nanoseconds"),
    "a short trace id": (lambda run_id: receipt(run_id, "a", trace_id=b"abc"), "trace id"),
}


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
@pytest.mark.parametrize("case", BAD_FACTS)
def test_a_bad_fact_is_rejected_alone_and_makes_its_run_uncertain(daemon, encoding, case):
    make, cause = BAD_FACTS[case]
    good, tainted = unique(), unique()
    sent = [*healthy(tainted), make(tainted), *healthy(good)]
    for _ in range(2):
        rejected, message = send(daemon, encoding, sent)
        assert rejected == 1
        assert cause in message
    assert daemon.run(good)["state"] == "complete"
    run = daemon.run(tainted)
    assert ending(run) == ("uncertain", "invalid_fact")

    [bad] = run["bad_facts"]
    decided = {"reason": "a bug in the sender", "approved_by": "lead"}
    cleared = daemon.post("resolutions", run_id=tainted, discard=[bad["id"]], **decided)
    assert cleared["state"] == "complete"


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
@pytest.mark.parametrize("run_id", ["a\0b", "", "x" * 201, None, True])
def test_a_bad_run_id_is_rejected_alone(daemon, encoding, run_id):
    good = unique()
    sent = [*healthy(good), receipt(good, "a", name="nul\0"), span(name="\0"), receipt(run_id, "a")]
    rejected, message = send(daemon, encoding, sent, {"service.name": "nul\0"})
    assert rejected == 1
    assert "otelquorum.run.id" in message
    assert daemon.run(good)["state"] == "complete"


@pytest.mark.parametrize(
    ("text", "workflow"),
    [
        (json.dumps(manifest("a"))[:30], None),
        (json.dumps(manifest(branches=[])), "review"),
        (json.dumps(manifest("a", workflow="nul\0")), None),
        (json.dumps(manifest("a", **{"nul\0\ud83d": 1})), "review"),
        (json.dumps(manifest("a", timeout=1e300)), "review"),
        ("[" * 100_000, None),
    ],
    ids=["cut", "empty", "NUL", "odd key", "huge", "deep"],
)
def test_a_bad_manifest_makes_its_run_uncertain_until_a_revision(daemon, text, workflow):
    run_id = unique()
    assert send(daemon, "protobuf", [freeze(run_id, text), *healthy(run_id)[1:]])[0] == 1
    run = daemon.run(run_id)
    assert (*ending(run), run["workflow"]) == ("uncertain", "invalid_manifest", workflow)
    decided = {"reason": "it was broken", "approved_by": "lead"}
    revised = daemon.post("revisions", run_id=run_id, manifest=manifest("a"), **decided)
    assert revised["state"] == "complete"


@pytest.mark.parametrize("start", [0, 2**64 - 1])
def test_an_unusable_start_gives_way_to_the_end(daemon, start):
    run_id = unique()
    daemon.export(freeze(run_id, manifest("a"), start=start), receipt(run_id, "a", start=start))
    run = daemon.run(run_id)
    assert run["state"] == "ready_to_finalize"
    assert run["deadline"] > run["created_at"]


def test_a_prompt_cut_inside_a_character_harms_nothing(daemon):
    first, second = unique(), unique()
    cut = {"prompt": "CUT!", "keyCUT!": 1}

    def spans(run_id):
        return [freeze(run_id, manifest("a")), receipt(run_id, "a", cut), span(cut, name="CUT!")]

    assert (
        daemon.send_http(to_protobuf(spans(first)).replace(b"CUT!", b"a\xf0\x9f\x98")).data == b""
    )
    assert (
        daemon.send_http(to_json(spans(second)).replace(b"CUT!", b"\\ud83d\xe2"), JSON).data
        == b"{}"
    )
    assert statuses(daemon.run(first)) == statuses(daemon.run(second)) == {"a": "covered"}


def test_a_number_of_any_length_in_json_harms_nothing(daemon):
    run_id = unique()
    body = to_json([*healthy(run_id), span({"n": 1234509876})])
    assert daemon.send_http(body.replace(b'"1234509876"', b"9" * 50_000), JSON).data == b"{}"
    assert daemon.run(run_id)["state"] == "complete"


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
def test_flags_and_numbers_as_text_and_the_run_id_on_the_resource(daemon, encoding):
    run_id, own = unique(), unique()
    as_text = {"otelquorum.receipt.verified": "True", "otelquorum.receipt.attempt": "2"}
    sent = [
        freeze(None, manifest("7", "b")),
        receipt(None, 7, as_text),
        receipt(None, "b", {"error.type": "ToolError"}),
        span({"otelquorum.parent": "true"}),
        span({"otelquorum.parent": "false"}, failed=True),
        claim(own),
    ]
    resource = {"otelquorum.run.id": run_id, "otelquorum.branch.id": "not for a resource"}
    assert send(daemon, encoding, sent, resource) == (0, "")
    run = daemon.run(run_id)
    assert (statuses(run), run["claim"]) == ({"7": "covered", "b": "failed"}, "success")
    assert run["receipts"][0]["attempt"] == 2
    assert daemon.run(own)["reason"] == "no_manifest"


def test_prompts_are_never_stored(start, database_url):
    daemon, secret = start(database=database_url), "the-secret-prompt"
    sent = [
        freeze("r", f"{secret} is no manifest"),
        receipt("r", "a", {"gen_ai.input.messages": secret}, name=secret),
        receipt("r", "a", {"otelquorum.receipt.verified": secret}),
    ]
    daemon.send_grpc(to_protobuf(sent, {"process.command": secret}))
    daemon.run("r")  # a read empties the inbox
    with outside_engine(database_url).connect() as connection:
        tables = ("runs", "facts", "history", "counters", "inbox")
        stored = str([connection.exec_driver_sql(f"SELECT * FROM {t}").all() for t in tables])
    assert "invalid_manifest" in stored
    assert secret not in stored + daemon.log


def survives(decode, body):
    """Whatever is accepted can be stored and judged."""
    try:
        extracted = extract(decode(body), time.time_ns())
    except Malformed:
        return True
    extracted.exports[0].rejections().message.encode()
    return all(
        decode_facts(encode(facts)) == facts and encode(judge(facts, 0))
        for facts in extracted.batch.facts.values()
    )


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_protobuf_is_read_or_refused(damage):
    body = bytearray(to_protobuf(healthy("r")))
    for position, value in damage:
        body[position % len(body)] = value
    assert survives(decode_protobuf.decode, bytes(body))


def test_any_value_in_any_place_of_json_is_read_or_refused():
    request = json.loads(to_json([*healthy("r"), claim("r", failed=True)]))
    for holder, key in list(places(request)):
        original = holder[key]
        for holder[key] in ODD:
            assert survives(decode_json.decode, json.dumps(request).encode()), (key, holder[key])
        holder[key] = original
