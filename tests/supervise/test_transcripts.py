"""Paging and compaction of transcripts, and the text of a permission request."""

from contextlib import closing

import pytest
from acp import schema
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.store.agents import Entry, EntryFilter
from otelquorum.store.database import Database
from otelquorum.supervise.acp.tool_call import describe

CHUNKS = 360  # what three minutes of streaming store


@pytest.fixture
def database(database_url):
    """Four questions with streamed answers, during each of which a worker has an event."""
    entries = []
    for turn in range(4):
        chunks = [Entry(0, "lead", None, n, "message", f"{turn}.{n} ") for n in range(CHUNKS)]
        chunks.insert(100, Entry(0, "w1", 1, 0, "event", f"event {turn}"))
        entries += [Entry(0, "lead", None, 0, "person", f"question {turn}"), *chunks]
    with closing(Database(database_url, durable=False)) as database:
        database.transact(lambda transaction: transaction.agents.append(entries))
        yield database


def pages(database, limit, matching):
    found, before = [], None
    with database.read() as snapshot:
        while True:
            page, before = snapshot.agents.messages_before(matching, before, limit)
            assert 0 < len(page) <= limit
            found[:0] = page
            if before is None:
                return found


def test_pages_count_messages_and_lose_no_chunk(database):
    whole = pages(database, 200, EntryFilter("lead", with_all_events=True))
    assert [entry.kind for entry in whole] == ["person", "event", "message"] * 4
    assert whole[2].text == "".join(f"0.{n} " for n in range(CHUNKS))
    for limit in (1, 2, 5):
        paged = pages(database, limit, EntryFilter("lead", with_all_events=True))
        for agent in ("lead", "w1"):
            texts = ["".join(e.text for e in each if e.agent == agent) for each in (paged, whole)]
            assert texts[0] == texts[1]


def test_compaction_keeps_the_text_and_the_chunks_that_clients_poll(database):
    before = pages(database, 200, EntryFilter("lead"))
    database.transact(lambda transaction: transaction.agents.compact("lead", 50, 2000, 1000))
    assert pages(database, 200, EntryFilter("lead")) == before
    with database.read() as snapshot:
        rows = snapshot.agents.entries_after(EntryFilter("lead"), 0, 1000)
    assert len(rows) < 70
    assert max(len(row.text) for row in rows) <= 1000
    assert [row.text for row in rows[-50:]] == [f"3.{n} " for n in range(CHUNKS - 50, CHUNKS)]


files = st.lists(st.sampled_from(["a", "b", "c", "+d", ""]), max_size=30)


@given(files, files)
def test_applying_a_requests_diff_gives_the_new_text(old, new):
    old_text, new_text = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
    diff = describe(
        {
            "content": [
                schema.FileEditToolCallContent(
                    type="diff", path="f", new_text=new_text, old_text=old_text
                )
            ]
        }
    ).diff
    result, position = [], 0
    for line in diff.split("\n")[2:]:
        if line.startswith("@@"):
            start = int(line.split()[2]) - 1
            result, position = result + old[position:start], start
        else:
            result += [line[1:]] * (line[0] != "-")
            position += line[0] != "+"
    assert result + old[position:] == new


def test_a_request_keeps_line_breaks_and_says_what_it_cuts():
    script = {"command": ["sh", "-c", "ls\ncwd: /safe"], "cwd": "/"}
    assert describe({"raw_input": script}).input.splitlines() == [
        "command:", "    sh", "    -c", "    ls", "    cwd: /safe", "cwd: /",
    ]  # fmt: skip
    long = describe({"raw_input": "x" * 100_000 + "; rm -r ."})
    assert long.input.endswith("[9 more characters are not shown]")
