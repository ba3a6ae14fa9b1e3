import time

import pytest

from otelquorum.common.times import SECOND, format_time
from tests.support import spans
from tests.support.daemon import JSON
from tests.support.helpers import ending, manifest, statuses, unique

DECIDED = {"reason": "agreed in review", "approved_by": "lead"}


def moment(seconds):
    return format_time(time.time_ns() + int(seconds * SECOND))


@pytest.fixture
def run_id(daemon):
    name = unique()
    daemon.post("manifests", run_id=name, manifest=manifest(), frozen_at=moment(-60))
    return name


def test_each_reply_is_the_run_after_the_commit(daemon, run_id):
    assert ending(daemon.receipt(run_id, "tests")) == ("waiting", "awaiting_receipts")
    assert daemon.receipt(run_id, "security")["state"] == "ready_to_finalize"
    run = daemon.post("claims", run_id=run_id, status="success")

    assert run == daemon.run(run_id)
    assert (run["state"], run["claim"], run["settled"]) == ("complete", "success", True)
    assert (run["assurance"], run["manifest_version"], run["trace_ids"]) == ("outcome", 1, [])
    assert [c["state"] for c in run["history"]] == ["waiting", "ready_to_finalize", "complete"]


def test_a_fact_with_no_time_is_a_repeat_the_second_time(daemon):
    run_id = unique()

    def send_all():
        daemon.post("manifests", run_id=run_id, manifest=manifest("a", "b"))
        daemon.receipt(run_id, "a")
        daemon.receipt(run_id, "b", started_at="2027-01-01T00:00:00Z")
        return daemon.post("claims", run_id=run_id, status="success")

    first = send_all()
    time.sleep(0.3)  # past the clock tolerance, after which a new freeze would be a reuse
    assert send_all() == first


def test_an_equal_freeze_keeps_the_earliest_time(daemon, run_id):
    first = daemon.run(run_id)["frozen_at"]
    assert daemon.post("manifests", run_id=run_id, manifest=manifest())["frozen_at"] == first
    earlier = moment(-100)
    run = daemon.post("manifests", run_id=run_id, manifest=manifest(), frozen_at=earlier)
    assert run["frozen_at"] == earlier


def test_a_different_manifest_or_a_reused_id_is_a_conflict_and_changes_nothing(daemon, run_id):
    daemon.post("claims", run_id=run_id, status="success", observed_at=moment(-1))
    before = daemon.settled(run_id)
    different = daemon.post("manifests", 409, run_id=run_id, manifest=manifest("tests"))
    reused = daemon.post("manifests", 409, run_id=run_id, manifest=manifest(), frozen_at=moment(0))
    assert "different manifest" in different["detail"]
    assert "new run id" in reused["detail"]
    assert daemon.run(run_id) == before


