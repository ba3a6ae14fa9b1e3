"""A check tests the task's commit, although the repository is installed as editable."""

import os
import sys
import venv

import pytest

from tests.supervise.team import COMMIT, make_repository
from tests.support.helpers import execute

BREAK, MEND = (f"echo 'SUM = {n}  # new' > src/calc.py && {COMMIT}" for n in (0, 3))


@pytest.fixture
def environment(tmp_path):
    make_repository(project := tmp_path / "project")
    (tmp_path / "memory").mkdir()
    execute("sh", "-c", f"mkdir src; echo 'SUM = 3' > src/calc.py; {COMMIT}", cwd=project)
    venv.create(tmp_path / "venv", symlinks=True)
    [site] = tmp_path.glob("venv/lib/python*/site-packages")
    (site / "calc.pth").write_text(f"{project}/src\n")
    return {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}


def test_broken_code_does_not_close_a_task(start_supervisor, environment):
    checks = {"tests": "python -c 'import calc; assert calc.SUM == 3'"}
    if not execute("unshare", "-Urm", "true").returncode:
        checks["isolated"] = checks["tests"].replace("python", "python -I")
    team = start_supervisor(checks=checks, options={"environment": environment})
    task = team.do({"run": BREAK}, {"run": MEND})
    assert (task["state"], task["retries"]) == ("done", 1)
    assert all(f"- {name}: " in team.prompts(task["id"])[1] for name in checks)


def test_a_check_that_cannot_be_kept_from_the_tree_needs_a_person(start_supervisor, environment):
    with_no_mask = (
        "from otelquorum import checks, cli; checks.checkout.Checkout._mask = lambda *_: False; "
        "cli.main()"
    )
    team = start_supervisor(
        checks={"tests": "python -I -c 'import calc; assert calc.SUM == 3'"},
        options={"environment": environment, "command": (sys.executable, "-c", with_no_mask)},
    )
    task = team.do({"run": BREAK})
    assert (task["state"], task["retries"]) == ("needs_person", 0)
    assert "may have tested other code" in task["note"]
    assert team.settled(task["run_id"])["state"] == "incomplete"
