"""Whatever we parse is read, or refused with the parser's own error and a printable message."""

import gzip
import io
import json
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from otelquorum.common import times
from otelquorum.common.errors import RequestError, StartupError
from otelquorum.common.yaml_loader import BadDocument, parse_document
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.offline.trace_files import BadTraceFile, read_traces
from otelquorum.otlp import decode_json
from otelquorum.policy.core.model import Policy
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest
from otelquorum.quorum.verdict import judge
from otelquorum.settings import Settings, load_settings
from otelquorum.store.codec import encode
from tests.fuzz.damage import ODD, edited, examples, places, spliced
from tests.fuzz.samples import MANIFEST, POLICY, SETTINGS, SPANS
from tests.support.facts import at, claim, freeze, receipt
from tests.support.spans import to_json, to_protobuf

YAML_SYNTAX = [
    *(b"&a ", b"*a ", b"<<: ", b"? ", b"- ", b": ", b"[", b"{", b'"', b"|", b"\n", b"\t", b"="),
    *(b"\n---\n", b"%YAML 1.1\n---\n", b"%YAML 1.3\n---\n", b'"\\UFFFFFFFF"', b"2027-13-45"),
    *(b"0x_", b"0o", b"._", b"1e", b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\x85"),
    *(
        f" !!{tag} ".encode()
        for tag in ("int", "bool", "float", "timestamp", "binary", "set", "omap", "pairs", "merge")
    ),
]


@contextmanager
def or_refused(*errors):
    try:
        yield
    except errors as error:
        message = str(error)
    else:
        return
    assert 0 < len(message.encode()) < 4000


def check_manifest(document):
    with or_refused(InvalidManifest):
        manifest = parse_manifest(json.dumps(document))
        assert parse_manifest(manifest.text).digest == manifest.digest
        sent = [receipt(branch.id, item="a") for branch in manifest.branches]
        assert encode(judge([freeze(json.loads(manifest.text)), *sent, claim()], at(100)))


def check_settings(document, folder, environment=None):
    (folder / "settings.yaml").write_text(json.dumps(document))
    with or_refused(StartupError):
        settings = load_settings(folder / "settings.yaml", environment or {}, {})
        assert settings.run_config
        assert settings.keyring()
        stored = Policy.model_validate_json(settings.policy.text)
        assert stored.rules.keys() == settings.policy.rules.keys()
        return settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def evaluator():
    with OfflineEvaluator(Settings.model_validate(POLICY)) as evaluator:
        yield evaluator


def test_the_samples_are_valid(folder, evaluator):
    assert parse_manifest(json.dumps(MANIFEST))
    assert check_settings(SETTINGS | POLICY, folder)
    evaluator.ingest(decode_json.decode(to_json(SPANS)))
    evaluator.finish()
    assert "w" in {run.verdict.workflow for run in evaluator.runs()}


@examples(150)
@given(edited(MANIFEST))
def test_manifests(document):
    check_manifest(document)


@examples(100)
@given(document=edited(POLICY) | edited(SETTINGS))
def test_policies_and_settings(folder, document):
    check_settings(document, folder)


@pytest.mark.parametrize("key", SETTINGS)
def test_each_odd_value_of_each_setting(folder, key):
    document = json.loads(json.dumps({key: SETTINGS[key]}))
    for holder, place in list(places(document)):
        original = holder[place]
        for holder[place] in ODD:
            check_settings(document, folder)
        holder[place] = original


@examples(100)
@given(
    name=st.sampled_from([*SETTINGS, "webhook_url", "tls_key_file", "supervisor_agents", "x"]),
    value=st.sampled_from([each for each in ODD if isinstance(each, str)]) | st.text(),
)
def test_variables(folder, name, value):
    check_settings({}, folder, {f"OTELQUORUM_{name.upper()}": value})


def _as_yaml(document):
    YAML(typ="safe", pure=True).dump(document, written := io.BytesIO())
    return written.getvalue()


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
@examples(200)
@given(
    spliced(_as_yaml(MANIFEST), YAML_SYNTAX)
    | st.lists(st.sampled_from([*YAML_SYNTAX, b"a", b"a: "]), max_size=6).map(b"".join)
)
def test_yaml(content):
    file = io.BytesIO(content)
    file.name = "manifest.yaml"
    with or_refused(BadDocument):
        parse_document(file)


def _joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


@examples(200)
@given(_joined("1", "999999", ".", " ", "h", "ms", "µs", "W", "e", "-", "٣", "İ") | st.floats())
def test_durations(given_duration):
    with or_refused(ValueError):
        assert 0 <= times.parse_duration(given_duration) <= times.LONGEST


@examples(200)
@given(spliced(b"2027-01-31T09:30:00.123456789+01:00", [b"0001", b"9999", b"W", b"Z", b"24", b","]))
def test_times(content):
    with or_refused(ValueError):
        time = times.parse_time(content.decode(errors="surrogateescape"))
        assert times.parse_time(times.format_time(time)) == time


@examples(100)
@given(st.binary(min_size=16, max_size=16), st.data())
def test_an_id_reads_as_itself_or_as_no_id(trace_id, data):
    def read(text):
        request = {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": text}]}]}]}
        [(_, _, [span])] = decode_json.groups_of(request)
        return span.trace_id

    assert read(trace_id.hex()) == read(trace_id.hex().upper()) == trace_id
    text = data.draw(spliced(trace_id.hex().encode(), [b" ", b"=", b"0x", b"-"])).decode("latin-1")
    if len(found := read(text)) == 16 and len(text) != 24:  # that is base64's length
        assert found.hex() == text.lower()


@pytest.mark.parametrize(("written", "read"), [(2, 2), ("2", 2), (2.0, 2), (True, 0), ([2], 0)])
def test_a_kind_or_a_status_may_be_written_as_any_number(written, read):
    spans = [{"kind": written, "status": {"code": written}}]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    [(_, _, [span])] = decode_json.decode(body.encode()).groups
    assert (span.kind, span.status.code) == (read, read or -1)


@examples(60)
@given(request_=edited(json.loads(to_json(SPANS))))
def test_spans_under_a_policy(evaluator, request_):
    with or_refused(RequestError):
        evaluator.ingest(decode_json.decode(json.dumps(request_).encode()))
    evaluator.finish()


_RECORD = to_protobuf(SPANS)
_FILES = [
    to_json(SPANS) + b"\n" + to_json(SPANS),
    b"[" + to_json(SPANS) + b"]",
    to_json(SPANS).decode().encode("utf-16"),
    gzip.compress(to_json(SPANS), mtime=0),
    _RECORD,
    (len(_RECORD).to_bytes(4) + _RECORD) * 2,
]
_SYNTAX = [b"{", b"[", b"]", b"}", b'"', b",", b"\n", b"\\", b"\xff" * 10, b"\0", b"\x0b", b"\x80"]


@examples(150)
@given(
    content=st.one_of(spliced(each, _SYNTAX) for each in _FILES),
    piece=st.sampled_from([2**22, 40, 700]),
)
def test_trace_files(evaluator, folder, content, piece):
    (folder / "traces").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch, or_refused(BadTraceFile):
        for name in ("offline.json_stream.PARSED_WHOLE", "otlp.split.PIECE_BYTES"):
            patch.setattr(f"otelquorum.{name}", piece)
        read_traces(str(folder / "traces"), evaluator.ingest)
    evaluator.finish()
