"""The docs' snippets run as they are written."""

import re
import sys
from pathlib import Path

import click
import pytest
from pydantic import ValidationError

from otelquorum.cli import main
from otelquorum.common.yaml_loader import read_document
from otelquorum.quorum.manifest import validate_manifest
from otelquorum.settings import Settings, load_settings
from tests.support.helpers import ROOT, eventually, execute

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "states"),
    [
        ("README.md", ["false_complete"]),
        ("docs/sdk.md", ["complete", "complete", "incomplete"]),
        ("docs/checks.md", ["complete"]),
        ("docs/workflows.md", ["complete", "incomplete"]),
    ],
)
def test_python_snippets(start, tmp_path, page, states):
    daemon = start()
    for snippet in blocks(page, "python"):
        (tmp_path / "snippet.py").write_text(snippet)
        result = execute(
            sys.executable, tmp_path / "snippet.py", cwd=tmp_path, OTELQUORUM_URL=daemon.url
        )
        assert (result.returncode, result.stderr) == (0, "")
    runs = daemon.request("GET", "/api/v1/runs").json()["runs"]
    assert [run["state"] for run in reversed(runs)] == states


@pytest.mark.parametrize(
    ("page", "ending"), [("api.md", "complete (quorum_met), settled"), ("checks.md", "Deploying.")]
)
def test_shell_walkthroughs(start, tmp_path, page, ending):
    daemon, [script] = start(), blocks(f"docs/{page}", "sh")
    on_path = f'PATH="{Path(sys.executable).parent}:$PATH"\n'
    result = execute("sh", "-e", "-c", on_path + script, cwd=tmp_path, OTELQUORUM_URL=daemon.url)
    assert ending in result.stdout, result.stderr


def test_the_tutorial(start, tmp_path):
    def shell(daemon, *scripts):
        script = f'PATH="{Path(sys.executable).parent}:$PATH"\n' + "".join(scripts)
        to = {"OTELQUORUM_URL": daemon.url, "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{daemon.grpc}"}
        return execute("sh", "-e", "-c", script, cwd=tmp_path, no_grpc_proxy="127.0.0.1", **to)

    def listed(collection, key):
        return daemon.request("GET", f"/api/v1/{collection}").json()[key]

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "agent.py").write_text(*blocks("docs/tutorial.md", "python"))
    thirty_runs, draft, one_more, *with_the_sdk = blocks("docs/tutorial.md", "sh")
    daemon = start()
    assert shell(daemon, thirty_runs).stderr == ""
    eventually(lambda: [each["runs"] for each in listed("discovered", "workflows")] == [30])
    assert "It lacks 'fraud_check', which 29 of 30" in shell(daemon, draft).stdout

    daemon.stop()
    shell(daemon := start(config=tmp_path / "quorum.yaml"), one_more)
    eventually(lambda: [run["state"] for run in listed("runs", "runs")] == ["false_complete"])

    result = shell(daemon, *with_the_sdk)
    assert 'otelquorum_false_complete_total{workflow="release_review"} 1.0' in result.stdout
    assert result.stdout.endswith("Safe to release.\n"), result.stderr


def commands_shown():
    """In blocks, in running text, and in the tables of commands."""
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        shell = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL))
        yield from re.findall(r"(?:^|[ (])otelquorum ([a-z][^\n#|&;)]*)", shell, re.MULTILINE)
        yield from re.findall(r"`otelquorum ([a-z][^`]*)`", text)
        for table in re.findall(r"^\| `otelquorum` .*?\n\n", text, re.MULTILINE | re.DOTALL):
            yield from re.findall(r"^\| `(?!otelquorum`)([^`]*)`", table, re.MULTILINE)


def test_every_command_and_option_that_is_shown_exists():
    shown = list(commands_shown())
    assert len(shown) > 50
    for line in shown:
        command, words = main, line.removeprefix("otelquorum ").partition(" -- ")[0].split()
        while isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= {*options, "--help"}, line


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_manifest_example(tmp_path):
    (tmp_path / "manifest").write_text(blocks("docs/verdicts.md", "yaml")[0])
    assert validate_manifest(read_document(tmp_path / "manifest")).workflow == "release_review"


def test_the_policy_examples(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "yaml") if "workflows:" in text]
    assert examples
    for text in examples:
        (tmp_path / "policy").write_text(text)
        assert load_settings(tmp_path / "policy", {}, {}).workflows


def test_the_settings_examples_fault_only_on_files_and_secrets_that_they_leave_out(tmp_path):
    checked = 0
    for text in (text for page in PAGES for text in blocks(page, "yaml")):
        (tmp_path / "settings").write_text(text)
        given = read_document(tmp_path / "settings")
        if isinstance(given, dict) and given.keys() & Settings.model_fields.keys():
            checked += 1
            try:
                Settings.model_validate(given)
            except ValidationError as error:
                faults = {each["loc"][-1] for each in error.errors()}
            else:
                faults = set()
            assert faults <= {"token_file", "secret", "runbooks", "repository", "agents"}, text
    assert checked > 10


def test_every_setting_and_metric_is_documented(one_daemon):
    page = "".join(page.read_text() for page in PAGES)
    metrics = re.findall(
        r"# TYPE (otelquorum_\w+)", one_daemon.request("GET", "/metrics").data.decode()
    )
    assert [name for name in [*Settings.model_fields, *metrics] if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
