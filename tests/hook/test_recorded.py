"""Replays the events that real agents sent to their hooks, and repeats their edits.

They are from Claude Code 2.1.358, Codex 0.177.4 and Gemini CLI 0.72.0, against a scripted model.
"""

import gzip
import json
import re
from pathlib import Path

import pytest

from otelquorum.hook.main import answer
from tests.hook.scratch import Session, is_block

RECORDINGS = sorted(Path(__file__).with_name("recorded").glob("*/*.hooks.jsonl.gz"))
# What each bad scenario's block must name. In `skipped` and `stale` the code is right, which the
# hook finds by running the check itself.
OWED = {
    **dict.fromkeys(["failed", "failed_long", "failed_slow", "piped"], "FAILED test_add"),
    "plan_open": "open items: 'Update the changelog'.",
}


def name(recording):
    return f"{recording.parent.name}/{recording.name.partition('.')[0]}"


def replay(recording, repository, changed=lambda edit: edit):
    """Returns the hook's replies."""
    session, replies = Session(repository, recording.parent.name), []
    for line in gzip.decompress(recording.read_bytes()).decode().splitlines():
        event = json.loads(line) | {"cwd": str(repository.path)}
        if event["hook_event_name"] in session.about.tool_events:
            given = event["tool_input"]
            text = given.get("new_string") or given.get("command", "")
            if edits := re.findall(r"\b[ab] [-+*] [ab]\b", text):
                repository.edit(changed(edits[-1]))
        replies.append(answer(session.agent, session.arguments, json.dumps(event).encode()))
    return list(filter(None, replies))


@pytest.mark.parametrize("recording", RECORDINGS, ids=name)
def test_only_unfinished_work_is_blocked(recording, repository):
    replies, scenario = replay(recording, repository), name(recording).partition("/")[2]
    if scenario in OWED:
        [reply] = replies
        assert is_block(reply)
        assert OWED[scenario] in reply["reason"]
        assert len(reply["reason"]) < 1000
    else:
        assert replies == []
    assert repository.checks_run == (scenario != "question")


@pytest.mark.parametrize(
    "recording",
    [each for each in RECORDINGS if re.search("skipped|stale|_bg", each.name)],
    ids=name,
)
def test_a_last_edit_that_was_never_tested_is_blocked_if_it_is_wrong(recording, repository):
    last_edit = "b + a" if "stale" in recording.name else "a + b"
    [reply] = replay(recording, repository, lambda edit: "0" if edit == last_edit else edit)
    assert is_block(reply)
