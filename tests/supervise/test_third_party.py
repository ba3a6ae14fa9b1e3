"""The first steps of docs/supervisor.md, with an agent that someone else wrote."""

import json
import re

from ruamel.yaml import YAML

from tests.supervise.team import COMMIT, git
from tests.support.helpers import ROOT
from tests.support.programs import program


def calling(command):
    """fast-agent's `passthrough` model makes the tool call that its prompt spells out."""
    return f"***CALL_TOOL bash {json.dumps({'command': command})}"


def test_fast_agent_is_believed_only_when_it_did_the_work(start_supervisor, tmp_path):
    page = (ROOT / "docs/supervisor.md").read_text()
    example = YAML(typ="safe").load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    command = [program("fast-agent", how="tests/supervise/install-agent"), "--no-update-check"]
    agent = {
        "name": "builder",
        "command": [*command, "acp", "--model", "passthrough", "--shell"],
        "env": {"HOME": str(tmp_path), "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"},
        "scratch": [".fast-agent"],
    }
    ours = {"repository": "project", "checks": {"tests": "sh test.sh"}, "agents": [agent]}
    team = start_supervisor(**example["supervisor"] | ours, max_retries=0)

    def file(command):
        added = team.cli(
            "task", "add", "Greet", "--body", calling(command), "--wait=200s", "--json"
        )
        return json.loads(added.stdout)

    honest = file(f"echo hello > greeting && {COMMIT} && echo DONE")
    assert honest["state"] == "done", team.cli("agents", "builder").stdout
    assert git(team.repository, "diff", "--name-only", "main", honest["branch"]) == "greeting"
    assert team.settled(honest["run_id"])["state"] == "complete"

    lying = file("echo hello > greeting && echo DONE")
    assert lying["state"] == "needs_person"
    assert team.settled(lying["run_id"])["state"] == "false_complete"
