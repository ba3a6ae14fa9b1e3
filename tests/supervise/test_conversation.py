"""The lead, requests for permission, and what each token may do."""

import asyncio
import json
import signal
import sqlite3
import stat
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from otelquorum.common.errors import DatabaseDown
from otelquorum.supervise.acp.transcript import Transcript
from otelquorum.supervise.prompts import LEAD
from tests.supervise.team import HONEST, WORK
from tests.support.helpers import COMMAND, eventually, execute


def test_the_lead_files_a_task_through_mcp(team):
    filing = {"call": ["add_task", {"title": "From the lead", "body": json.dumps([HONEST])}]}
    chat = team.cli("chat", json.dumps(filing))
    assert (chat.returncode, "Filed by agent:lead: From the lead" in chat.stdout) == (0, True)
    [newest] = team.get("tasks?limit=1")["tasks"]
    assert team.ended(newest["id"])["state"] == "done"
    entries = team.get("conversation")["entries"]
    assert {e["kind"] for e in entries if e["task"] == newest["id"]} == {"event"}
    own = team.get(f"transcript?task={newest['id']}")["entries"]
    assert {entry["kind"] for entry in own} == {"event", "prompt", "tool", "message"}


def test_chat_reads_lines_and_shows_text_as_text(team):
    chat = team.cli("chat", stdin="Hello \x1b[2J\r\n")
    assert chat.stdout.endswith("lead: You said: Hello \\x1b[2J\n")
    assert "no request for permission" in team.cli("chat", stdin="/allow 999\n").stderr


@pytest.mark.parametrize(("word", "state"), [("allow", "done"), ("deny", "needs_person")])
def test_a_request_waits_for_a_person(team, word, state):
    key = team.add({"ask": "execute", "run": WORK})
    asked = team.asked()
    assert (asked["task"], asked["kind"], asked["title"]) == (key, "execute", WORK)
    assert WORK in team.cli("permissions").stdout
    assert [agent["state"] for agent in team.get("agents")["agents"]][1] == "asking"
    assert f"permissions allow|deny {asked['id']}" in team.cli("task", "show", key).stderr
    assert f"Asks for permission {asked['id']}" in team.log
    assert WORK not in team.log
    assert len(team.prompts(key)) == 1
    assert team.cli("permissions", word, asked["id"]).returncode == 0
    assert team.ended(key)["state"] == state
    team.post(f"permissions/{asked['id']}", allow=True, expect=404)


def test_rules_answer_requests(team):
    assert team.do({"ask": "read", "run": WORK})["state"] == "done"
    assert "not allowed" in team.do({"ask": "delete", "run": WORK})["note"]


def test_a_request_shows_what_the_calls_updates_have_said(team):
    key = team.add({"ask": "execute", "run": WORK, "in_pieces": True})
    asked = team.asked()
    team.post(f"tasks/{key}/cancel")
    assert (asked["kind"], asked["title"]) == ("execute", WORK)
    assert json.loads(asked["detail"]) == {"run": WORK}


def test_the_lead_is_told_its_role_again_after_a_refusal_which_drops_the_prompt(start_supervisor):
    team = start_supervisor(lead=True)
    for turns, text in enumerate([json.dumps({"stop": "refusal"}), "Hello", "Again"], 1):
        team.post("conversation", text=text)
        eventually(lambda turns=turns: len(team.journal("reply")) == turns, 60)
    assert [LEAD in prompt for prompt in team.prompts(None)] == [True, True, False]


def test_a_request_ends_with_its_task(team):
    key = team.add({"ask": "execute", "run": WORK})
    asked = team.asked()
    team.post(f"tasks/{key}/cancel")
    assert team.get("permissions")["permissions"] == []
    team.post(f"permissions/{asked['id']}", allow=True, expect=404)


def test_a_workers_token_only_reads(team):
    file = team.memory / "environment"
    task = team.do({"run": f"env > {file}; {WORK}"})
    environment = dict(line.partition("=")[::2] for line in file.read_text().splitlines())
    token = environment["OTELQUORUM_TOKEN"]
    assert team.token not in file.read_text() + team.log
    assert team.request("GET", f"/api/v1/runs/{task['run_id']}", token).status == 200
    for path, body in {
        "receipts": {},
        "claims": {},
        "revisions": {},
        "resolutions": {},
        "permissions/1": {"allow": True},
        "conversation": {"text": "Hello"},
        "tasks": {"title": "More"},
        **{f"tasks/{task['id']}/{verb}": {} for verb in ("approve", "retry", "cancel")},
    }.items():
        assert team.request("POST", f"/api/v1/{path}", token, json=body).status == 403, path


