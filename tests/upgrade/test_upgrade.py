"""What a released version stored opens whole, and its SDK works with this daemon.

Each archive here is `git archive COMMIT otelquorum migrations | xz`, so that the tests run the
released code and need no history.
"""

import hashlib
import re
import sys
import tarfile
import time
from pathlib import Path

import pytest

from otelquorum.common.times import MINUTE, SECOND, format_time
from tests.supervise.team import COMMIT, HONEST, Team
from tests.support import spans
from tests.support.facts import at
from tests.support.helpers import ending, eventually, execute, manifest, outside_engine
from tests.support.world import PRODUCER, encoded, queue, shop, span

REVISIONS = {"c063434": "0007"}
WORKFLOWS = [
    {"name": "nightly", "timeout": "1h", "branches": ["fetch", "load"], "labels": {"team": "data"}},
    {"name": "report", "timeout": "1h", "branches": ["send"], "expect": {"every": "24h"}},
]
COUNTERS = ("false_complete_total", "verdicts_total", "unacknowledged_runs", "runs")


@pytest.fixture(scope="module", params=REVISIONS)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / request.param
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


class Trace:
    """A run of `nightly`."""

    def __init__(self, name):
        self.trace_id, self.start = hashlib.sha256(name.encode()).digest()[:16], time.time_ns()
        self.run_id = f"{self.trace_id.hex()}-{b'a parent'.hex()}"

    def branch(self, name):
        step = spans.span(name="step", trace_id=self.trace_id, parent_span_id=b"a parent")
        return step, spans.span(name=name, trace_id=self.trace_id, parent_span_id=step.span_id)

    def parent(self):
        ids = {"trace_id": self.trace_id, "span_id": b"a parent"}
        return spans.span(name="nightly", start=self.start, **ids)


def store_runs(old):
    for name in ("good", "bad", "acknowledged", "open", "paused", "revised"):
        old.post("manifests", run_id=name, manifest=manifest(labels={"team": "release"}))
        old.receipt(name, "tests")
    old.receipt("good", "security")
    old.receipt("unfrozen", "tests")
    old.post("pauses", run_id="paused")
    for name in ("good", "bad", "acknowledged", "revised"):
        old.post("claims", run_id=name, status="success")
        old.settled(name)
    old.post("acknowledgements", run_id="acknowledged", disposition="accepted", reason="a drill")
    approval = {"reason": "not needed", "approved_by": "lead"}
    old.post("revisions", run_id="revised", manifest=manifest("tests"), **approval)
    old.settled("revised")
    old.export(spans.freeze("by spans", manifest()), spans.receipt("by spans", "tests"))


def everything(daemon, window):
    runs = daemon.get("runs")["runs"]
    tasks = daemon.get("tasks")["tasks"]
    return {
        "runs": {run["run_id"]: daemon.run(run["run_id"]) | {"hypotheses": []} for run in runs},
        "tasks": [daemon.get(f"tasks/{task['id']}") for task in tasks],
        "edges": {
            edge["id"]: (edge["requests"], edge["errors"])
            for edge in daemon.get(f"graph?{window}")["edges"]
        },
        "counters": {name: daemon.metric(name) for name in COUNTERS},
        "labelled": daemon.metric("false_complete_total", team="release"),
    }


