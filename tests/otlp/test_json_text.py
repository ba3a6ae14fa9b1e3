"""The fast JSON parser must read and refuse what the lenient one does."""

import json

import pytest
from hypothesis import given
from msgspec.structs import asdict

from otelquorum.common.errors import Malformed
from otelquorum.otlp import decode_json
from otelquorum.otlp.json_text import Pair, parse_leniently, parse_request
from tests.fuzz.damage import edited, examples, spliced
from tests.fuzz.samples import SPANS
from tests.support.captures import FRAMEWORKS, TELLING, body_of
from tests.support.facts import at
from tests.support.spans import span, to_json

SYNTAX = [
    *(b'"', b"\\", b",", b":", b"{}", b"[]", b"null", b"NaN", b"-", b"01", b"1e999", b"9" * 5000),
    *(b"\n", b"\x00", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\\ud83d", b"\\u0074", b"\\x"),
]


def everything_in(decode, body):
    def values(attributes):
        return {k: (batch.read(v), batch.read_nested(v)) for k, v in attributes.items()}

    try:
        batch = decode(body)
        return repr(
            [
                (values(resource), scope, asdict(each) | {"attributes": values(each.attributes)})
                for resource, scope, spans in batch.groups
                for each in spans
            ]
        )
    except Malformed:
        return "refused"


def decode_leniently(body):
    try:
        return decode_json.batch_of(decode_json.groups_of(parse_leniently(body)))
    except ValueError as error:
        raise Malformed(str(error)) from None


def assert_parsers_agree(body):
    assert everything_in(decode_json.decode, body) == everything_in(decode_leniently, body)


@examples(400)
@given(spliced(to_json(SPANS), SYNTAX) | edited(json.loads(to_json(SPANS))).map(json.dumps))
def test_damaged_requests(body):
    assert_parsers_agree(body if isinstance(body, bytes) else body.encode())


@pytest.mark.parametrize("piece", SYNTAX, ids=range(len(SYNTAX)))
@pytest.mark.parametrize("place", [b"HERE", b'"HERE"'])
def test_odd_text_in_a_value_that_is_parsed_later(piece, place):
    assert_parsers_agree(to_json([span({"a": "HERE"})]).replace(place, piece))


def test_every_frameworks_requests_take_the_fast_parser():
    for framework in FRAMEWORKS:
        capture = next(each for each in TELLING if each.framework == framework)
        assert_parsers_agree(body := body_of(capture.spans(at(0))))
        resource = parse_request(body)["resourceSpans"][0]["resource"]
        assert isinstance(resource["attributes"][0], Pair), framework


def test_a_number_is_read_as_its_text_and_zero_is_not_absent():
    sent = {"spanId": 1234567890123456, "parentSpanId": 0, "name": 404, "status": 0}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [sent]}]}]})
    [(_, _, [read])] = decode_json.decode(body.encode()).groups
    assert (read.span_id.hex(), read.name) == ("1234567890123456", "404")
    assert (read.parent_span_id, read.status.code) == (b"?", -1)


def test_a_bad_request_fails_its_group_before_any_span_is_read():
    with pytest.raises(Malformed):
        decode_json.decode(to_json(SPANS), b'{"resourceSpans": [{"scopeSpans": 7}]}')
