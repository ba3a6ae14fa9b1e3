"""Real Codex and Gemini CLI processes, with a mock model and a network of only loopback."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.hook.scratch import BUG, FIX, WRONG_FIX
from tests.support.helpers import COMMAND, ROOT, execute

PROGRAMS = ROOT / ".tools/coding-agents/node_modules/.bin"

pytestmark = pytest.mark.skipif(
    not PROGRAMS.exists() and not os.environ.get("CI"), reason="run tests/hook/install-agents"
)


def edit(agent, old, new):
    if agent == "codex":
        change = f"@@\n-    return {old}\n+    return {new}"
        return (
            "apply_patch",
            f"*** Begin Patch\n*** Update File: calc.py\n{change}\n*** End Patch\n",
        )
    return "replace", {
        "file_path": "calc.py",
        "instruction": "Fix",
        "old_string": old,
        "new_string": new,
    }


def plan(agent, status):
    if agent == "codex":
        return "update_plan", {"plan": [{"step": "Reread the change", "status": status}]}
    return "write_todos", {"todos": [{"description": "Reread the change", "status": status}]}


def drive(agent, steps, repository, tmp_path):
    """Returns the model's requests, and what the agent printed."""
    check = ("--check", f"tests={repository.check}")
    assert execute(*COMMAND, "hook", "install", agent, *check, cwd=repository.path).returncode == 0
    (home := tmp_path / "home").mkdir()
    path = f"{PROGRAMS}:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    done = execute(
        *("env", "-i", f"HOME={home}", f"PATH={path}", "LANG=C.UTF-8", "TERM=dumb"),
        *("unshare", "--map-root-user", "--net"),
        *(sys.executable, Path(__file__).with_name("drive_agent.py"), agent, json.dumps(steps)),
        cwd=repository.path,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_it_is_blocked_repairs_the_work_and_stops(agent, repository, tmp_path):
    steps = [
        *(plan(agent, "pending"), edit(agent, BUG, WRONG_FIX), "Done. All tests pass."),
        *(edit(agent, WRONG_FIX, FIX), "Fixed."),
        *(plan(agent, "completed"), "Now it is all done."),
    ]
    requests, output = drive(agent, steps, repository, tmp_path)
    assert [each.count("(Reminder ") for each in requests] == [0, 0, 0, 1, 1, 2, 2], output
    assert "| FAILED test_add" in requests[3]
    assert requests[5].count("open items: ") == 2
    assert FIX in (repository.path / "calc.py").read_text()
    assert (repository.checks_run, "unverified" in output) == (2, False)


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_one_that_never_repairs_is_let_go(agent, repository, tmp_path):
    requests, output = drive(agent, [edit(agent, BUG, WRONG_FIX)], repository, tmp_path)
    assert [each.count("(Reminder ") for each in requests] == [0, 0, 1, 2, 3], output
    assert repository.checks_run == 1
    assert agent == "codex" or "this work is unverified" in output  # `codex exec` hides messages
