"""Fan-outs, pauses, declines and acknowledgements, through the API and the command."""

import json

import pytest

from tests.support import spans
from tests.support.helpers import ending, manifest, unique

OWED = ({"id": "fetch", "each": True}, {"id": "send", "approval": True})


def test_a_fan_out_a_pause_and_a_decline(daemon):
    run = {"run_id": unique()}
    daemon.post("manifests", manifest=manifest(*OWED), **run)
    daemon.post("expansions", branch_id="fetch", items=list(range(30)), **run)
    assert (
        len(daemon.receipt(run["run_id"], "fetch", item=0)["branches"][0]["items"]["uncovered"])
        == 29
    )
    listed = daemon.request("GET", "/api/v1/runs?limit=1").json()["runs"][0]["branches"][0]["items"]
    assert (listed["total"], len(listed["uncovered"])) == (30, 20)

    assert daemon.post("pauses", **run)["reason"] == "paused"
    assert daemon.post("resumes", **run)["reason"] == "awaiting_receipts"
    assert (
        "`approval`" in daemon.post("declines", 422, branch_id="fetch", by="lead", **run)["detail"]
    )
    assert "`each`" in daemon.post("expansions", 422, branch_id="send", items=[], **run)["detail"]
    declined = daemon.post("declines", branch_id="send", by="lead", **run)
    assert (*ending(declined), declined["alarming"]) == ("incomplete", "declined", False)

    undo = {"discard": [declined["events"][-1]["id"]], "reason": "a slip", "approved_by": "lead"}
    assert daemon.post("resolutions", **undo, **run)["state"] == "waiting"


@pytest.mark.parametrize("items", ["[1, [2]]", "a,b", '{"a": 1}', '[""]'])
def test_items_that_cannot_be_read_make_the_run_uncertain(one_daemon, items):
    run_id = unique()
    declared = spans.receipt(run_id, "fetch", {"otelquorum.branch.items": items})
    body = spans.to_protobuf([spans.freeze(run_id, manifest(*OWED)), declared])
    assert "otelquorum.branch.items must be a list" in one_daemon.send_grpc(body).error_message
    assert one_daemon.run(run_id)["reason"] == "invalid_fact"


@pytest.fixture
def bad_runs(daemon):
    """A workflow, and its two false completions and one failed parent."""
    workflow, names = unique("workflow"), [unique() for _ in range(3)]
    for name, status in zip(names, ("success", "success", "error"), strict=True):
        daemon.post(
            "manifests", run_id=name, manifest=manifest(workflow=workflow, labels={"team": "a"})
        )
        daemon.post("claims", run_id=name, status=status)
    for name in names:
        daemon.settled(name)
    return workflow, names


def test_an_acknowledgement_closes_a_run_until_its_state_changes(daemon, bad_runs):
    workflow, [name, *_] = bad_runs
    before = daemon.run(name)
    assert daemon.metric("unacknowledged_runs", workflow=workflow, team="a") == 3
    for _ in range(2):
        assert (
            daemon.cli("ack", name, "--as=false-alarm", "--reason=a drill", "--by=lead").returncode
            == 0
        )

    after = daemon.run(name)
    assert [(a["disposition"], a["by"]) for a in after["acknowledgements"]] == [
        ("false_alarm", "lead")
    ]
    assert after | {"acknowledged": False, "acknowledgements": []} == before
    assert daemon.metric("unacknowledged_runs", workflow=workflow) == 2
    assert daemon.metric("false_complete_total", workflow=workflow, team="a") == 2
    assert "close as false_alarm" in daemon.cli("runs", "show", name).stdout

    daemon.receipt(name, "tests", status="failed")
    assert not daemon.settled(name)["acknowledged"]
    assert daemon.metric("unacknowledged_runs", workflow=workflow) == 3


def test_a_filter_with_a_dry_run(daemon, bad_runs):
    workflow, names = bad_runs

    def ack(*flags):
        said = ("--as=fixed", "--reason=deployed", f"--workflow={workflow}", "--json")
        return json.loads(daemon.cli("ack", *said, *flags).stdout)["run_ids"]

    def open_runs():
        listed = daemon.cli("runs", "--unacknowledged", f"--workflow={workflow}", "--json").stdout
        return [run["run_id"] for run in json.loads(listed)["runs"]]

    assert (ack("--dry-run"), ack("--older-than=1h"), open_runs()) == (names[::-1], [], names[::-1])
    assert (ack("--state=false_complete"), open_runs()) == (names[1::-1], names[2:])
    assert daemon.metric("unacknowledged_runs", workflow=workflow) == 1


def test_only_a_bad_run_can_be_acknowledged(one_daemon):
    run_id, said = unique(), {"disposition": "fixed", "reason": "why"}
    one_daemon.post("acknowledgements", 404, run_id=run_id, **said)
    one_daemon.post("manifests", run_id=run_id, manifest=manifest())
    one_daemon.post("acknowledgements", 409, run_id=run_id, **said)
    one_daemon.post("acknowledgements", 422, **said)
    assert one_daemon.cli("ack", "--as=fixed", "--reason=why").returncode == 2
