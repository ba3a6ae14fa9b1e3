import gzip
import json

import pytest

from otelquorum.offline.trace_files import BadTraceFile, read_traces
from tests.support.spans import shapes_in, span, to_json, to_protobuf

SPANS = [span({"prompt": "é" * 50}, name=f"span-{n}") for n in range(30)]
GROUPS = [SPANS[:1], SPANS[1:20], SPANS[20:]]
LINES = [to_json(group).decode() for group in GROUPS]
RECORDS = [to_protobuf(group) for group in GROUPS]
DOCUMENT = json.dumps(json.loads(to_json(SPANS)), indent=2, ensure_ascii=False)
SAVED = {
    "lines": "\n".join(LINES).encode(),
    "BOM, CRLF, blank lines": ("\r\n" + "\r\n\r\n".join(LINES) + "\r\n ").encode("utf-8-sig"),
    "files with BOMs, joined": b"\n".join(line.encode("utf-8-sig") for line in LINES),
    "UTF-16": "\n".join(LINES).encode("utf-16"),
    "a document": DOCUMENT.encode(),
    "a list": f"[{','.join(LINES)}]".encode(),
    "gzip": gzip.compress(DOCUMENT.encode()),
    "protobuf": to_protobuf(SPANS),
    "protobuf, end to end": b"".join(RECORDS),
    "protobuf, with lengths": b"".join(len(each).to_bytes(4) + each for each in RECORDS),
    "protobuf, gzip": b"".join(map(gzip.compress, RECORDS)),
}


@pytest.fixture(params=[4 * 2**20, 40, 700], ids="pieces of {}".format)
def read(request, tmp_path, monkeypatch):
    """Small pieces make a small file take the ways that a huge one does."""
    for name in ("offline.json_stream.PARSED_WHOLE", "otlp.split.PIECE_BYTES"):
        monkeypatch.setattr(f"otelquorum.{name}", request.param)

    def spans_in(content):
        (tmp_path / "traces.txt").write_bytes(content)
        found = []

        def take(batch):
            found.extend((shape.group.resource.service, shape.name) for shape in shapes_in(batch))

        read_traces(str(tmp_path / "traces.txt"), take)
        return found

    return spans_in


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, how):
    assert read(SAVED[how]) == [("agent", each.name) for each in SPANS]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_cut_off_last_line_is_named_wherever_it_is_cut(read, ending):
    for length in range(1, len(LINES[0])):
        with pytest.raises(BadTraceFile, match=r"traces\.txt, line 3: it is cut off"):
            read(f"{LINES[0]}\n\n{LINES[0][:length]}{ending}".encode())


def test_a_cut_off_line_in_the_middle_is_named(read):
    with pytest.raises(BadTraceFile, match="line 2: it is cut off"):
        read(f"{LINES[0]}\n{LINES[0][:-2]}\n{LINES[0]}\n".encode())


ALONE = [to_protobuf([each]) for each in SPANS]
ONE_SPAN_A_RECORD = {
    "json": b"".join(to_json([each]) + b"\n" for each in SPANS),
    "protobuf": b"".join(len(each).to_bytes(4) + each for each in ALONE),
}


@pytest.mark.parametrize(
    ("how", "bad"),
    [
        ("json", b'{"resourceSpans": ['),
        ("json", b'{"resourceSpans": [{"scopeSpans": 7}]}'),
        ("json", b"[" * 100_000),
        ("protobuf", b"\0\0\0\x09\n"),
        ("protobuf", b"\0\0\0\x03\n\x01\xff"),
    ],
    ids=range(5),
)
def test_the_spans_before_a_bad_record_are_read(tmp_path, how, bad):
    (tmp_path / "traces").write_bytes(ONE_SPAN_A_RECORD[how] + bad)
    found = []
    with pytest.raises(BadTraceFile, match="line 31" if how == "json" else "record|protobuf"):
        read_traces(str(tmp_path / "traces"), lambda batch: found.extend(shapes_in(batch)))
    assert [shape.name for shape in found] == [each.name for each in SPANS]


@pytest.mark.parametrize("how", ONE_SPAN_A_RECORD)
def test_small_records_share_a_batch(tmp_path, how):
    (tmp_path / "traces").write_bytes(ONE_SPAN_A_RECORD[how])
    sizes = []
    read_traces(str(tmp_path / "traces"), lambda batch: sizes.append(len([*shapes_in(batch)])))
    assert max(sizes) == len(SPANS)


def test_large_records_do_not_share_a_batch(tmp_path):
    (tmp_path / "traces").write_bytes((to_json([span({"prompt": "x" * 2**21})]) + b"\n") * 4)
    sizes = []
    read_traces(str(tmp_path / "traces"), lambda batch: sizes.append(len([*shapes_in(batch)])))
    assert (max(sizes), sum(sizes)) == (1, 4)


@pytest.mark.parametrize("how", ["protobuf", "protobuf, with lengths", "gzip"])
def test_other_cut_off_files_are_refused(read, how):
    with pytest.raises(BadTraceFile, match=r"cut off|ended before"):
        read(SAVED[how][:-10])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,duration\nreview,3\n", "it is CSV"),
        (b"PAR1\x15\x04\x15\0", "Parquet"),
        (b"<!doctype html>", "HTML"),
        (b"Review done.\n", "its format is unknown; otelquorum reads OTLP, Jaeger"),
        (b"{\n  resource: {},\n  traceId: '1'\n}", "JavaScript's console exporter"),
        (b'{"name": "x", "version": 1}', "unknown .an object with the keys 'name', 'version'"),
        (b'[{"traceId": "1", "id": "1", "binaryAnnotations": []}]', "Zipkin v1"),
        (b'{"traces": [{"traceID": "1", "rootServiceName": "a"}]}', "Tempo search"),
        (b'{"trace": {"resourceSpans": []}, "status": "PARTIAL"}', "only part of this trace"),
        (b'{"data": null, "errors": [{"msg": "trace not found"}]}', "error reply"),
        (b'{"data": [{"id": "1", "observations": ["2"]}]}', "observations' ids"),
        (b'{"id": "1", "traceId": "1", "type": "SPAN", "startTime": 1, "name": "a"}', "`level`"),
        (b'{"resourceLogs": []}', "metrics or logs, and no traces"),
        (b"\x28\xb5\x2f\xfd...", "zstd"),
        (b'{"resource_spans": []}', "line 1: OTLP/JSON has resourceSpans"),
    ],
)
def test_other_files_are_refused_by_name(read, content, cause):
    with pytest.raises(BadTraceFile, match=cause):
        read(content)
