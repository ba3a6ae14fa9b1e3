"""Context, breakdowns and trace ids, through a real daemon: the API, the CLI and the web UI."""

import json
import os
import sys

import pytest
from playwright.sync_api import expect

from tests.support import spans
from tests.support.helpers import execute, manifest, unique

AGENT = """
import contextlib, sys, otelquorum
from opentelemetry import trace
otelquorum.instrument()
ids = {"run_id": sys.argv[1], "conversation_id": "c7"}
with otelquorum.run("sdk_context", ["tests"], timeout="1m", **ids) as run:
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
    trace.get_tracer("agent").start_span("chat", attributes=chat).end()
    with contextlib.suppress(KeyError), run.branch("tests"):
        raise KeyError("secret")
"""


def send(daemon, workflow, version, *, good, trace_id=None):
    run_id, trace = unique(), {"trace_id": trace_id or os.urandom(16)}
    sent = [spans.freeze(run_id, manifest("tests", workflow=workflow), **trace)]
    sent += [spans.receipt(run_id, "tests", **trace)] * good
    body = spans.to_protobuf([*sent, spans.claim(run_id, **trace)], {"service.version": version})
    assert daemon.send_http(body).status == 200
    return run_id


@pytest.fixture(scope="module")
def release(one_daemon):
    """A workflow whose version 2 skips its branch in 8 runs of 10. Returns it and a bad run."""
    workflow = unique("release")
    runs = [send(one_daemon, workflow, "1", good=n > 0) for n in range(20)]
    runs += [send(one_daemon, workflow, "<b>2", good=n < 2) for n in range(10)]
    for run_id in runs:
        one_daemon.settled(run_id)
    return workflow, runs[-1]


def test_an_sdk_run_has_its_context_and_its_exceptions_class(one_daemon):
    run_id = unique()
    resource = "service.name=bot,service.version=3.1,deployment.environment.name=staging"
    done = execute(
        sys.executable,
        "-c",
        AGENT,
        run_id,
        OTELQUORUM_URL=one_daemon.url,
        OTEL_RESOURCE_ATTRIBUTES=resource,
    )
    assert done.returncode == 0, done.stderr
    run = one_daemon.settled(run_id)
    assert run["context"] == {
        "service": "bot",
        "environment": "staging",
        "version": "3.1",
        "models": ["small"],
        "conversation_id": "c7",
    }
    assert (
        [receipt["error_type"] for receipt in run["receipts"]] == run["error_types"] == ["KeyError"]
    )
    listed = one_daemon.cli(
        "runs", "--model=small", "--error-type=KeyError", "--conversation-id=c7"
    )
    assert run_id in listed.stdout
    assert run_id in one_daemon.cli("investigate", "--run", run["trace_ids"][0]).stdout
    shown = one_daemon.cli("runs", "show", run["trace_ids"][0].upper()).stdout
    assert all(text in shown for text in (run_id, "staging", "3.1", "small", "failed (KeyError)"))


def test_the_release_that_broke_is_named(one_daemon, release):
    workflow, bad = release
    reply = one_daemon.request("GET", f"/api/v1/breakdown?workflow={workflow}&by=version").json()
    assert reply["groups"] == [
        {"value": "<b>2", "runs": 10, "bad": 8},
        {"value": "1", "runs": 20, "bad": 1},
    ]
    assert reply["worse"] == "<b>2"
    assert "Worse beyond chance: version '<b>2'." in one_daemon.cli("breakdown", workflow).stdout
    report = " ".join(one_daemon.cli("investigate", "--run", bad).stdout.split())
    assert (
        "'<b>2', has more bad runs than chance explains: 8 of 10, against 1 of the other 20"
        in report
    )


def test_a_bad_run_shows_the_breakdown_and_leads_to_the_runs_of_its_version(
    one_daemon, release, browse
):
    page = browse(one_daemon.url).page
    page.goto(f"{one_daemon.url}/runs/{release[1]}")
    row = page.get_by_role("table", name="Bad runs by version").get_by_role("row").nth(1)
    expect(row).to_contain_text("<b>2this runWorse beyond chance8 of 1080%")
    row.get_by_role("link").click()
    expect(page.get_by_text("10 runs, newest first.")).to_be_visible()
    page.goto(f"{one_daemon.url}/workflows?name={release[0]}")
    expect(row).to_contain_text("<b>2Worse beyond chance8 of 1080%")


def test_a_gate_on_a_trace_needs_every_one_of_its_runs_complete(one_daemon):
    trace_id, workflow = os.urandom(16), unique("gate")
    assert one_daemon.cli("gate", trace_id.hex()).returncode == 2
    good = send(one_daemon, workflow, "1", good=True, trace_id=trace_id)
    assert (
        one_daemon.cli("gate", f"00-{trace_id.hex()}-{'1' * 16}-01", "--wait=30s").returncode == 0
    )
    bad = send(one_daemon, workflow, "1", good=False, trace_id=trace_id)
    done = one_daemon.cli("gate", trace_id.hex(), "--wait=30s", "--json")
    assert done.returncode == 1
    assert [run["run_id"] for run in json.loads(done.stdout)["runs"]] == [good, bad]
