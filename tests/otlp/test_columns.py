"""The columnar decoder, against protobuf's own parser."""

import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelquorum.common.errors import Malformed
from otelquorum.otlp import decode_protobuf, kernels, projection, wire
from otelquorum.otlp.decode_protobuf import decode, decode_pieces
from otelquorum.otlp.shapes import Varies
from otelquorum.otlp.spans import text_of
from otelquorum.otlp.texts import Texts
from tests.fuzz.damage import examples
from tests.support.spans import shapes_in, span, to_protobuf

_TEXT = st.sampled_from(
    ["", "a", "b", "a\0", "abcdefgh", "abcdefghi", "é" * 200, *("x" * n for n in (127, 128, 129))]
)


def _id(size):
    return st.binary(min_size=size, max_size=size) | st.sampled_from([b"", b"?", bytes(size)])


_PAIRS = st.lists(
    st.fixed_dictionaries({"key": _TEXT}, optional={"value": st.builds(dict, string_value=_TEXT)}),
    max_size=4,
)
_SPANS = st.fixed_dictionaries(
    {},
    optional={
        "trace_id": _id(16),
        "span_id": _id(8),
        "parent_span_id": _id(8),
        "name": _TEXT,
        "trace_state": _TEXT,
        "kind": st.integers(-1, 6),
        "flags": st.sampled_from([0, 0x301, 2**32 - 1]),
        "start_time_unix_nano": st.integers(0, 2**64 - 1),
        "end_time_unix_nano": st.integers(0, 2**64 - 1),
        "dropped_attributes_count": st.sampled_from([0, 1, 2**31]),
        "attributes": _PAIRS,
        "status": st.builds(dict, code=st.integers(-1, 3), message=_TEXT),
        "events": st.lists(st.builds(dict, name=_TEXT, attributes=_PAIRS), max_size=2),
        "links": st.lists(st.builds(dict, trace_id=_id(16), span_id=_id(8)), max_size=2),
    },
)
_SCOPES = st.fixed_dictionaries(
    {"spans": st.lists(_SPANS, max_size=4)}, optional={"scope": st.builds(dict, name=_TEXT)}
)
_RESOURCES = st.fixed_dictionaries(
    {"scope_spans": st.lists(_SCOPES, max_size=2)},
    optional={"resource": st.builds(dict, attributes=_PAIRS)},
)
REQUESTS = st.lists(_RESOURCES, max_size=3).map(
    lambda each: ExportTraceServiceRequest(resource_spans=each).SerializeToString()
)


def every_key(scope, kind, keys):
    return keys


def _raw(pairs):
    return {text_of(pair.key): pair.value for pair in pairs}


def by_protobuf(body):
    """Each span's fields, or None if protobuf refuses the request."""
    try:
        request = projection._Request.FromString(body)
    except DecodeError:
        return None
    found = []
    for owner in request.resource_spans:
        for scope in owner.scope_spans:
            for each in scope.spans:
                has_ids = (len(each.trace_id), len(each.span_id)) == (16, 8)
                parent = each.parent_span_id or bytes(8)
                parent = parent if len(parent) == 8 else b"\xff" * 8
                links = [(link.trace_id, link.span_id) for link in each.links]
                flags = (
                    *(each.status.message, each.trace_state, each.dropped_attributes_count),
                    *(each.events, has_ids, parent == bytes(8)),
                )
                found.append(
                    (
                        _raw(owner.resource.attributes).get("a"),
                        (text_of(scope.scope.name)[:200], text_of(each.name), each.kind),
                        (each.status.code, each.flags, len(links), *map(bool, flags)),
                        each.trace_id + each.span_id + parent if has_ids else None,
                        (each.start_time_unix_nano, each.end_time_unix_nano),
                        [t + s for t, s in links if (len(t), len(s)) == (16, 8)],
                        {k: projection.read_nested(v) for k, v in _raw(each.attributes).items()},
                        each is scope.spans[-1],
                    )
                )
    return found


def _values(columns, row):
    shape, source = columns.shapes[columns.shape_of[row]], columns.source
    raw = source.own(row, decode_protobuf._VALUE)
    found = {key: projection.read_nested(raw[at]) for key, at in shape.layout.positions.items()}
    for key, value in found.items():
        [text] = columns.texts(np.array([row]), [key] * len(columns.shapes)).decoded()
        assert text in ("", value)
        try:
            assert projection.read_nested(shape.attributes[key]) == value
        except Varies:
            assert len(value) > 100
    return found


def by_columns(batch):
    found = []
    for columns in batch.columns(every_key):
        for row, number, whole in columns.each_span(np.arange(len(columns))):
            shape, resource = columns.shapes[number], columns.shapes[number].group.resource
            assert text_of(whole.name) == shape.name
            found.append(
                (
                    resource.attributes.get("a"),
                    (shape.group.scope, shape.name, shape.kind),
                    tuple(shape.header),
                    columns.ids[row].tobytes() if shape.header.has_ids else None,
                    (int(columns.starts[row]) % 2**64, int(columns.ends[row]) % 2**64),
                    [each.tobytes() for each in columns.link_ids[columns.link_rows == row]],
                    _values(columns, row),
                    row in columns.last_rows,
                )
            )
    return found


def agree(body):
    if (expected := by_protobuf(body)) is None:
        with pytest.raises(Malformed):
            decode_pieces(body)
    else:
        assert by_columns(decode_pieces(body)) == expected
    return expected is not None


