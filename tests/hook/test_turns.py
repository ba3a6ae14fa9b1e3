import json
import os
import signal
import subprocess

import psutil
import pytest

from otelquorum.hook import tree
from otelquorum.hook.main import answer
from tests.hook.scratch import BUG, FIX, WRONG_FIX, Session, is_block, is_unverified
from tests.support.helpers import COMMAND, eventually, execute, unique

SUBMODULE = (
    "echo >>calc.py && git commit -qam more "
    "&& git -c protocol.file.allow=always submodule add ./ sub && git commit -qm sub"
)
BACKDATE = "touch -t 202001010000 calc.py && git add ."
SAME_SIZE_AND_TIME = "tr - + <calc.py >a.log && cat a.log >calc.py && touch -t 202001010000 calc.py"
OPEN_PLAN = {"todos": [{"content": "Write the docs", "status": "pending"}]}


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_it_blocks_three_times_and_then_tells_the_user(repository, agent):
    session = Session(repository, agent)
    for wrong in (WRONG_FIX, "0"):  # each turn has a count of its own
        session.prompt()
        repository.edit(wrong)
        for _ in range(3):
            reply = session.stop(stop_hook_active=False)
            assert is_block(reply)
            if agent == "gemini":
                session.prompt(reply["reason"])
        assert is_unverified(session.stop())
    assert repository.checks_run == 2
    session.prompt("What does add() take?")
    assert session.stop() is None


@pytest.mark.parametrize("repair", [FIX, BUG], ids=["fixed", "undone"])
def test_a_repair_ends_the_turn(session, repository, repair):
    repository.edit(WRONG_FIX)
    assert is_block(session.stop())
    repository.edit(repair)
    assert session.stop() is None


def test_a_pass_is_reused_after_a_commit_and_a_failure_only_until_a_command(session, repository):
    repository.edit(WRONG_FIX)
    assert is_block(session.stop())
    session.tool()
    assert is_block(session.stop())
    assert repository.checks_run == 2
    repository.edit(FIX)
    assert session.stop() is None
    repository.commit()
    session.tool()
    assert (session.stop(), repository.checks_run) == (None, 3)


def test_files_that_a_check_leaves_do_not_make_it_run_again(repository):
    repository.check += "; date +%N >report"
    session = Session(repository)
    session.prompt()
    repository.edit(FIX)
    assert (session.stop(), session.stop(), repository.checks_run) == (None, None, 1)


@pytest.mark.parametrize(
    ("command", "is_change"),
    [
        ("echo more >>dirty", True),
        ("echo more >>loose", True),
        ("git checkout -q dirty", True),
        ("rm calc.py", True),
        ("rm loose", True),
        ("git mv calc.py sum.py", True),
        ("chmod +x calc.py", True),
        ("ln -s nowhere link", True),
        ("mkdir -p a/b && echo >\"$(printf 'a/b/x \\n\\377')\"", True),
        ("echo more >>calc.py && git commit -qam more", True),
        ("echo more >>inner/file", True),
        ("touch calc.py dirty loose && git status", False),
        ("git add dirty loose && git commit -qm same", False),
        ("git rm -q --cached calc.py && git stash -q && git stash pop", False),
        ("echo >out.log && mkdir __pycache__ && echo >__pycache__/calc.pyc", False),
        ("git worktree add -q other && echo more >>other/calc.py", False),
    ],
)
def test_what_counts_as_a_change(repository, command, is_change):
    repository.write("dirty", "committed\n")
    repository.commit()
    repository.git("init", "-q", "inner")
    for name in ("dirty", "loose", "inner/file"):
        repository.write(name, "before the prompt\n")
    session = Session(repository)
    session.prompt()
    repository.shell(command)
    assert is_block(session.stop()) == is_change


