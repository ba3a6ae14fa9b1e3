import json
import sqlite3
from contextlib import closing
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.supervise.acp.turn_result import classify_turn
from otelquorum.supervise.tasks.scheduler import QueuedTask, assign
from tests.supervise.team import HONEST
from tests.support.helpers import eventually

AGENTS = st.sampled_from("abcde")


@given(st.lists(st.none() | AGENTS, max_size=9), st.lists(AGENTS, unique=True), st.integers(0, 6))
def test_the_oldest_tasks_go_to_free_agents_within_the_cap(owners, free, room):
    chosen = assign([QueuedTask(key, agent, False) for key, agent in enumerate(owners)], free, room)
    assert len(set(chosen.values())) == len(chosen) <= room
    assert all(agent in free and owners[key] in (None, agent) for agent, key in chosen.items())
    passed_over = [key for key, a in enumerate(owners) if not a and key not in chosen.values()]
    if passed_over:
        assert len(chosen) == min(room, len(free))
        assert all(key < passed_over[0] for key in chosen.values())


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        ("Tests pass.\n\n**DONE**\n", "done"),
        ("I have finished the task.", "done"),
        ("DONE\nI fixed the parser.", "done"),
        ("DONE: the parser\nNext I will add tests.", "unclear"),
        ("It is not done.", "more"),
        ("Step 1 is complete.", "unclear"),
        ("CONTINUE: tests are next", "more"),
        ("BLOCKED: no credentials", "blocked"),
        ("BLOCKED: no credentials\nI will go on when I have them.", "blocked"),
        ("Half is committed.\nBLOCKED: no credentials\nSorry.", "blocked"),
        ("The parser is committed, but I can't do the rest.", "more"),
        ("Which of the two do you want?", "more"),
        ("", "unclear"),
    ],
)
def test_endings(reply, ending):
    assert classify_turn("end_turn", reply) == ending


def test_agents_share_the_work_under_the_cap(start_supervisor):
    team = start_supervisor(workers=3, max_active=2)
    keys = [team.add(*[{"say": "DONE"}] * (n % 3 == 0), HONEST) for n in range(7)]
    assert {team.ended(key)["state"] for key in keys} == {"done"}
    turns = team.journal("prompt")
    changes = sorted([(t["at"], 1) for t in turns] + [(t["at"], -1) for t in team.journal("reply")])
    assert max(accumulate(change for _, change in changes)) <= 2
    assert len({(turn["task"], turn["agent"]) for turn in turns}) == len(keys)
    assert len({(turn["agent"], turn["pid"], turn["session"]) for turn in turns}) == 3
    assert sum(agent["done"] for agent in team.get("agents")["agents"]) == len(keys)


def test_an_agent_that_cannot_start_says_why(start_supervisor):
    team = start_supervisor(agents=[{"name": "w1", "command": "no-such-agent acp"}], max_retries=1)
    task = team.do(HONEST)
    assert task["state"] == "needs_person"
    assert "no-such-agent: No such file" in task["note"]
    assert "w1 did not start" in team.cli("agents").stdout


def test_a_task_whose_agent_has_left_the_settings_is_reported(start_supervisor):
    team = start_supervisor()
    key = team.add({"act": "wait"}, HONEST)
    eventually(lambda: team.prompts(key), 60)
    [agent] = json.loads((team.folder / "team.yaml").read_text())["supervisor"]["agents"]
    team.stop()

    team = start_supervisor(agents=[agent | {"name": "other"}])
    task = team.ended(key)
    assert team.settled(task["run_id"])["state"] == "incomplete"
    assert "no longer in the settings" in team.get("conversation")["entries"][-1]["text"]
    assert "no longer in the settings" in team.log
    team.post(f"tasks/{key}/retry")
    assert team.ended(key)["state"] == "done"


def test_old_tasks_are_purged_at_the_start_if_they_are_finished(start_supervisor, tmp_path):
    team = start_supervisor(agents=[{"name": "w1", "command": "no-such-agent"}])
    finished, unfinished = team.add(), team.add()
    team.post(f"tasks/{finished}/cancel")
    team.stop()
    with closing(sqlite3.connect(tmp_path / "otelquorum.db")) as database, database:
        database.execute("UPDATE tasks SET updated_at = 1")
    team = start_supervisor(agents=[{"name": "w1", "command": "no-such-agent"}])
    eventually(lambda: [task["id"] for task in team.get("tasks")["tasks"]] == [unfinished], 60)


def test_an_agent_with_another_version_of_the_protocol_gets_no_session(start_supervisor):
    team = start_supervisor(flags=["--newer"], max_retries=1)
    assert "speaks version 2" in team.do(HONEST)["note"]
    assert team.journal("new") == []
