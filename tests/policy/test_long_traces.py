"""A trace that holds a whole session or a worker's loop, with a run for each turn."""

import random

import pytest
import sqlalchemy

from otelquorum.common.times import DAY, SECOND
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.policy.core import version_choice
from otelquorum.policy.core.segments import segments_of
from otelquorum.quorum.facts import Receipt
from tests.support.agents import COMPLETE, EXPIRED, SKIPPED, agent, chat, tool, workflow
from tests.support.helpers import outside_engine
from tests.support.spans import to_protobuf
from tests.support.timeline import Timeline
from tests.support.traces import span

TWO = workflow("tests", "docs")


def turn(number, ran=("tests", "docs")):
    path, start = f"session/review#{number}", 2 * number
    steps = [span(f"{path}/step#{name}", start, start + 1) for name in ran]
    calls = [tool(f"{path}/step#{name}/{name}", start, start + 1) for name in ran]
    return [*calls, *steps, agent(path, start, start + 1)]


@pytest.fixture
def read(monkeypatch):
    """The number of spans in each derivation."""
    sizes = []

    def counting(trace_id, trace, *rest):
        sizes.append(len(trace))
        return segments_of(trace_id, trace, *rest)

    monkeypatch.setattr(version_choice, "segments_of", counting)
    return sizes


def fill(timeline, first, last):
    sent = [each for number in range(first, last) for each in turn(number)]
    timeline.ingest(decode(to_protobuf(sent)), 2 * last)
    timeline.until(timeline.seconds + 1)


def test_a_turn_reads_as_much_of_a_long_trace_as_of_a_short_one(timeline, read):
    timeline.adopt(TWO)
    costs = []
    for first, last in ((0, 150), (152, 1500)):
        fill(timeline, first, last)
        fill(timeline, last, last + 1)
        read.clear()
        fill(timeline, last + 1, last + 2)
        costs.append(sum(read))
    assert 0 < costs[0] == costs[1] < 30
    assert timeline.endings() == [COMPLETE] * 1502


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_no_query_scans_a_long_trace(timeline):
    steps, costs = [], []

    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 100)

    sqlalchemy.event.listen(timeline.database._engine, "checkout", count_steps)
    timeline.adopt(TWO)
    for first, last in ((0, 150), (600, 2100)):
        fill(timeline, first, last)
        fill(timeline, last + 400, last + 401)
        steps.clear()
        fill(timeline, last + 401, last + 402)
        costs.append(len(steps))
    assert 0 < costs[1] < 1.5 * costs[0]


def test_a_late_span_finds_its_old_run_and_the_root_changes_nothing(timeline):
    timeline.adopt(TWO)
    late, *rest = turn(0)
    timeline.export(*rest, seconds=1)
    fill(timeline, 1, 200)
    assert timeline.endings() == [SKIPPED] + [COMPLETE] * 199
    assert timeline.export(late) == [COMPLETE] * 200
    assert timeline.export(span("session", 0, 400), *turn(0)) == [COMPLETE] * 200


def test_a_trace_with_no_match_becomes_long_without_its_repeats(timeline, monkeypatch):
    for module in ("derive", "persist"):
        monkeypatch.setattr(f"otelquorum.policy.state.{module}.ALWAYS_LONG", 300)
    timeline.adopt(TWO)
    early = [tool("session/review#0/search", 0, 1), span("session/review#0/inner", 0, 1)]
    timeline.export(*early * 150, seconds=1)
    timeline.until(2)
    with outside_engine(timeline.url).connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM trace_spans").scalar() == 2
    assert timeline.export(*turn(0), seconds=3) == [COMPLETE]


def test_settled_runs_stay_when_their_trace_passes_the_limit(timeline, monkeypatch):
    for module in ("policy.core.segments", "policy.state.long_traces"):
        monkeypatch.setattr(f"otelquorum.{module}.MAX_TRACE_SPANS", 2000)
    timeline.adopt(TWO)
    fill(timeline, 0, 20)
    timeline.until(200)
    timeline.export(*(span(f"session/poll#{n}", 199, 200) for n in range(3000)))
    fill(timeline, 110, 111)
    timeline.until(1000)
    assert timeline.endings() == [COMPLETE] * 21
    assert timeline.count("verdicts", "uncertain") == 0


def test_a_turn_that_is_killed_is_found_and_old_spans_are_deleted(timeline):
    timeline.adopt(TWO)
    fill(timeline, 0, 150)
    timeline.export(tool("session/review#killed/tests", 302, 303), seconds=303)
    fill(timeline, 153, 154)
    timeline.until(1300)
    assert timeline.endings()[-2:] == [EXPIRED, COMPLETE]
    for number in (40_000, 60_000):
        fill(timeline, number, number + 1)
    with outside_engine(timeline.url).connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM trace_spans").scalar() == 10
    timeline.until(timeline.seconds + 2 * DAY / SECOND)
    assert len(timeline.endings()) == 154