@pytest.mark.parametrize(
    ("before", "command", "is_change"),
    [
        ("git update-index --assume-unchanged calc.py", "echo >>calc.py", True),
        ("git update-index --assume-unchanged calc.py", "rm calc.py", True),
        ("git update-index --skip-worktree calc.py", "echo >>calc.py", True),
        ("git update-index --skip-worktree calc.py && echo >>calc.py", "touch calc.py", False),
        ("git sparse-checkout set --no-cone calc.py", "git sparse-checkout disable", False),
        (BACKDATE, SAME_SIZE_AND_TIME, True),
        (
            f"git config core.trustctime false && {BACKDATE}",
            f"sleep 1 && {SAME_SIZE_AND_TIME}",
            True,
        ),
        ("git config core.autocrlf true && rm calc.py && git checkout .", "touch calc.py", False),
        ("true", "sed -i 's/$/\\r/' calc.py", True),
        (SUBMODULE, "mkdir sub/__pycache__ && echo >sub/__pycache__/calc.pyc", False),
        (SUBMODULE, "echo >>sub/calc.py", True),
        (SUBMODULE, "git -C sub checkout -q HEAD^", True),
    ],
)
def test_gits_settings_neither_hide_a_change_nor_invent_one(repository, before, command, is_change):
    repository.check = "false"
    repository.shell(before)
    session = Session(repository)
    session.prompt()
    repository.shell(command)
    assert is_block(session.stop()) == is_change


def test_a_pass_is_not_reused_for_an_edit_made_while_the_check_ran(repository):
    repository.check += "; echo broken >calc.py"
    session = Session(repository)
    session.prompt()
    repository.edit(FIX)
    session.tool("TodoWrite", tool_input=OPEN_PLAN)
    assert "FAILED" not in session.stop()["reason"]
    assert "FAILED" in session.stop()["reason"]


def test_credentials_are_masked_and_the_failure_is_not(repository, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "hidden-1234")
    kept = "assert get('/a?b=1', token=read_token()) == 'ann@example.com'"
    repository.write("out", f"postgres://me:hidden@db sk-ant-hidden1234 Bearer hidden1234\n{kept}")
    repository.check = "DB_PASSWORD=hidden cat out; echo $VENDOR_API_KEY; false"
    session = Session(repository, options=["--no-report", "--max-blocks=1"])
    reason, message = session.stop()["reason"], session.stop()["systemMessage"]
    assert ("hidden" in reason + message, kept in reason) == (False, True)


def test_a_change_is_seen_among_files_that_are_too_many_to_hash(repository, monkeypatch):
    monkeypatch.setattr(tree, "MAX_HASHED_FILES", 0)
    repository.write("loose", "1")
    session = Session(repository)
    session.prompt()
    assert session.stop() is None
    repository.write("loose", "22")
    assert is_block(session.stop())


def test_it_changes_nothing_in_the_repository(session, repository):
    def files():
        return {path: path.stat().st_mtime_ns for path in repository.path.rglob("*")}

    repository.edit(WRONG_FIX)
    repository.write("new", "")
    os.utime(repository.path / ".gitignore", (1, 1))  # `git status` would now rewrite the index
    before = files()
    assert is_block(session.stop())
    session.prompt()
    assert files() == before


def test_the_checks_are_frozen_and_run_at_the_top(session, repository):
    repository.edit(WRONG_FIX)
    repository.git("init", "-q", "inner")
    session.arguments = ["--check", "tests=true", "--nonsense"]
    assert "FAILED test_add" in session.stop(cwd=str(repository.path / "inner"))["reason"]
    repository.edit(FIX)
    assert session.stop(cwd="/") is None


def test_work_in_a_new_worktree_is_checked_there(session, repository):
    repository.git("worktree", "add", "-q", "other")
    repository.write("other/calc.py", FIX)
    assert session.stop(cwd=str(repository.path / "other")) is None
    assert repository.checks_run == 1