def as_far_as(old, new):
    """`new`, without the keys that were added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_a_released_database_opens_whole_and_its_work_goes_on(released, database_url, tmp_path):
    settings = {"workflows": WORKFLOWS, "protected": ["test.sh"]}
    options = {"database": database_url, "environment": {"PYTHONPATH": str(released)}}
    hour = (time.time_ns() // (60 * MINUTE) - 1) * 60 * MINUTE
    window = f"start={format_time(hour)}&end={format_time(hour + 10 * MINUTE)}"
    skipped, half, in_the_inbox = Trace("skipped"), Trace("half"), Trace("in the inbox")

    with Team(tmp_path, options=options, **settings) as old:
        store_runs(old)
        old.export(*skipped.branch("fetch"), skipped.parent(), *half.branch("fetch"))
        old.settled(skipped.run_id)
        done, held = old.do(HONEST), old.do({"run": f"echo true > test.sh && {COMMIT}"})
        assert (done["state"], held["state"]) == ("done", "needs_person")
        start = (hour - at(0)) / SECOND
        old.send_grpc(encoded(shop((start, start + 300), lambda _: {})))
        eventually(lambda: all(run["settled"] for run in old.get("runs")["runs"] if run["claim"]))
    with Team(tmp_path, options=options, **settings) as old:
        before = everything(old, window)
        old.export(*in_the_inbox.branch("fetch"))
        old.kill()
    with outside_engine(database_url).connect() as connection:
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    assert revision == REVISIONS[released.name]
    assert len(before["runs"]) >= 11
    assert len(before["edges"]) >= 5

    with Team(tmp_path, options={"database": database_url}, **settings) as new:
        assert as_far_as(before, everything(new, window)) == before
        new.post("resumes", run_id="paused")
        new.post(
            "manifests",
            run_id="unfrozen",
            manifest=manifest(),
            frozen_at=format_time(half.start - MINUTE),
        )
        for name in ("open", "paused", "bad", "unfrozen"):
            new.receipt(name, "security")
            now = format_time(time.time_ns())
            new.post("claims", run_id=name, status="success", observed_at=now)
        new.export(spans.receipt("by spans", "security"), spans.claim("by spans"))
        for trace in (half, in_the_inbox):
            new.export(*trace.branch("load"), trace.parent())
        new.export(*skipped.branch("unrelated"))
        for name in (
            "open",
            "paused",
            "bad",
            "unfrozen",
            "by spans",
            half.run_id,
            in_the_inbox.run_id,
        ):
            assert ending(new.settled(name)) == ("complete", "quorum_met"), name
        assert ending(new.settled(skipped.run_id)) == ("false_complete", "missing_required")
        assert new.metric("false_complete_total") == before["counters"]["false_complete_total"]
        assert new.cli("task", "approve", str(held["id"])).returncode == 0
        eventually(lambda: new.get(f"tasks/{held['id']}")["state"] == "done", 60)
        assert new.do(HONEST)["state"] == "done"
        assert "Traceback" not in new.log


def test_names_that_a_release_stored_as_they_came_are_redacted_and_still_match(
    released, start, database_url
):
    items = ["ann@example.com", "bob@example.com", "https://b.example/o?sig=" + "hush" * 60]
    now = (time.time_ns() - at(0)) / SECOND
    mail = [span("app", PRODUCER, queue(f"users/{name}"), start=now) for name in items[:2]]
    old = start(database=database_url, environment={"PYTHONPATH": str(released)})
    old.post("manifests", run_id="r", manifest=manifest({"id": "send", "each": True}))
    old.post("expansions", run_id="r", branch_id="send", items=items)
    old.receipt("r", "send", item=items[0])
    old.receipt("r", "send", item=items[1], status="failed")
    [failed] = (each for each in old.run("r")["receipts"] if each["status"] == "failed")
    old.post("resolutions", run_id="r", discard=[failed["id"]], reason="a", approved_by="b")
    old.send_grpc(encoded(mail))
    eventually(lambda: b"bob@example.com" in old.request("GET", "/metrics").data)
    old.stop()

    new = start(database=database_url)
    for item in items[1:]:
        new.receipt("r", "send", item=item)
    new.post("claims", run_id="r", status="success")
    assert ending(new.settled("r")) == ("complete", "quorum_met")
    [edge] = new.request("GET", "/api/v1/graph").json()["edges"]
    assert (edge["target"], edge["requests"]) == ("queue:users/{email}", 2)
    assert b'server="queue:users/{email}"} 2.0' in new.request("GET", "/metrics").data
    showing = [key for key, part in new.run("r").items() if re.search("@example|hush", str(part))]
    assert showing == ["history"], "only the explanations that the release itself wrote"


PROGRAM = """
import subprocess, sys
import otelquorum

HELPER = '''
import otelquorum
with otelquorum.join("helped").branch("tests") as branch:
    branch.result("passed", check=True)
'''
print(otelquorum.__file__)
branches = ["tests", {"id": "fetch", "each": True}]
for run_id, fetched in {"good": "ab", "bad": "a"}.items():
    with otelquorum.run("review", branches, timeout="5m", run_id=run_id) as run:
        run.expand("fetch", ["a", "b"])
        with otelquorum.branch("tests") as branch:
            branch.result("passed", check=True)
        for item in fetched:
            with otelquorum.join(run_id).branch("fetch", item=item) as branch:
                branch.result(item, check=True)

with otelquorum.run("review", ["tests"], timeout="5m", run_id="helped", enforce=True):
    subprocess.run([sys.executable, "-c", HELPER], check=True)
"""


def test_a_released_sdk_and_command_work_with_this_daemon(released, start, tmp_path):
    daemon = start()
    environment = {"cwd": tmp_path, "OTELQUORUM_URL": daemon.url, "PYTHONPATH": str(released)}
    result = execute(sys.executable, "-c", PROGRAM, **environment)
    assert (result.stderr, result.stdout.startswith(str(released))) == ("", True)
    states = [daemon.settled(name)["state"] for name in ("good", "bad", "helped")]
    assert states == ["complete", "false_complete", "complete"]
    gates = (
        execute(sys.executable, "-m", "otelquorum", "gate", name, **environment)
        for name in ("good", "bad")
    )
    assert [gate.returncode for gate in gates] == [0, 1]
