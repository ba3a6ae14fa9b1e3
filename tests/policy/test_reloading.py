import re
from contextlib import closing

import pytest

from otelquorum.common.errors import StartupError
from otelquorum.settings import load_settings
from tests.support import spans
from tests.support.agents import COMPLETE, EXPIRED, SKIPPED, workflow
from tests.support.helpers import eventually
from tests.support.timeline import Timeline
from tests.support.traces import span, whole

POLICY = "workflows:\n  - name: review\n    timeout: 15m\n    branches: [tests]\n"


def test_the_daemon_follows_its_file_and_shows_what_never_matches(start, tmp_path):
    file = tmp_path / "quorum.yaml"
    file.write_text(POLICY.replace("tests", "tests, securty"))
    daemon = start(config=file)
    assert daemon.metric("false_complete_total", workflow="review") == 0

    def send_run(trace_id):
        parent = spans.span(name="review", trace_id=trace_id)
        work = {
            "trace_id": trace_id,
            "parent_span_id": parent.span_id,
            "end": parent.end_time_unix_nano,
        }
        daemon.export(parent, spans.span(name="tests", **work), spans.span(name="security", **work))
        return daemon.settled(f"{trace_id.hex()}-{parent.span_id.hex()}")["state"]

    def policy():
        return daemon.request("GET", "/api/v1/policy").json()

    assert send_run(b"1" * 16) == "false_complete"
    eventually(lambda: daemon.metric("policy_unmatched") == 1)
    assert [e["branch"] for e in policy()["entries"] if not e["last_matched_at"]] == ["securty"]

    file.write_text(POLICY.replace("timeout", "timeuot"))
    assert "nearest valid key is 'timeout'" in eventually(lambda: policy()["error"])
    assert (daemon.metric("policy_ok"), send_run(b"2" * 16)) == (0, "false_complete")

    (tmp_path / "new").write_text(POLICY.replace("tests", "tests, security"))
    (tmp_path / "new").replace(file)
    eventually(lambda: daemon.metric("policy_ok"))
    assert send_run(b"3" * 16) == "complete"
    assert daemon.metric("runs", state="false_complete") == 2