@examples(150)
@given(st.lists(REQUESTS, min_size=1, max_size=3), st.sampled_from([2, 8192]))
def test_requests_read_as_protobuf_reads_them_alone_or_together(bodies, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode_protobuf, "MAX_ROWS", rows)
        expected = list(map(by_protobuf, bodies))
        assert by_columns(decode(*bodies)) == [each for own in expected for each in own]
        chunks = decode(*bodies).columns(every_key)
        owners = [each.export_of(row) for each in chunks for row in range(len(each))]
        assert owners == [number for number, own in enumerate(expected) for _ in own]


def damaged(body, chance):
    body = bytearray(body)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randrange(len(body))
        match chance.randrange(6):
            case 0:
                body[at] ^= 1 << chance.randrange(8)
            case 1:
                body[at] = chance.choice([0, 1, 0x0A, 0x0B, 0x0C, 0x12, 0x4A, 0x7A, 0x80, 0xFF])
            case 2:
                body[at : at + 1] = bytes([body[at] | 0x80, *[0x80] * chance.randrange(10), 0])
            case 3:
                del body[at + 1 : at + chance.choice([2, 3, 1000])]
            case 4:
                body[at:at] = body[chance.randrange(len(body)) :][: chance.randrange(12)]
            case _:
                run = chance.choice([b"\x80", b"\xff"]) * chance.randrange(11) + b"\x01"
                body[at + 1 : at + 1 + len(run)] = run
    return bytes(body)


@pytest.mark.parametrize("tries", [4000, pytest.param(400_000, marks=pytest.mark.costly)])
def test_damaged_requests_are_refused_or_read_exactly_as_by_protobuf(tries):
    link, event = {"trace_id": b"t" * 16, "span_id": b"s" * 8}, {"name": "e", "attributes": [{}]}
    rich = span({"a": "b", "n": 1}, failed=True, kind=3, flags=1, links=[link], events=[event])
    rich.span_id, rich.start_time_unix_nano, rich.end_time_unix_nano = b"r" * 8, 1, 2
    body = to_protobuf([rich, span(span_id=b"p" * 8, end=3)], {"a": "x"}, "scope")
    chance = random.Random(0)
    read = sum(agree(damaged(body, chance)) for _ in range(tries))
    assert 0.1 < read / tries < 0.9


@pytest.mark.parametrize("size", [0, 1, 127, 128, 129, 2**14 - 1, 2**14, 2**14 + 1, 2**21 - 1])
def test_a_column_of_texts_has_each_text_and_no_other_value(size):
    values = ["x" * size, "tool" + "x" * size, "x" * size + "too", 7, ["tool"], "x" * 2**21]
    [columns] = decode_pieces(to_protobuf([span({"a": v, "l": 1}) for v in values])).columns(
        every_key
    )
    texts = columns.texts(np.arange(6), ["a"] * len(columns.shapes))
    expected = [v if isinstance(v, str) and len(v) < 2**21 else "" for v in values]
    for each in (texts, Texts.of(expected)):
        assert each.decoded() == expected
        assert each.may_contain(["else", "tool"]).tolist() == ["tool" in v for v in expected]
        assert each.start_with("t").tolist() == [v.startswith("t") for v in expected]
        assert each.end_with("xy").tolist() == [v.endswith("x") for v in expected]


@pytest.mark.parametrize("bad", ["a\0b", "\0"])
def test_a_nul_in_one_text_does_not_shift_the_others(bad):
    values = ["first", bad, "last"]
    [columns] = decode_pieces(to_protobuf([span({"a": v}) for v in values])).columns(every_key)
    for texts in (columns.texts(np.arange(3), ["a"] * len(columns.shapes)), Texts.of(values)):
        assert (texts.decoded(), texts.encoded()) == ([""] * 3, [b""] * 3)


def test_a_cut_off_request_takes_no_bytes_from_the_next():
    body = to_protobuf([span({"a": "b"})])
    for cut in range(1, len(body)):
        with pytest.raises(Malformed):
            decode(body[:cut], body[cut:])


def test_items_whose_hashes_collide_keep_their_own_codes():
    scanned, numberer = wire.Scanned([to_protobuf([span()])]), wire.Numberer(1)
    numberer._slots = np.zeros(64, np.int32)  # 60 items must share these
    numbers, nothing = np.arange(120)[:, None] % 60, np.zeros(120, np.int32)
    assert numberer.codes(scanned, numbers, nothing, nothing).tolist() == [*range(60)] * 2


def test_a_table_that_fills_up_is_enlarged():
    request = ExportTraceServiceRequest(
        resource_spans=[{"scope_spans": [{"spans": [{}] * 20_000}]}]
    )
    scanned = wire.Scanned([request.SerializeToString()])
    spans = scanned.rows(decode_protobuf._SPANS)
    assert (len(spans), set(spans[:, kernels.PARENT])) == (20_000, {0})


def test_unique_values_make_no_shapes_and_unique_names_do_not_grow_the_cache(monkeypatch):
    sent = [span({"url.path": f"/{n}"}) for n in range(50)]
    assert len(set(shapes_in(decode(to_protobuf(sent))))) == 1

    monkeypatch.setattr(decode_protobuf, "MAX_SHAPES", 100)
    for batch in range(20):
        names = [f"{batch} {n}" for n in range(50)]
        [columns] = decode(to_protobuf([span(name=name) for name in names])).columns(every_key)
        assert [columns.shapes[number].name for number in columns.shape_of] == names
        assert len(decode_protobuf._cache(every_key)._shapes) <= 100
