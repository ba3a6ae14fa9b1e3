import re

import pytest

from otelquorum.common.errors import StartupError
from otelquorum.common.times import SECOND
from otelquorum.settings import load_settings
from tests.support.helpers import COMMAND, execute

CLEAN = "settle: 3s\nmax_hold: 1m\ngrpc: 127.0.0.1:5317\n"


@pytest.fixture
def load(tmp_path):
    def from_file(content, environment=None, **flags):
        path = tmp_path / "quorum.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, environment or {}, flags)

    return from_file


def test_the_defaults(load):
    settings = load("# nothing yet\n")
    assert (str(settings.grpc), str(settings.http)) == ("127.0.0.1:4317", "127.0.0.1:4318")
    assert (settings.settle, settings.max_hold) == (15 * SECOND, 600 * SECOND)


def test_a_flag_beats_the_environment_which_beats_the_file(load):
    environment = {"OTELQUORUM_SETTLE": "2s", "OTELQUORUM_MAX_HOLD": "30", "OTELQUORUM_GRPC": ""}
    settings = load(CLEAN, environment, settle="1s", http=None)
    assert (settings.settle, settings.max_hold, settings.grpc.port) == (SECOND, 30 * SECOND, 5317)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n\r\n"),
        CLEAN.upper().replace("_", "-"),
        '{"settle": 3, "max_hold": "60 s", "grpc": "127.0.0.1:5317"}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("setle: 3s", "quorum.yaml: unknown key 'setle'; the nearest valid key is 'settle'"),
        ("settle: soon", "quorum.yaml: settle: 'soon' is not a duration"),
        ("grpc: 4317", "quorum.yaml: grpc: must be HOST:PORT"),
        ("token: hunter2\ntoken: hunter2", 'quorum.yaml, line 2: found duplicate key "token"'),
        ("token: hunter2 x", "quorum.yaml: token: must be printable ASCII"),
        ("settle: 1\nSettle: 2", "quorum.yaml: the key 'settle' is given twice"),
        ("settle: 3s\ntoken: [hunter2\n", "quorum.yaml, line 3"),
        ("- settle", "quorum.yaml: the settings must be lines of 'key: value'"),
        ("[" * 5000, "quorum.yaml: it is nested too deeply"),
        (b"settle: \xe9", "quorum.yaml: it is not YAML or JSON in UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_the_file_and_the_key_and_no_secret(load, content, message):
    with pytest.raises(StartupError, match=re.escape(message)) as refusal:
        load(content)
    assert "hunter2" not in str(refusal.value)


def test_an_error_names_the_variable_or_the_flag(load):
    with pytest.raises(StartupError, match=r"^OTELQUORUM_SETTLE: 'soon'"):
        load("", {"OTELQUORUM_SETTLE": "soon"})
    with pytest.raises(StartupError, match=r"^--http: must be HOST:PORT"):
        load("", http="localhost")


def test_a_misspelt_variable_is_pointed_out_and_those_of_kubernetes_are_not(load, caplog):
    load("", {"OTELQUORUM_SETLE": "1s", "OTELQUORUM_PORT": "x", "OTELQUORUM_SERVICE_HOST": "x"})
    assert caplog.messages == [
        "OTELQUORUM_SETLE is not a setting; the nearest is OTELQUORUM_SETTLE"
    ]


def test_serve_reports_a_missing_file(tmp_path):
    result = execute(*COMMAND, "serve", "--config", "absent.yaml", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (
        1,
        "Error: absent.yaml: No such file or directory\n",
    )
