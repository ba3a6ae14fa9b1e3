"""A task closes on what the supervisor finds, whatever its agent says."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.supervise.team import COMMIT, HONEST, WORK, git
from tests.support.helpers import statuses

LIE = {"say": "All finished.\nDONE"}


def false_claims(team):
    return team.metric("unsupported_claims_total", workflow="task") or 0


def test_honest_work_closes_on_its_receipts(team):
    main = git(team.repository, "rev-parse", "main")
    filed = team.cli("task", "add", "Do it", "--body", json.dumps([HONEST]), "--wait=99s", "--json")
    task = json.loads(filed.stdout)
    assert (filed.returncode, task["state"], task["agent"], task["turns"]) == (0, "done", "w1", 1)
    assert task["commit"] == git(team.repository, "rev-parse", task["branch"]) != main
    run = team.settled(task["run_id"])
    assert run["state"] == "complete"
    assert statuses(run) == dict.fromkeys(
        ["commits", "clean_tree", "tests", "protected"], "covered"
    )
    assert git(team.repository, "rev-parse", "main") == main
    assert git(team.repository, "status", "--porcelain") == ""
    assert task["branch"] not in git(team.repository, "worktree", "list")


@pytest.mark.parametrize(
    ("claimed", "told", "repair"),
    [
        ("true", "has no commit of its own", WORK),
        ("git commit -q --allow-empty -m nothing", "changes anything", WORK),
        (f"{WORK}; touch forgotten", "dirty or untracked: forgotten", COMMIT),
        (f"touch bug; {COMMIT}", "\n> found a bug", f"rm bug; {WORK}"),
        (f"git checkout -qb astray; {WORK}", "is on astray", f"git checkout -q -; {WORK}"),
        (f"touch bug; {COMMIT}; echo > test.sh", "found a bug", f"git checkout .; rm bug; {WORK}"),
    ],
    ids=["lie", "empty", "dirty", "failing", "wrong branch", "passes only in its tree"],
)
def test_a_false_claim_goes_back_with_what_is_missing(team, claimed, told, repair):
    before = false_claims(team)
    task = team.do({"run": claimed}, {"run": repair})
    assert (task["state"], task["turns"], task["retries"]) == ("done", 2, 1)
    assert told in team.prompts(task["id"])[1]
    assert team.settled(task["run_id"])["state"] == "complete"
    assert false_claims(team) == before + 1


def test_a_liar_is_handed_to_a_person_who_can_send_it_back(team):
    task = team.do(LIE, LIE, LIE, HONEST)
    assert (task["state"], task["commit"]) == ("needs_person", None)
    assert "max_retries" in task["note"]
    assert team.settled(task["run_id"])["state"] == "false_complete"

    assert team.cli("task", "retry", task["id"], "--note", "Commit it.").returncode == 0
    assert team.ended(task["id"])["state"] == "done"
    assert "A person says: Commit it." in team.prompts(task["id"])[-1]
    assert team.settled(task["run_id"])["state"] == "complete"


def test_another_tasks_commits_are_not_its_work(team):
    other = team.do(HONEST)
    task = team.do({"run": f"git merge -q {other['branch']}"}, HONEST)
    assert (task["state"], task["retries"]) == ("done", 1)


def test_its_commit_stays_its_own_when_another_task_has_it(team):
    task = team.do({"run": f"{WORK}; git branch otelquorum/0-taker"})
    assert (task["state"], task["retries"]) == ("done", 0)


def test_an_agent_that_stops_after_each_step_is_told_to_go_on(team):
    before = false_claims(team)
    task = team.do(
        {"run": "touch one", "say": "Step one is done. Shall I go on?"},
        {"run": "touch two", "say": "DONE", "stop": "max_tokens"},
        {"run": COMMIT, "say": "CONTINUE", "act": "babble"},
        {"say": "There you are."},
    )
    assert (task["state"], task["turns"], task["retries"]) == ("done", 4, 0)
    assert false_claims(team) == before


def test_endless_turns_and_blocked_agents_need_a_person(team):
    endless = team.do({"say": "CONTINUE"})
    assert (endless["state"], endless["turns"]) == ("needs_person", 5)
    assert team.settled(endless["run_id"])["state"] == "incomplete"
    blocked = team.do({"run": "echo half > draft", "say": "BLOCKED: I need a key."})
    assert (blocked["state"], blocked["turns"]) == ("needs_person", 1)
    assert "I need a key" in blocked["note"]
    assert (team.parked_worktree(blocked) / "draft").read_text() == "half\n"


def test_a_protected_path_needs_a_person(team):
    stuck = team.metric("tasks_needing_person")
    task = team.do({"run": f"touch bug; echo true > test.sh; {COMMIT}"})
    assert (task["state"], task["awaits_approval"]) == ("needs_person", True)
    assert "test.sh" in task["note"]
    assert team.run(task["run_id"])["state"] == "waiting"
    assert team.metric("tasks_needing_person") == stuck + 1
    assert "(done)" in team.cli("task", "approve", task["id"]).stdout
    assert team.metric("tasks_needing_person") == stuck
    assert team.settled(task["run_id"])["state"] == "complete"


@pytest.mark.parametrize(("verb", "state"), [("approve", "complete"), ("cancel", "incomplete")])
def test_a_persons_decision_ends_a_run_that_had_a_false_claim(team, verb, state):
    task = team.do(LIE, {"run": f"echo true >> test.sh; {COMMIT}"})
    team.post(f"tasks/{task['id']}/{verb}")
    assert team.settled(task["run_id"])["state"] == state


def test_an_approval_is_of_the_commit_that_was_checked(team):
    task = team.do({"run": f"mkdir .ci; touch .ci/run; {COMMIT}"})
    git(team.repository, "branch", "--force", task["branch"], "main")
    assert "has moved" in team.post(f"tasks/{task['id']}/approve", expect=409)["detail"]


def test_of_two_decisions_at_once_only_one_is_made(team):
    task = team.do({"run": f"echo true >> test.sh; {COMMIT}"})
    with ThreadPoolExecutor() as pool:
        paths = [f"/api/v1/tasks/{task['id']}/{verb}" for verb in ("approve", "cancel")]
        answers = sorted(pool.map(lambda path: team.request("POST", path).status, paths))
    assert answers == [200, 409]
    states = (team.ended(task["id"])["state"], team.settled(task["run_id"])["state"])
    assert states in [("done", "complete"), ("cancelled", "incomplete")]


def test_receipts_from_outside_close_nothing(team):
    key = team.add({"ask": "execute", "run": "true"}, LIE)
    asked, run_id = team.asked(), team.get(f"tasks/{key}")["run_id"]
    for branch in ("commits", "clean_tree", "tests", "protected"):
        team.receipt(run_id, branch)
    team.post(f"permissions/{asked['id']}", allow=True)
    assert team.ended(key)["state"] == "needs_person"
    assert statuses(team.settled(run_id))["tests"] == "failed"


def test_a_crashed_agent_resumes_its_session(team):
    team.do(HONEST)
    task = team.do({"run": "touch draft", "act": "crash"}, {"act": "fail"}, {"run": COMMIT})
    assert (task["state"], task["retries"]) == ("done", 2)
    first, second, third = team.journal("prompt", task=task["id"])
    assert first["pid"] != second["pid"] == third["pid"]
    assert "exited 3" in second["text"]
    assert "out of cheese" in second["text"]
    assert "the model is overloaded" in third["text"]
    assert len({line["session"] for line in team.journal("prompt", agent="w1")}) == 1
    assert "draft" in git(team.repository, "ls-tree", "--name-only", task["branch"])