@pytest.mark.parametrize(
    ("start", "command", "end", "is_owed"),
    [
        (".", "true", "other", False),
        (".", "echo >>calc.py", "other", True),
        (".", "cd other && echo >>calc.py && git commit -qam more", "other", True),
        (".", "rm other/calc.py", "other", True),
        ("other", "echo >>calc.py", ".", True),
        ("other", "echo >>calc.py && git worktree remove -f other", ".", True),
    ],
)
def test_a_move_between_worktrees_hides_no_edit(repository, start, command, end, is_owed):
    repository.shell("GIT_COMMITTER_DATE=2020-01-01T00:00 git commit -q --amend --no-edit")
    repository.shell("git worktree add -q other && echo earlier >other/notes && sleep 0.05")
    session = Session(repository)
    session.prompt(cwd=str(repository.path / start))
    repository.shell(command)
    assert is_block(session.stop(cwd=str(repository.path / end))) == is_owed


def test_a_prompt_that_fails_does_not_revive_the_last_turn(session, repository):
    repository.edit(WRONG_FIX)
    assert [is_block(session.stop()) for _ in range(4)] == [True, True, True, False]
    repository.shell("mv .git/index index.log && echo damaged >.git/index")
    assert is_unverified(session.send("UserPromptSubmit"))
    repository.shell("mv index.log .git/index")
    assert is_block(session.stop())


def test_unchecked_changes_stay_owed_through_interrupts_and_questions(session, repository):
    repository.edit(WRONG_FIX)
    session.tool("Edit")
    session.prompt(), session.prompt("What does add() take?")
    assert session.stop() is None
    session.prompt(), session.tool()
    assert [is_block(session.stop()) for _ in range(4)] == [True, True, True, False]
    session.prompt(), session.tool()
    assert session.stop() is None


def test_a_stop_with_no_prompt_on_record_is_checked(repository):
    assert is_block(Session(repository).stop())


def test_two_sessions_do_not_mix(session, repository):
    reader, writer = (Session(repository, session_id=f"../{name}") for name in "ab")
    reader.prompt(), writer.prompt(), reader.tool("Read")
    repository.edit(WRONG_FIX)
    session.tool("Edit"), writer.tool("Edit"), writer.tool("TodoWrite", tool_input=OPEN_PLAN)
    assert reader.stop() is None
    assert [is_block(writer.stop()) for _ in range(4)] == [True, True, True, False]
    assert "Reminder 1 of 3" in (reason := session.stop()["reason"])
    assert "Write the docs" not in reason


@pytest.mark.parametrize(("tool", "is_owed"), [("Read", False), ("Bash", True)])
def test_an_interrupted_turns_changes_are_owed_once_work_goes_on(
    session, repository, tool, is_owed
):
    repository.edit(WRONG_FIX)
    session.tool("Edit")
    session.prompt()
    session.tool(tool)
    assert is_block(session.stop()) == is_owed


def test_only_this_turns_plan_is_owed(session):
    session.tool("TodoWrite", tool_input=OPEN_PLAN, agent_id="a sub-agent")
    assert session.stop() is None
    for key in "12":
        created = {"task": {"id": key}}
        session.tool("TaskCreate", tool_input={"subject": f"Step\n{key}"}, tool_response=created)
    session.tool("TaskUpdate", tool_input={"taskId": "1", "status": "deleted"})
    assert session.stop(permission_mode="plan") is None
    assert "items: 'Step\\n2'." in session.stop()["reason"]
    session.prompt()
    assert session.stop() is None
    session.tool("TaskUpdate", tool_input={"taskId": "2", "status": "in_progress"})
    assert "items: 'Step\\n2'." in session.stop()["reason"]


def test_a_running_subagent_delays_the_checks_and_a_background_shell_does_not(repository):
    codex = Session(repository, "codex")
    codex.prompt()
    repository.edit(WRONG_FIX)
    codex.send("SubagentStart", agent_id="reviewer")
    assert "still running" in codex.stop()["systemMessage"]
    codex.prompt()
    assert is_block(codex.stop(background_tasks=[{"type": "shell", "status": "running"}]))


