"""The product as users get it: installed into an empty environment, far from the checkout."""

import json
import re
import shutil
import sys
import tomllib
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

import otelquorum
from tests.support.helpers import COMMAND, ROOT, execute

EXAMPLE = ROOT / "examples/release_review.py"


def must(*command, **options):
    result = execute(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(folder, *requirements):
    """Gives the new environment's folder of programs."""
    must(find_uv_bin(), "venv", "--python", sys.executable, folder / "venv")
    locked = ("--constraint", ROOT / "requirements.lock", "--no-verify-hashes")
    must(find_uv_bin(), "pip", "install", "--python", folder / "venv", *locked, *requirements)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    must(find_uv_bin(), "build", "--out-dir", folder, ROOT)  # through the source distribution
    return install(folder, *folder.glob("*.whl"), "pydantic-ai-slim")


def test_a_real_agent_skips_its_review_and_the_alert_survives_kill_9(
    from_wheel, start, database_url, tmp_path
):
    options = {"command": [str(from_wheel / "otelquorum")], "database": database_url}
    daemon = start(**options)

    def use(program, *arguments):
        return must(from_wheel / program, *arguments, cwd=tmp_path, OTELQUORUM_URL=daemon.url)

    said = use("python", EXAMPLE)
    assert "All checks passed" in said
    run_id = said.split()[-1]

    for _ in ("before the kill", "after it"):
        shown = use("otelquorum", "runs", "show", run_id, "--wait=60s")
        assert "false_complete (missing_required), settled" in shown
        assert re.search(r"security_review +required +missing", shown)
        assert daemon.metric("false_complete_total", workflow="release_review") == 1
        daemon.kill()
        daemon = start(**options)
        assert daemon.metric("false_complete_total") == 1

    assert daemon.settled(use("python", EXAMPLE, "--thorough").split()[-1])["state"] == "complete"
    assert daemon.metric("false_complete_total") == 1


def test_the_supervisor_names_its_extra(from_wheel, tmp_path):
    result = execute(from_wheel / "otelquorum", "supervise", cwd=tmp_path)
    assert (result.returncode, "'otelquorum[supervise]'" in result.stderr) == (1, True)


def commit_a_copy(repository):
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        must("git", *identity, *command, cwd=repository)
    return repository


def test_a_git_url_installs_no_extra_and_runs_the_demo(tmp_path):
    repository = commit_a_copy(tmp_path / "repository")
    programs = install(tmp_path, f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    installed = must(find_uv_bin(), "pip", "freeze", "--python", programs.parent)
    assert not re.search("^(pydantic-ai|openai|agent-client-protocol|psutil)", installed, re.M)

    runs = json.loads(must(programs / "otelquorum", "demo", "--json", cwd=tmp_path))["runs"]
    assert len({run["state"] for run in runs}) == 7


def test_the_lowest_versions_that_it_allows(tmp_path):
    must(find_uv_bin(), "venv", "--python", sys.executable, tmp_path)
    # The oldest releases have no wheels for a newer Python.
    lowest = ("--resolution=lowest-direct", "--only-binary=:all:", "--no-binary=otelquorum")
    must(find_uv_bin(), "pip", "install", "--python", tmp_path, *lowest, ROOT)
    command, captures = tmp_path / "bin/otelquorum", ROOT / "tests/captures"
    assert "false_complete" in must(command, "demo")
    must(command, "check", captures / "strands/ok.jsonl.gz", "--config", captures / "policy.yaml")


@pytest.fixture(scope="module")
def client_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    repository = commit_a_copy(folder / "repository")
    programs = install(folder, f"git+{repository.as_uri()}#subdirectory=sdk")
    shutil.rmtree(repository)
    return programs


def test_the_client_distribution_is_small_and_reports_a_run(client_only, start, tmp_path):
    daemon = start()

    def use(program, *arguments):
        return must(client_only / program, *arguments, cwd=tmp_path, OTELQUORUM_URL=daemon.url)

    installed = must(find_uv_bin(), "pip", "freeze", "--python", client_only.parent)
    assert len(installed.splitlines()) <= 18
    assert use("otelquorum", "--version") == f"otelquorum {otelquorum.__version__}\n"
    program = """
import otelquorum
with otelquorum.run("client_only", ["tests", "review"], timeout="1m") as run:
    with run.branch("tests") as branch:
        branch.result(otelquorum.checks.command("true"))
print(run.id)
"""
    run_id = use("python", "-c", program).strip()
    shown = use("otelquorum", "runs", "show", run_id, "--wait=60s")
    assert "false_complete (missing_required)" in shown
    assert shown == must(*COMMAND, "runs", "show", run_id, OTELQUORUM_URL=daemon.url)


def test_each_command_of_the_client_loads_or_says_what_to_install(client_only, tmp_path):
    program = """
from click.testing import CliRunner
from otelquorum.cli import main
for name in main.list_commands(None):
    result = CliRunner().invoke(main, [name, "--help"], catch_exceptions=False)
    print(name, result.exit_code, "`pip install" in result.output)
"""
    lines = must(client_only / "python", "-c", program, cwd=tmp_path).splitlines()
    answers = dict(line.split(" ", 1) for line in lines)
    assert set(answers.values()) == {"0 False", "2 True"}
    assert {answers[name] for name in ("serve", "demo", "check", "mcp")} == {"2 True"}
    clients = ("runs", "why", "freeze", "receipt", "claim", "gate", "ack", "task", "hook")
    assert {answers[name] for name in clients} == {"0 False"}


def test_the_client_builds_from_its_source_archive_with_the_same_ranges(tmp_path):
    must(find_uv_bin(), "build", "--out-dir", tmp_path, ROOT / "sdk")
    assert "otelquorum/sdk/handle.py" in ZipFile(*tmp_path.glob("*.whl")).namelist()
    full, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "sdk")
    )
    assert client["version"] == full["version"]
    assert set(client["dependencies"]) < set(full["dependencies"])