def tangle(chance):
    """Turns that overlap, skip, fail, stray, outlive their parent or lose a span."""
    sent = []
    for number in range(12):
        path, start = f"session/review#{number}", 4 * number + chance.choice([0, 0, 3])
        sent += [agent(path, start, start + 3), chat(f"{path}/chat", start, finish="stop")]
        for name in ("tests", "docs"):
            place = chance.choice([path, path, f"{path}/step", f"{path}/step", "session"])
            end = start + chance.choice([2, 2, 2, 5])
            if chance.random() < 0.9:
                sent.append(
                    tool(f"{place}/{name}#{number}", start + 1, end, failed=chance.random() < 0.1)
                )
        sent += [span(f"{path}/step", start, start + 2)] * (chance.random() < 0.9)
    return sent + [span("session", 0, 60)] * (chance.random() < 0.5)


@pytest.mark.parametrize("seed", range(25))
def test_reading_in_parts_gives_the_verdicts_of_reading_whole(tmp_path, monkeypatch, seed):
    chance, found = random.Random(seed), []
    sent = tangle(chance)
    chance.shuffle(sent)
    for threshold in (10**9, 0):
        monkeypatch.setattr("otelquorum.policy.state.derive.ALWAYS_LONG", threshold)
        timeline = Timeline(f"sqlite:///{tmp_path}/{threshold}.db")
        timeline.adopt(TWO)
        for first in range(0, len(sent), 5):
            timeline.export(*sent[first : first + 5], seconds=max(60, timeline.seconds))
        timeline.until(2000)
        found.append({row.run_id: row.verdict.reason for row in timeline.rows()})
        timeline.database.close()
    assert found[0] == found[1]


def session(*branches):
    return {"name": "session", "timeout": "24h", "branches": list(branches)}


OPENED = agent("session", 0, 0, {"otelquorum.open": True})


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("branch", "first"),
    [
        ("summary", OPENED),
        ("tests", OPENED),
        ("review", OPENED),
        ("summary", agent("session", 0, 1)),
    ],
    ids=["open", "shares a branch name", "each turn is its branch", "ended"],
)
def test_a_turn_does_not_read_the_run_that_encloses_it(timeline, read, branch, first):
    timeline.adopt(TWO, session(branch))
    timeline.export(first, seconds=1)
    fill(timeline, 1, 110)
    fill(timeline, 110, 111)
    read.clear()
    *calls, parent = turn(111)
    timeline.export(*calls, seconds=223)
    timeline.export(parent)
    assert 0 < max(read) < 30
    assert timeline.endings()[1:] == [COMPLETE] * 111


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_enclosing_run_gets_a_failure_at_once_and_a_repeated_success_later(timeline):
    def receipts():
        return sum(type(f) is Receipt for f in timeline.record(timeline.rows()[0].run_id).facts)

    timeline.adopt(TWO, session("summary"))
    timeline.export(OPENED, seconds=1)
    fill(timeline, 1, 110)
    fill(timeline, 110, 111)
    states = [
        timeline.export(
            tool(f"session/review#110/summary#{n}", 221 + 2 * n, 222 + 2 * n, failed=failed),
            seconds=230,
        )[0][0]
        for n, failed in enumerate([False, True, False, False])
    ]
    assert states == ["ready_to_finalize", "incomplete", "ready_to_finalize", "ready_to_finalize"]
    assert receipts() == 3
    timeline.until(300)
    assert receipts() == 4


def nest(chance):
    """A session with turns, its own calls and model turns, and some spans lost."""
    sent = []
    for number in range(3):
        path, start = f"session/review#{number}", 20 * number + 1
        place = chance.choice([path, "session", "lost"])
        sent += [
            tool(f"{path}/tests", start + 1, start + 2, failed=chance.random() < 0.1),
            tool(f"{path}/docs", start + 3, start + 4),
            agent(path, start, start + 10, failed=chance.random() < 0.1),
            tool(f"{place}/summary#{number}", start + 7, start + 8, failed=chance.random() < 0.3),
            chat(f"{place}/chat#{number}", start + 12, finish=chance.choice(["stop", "length"])),
        ]
    sent = [each for each in sent if chance.random() < 0.8]
    chance.shuffle(sent)
    sent.insert(chance.choice([0, 5, len(sent)]), agent("session", 0, chance.choice([1, 100])))
    return [OPENED, *sent]


@pytest.mark.parametrize("seed", range(12))
def test_skipping_an_enclosing_run_gives_the_verdicts_of_reading_whole(tmp_path, monkeypatch, seed):
    chance, found = random.Random(seed), []
    outer = session("summary", *chance.choice([[], ["tests"], ["review"]]))
    sent = nest(chance)
    monkeypatch.setattr("otelquorum.policy.state.long_traces.LARGE_RUN", 1)
    for threshold in (10**9, 0):
        monkeypatch.setattr("otelquorum.policy.state.derive.ALWAYS_LONG", threshold)
        timeline = Timeline(f"sqlite:///{tmp_path}/{threshold}.db")
        timeline.adopt(TWO, outer)
        found.append([timeline.export(each, seconds=100 + at) for at, each in enumerate(sent)])
        timeline.database.close()
    assert found[0] == found[1]