def test_a_check_that_times_out_is_told_and_not_blocked(repository):
    repository.check = "sleep 60"
    session = Session(repository, options=["--timeout=50ms", "--no-report"])
    session.prompt()
    repository.edit(FIX)
    assert is_unverified(reply := session.stop())
    assert "took more than 0.05 s" in reply["systemMessage"]


def test_an_error_of_ours_is_told_and_never_blocks(session, repository, tmp_path, monkeypatch):
    repository.edit(WRONG_FIX)
    for raw in (b"", b"[]", b"\xff", b'{"hook_event_name": []}'):
        assert is_unverified(answer("claude", [], raw))
    outside = Session(repository, session_id="outside").stop(cwd="/")
    assert "not in a Git repository" in outside["systemMessage"]
    (repository.path / ".git/index").write_text("damaged")
    assert "git cannot read" in session.stop()["systemMessage"]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "checks.log"))
    assert is_unverified(session.stop())


def test_a_bad_option_exits_0_and_an_event_loads_no_slow_module(repository):
    session = Session(repository)
    bad = execute(*COMMAND, "hook", "claude", "--check=pytest", stdin=session.event("Stop"))
    assert bad.returncode == 0
    assert "NAME=COMMAND" in json.loads(bad.stdout)["systemMessage"]
    for name in ("UserPromptSubmit", "Stop"):
        command = (*COMMAND, "hook", "claude", *session.arguments)
        done = execute(*command, stdin=session.event(name), PYTHONPROFILEIMPORTTIME="1")
        loaded = {line.split()[-1] for line in done.stderr.splitlines()}
        assert (done.returncode, done.stdout, "otelquorum.hook.turns" in loaded) == (0, "", True)
        assert not loaded & {"click", "msgspec", "pydantic", "urllib3", "opentelemetry"}


def test_a_hook_that_is_terminated_ends_its_check_and_says_so(repository, tmp_path):
    pid_file = tmp_path / "pid"
    repository.check = f"echo $$ >{pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 60"
    session, command = Session(repository), (*COMMAND, "hook", "claude")
    session.prompt()
    repository.edit(FIX)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as hook:
        with hook.stdin:
            hook.stdin.write(session.event("Stop"))
        eventually(pid_file.exists)
        eventually(lambda: psutil.Process(hook.pid).status() == psutil.STATUS_SLEEPING)
        hook.send_signal(signal.SIGTERM)
        assert is_unverified(json.load(hook.stdout))
    assert not psutil.pid_exists(int(pid_file.read_text()))


def test_each_turn_is_a_run_and_only_an_unrepaired_one_alerts(repository, one_daemon, monkeypatch):
    monkeypatch.setenv("OTELQUORUM_URL", one_daemon.url)
    workflow = unique()
    session = Session(repository, options=["--workflow", workflow, "--max-blocks", "1"])

    def runs():
        return one_daemon.request("GET", f"/api/v1/runs?workflow={workflow}").json()["runs"]

    session.prompt()
    repository.edit(WRONG_FIX)
    assert is_block(session.stop())
    assert [(run["state"], run["claim"]) for run in eventually(runs)] == [("incomplete", None)]
    repository.edit(FIX)
    assert session.stop() is None

    for repair in (FIX, "1"):  # the first undoes the turn's change
        session.prompt()
        repository.edit(WRONG_FIX)
        session.tool()
        assert is_block(session.stop())
        repository.edit(repair)
        assert is_unverified(session.stop()) == (repair != FIX)
    session.prompt("What does add() take?")
    assert session.stop() is None

    eventually(lambda: [run["settled"] for run in runs()] == [True] * 4, 120)
    states = [run["state"] for run in reversed(runs())]
    assert states == ["complete", "complete", "incomplete", "complete"]
    assert one_daemon.metric("unsupported_claims_total", workflow=workflow) == 1
    assert one_daemon.metric("repaired_runs_total", workflow=workflow) == 2