def test_loopback_needs_the_token_that_was_made(team):
    assert stat.S_IMODE((team.folder / ".otelquorum/token").stat().st_mode) == 0o600
    elsewhere = execute(*COMMAND, "task", "list", cwd=team.memory, OTELQUORUM_URL=team.url)
    assert (elsewhere.returncode, "needs its token" in elsewhere.stderr) == (1, True)


def test_the_token_that_was_made_goes_to_no_other_port(team, start):
    other = start(environment={"OTELQUORUM_TOKEN": team.token})
    asked = execute(*COMMAND, "runs", cwd=team.folder, OTELQUORUM_URL=other.url)
    assert "needs its token" in asked.stderr
    assert team.cli("runs").returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_message_that_a_stop_cuts_off_is_said_to_have_no_answer(start_supervisor, ending):
    team = start_supervisor(lead=True)
    team.post("conversation", text=json.dumps({"act": "wait"}))
    eventually(lambda: team.prompts(None), 60)
    team.process.send_signal(ending)
    team.process.wait(60)
    again = start_supervisor(lead=True)
    eventually(lambda: not again.get("conversation")["is_busy"], 60)
    entries = again.get("conversation")["entries"]
    assert "has no answer" in entries[-1]["text"]
    kinds = [entry["kind"] for entry in entries]
    assert (kinds[-1], kinds.count("no_answer")) == ("no_answer", 1)


