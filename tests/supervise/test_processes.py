"""No child outlives its purpose, and no task is lost with a process."""

import signal
import subprocess
import sys

import psutil
import pytest

from otelquorum.common.errors import StartupError
from tests.supervise.team import COMMIT, HONEST, WORK, Team, git, is_alive
from tests.support.helpers import eventually


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield
        was_spared = process.poll() is None
        process.kill()
    assert was_spared


def all_end(processes):
    eventually(lambda: not any(map(is_alive, processes)), 60)


def test_what_a_task_leaks_ends_with_it(team, bystander):
    key = team.add({"run": team.leak("finished"), "say": "CONTINUE"}, {"ask": "edit", "run": WORK})
    asked, leaked = team.asked(), team.leaked("finished")
    assert is_alive(leaked)
    team.post(f"permissions/{asked['id']}", allow=True)
    assert team.ended(key)["state"] == "done"
    assert not is_alive(leaked)


def test_cancelling_ends_the_turn_and_keeps_the_work(team):
    key = team.add({"run": f"{WORK}; touch draft; {team.leak('cancelled')}", "act": "wait"})
    leaked = team.leaked("cancelled")
    assert "(cancelled)" in team.cli("task", "cancel", key).stdout
    task = team.get(f"tasks/{key}")
    assert not is_alive(leaked)
    assert (team.parked_worktree(task) / "draft").exists()
    assert git(team.repository, "rev-list", "--count", f"main..{task['branch']}") == "1"
    assert task["run_id"] not in [r["run_id"] for r in team.get("runs?unacknowledged=1")["runs"]]


def test_a_detached_grandchilds_memory_counts(team, bystander):
    greedy = f"{sys.executable} -c 'import time; x = b\"x\" * 500_000_000; time.sleep(300)'"
    task = team.do({"run": f"(setsid {greedy} &)", "act": "wait"}, HONEST)
    assert (task["state"], task["retries"]) == ("done", 1)
    assert "more than 400 MB (max_memory)" in team.prompts(task["id"])[1]


@pytest.mark.parametrize(
    ("limit", "step"),
    [
        ("stall_timeout", {"act": "hang"}),
        ("check_timeout", HONEST),
        ("task_timeout", {"ask": "execute", "run": WORK}),
    ],
)
def test_a_limit_of_time_hands_the_task_to_a_person(start_supervisor, limit, step):
    team = start_supervisor(checks={"tests": "sleep 300"}, max_retries=0, **{limit: "2s"})
    task = team.do(step)
    assert (task["state"], limit in task["note"]) == ("needs_person", True)
    assert team.get("permissions")["permissions"] == []
    assert "sleep" not in [process.name() for process in team.descendants()]


def test_kill_9_loses_no_task_and_leaves_no_process(
    start_supervisor, bystander, database_url, tmp_path
):
    gate = tmp_path / "gate"
    settings = {
        "workers": 3,
        "checks": {
            "tests": f"echo >> {gate}.runs; until [ -e {gate} ]; do sleep 0.1; done; sh test.sh"
        },
        "options": {"database": database_url},
    }
    team = start_supervisor(**settings)
    in_turn = team.add({"run": f"touch draft; {team.leak('a')}", "act": "wait"}, {"run": COMMIT})
    in_check = team.add({"run": f"touch bug; {COMMIT}"}, {"run": f"rm bug; {WORK}"})
    asking = team.add({"ask": "execute", "run": "true"}, HONEST)
    queued = team.add(HONEST)
    team.asked(), team.leaked("a"), eventually(gate.with_suffix(".runs").exists, 60)
    started, before = team.descendants(), {t["id"]: t for t in team.get("tasks")["tasks"]}
    team.kill()
    all_end(started)

    gate.touch()
    token, team = team.token, start_supervisor(**settings)
    assert (team.token, team.get("permissions")["permissions"]) == (token, [])
    after = {key: team.ended(key) for key in before}
    assert {task["state"] for task in after.values()} == {"done"}
    assert (after[in_check]["retries"], before[queued]["agent"]) == (1, None)
    for key in (in_turn, in_check, asking):
        turns = team.journal("prompt", task=key)
        assert {turn["agent"] for turn in turns} == {before[key]["agent"]}
        assert len({turn["session"] for turn in turns}) == 1
    assert "draft" in git(team.repository, "ls-tree", "--name-only", after[in_turn]["branch"])

    started = team.descendants()
    assert team.stop() == 0
    assert not any(map(is_alive, started))


def test_a_frozen_supervisor_loses_its_agents_and_then_goes_on(start_supervisor, bystander):
    team = start_supervisor(guard_timeout="5s")
    key = team.add({"run": team.leak("a"), "act": "wait"}, HONEST)
    team.leaked("a")
    started = team.descendants()
    team.process.send_signal(signal.SIGSTOP)
    try:
        all_end(started)
    finally:
        team.process.send_signal(signal.SIGCONT)
    assert team.ended(key)["state"] == "done"


def test_what_outlives_a_killed_guard_is_found(start_supervisor, bystander):
    team = start_supervisor(flags=["--forgetful"])
    sleeper = f"setsid sleep 300 & echo $! > {team.memory}/a"
    key = team.add({"run": sleeper, "act": "wait"}, HONEST)
    leaked = team.leaked("a")
    [guard] = psutil.Process(team.process.pid).children()
    guard.kill()
    all_end([leaked])
    assert team.ended(key)["state"] == "done"
    assert len(team.journal("new")) == 2  # this agent cannot resume


def test_the_guard_loads_no_code_from_the_agents_tree(start_supervisor):
    team = start_supervisor(options={"environment": {"PYTHONPATH": "src"}}, max_retries=0)
    task = team.do({"run": f"mkdir src; echo 'raise SystemExit' > src/psutil.py; {COMMIT}"})
    assert task["state"] == "done", task["note"]


def test_one_supervisor_has_a_folder_and_a_database(team, tmp_path):
    with pytest.raises(StartupError, match="another supervisor is using"):
        Team(
            tmp_path,
            options={
                "environment": {"OTELQUORUM_SUPERVISOR_FOLDER": str(team.folder / ".otelquorum")}
            },
        )
    with pytest.raises(StartupError, match="has used this database"):
        Team(tmp_path, options={"database": f"sqlite:///{team.folder}/otelquorum.db"})
