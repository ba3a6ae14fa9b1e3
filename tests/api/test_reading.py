from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import spans
from tests.support.helpers import ending, eventually, manifest, unique


@pytest.mark.parametrize(
    "name",
    ["team/a/b", "/", "..", "a/../b/", "100% ?#&", "%2F", " é😀 ", "line\nbreak\n", "x" * 200],
)
def test_a_run_id_is_any_text(daemon, name):
    daemon.post("manifests", run_id=name, manifest=manifest())
    assert daemon.run(name)["run_id"] == name


def test_slashes_need_no_escape(daemon):
    name = f"nightly/{unique()}"
    daemon.post("manifests", run_id=name, manifest=manifest())
    assert daemon.request("GET", f"/api/v1/runs/{name}").json()["run_id"] == name


def test_pages_hold_each_run_once_newest_first_while_more_arrive(daemon):
    workflow = unique("workflow")
    names = [unique() for _ in range(7)]
    for name in names:
        daemon.post("manifests", run_id=name, manifest=manifest(workflow=workflow))
    daemon.post("claims", run_id=names[2], status="success")

    seen, cursor = [], ""
    while cursor is not None:
        query = f"state=&workflow={workflow}&limit=3&cursor={cursor}"
        page = daemon.request("GET", f"/api/v1/runs?{query}").json()
        seen, cursor = seen + [run["run_id"] for run in page["runs"]], page["next"]
        daemon.post("manifests", run_id=unique(), manifest=manifest(workflow=workflow))
    assert seen == names[::-1]

    page = daemon.request("GET", f"/api/v1/runs?workflow={workflow}&state=false_complete").json()
    assert [run["run_id"] for run in page["runs"]] == [names[2]]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/v1/runs?state=done", 422, "false_complete"),
        ("/api/v1/runs?stat=complete", 422, "'state'"),
        ("/api/v1/runs?limit=0", 422, "limit"),
        ("/api/v1/runs?cursor=99999999999999999999", 422, "cursor"),
        ("/api/v1/runs?workflow=%00", 422, "NUL"),
        ("/api/v1/runs/%00", 422, "NUL"),
        ("/api/v1/runs/r?wait=soon", 422, "not a duration"),
        ("/api/v1/runs/r?wait=2h", 422, "at most 1h"),
        ("/api/v1/runs/absent?wait=50ms", 404, "'absent'"),
        ("/api/v1/nothing", 404, "Not Found"),
        ("/api/v1/claims", 405, "Not Allowed"),
    ],
)
def test_a_bad_query_is_refused_by_name(daemon, path, status, cause):
    response = daemon.request("GET", path)
    assert (response.status, response.headers["Content-Type"]) == (
        status,
        "application/problem+json",
    )
    assert cause in response.json()["detail"]


def test_wait_holds_the_reply_until_the_run_has_a_settled_ending(daemon):
    run_id = unique()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(daemon.run, run_id, wait="60s")
        daemon.export(spans.freeze(run_id, manifest("a")), spans.receipt(run_id, "a"))
        assert daemon.run(run_id, wait="400ms")["state"] == "ready_to_finalize"
        assert not held.done()
        daemon.export(spans.claim(run_id))
        assert (held.result()["state"], held.result()["settled"]) == ("complete", True)


def test_a_deadline_fires_in_the_running_daemon(daemon):
    run_id = unique()
    daemon.post("manifests", run_id=run_id, manifest=manifest(timeout="300ms"))
    assert ending(daemon.settled(run_id)) == ("incomplete", "deadline_expired")


def test_counters_start_at_zero_and_then_count_settled_runs(daemon):
    run_id, workflow = unique(), unique('quote " slash \\ line\n')
    series = [
        ("false_complete_total", {}),
        ("verdicts_total", {"state": "false_complete"}),
        ("unsupported_claims_total", {"state": "false_complete"}),
        ("uncovered_branches_total", {"branch": "security", "status": "missing"}),
        ("runs", {"state": "false_complete"}),
    ]

    def values():
        return [daemon.metric(name, workflow=workflow, **labels) for name, labels in series]

    assert values() == [None] * 5
    daemon.export(spans.freeze(run_id, manifest(workflow=workflow)), spans.receipt(run_id, "tests"))
    assert values() == [0] * 5
    received = daemon.metric("spans_received_total")
    daemon.export(spans.claim(run_id), spans.span())
    eventually(lambda: values() == [1] * 5)
    assert daemon.metric("spans_received_total") == received + 2
    assert run_id not in daemon.request("GET", "/metrics").data.decode()


def test_openapi_describes_what_the_api_answers(one_daemon):
    schema = one_daemon.request("GET", "/openapi.json").json()
    collections = ("manifests", "receipts", "claims", "revisions", "resolutions", "runs")
    assert {f"/api/v1/{name}" for name in (*collections, "runs/{run_id}")} <= schema["paths"].keys()

    run, types = one_daemon.receipt(unique(), "a"), schema["components"]["schemas"]
    assert run.keys() == types["Run"]["properties"].keys()
    assert run["receipts"][0].keys() == types["ReceiptView"]["properties"].keys()
    assert types["Manifest"]["additionalProperties"] is False
