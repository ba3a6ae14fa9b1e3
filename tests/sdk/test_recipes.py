"""The recipes of docs/repair.md, as written, with real frameworks and a real daemon."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.helpers import eventually, execute, unique

ROOT, MODELS = Path(__file__).parents[2], Path(__file__).parent / "recipes"
PAGE = (ROOT / "docs/repair.md").read_text()
OPENAI_AGENTS = ["openai-agents==0.30.0", "openinference-instrumentation-openai-agents==2.6.0"]
NODE_PACKAGES = [
    *("node@22", "ai@7.1.5", "@ai-sdk/otel@1.0.185", "zod@4", "@opentelemetry/api@1"),
    "@opentelemetry/resources@2",
    *("@opentelemetry/sdk-trace-node@2", "@opentelemetry/exporter-trace-otlp-http"),
]


def code_under(heading):
    return re.search(rf"# {heading}\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def policy_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "policy.yaml").write_text(code_under("Recipes"))
    with Daemon(folder, config=folder / "policy.yaml", settle="1s") as running:
        yield running


def succeed(*command, **options):
    done = execute(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repaired_run(daemon, *command, **options):
    """Runs an agent that must do each step once, and returns its only run."""
    version = unique("v")
    resource = {"OTEL_RESOURCE_ATTRIBUTES": f"service.version={version}"}
    output = succeed(*command, OTELQUORUM_URL=daemon.url, **resource, **options)
    assert re.findall(r"^ran (\w+)", output, re.MULTILINE) == ["tests", "security_review"]
    assert "Approved." in output
    path = f"/api/v1/runs?version={version}"
    eventually(lambda: daemon.request("GET", f"{path}&state=complete").json()["runs"])
    [run] = daemon.request("GET", path).json()["runs"]
    return run


@pytest.mark.parametrize(
    ("heading", "packages"),
    [
        ("pydantic-ai", []),
        ("LangGraph", []),
        pytest.param("OpenAI Agents", OPENAI_AGENTS, marks=pytest.mark.costly),
        pytest.param("Google ADK", ["google-adk==2.17.1"], marks=pytest.mark.costly),
    ],
)
def test_a_python_agent_is_sent_back_to_the_step_that_it_skipped(
    policy_daemon, tmp_path, heading, packages
):
    python = sys.executable
    if packages:
        python = tmp_path / "venv/bin/python"
        succeed(sys.executable, "-m", "uv", "venv", "--python", sys.executable, tmp_path / "venv")
        succeed(sys.executable, "-m", "uv", "pip", "install", "-p", python, ROOT, *packages)
    module = re.sub(r"\W", "_", heading.lower())
    program = f"from {module}_model import model, tools\n{code_under(heading)}"
    (tmp_path / "recipe.py").write_text(program)
    run = repaired_run(policy_daemon, python, tmp_path / "recipe.py", PYTHONPATH=str(MODELS))
    assert run["repaired"] == (heading == "OpenAI Agents")  # the others never end early


@pytest.mark.costly
def test_a_typescript_agent_is_sent_back_to_the_step_that_it_skipped(policy_daemon, tmp_path):
    succeed("npm", "install", "--no-audit", "--no-fund", "--prefix", tmp_path, *NODE_PACKAGES)
    shutil.copy(MODELS / "vercel_ai_model.mts", tmp_path)
    given = 'import { model, provider, tools } from "./vercel_ai_model.mts";\n'
    (tmp_path / "recipe.mts").write_text(given + code_under("Vercel AI"))
    repaired_run(policy_daemon, tmp_path / "node_modules/.bin/node", tmp_path / "recipe.mts")
