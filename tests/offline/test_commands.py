import gzip
import json
import sys
from xml.etree import ElementTree

import pytest

from otelquorum.common.yaml_loader import read_document
from otelquorum.frameworks.table import builtin_table
from otelquorum.offline.draft import Drafter
from otelquorum.offline.trace_files import read_traces
from otelquorum.otlp import decode_protobuf
from tests.support import spans, traces
from tests.support.captures import FRAMEWORKS, POLICY_FILE, Capture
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


# DSPy's parent has no name of its own, and LiteLLM makes its parent look like a model call.
@pytest.mark.parametrize("framework", sorted({*FRAMEWORKS} - {"dspy_openinference", "litellm"}))
def test_a_draft_requires_what_is_in_every_run(framework, tmp_path):
    drafter = Drafter(builtin_table())
    for scenario in ("ok", "concurrent", "retried", "parent_error"):
        if not Capture(framework, scenario).blind_because:
            read_traces(str(Capture(framework, scenario).path), drafter.ingest)
    (tmp_path / "draft").write_text(text := drafter.draft())

    [workflow] = read_document(tmp_path / "draft")["workflows"]
    required = {
        branch["id"]: branch.get("required", "required_if" not in branch)
        for branch in workflow["branches"]
    }
    assert (workflow["name"], workflow["timeout"]) == ("release_review", "1m")
    assert workflow["mode"] == "shadow"
    assert required.items() >= {"tests": True, "docs": True, "security_review": False}.items()
    assert required.keys() <= {"tests", "docs", "security_review", "decide"}
    assert "in 3 of 4 runs (75%)" in text


def test_a_draft_of_plain_spans_with_odd_names_passes_its_own_traces(tmp_path):
    names = ["a: b", "no", "7", "true", "é\n# c", '"q"']
    parent = spans.span(name="POST /jobs")
    work = {"parent_span_id": parent.span_id, "end": parent.end_time_unix_nano}
    body = spans.to_protobuf([parent, *(spans.span(name=name, **work) for name in names)])
    (drafter := Drafter(builtin_table())).ingest(decode_protobuf.decode(body))
    (tmp_path / "spans").write_bytes(body)
    (tmp_path / "draft").write_text(execute(*COMMAND, "policy", "draft", tmp_path / "spans").stdout)
    result = execute(
        *COMMAND, "check", tmp_path / "spans", "--config", tmp_path / "draft", "--json"
    )
    assert (result.returncode, (tmp_path / "draft").read_text()) == (0, drafter.draft())
    assert [b["id"] for b in json.loads(result.stdout)["runs"][0]["branches"]] == sorted(names)


def test_a_draft_proposes_the_conditions_order_and_groups_that_the_traces_show(tmp_path):
    routes = [["faq"], ["escalate"], ["fraud", "refund"], ["fraud", "escalate"]] * 2
    sent = [
        traces.span(path, start, end, trace=str(number))
        for number, route in enumerate(routes)
        for path, start, end in [
            ("bot", 0, 9),
            *((f"bot/{name}", 2 * n, 2 * n + 1) for n, name in enumerate(["triage", *route])),
        ]
    ]
    (drafter := Drafter(builtin_table())).ingest(decode_protobuf.decode(spans.to_protobuf(sent)))
    (tmp_path / "draft").write_text(drafter.draft())
    (tmp_path / "spans").write_bytes(spans.to_protobuf(sent))

    [workflow] = read_document(tmp_path / "draft")["workflows"]
    branches = {branch.pop("id"): branch for branch in workflow["branches"]}
    assert branches["fraud"] == {"required_if": "refund", "before": "refund"}
    assert branches["triage"] == {"before": ["escalate", "fraud"]}
    assert workflow["groups"] == [{"of": ["escalate", "faq", "refund"], "at_least": 1}]
    assert (
        execute(*COMMAND, "check", tmp_path / "spans", "--config", tmp_path / "draft").returncode
        == 0
    )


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
