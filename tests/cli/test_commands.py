import json
import os
import re
import subprocess
import tomllib

import pytest

from otelquorum.quorum.states import STATES
from tests.support import spans
from tests.support.helpers import COMMAND, ROOT, execute, free_port, manifest, unique

APPROVAL = ("--reason", "agreed in review", "--approved-by", "lead")


@pytest.fixture
def run_id(one_daemon):
    """A run that claimed success without its security branch."""
    name = unique()
    one_daemon.post("manifests", run_id=name, manifest=manifest(workflow=name))
    one_daemon.receipt(name, "tests")
    one_daemon.post("claims", run_id=name, status="success")
    return name


def test_the_version_comes_from_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert execute(*COMMAND, "--version").stdout == f"otelquorum {version}\n"


def test_the_demo_prints_each_of_the_seven_states_and_leaves_nothing(tmp_path):
    elsewhere = {"OTELQUORUM_TOKEN": "for another daemon", "OTEL_SDK_DISABLED": "true"}
    result = execute(*COMMAND, "demo", cwd=tmp_path, TMPDIR=str(tmp_path), **elsewhere)
    assert result.returncode == 0, result.stderr
    assert sorted(re.findall(r"^[a-z-]+  +(\w+)  ", result.stdout, re.MULTILINE)) == sorted(STATES)
    assert 'otelquorum_false_complete_total{workflow="release_review"} 1.0' in result.stdout
    assert "1. service:normalizer: silent" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_runs_for_people_and_for_scripts(one_daemon, run_id):
    settled = one_daemon.settled(run_id)
    table = one_daemon.cli("runs", "--workflow", run_id, "--state", "FALSE_COMPLETE").stdout
    assert re.search(rf"{run_id} +{run_id} +false_complete +security ", table)
    assert (
        one_daemon.cli("runs", "--workflow", run_id, "--state", "complete").stdout
        == "No runs match.\n"
    )

    listed = json.loads(one_daemon.cli("runs", "--workflow", run_id, "--json").stdout)
    assert ([run["run_id"] for run in listed["runs"]], listed["next"]) == ([run_id], None)
    assert json.loads(one_daemon.cli("runs", "show", run_id, "--json").stdout) == settled
    assert settled["explanation"] in one_daemon.cli("runs", "show", run_id).stdout


@pytest.mark.parametrize("name", ["..", "a/b c?", "[bold]x[/] \x1b[2J\x1b]0;title\x07\u202e\n"])
def test_text_from_spans_stays_text(one_daemon, name):
    one_daemon.post("manifests", run_id=name, manifest=manifest(name, workflow=name))
    spelt_out = name.encode("unicode_escape").decode()
    for arguments in (["runs", "--workflow", name], ["runs", "show", name]):
        shown = one_daemon.cli(*arguments).stdout
        assert spelt_out in shown
        assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "content",
    [
        b"workflow: review\ntimeout: 15m\nbranches:\n  - id: tests\n",
        b"\xef\xbb\xbfworkflow: review\r\n\r\n"
        b"deadline: 2150-01-01T00:00:00+01:00\r\nbranches: [{id: tests}]",
        json.dumps(manifest("tests"), indent="\t").encode("utf-16"),
    ],
    ids=["YAML", "BOM and CRLF", "JSON with tabs in UTF-16"],
)
def test_revise(one_daemon, run_id, tmp_path, content):
    (tmp_path / "manifest").write_bytes(content)
    result = one_daemon.cli("revise", run_id, "--manifest", tmp_path / "manifest", *APPROVAL)
    assert re.search("manifest version 2 +lead +agreed in review", result.stdout), result.stderr
    assert one_daemon.run(run_id)["state"] == "complete"


def test_revise_names_the_fault_in_the_file(one_daemon, run_id):
    typo = json.dumps(manifest({"id": "tests", "requried": True}))
    result = one_daemon.cli("revise", run_id, "--manifest", "-", *APPROVAL, stdin=typo)
    assert result.returncode == 1
    assert "<stdin>: branches[0]: unknown key 'requried'" in result.stderr


def test_resolve_takes_the_id_that_show_prints(one_daemon, run_id):
    assert one_daemon.receipt(run_id, "tests", digest="wrong")["state"] == "uncertain"
    shown = one_daemon.cli("runs", "show", run_id).stdout
    [wrong] = re.findall(r"^(\w+) .* wrong verified", shown, re.MULTILINE)
    result = one_daemon.cli("resolve", run_id, "--discard", wrong, *APPROVAL, "--json")
    assert json.loads(result.stdout)["state"] == "false_complete"


def test_errors_are_one_line_and_exit_1(one_daemon):
    absent = one_daemon.cli("runs", "show", "absent")
    assert (absent.returncode, absent.stderr) == (1, "Error: no run has the id 'absent'\n")
    away = execute(*COMMAND, "runs", OTELQUORUM_URL=f"http://user:hunter2@127.0.0.1:{free_port()}")
    assert (away.returncode, away.stderr.count("\n")) == (1, 1)
    assert "no daemon answers at http://127.0.0.1" in away.stderr


@pytest.mark.parametrize("command", [("runs",), ("runs", "--json"), ("check", "--json", "{spans}")])
def test_a_closed_pipe_ends_a_command_quietly(one_daemon, tmp_path, command):
    one_daemon.receipt(unique(), "tests")
    (file := tmp_path / "spans.pb").write_bytes(spans.to_protobuf([spans.receipt("r", "tests")]))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        ended = subprocess.run(
            [*COMMAND, *(part.format(spans=file) for part in command)],
            env=os.environ | {"OTELQUORUM_URL": one_daemon.url},
            stdout=closed,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (ended.returncode, ended.stderr) == (141, b"")