def test_the_daemon_follows_its_framework_rows(start, tmp_path):
    file = tmp_path / "quorum.yaml"
    file.write_text(POLICY)
    daemon = start(config=file)

    def send_run(trace_id):
        parent = spans.span(name="review", trace_id=trace_id)
        work = {"parent_span_id": parent.span_id, "end": parent.end_time_unix_nano}
        daemon.export(parent, spans.span({"acme.action": "tests"}, trace_id=trace_id, **work))
        return daemon.settled(f"{trace_id.hex()}-{parent.span_id.hex()}")["state"]

    assert send_run(b"1" * 16) == "false_complete"
    kinds = "{kind: tool, attributes: {acme.action: .*}, name: acme.action}"
    file.write_text(f"{POLICY}frameworks:\n  - {{name: acme, kinds: [{kinds}]}}\n")
    eventually(lambda: "reloaded the framework table" in daemon.log)
    assert send_run(b"2" * 16) == "complete"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POLICY.replace("[tests]", "[]"), "workflows[0]: branches is empty"),
        (POLICY.replace("tests", "a, a"), "'a' is repeated"),
        (POLICY.replace("tests", "review"), "'review' matches the same spans as its parent"),
        (
            POLICY.replace("tests", "{id: a, mach: b}"),
            "workflows[0].branches[0]: unknown key 'mach'; the nearest valid key is 'match'",
        ),
        (POLICY.replace("tests", "{id: a, match: {}}"), "match[0]: give a name"),
        (POLICY.replace("    timeout: 15m\n", ""), "workflows[0].timeout: Field required"),
        (POLICY + POLICY.removeprefix("workflows:\n"), "the name 'review' is repeated"),
        (POLICY + "  - {name: b, parent: review, timeout: 1, branches: [a]}", "the same parent"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_policy_is_refused_with_its_key(tmp_path, text, message):
    (tmp_path / "quorum.yaml").write_text(text)
    with pytest.raises(StartupError, match=re.escape(message)):
        load_settings(tmp_path / "quorum.yaml", {}, {})


@pytest.mark.parametrize("text", ["", "# A draft\n", "workflows:\n"])
def test_a_file_that_is_empty_for_a_while_loses_no_run(start, tmp_path, text):
    file = tmp_path / "quorum.yaml"
    file.write_text(POLICY)
    daemon, parent = start(config=file), spans.span(name="review")
    file.write_text(text)
    eventually(lambda: daemon.metric("policy_ok") == 0)
    assert "workflows: []" in daemon.request("GET", "/api/v1/policy").json()["error"]
    daemon.export(parent)
    eventually(lambda: daemon.metric("runs", state="false_complete"))
    file.write_text("workflows: []\n")
    eventually(lambda: daemon.metric("policy_ok"))
    assert daemon.request("GET", "/api/v1/policy").json()["entries"] == []


def test_a_replica_follows_the_policy_that_another_has_loaded(start, tmp_path, postgres):
    files, url = [tmp_path / "a.yaml", tmp_path / "b.yaml"], postgres.new_database()
    for file in files:
        file.write_text(POLICY)
    _, other = (start(config=file, database=url) for file in files)
    files[0].write_text(POLICY.replace("tests", "tests, docs"))
    eventually(lambda: len(other.request("GET", "/api/v1/policy").json()["entries"]) == 3)


ONE, TWO = workflow("tests"), workflow("tests", "docs")


@pytest.mark.parametrize("first", ["stale", "current"])
def test_a_run_is_judged_by_the_oldest_version_that_read_any_of_it(timeline, first):
    replica = Timeline(timeline.url)
    with closing(replica.database):
        replica.adopt(ONE)
        timeline.adopt(TWO)
        tests, docs, parent = whole(ran=["tests", "docs"])
        steps = [(replica, [docs]), (timeline, [tests, parent])]
        for each, sent in steps if first == "stale" else reversed(steps):
            each.seconds = max(replica.seconds, timeline.seconds, 10)
            each.export(*sent)
    assert timeline.endings() == [COMPLETE]


def test_a_new_run_in_an_old_trace_gets_the_new_policy(timeline):
    timeline.adopt(ONE)
    timeline.export(
        *whole("loop/review#1", ran=["tests"]), span("loop/review#2/tests", 8, 9), seconds=10
    )
    timeline.adopt(workflow("checks"))
    renamed = whole("loop/review#3", 3600, 3610, ran=["checks"])
    assert timeline.export(span("loop/review#2", 7, 20), *renamed, seconds=3610) == [COMPLETE] * 3


def test_a_workflow_that_is_left_out_for_a_moment_loses_no_run(timeline):
    timeline.adopt(TWO)
    timeline.export(span("review/tests", trace="before"), seconds=3)
    timeline.adopt()
    timeline.export(span("review/tests", trace="during"), seconds=4)
    timeline.adopt(TWO)
    parents = span("review", 0, 10, trace="before"), span("review", 0, 10, trace="during")
    assert timeline.export(*parents, seconds=10) == [SKIPPED] * 2


OLD, RENAMED = workflow("tests", "security"), workflow("tests", "audit")


@pytest.mark.parametrize("long_after", [10**9, 0], ids=["whole", "in parts"])
@pytest.mark.parametrize(
    ("edits", "start", "ran", "expected"),
    [
        ([RENAMED], 90, ["tests", "security"], [COMPLETE]),
        ([RENAMED, ONE, TWO], 90, ["tests", "security"], [COMPLETE]),
        ([RENAMED], 90, ["tests", "audit"], [COMPLETE]),
        ([RENAMED], 90, ["audit"], [SKIPPED]),
        ([RENAMED], 101, ["tests", "security"], [SKIPPED]),
        ([workflow("tests", "security", "docs")], 90, ["tests", "security"], [COMPLETE]),
        ([ONE], 90, ["tests"], [SKIPPED]),
        ([OLD | {"parent": "inspection"}], 90, ["tests"], [SKIPPED]),
        ([OLD | {"parent": "inspection"}], 101, ["tests"], []),
    ],
)
def test_a_run_that_had_sent_nothing_keeps_the_version_that_it_began_under(
    tmp_path, monkeypatch, long_after, edits, start, ran, expected
):
    monkeypatch.setattr("otelquorum.policy.state.derive.ALWAYS_LONG", long_after)
    timeline = Timeline(f"sqlite:///{tmp_path}/q.db")
    with closing(timeline.database):
        timeline.adopt(OLD)
        timeline.until(100)
        for edit in edits:
            timeline.adopt(edit)
        calls = [span(f"review/{name}", 102, 104) for name in ran]
        timeline.export(*calls, seconds=104)
        timeline.export(span("review", start, 105), seconds=105)
        timeline.until(300)
        assert timeline.endings() == expected


def test_a_killed_run_is_found_by_a_name_that_the_policy_has_since_dropped(timeline):
    timeline.adopt(OLD)
    timeline.until(100)
    timeline.adopt(RENAMED)
    timeline.export(span("review/security", 95, 104), seconds=104)
    timeline.until(2000)
    assert timeline.endings() == [EXPIRED]


def test_a_version_that_no_longer_matches_spans_judges_none(timeline):
    timeline.adopt(OLD)
    timeline.until(100)
    timeline.adopt(ONE)
    timeline.restart(10**7)
    assert timeline.export(*whole("review", 50, 60, ran=["tests"])) == [COMPLETE]


def test_a_version_that_a_wrong_clock_dated_ahead_is_in_force_at_once(timeline):
    timeline.adopt(OLD)
    timeline.seconds = 10**6
    timeline.adopt(ONE)
    timeline.seconds = 200
    assert timeline.export(*whole("review", 150, 160, ran=["tests"])) == [COMPLETE]
