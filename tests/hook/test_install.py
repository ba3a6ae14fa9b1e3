import json
import random

import pytest
from click.testing import CliRunner

from otelquorum.cli import main
from otelquorum.hook import install, json_text
from otelquorum.hook.agents import AGENTS
from tests.hook.scratch import WRONG_FIX, Session, is_block
from tests.support.helpers import execute

THEIRS = {
    "model": "naïve",
    "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}], "enabled": True},
}


@pytest.fixture
def hook(repository, monkeypatch):
    (repository.path / "src").mkdir()
    monkeypatch.chdir(repository.path / "src")
    return lambda *arguments, **options: CliRunner().invoke(main, ["hook", *arguments], **options)


@pytest.mark.parametrize("agent", AGENTS)
def test_install_and_uninstall_keep_the_users_settings(hook, repository, agent):
    about = AGENTS[agent]
    original = json.dumps(THEIRS, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
    repository.write(about.settings_file, "\ufeff" + original)
    file = repository.path / about.settings_file
    file.chmod(0o600)
    hook("install", agent, "--check", "old=true")
    said = hook("install", agent, "--check", "a=true", "--check", "b=true", "--timeout", "1h")
    assert (said.exit_code, "trust" in said.output) == (0, agent != "claude")

    events = json.loads(file.read_text())["hooks"]
    [ours] = [h for group in events[about.stop_event] for h in group["hooks"] if "timeout" in h]
    assert "old=" not in file.read_text()
    assert ours["timeout"] > 7200 * about.timeout_units_per_second

    assert "Removed" in hook("uninstall", agent).output
    assert (file.read_bytes().decode(), file.stat().st_mode & 0o777) == (original, 0o600)
    assert "has no hook" in hook("uninstall", agent).output


def test_comments_are_kept_where_the_agent_allows_them(hook, repository):
    text = '{\n  // mine\n  "url": "http://a/*", "hooksConfig": {"enabled": false} // off\n}\n'
    for agent in ("gemini", "claude"):
        repository.write(AGENTS[agent].settings_file, text)
    assert "switches off all hooks" in hook("install", "gemini").output
    assert "Removed" in hook("uninstall", "gemini").output
    assert "has comments" in hook("install", "claude").output
    for agent in ("gemini", "claude"):
        assert (repository.path / AGENTS[agent].settings_file).read_text() == text


def test_any_layout_keeps_its_settings_and_comments(tmp_path):
    choose, file = random.Random(1).choice, tmp_path / "settings.json"
    ours, theirs = {"command": "otelquorum hook gemini"}, {"command": 'say "//,]"'}
    layouts = [
        ({}, {}),
        ({"a": [1.5, {}], "hooks": {"AfterAgent": [{"hooks": [ours]}]}}, {"a": [1.5, {}]}),
        (
            {"hooks": {"AfterTool": [{"hooks": [ours]}, {"hooks": [ours, theirs, ours]}]}, "b": 1},
            {"hooks": {"AfterTool": [{"hooks": [theirs]}]}, "b": 1},
        ),
    ]
    for given, left in layouts * 30:
        gaps = ["", " ", "\n", "\r\n\t", ' // a, "}\n', "/* ], */"]
        parts = json.dumps(given, indent=0, separators=("\n,", ":\n")).split("\n")
        file.write_bytes(f"// top\n{''.join(p + choose(gaps) for p in parts)}// end".encode())
        install.install(file, "gemini", [])
        assert file.read_text().count("hook gemini") == len(AGENTS["gemini"].events)
        assert install.uninstall(file)
        assert json.loads(json_text.without_comments(text := file.read_text())) == left
        assert (text[:6], text[-6:]) == ("// top", "// end")


def test_the_installed_command_works_in_a_shell(hook, repository):
    hook("install", "claude", "--check", f"tests={repository.check}", "--no-report")
    events = json.loads((repository.path / ".claude/settings.json").read_text())["hooks"]
    event = Session(repository).event
    assert hook("claude", "--check=tests=false", input=event("PreToolUse")).output == ""
    for name in ("UserPromptSubmit", "Stop"):
        done = execute("sh", "-c", events[name][0]["hooks"][0]["command"], stdin=event(name))
        repository.edit(WRONG_FIX)
    assert (done.returncode, is_block(json.loads(done.stdout))) == (0, True)


@pytest.mark.parametrize(
    ("text", "options", "problem"),
    [
        ("{ /* mine }", [], "not JSON"),
        ("[]", [], "must hold an object"),
        ('{"hooks": {"AfterAgent": {}}}', [], "must hold an object"),
        ("{}", ["--check", "pytest -k a=b"], "NAME=COMMAND"),
        ("{}", ["--check", "a=x", "--check", "a=y"], "already in use"),
        ("{}", ["--timeout", "0"], "more than 0"),
        ("{}", ["--max-blocks", "-1"], "0 to 99"),
    ],
)
def test_bad_input_changes_nothing(hook, repository, text, options, problem):
    repository.write(".gemini/settings.json", text)
    said = hook("install", "gemini", *options)
    assert (said.exit_code, problem in said.output) == (1, True)
    assert (repository.path / ".gemini/settings.json").read_text() == text
