import gzip
import json
import sys
from xml.etree import ElementTree

from tests.support import spans
from tests.support.captures import POLICY_FILE, Capture
from tests.support.helpers import COMMAND, execute, manifest

OK, SKIPPED = (Capture("pydantic_ai", name).path for name in ("ok", "skipped"))


def check(*arguments, **options):
    return execute(*COMMAND, "check", "--config", POLICY_FILE, *arguments, **options)


def test_check_exits_0_only_if_every_run_is_complete(tmp_path):
    assert check("-", stdin=gzip.decompress(OK.read_bytes()).decode()).returncode == 0
    result = check(OK, SKIPPED, "--junit", tmp_path / "junit.xml")
    assert result.returncode == 1
    assert "'security_review' never reported" in result.stdout
    assert "2 runs: " in result.stdout
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase"))) == ("2", 2)
    assert [each.get("type") for each in suite.iter("failure")] == [
        "false_complete/missing_required"
    ]


def test_check_exits_2_for_bad_input_or_no_run(tmp_path):
    (tmp_path / "cut").write_bytes(gzip.decompress(OK.read_bytes()) + b'{"resourceSp')
    cut = check(tmp_path / "cut", "--json", "--junit", tmp_path / "junit.xml")
    assert (cut.returncode, json.loads(cut.stdout)["runs"][0]["state"]) == (2, "complete")
    assert "line 13: it is cut off" in cut.stderr
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"

    for result, cause in [
        (execute(*COMMAND, "check", OK), "no run was found in 12 spans"),
        (check("-", stdin=""), "no run was found"),
        (check(OK, "-", stdin="{}"), "-: it holds no span"),
        (check(tmp_path / "absent"), "No such file"),
    ]:
        assert (result.returncode, cause in result.stderr) == (2, True)


def test_check_reads_stated_facts_with_no_policy_and_never_passes_a_rejected_span(tmp_path):
    name = "<run> \x1b[2J"
    sent = [spans.freeze(name, manifest("a")), spans.receipt(name, "a"), spans.claim(name)]
    for more, status in [([], 0), ([spans.claim("\0")], 2)]:
        (tmp_path / "spans").write_bytes(spans.to_protobuf(sent + more))
        result = execute(*COMMAND, "check", tmp_path / "spans", "--junit", tmp_path / "junit.xml")
        assert (result.returncode, "\x1b" in result.stdout) == (status, False)
        assert (
            ElementTree.parse(tmp_path / "junit.xml").find("*/testcase").get("name")
            == r"<run> \x1b[2J"
        )


def test_a_draft_from_a_file_catches_a_skip(tmp_path):
    (tmp_path / "draft").write_text(execute(*COMMAND, "policy", "draft", OK).stdout)
    result = execute(*COMMAND, "check", OK, SKIPPED, "--config", tmp_path / "draft", "--json")
    states = sorted(run["state"] for run in json.loads(result.stdout)["runs"])
    assert states == ["complete", "false_complete"]


def test_policy_check_says_what_matched_nothing(tmp_path):
    (tmp_path / "typo").write_text(
        POLICY_FILE.read_text().replace("security_review", "security_reveiw")
    )
    result = execute(*COMMAND, "policy", "check", tmp_path / "typo", OK)
    assert result.returncode == 1
    assert (
        "'security_reveiw': matched nothing; the nearest name is 'security_review'" in result.stdout
    )
    assert execute(*COMMAND, "policy", "check", "--config", POLICY_FILE, OK).returncode == 0
    assert execute(*COMMAND, "policy", "check", OK).returncode == 2


USERS_TESTS = """
import otelquorum
from opentelemetry import trace

def agent(*steps):
    tracer = trace.get_tracer("agent")
    with tracer.start_as_current_span("invoke_agent release_review"):
        for step in steps:
            tracer.start_span(f"execute_tool {step}").end()

def test_thorough(quorum):
    agent("tests", "security_review", "docs")
    quorum.assert_complete()

def test_skips(quorum):
    agent("tests", "docs")
    quorum.assert_complete()

def test_does_nothing(quorum):
    quorum.assert_complete()

def test_asks_nothing(quorum):
    agent("tests")

def test_sdk(quorum):
    with otelquorum.run("sdk", ["a"], timeout=9, evidence="span", enforce=True) as run:
        run.branch("a")(int)()
    assert [run["state"] for run in quorum.runs()] == ["complete"]
"""


def test_the_pytest_fixture_in_a_users_project(tmp_path):
    (tmp_path / "test_agent.py").write_text(USERS_TESTS)
    (tmp_path / "pytest.ini").write_text(f"[pytest]\notelquorum_config = {POLICY_FILE}\n")
    output = execute(sys.executable, "-m", "pytest", "-rfE", cwd=tmp_path, COLUMNS="300").stdout
    assert "2 failed, 3 passed, 1 error" in output
    assert "test_skips - AssertionError: 'release_review' is false_complete" in output
    assert "test_does_nothing - AssertionError: no run was found" in output
    assert "ERROR test_agent.py::test_asks_nothing" in output