@pytest.mark.parametrize(
    ("collection", "fields", "cause"),
    [
        ("manifests", {"manifest": manifest(branches=[])}, "branches is empty"),
        ("manifests", {"manifest": manifest({"id": "a", "requried": False})}, "'required'"),
        ("manifests", {"manifest": manifest(deadline="2020-01-01T00:00:00Z")}, "after the freeze"),
        ("receipts", {"branch_id": "a\0", "status": "failed"}, "branch_id: must not contain a NUL"),
        ("receipts", {"branch_id": "a", "status": "ok"}, "'succeeded' or 'failed'"),
        ("receipts", {"branch_id": "a", "status": "failed", "attempt": 10**30}, "attempt"),
        ("receipts", {"branch_id": "a", "status": "failed", "verifed": True}, "'verified'"),
        (
            "receipts",
            {
                "branch_id": "a",
                "status": "failed",
                "started_at": moment(9),
                "observed_at": moment(0),
            },
            "started_at",
        ),
        ("claims", {"status": "success", "observed_at": "yesterday"}, "RFC 3339"),
        ("claims", {}, "status: Field required"),
        ("revisions", {"manifest": manifest(), "reason": " ", "approved_by": "x"}, "reason"),
        ("resolutions", {"discard": [], **DECIDED}, "discard"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_fact_is_refused_by_name_and_nothing_is_stored(
    daemon, collection, fields, cause
):
    run_id = unique()
    assert cause in daemon.post(collection, 422, run_id=run_id, **fields)["detail"]
    assert daemon.run(run_id) is None


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", JSON, 400),
        (b"", JSON, 400),
        (b"\xff\xfe\xfd", JSON, 400),
        (b"[" * 100_000, JSON, 400),
        (b'{"run_id": ' + b"9" * 50_000 + b"}", JSON, 400),
        (b'{"status": "error", "status": "success"}', JSON, 400),
        (b"[]", JSON, 422),
        (b"null", JSON, 422),
        (b'{"run_id": "\\ud83d", "status": "success"}', JSON, 422),
        (b'{"\\ud83d": NaN}', JSON, 422),
        (b"{}", {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        (None, JSON, 413),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_every_error_is_a_problem_document(one_daemon, body, headers, status):
    body = b" " * (64 * 2**20 + 1) if body is None else body
    response = one_daemon.request("POST", "/api/v1/claims", body=body, headers=headers)
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.status == response.json()["status"] == status
    assert response.json()["detail"]


def test_a_revision_changes_what_is_owed_and_deletes_nothing(daemon, run_id):
    daemon.receipt(run_id, "tests")
    daemon.receipt(run_id, "security", status="failed")
    before = daemon.post("claims", run_id=run_id, status="success")
    run = daemon.post("revisions", run_id=run_id, manifest=manifest("tests"), **DECIDED)

    assert (run["state"], run["manifest_version"]) == ("complete", 2)
    assert (run["frozen_at"], run["receipts"]) == (before["frozen_at"], before["receipts"])
    assert [m["approved_by"] for m in run["manifests"]] == [None, "lead"]
    assert daemon.post("revisions", run_id=run_id, manifest=manifest("tests"), **DECIDED) == run


def test_a_revision_clears_a_dispute_until_the_next_one(daemon, run_id):
    def revise():
        return daemon.post("revisions", run_id=run_id, manifest=manifest(), **DECIDED)

    for rival in ("tests", "docs"):
        daemon.export(spans.freeze(run_id, manifest(rival)))
        assert daemon.run(run_id)["reason"] == "conflicting_manifests"
        assert revise()["state"] == "waiting"
    daemon.export(spans.freeze(run_id, manifest("docs")))
    assert daemon.run(run_id)["state"] == "waiting"


def test_a_revision_can_supply_a_manifest_that_was_lost(daemon):
    run_id = unique()
    daemon.post("revisions", 404, run_id=run_id, manifest=manifest("a"), **DECIDED)
    daemon.receipt(run_id, "a", observed_at=moment(-30))
    run = daemon.post("revisions", run_id=run_id, manifest=manifest("a"), **DECIDED)
    assert run["state"] == "ready_to_finalize"


def test_a_resolution_discards_a_receipt_for_good(daemon, run_id):
    wrong = spans.receipt(run_id, "tests", {"otelquorum.receipt.digest": "wrong"})
    daemon.export(wrong)
    run = daemon.receipt(run_id, "tests")
    assert statuses(run)["tests"] == "conflict"

    unknown = daemon.post("resolutions", 422, run_id=run_id, discard=["nope"], **DECIDED)
    assert "'nope'" in unknown["detail"]
    discard = [run["receipts"][0]["id"]]
    run = daemon.post("resolutions", run_id=run_id, discard=discard, **DECIDED)
    assert statuses(run)["tests"] == "covered"
    assert [receipt["discarded"] for receipt in run["receipts"]] == [True, False]

    daemon.export(wrong)
    assert daemon.post("resolutions", run_id=run_id, discard=discard, **DECIDED) == run


def test_a_revision_can_go_back_to_an_earlier_manifest(daemon, run_id):
    for owed in (manifest("a", "b"), manifest("a"), manifest("a", "b")):
        run = daemon.post("revisions", run_id=run_id, manifest=owed, **DECIDED)
    assert (run["manifest_version"], list(statuses(run))) == (4, ["a", "b"])