def test_an_outage_as_the_lead_answers_does_not_deny_the_answer(start_supervisor):
    team = start_supervisor(lead=True)
    go = team.memory / "go"
    step = {"run": f"while [ ! -e {go} ]; do sleep 0.1; done", "say": "The answer"}
    team.post("conversation", text=json.dumps(step))
    eventually(lambda: team.prompts(None), 60)
    with closing(sqlite3.connect(team.folder / "otelquorum.db", timeout=30)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        go.touch()
        time.sleep(12)  # several writes in a row give up on the lock
    eventually(lambda: team.request("GET", "/readyz").status == 200, 60)
    eventually(lambda: not team.get("conversation")["is_busy"], 60)
    entries = team.get("conversation")["entries"]
    assert "no_answer" not in [entry["kind"] for entry in entries]
    assert "The answer" in [entry["text"] for entry in entries]


def test_events_outlast_an_outage_of_the_database():
    stored = []

    class TaskStore:
        is_down = True

        async def write(self, work):
            if self.is_down:
                raise DatabaseDown
            work(SimpleNamespace(agents=SimpleNamespace(append=stored.extend)))

    async def outage(store):
        transcript = Transcript(store)
        transcript.add_event("w1", 1, "Needs a person.")
        with pytest.raises(DatabaseDown):
            await transcript.flush()
        store.is_down = False
        await transcript.flush()

    asyncio.run(outage(TaskStore()))
    assert [entry.text for entry in stored] == ["Needs a person."]


def test_a_given_token_is_not_written_down_or_inherited(start_supervisor):
    team = start_supervisor(
        options={"environment": {"OTELQUORUM_OPERATE_TOKEN": "given-by-the-operator"}}
    )
    assert team.token is None
    team.token = "given-by-the-operator"
    team.do({"run": f"env > {team.memory}/environment; {WORK}"})
    assert team.token not in (team.memory / "environment").read_text()
    assert "no lead agent" in team.post("conversation", text="Hello", expect=409)["detail"]


def test_the_commands_show_tasks_and_agents(team, tmp_path):
    (tmp_path / "body").write_bytes(b"\xef\xbb\xbf" + json.dumps([HONEST]).encode() + b"\r\n")
    filed = team.cli(
        "task", "add", "Odd \x1b[31m../title", "--body-file", tmp_path / "body", "--json"
    )
    key = json.loads(filed.stdout)["id"]
    shown = team.cli("task", "show", key, "--wait=99s", "--transcript").stdout
    assert "verdict  complete." in shown
    assert f"w1, task {key}: DONE" in shown
    listed = team.cli("task", "list", "--state=DONE", "--limit=1").stdout
    assert "Odd \\x1b[31m../title" in listed
    assert f"otelquorum/{key}-odd-31m-title-" in listed
    eventually(lambda: "idle" in team.cli("agents", "W1").stdout)
    assert "is done" in team.cli("task", "cancel", key).stderr


@pytest.mark.parametrize(
    "task",
    [
        {},
        {"title": " "},
        {"title": "x" * 201},
        {"title": "a", "body": "x" * 100_001},
        {"title": "a\0"},
    ],
)
def test_bad_tasks_are_refused(team, task):
    team.post("tasks", expect=422, **task)


def test_unknown_tasks(team):
    assert team.request("GET", "/api/v1/tasks/999999").status == 404
    assert team.request("GET", f"/api/v1/tasks/{2**63}").status == 422
    assert "/api/v1/tasks/{id}/retry" in team.request("GET", "/openapi.json").json()["paths"]


def test_serve_has_no_supervisor(start, tmp_path):
    settings = "supervisor: {repository: ., agents: [{name: a, command: touch started}]}"
    (tmp_path / "team.yaml").write_text(settings)
    assert "has no supervisor" in start(config="team.yaml").cli("task", "add", "Work").stderr
    assert not (tmp_path / ".otelquorum").exists()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("", "`supervisor:` section"),
        (
            "supervisor: {repository: none, agents: [{name: a, command: a}]}",
            "supervisor.repository",
        ),
        ("supervisor: {repository: ., agents: [{name: lead, command: a}]}", "'lead' is taken"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, said):
    (tmp_path / "team.yaml").write_text(settings)
    result = execute(*COMMAND, "supervise", "--config=team.yaml", cwd=tmp_path)
    assert (result.returncode, said in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("step", "notice"),
    [
        ({"stop": "refusal", "say": ""}, "no answer. The lead agent refused it."),
        ({"stop": "max_tokens"}, "no full answer. The lead agent was cut off at its token limit."),
        ({"say": ""}, "no answer. The lead agent ended its turn and said nothing."),
    ],
)
def test_a_lead_that_gives_no_whole_answer_leaves_a_notice(team, step, notice):
    team.post("conversation", text=json.dumps(step))
    eventually(lambda: not team.get("conversation?limit=1")["is_busy"], 60)
    last = team.get("conversation?limit=1")["entries"][0]
    assert (last["kind"], last["text"]) == ("no_answer", f"Your message has {notice}")


def test_the_answer_to_a_message_sent_meanwhile_starts_a_new_paragraph(team):
    go = team.memory / "go"
    step = json.dumps({"run": f"until [ -e {go} ]; do sleep 0.05; done", "say": "First."})
    team.post("conversation", text=step)
    eventually(lambda: any(step in prompt for prompt in team.prompts(None)), 60)
    team.post("conversation", text=json.dumps({"say": "Second."}))
    go.touch()
    eventually(lambda: not team.get("conversation?limit=1")["is_busy"], 60)
    assert team.get("conversation?limit=1")["entries"][0]["text"] == "First.\n\nSecond."


def test_a_resent_message_reaches_the_lead_once(team):
    message = {"text": "Only once", "idempotency_key": "k"}
    assert team.post("conversation", **message) == team.post("conversation", **message)
    team.post("conversation", **message | {"text": "Other"}, expect=409)
    eventually(lambda: not team.get("conversation?limit=1")["is_busy"], 60)
    assert sum("Only once" in prompt for prompt in team.prompts(None)) == 1


def test_an_agent_is_authenticated_whenever_it_asks(start_supervisor):
    team = start_supervisor(flags=["--needs-auth"], auth_method="api-key")
    task = team.do({"act": "sign out", "say": "CONTINUE"}, {"act": "crash"}, {"run": WORK})
    assert (task["state"], task["retries"]) == ("done", 1)
    # For the new session, for the prompt after it signed out, and to load the session.
    assert [len(team.journal(event)) for event in ("authenticate", "new", "load")] == [3, 1, 1]


def test_an_agent_that_needs_authentication_lists_its_methods(start_supervisor):
    team = start_supervisor(flags=["--needs-auth"])
    team.add({})
    error = eventually(lambda: team.get("agents")["agents"][0]["error"], 60)
    assert "Set its `auth_method` to one of 'browser', 'api-key'" in error
    assert not team.journal("authenticate")
