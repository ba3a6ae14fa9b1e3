"""An action applies only to what its dialog showed."""

import json
import time

import pytest
from playwright.sync_api import expect

from otelquorum.common.times import format_time
from tests.support.helpers import manifest, unique
from tests.web.test_run import false_completion, sign


@pytest.fixture
def tab(tab):
    tab.allow("status of 409")
    return tab


def review(page):
    page.get_by_role("button", name="Review the change").click()


def test_acknowledge_all_is_refused_once_another_run_has_gone_bad(tab, staged):
    workflow, (first, second, late) = unique(), (unique() for _ in range(3))
    for run_id in (first, second, late):
        staged.post("manifests", run_id=run_id, manifest=manifest(workflow=workflow))
    for run_id in (first, second):
        staged.post("claims", run_id=run_id, status="success")
    assert all(map(staged.settled, (first, second)))
    page = tab.go(f"/runs?workflow={workflow}&unacknowledged=true")
    page.get_by_role("button", name="Acknowledge all").click()
    expect(page.get_by_role("status")).to_contain_text("This closes 2 runs")
    staged.post("claims", run_id=late, status="success")
    staged.settled(late)
    page.get_by_label("Accepted").check()
    sign(page, "Acknowledge")

    expect(page.get_by_role("dialog")).to_contain_text(f"New: {late}.")
    assert not any(staged.run(run_id)["acknowledged"] for run_id in (first, second, late))
    tab.check("acknowledge-all-changed")
    review(page)
    expect(page.get_by_role("status")).to_contain_text("This closes 3 runs")
    sign(page, "Acknowledge")
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_acknowledge_is_refused_once_the_verdict_has_changed(tab, staged):
    page = tab.go(f"/runs/{(run_id := false_completion(staged))}")
    page.get_by_role("button", name="Acknowledge").click()
    staged.receipt(run_id, "security", status="failed")
    expect(page.locator(".verdict code")).to_have_text("required_failed")
    page.get_by_label("Accepted").check()
    sign(page, "Acknowledge")

    expect(page.get_by_role("alert")).to_contain_text("'security' failed")
    assert not staged.run(run_id)["acknowledgements"]
    review(page)
    sign(page, "Acknowledge")
    expect(page.locator(".verdict")).to_contain_text("Acknowledged as accepted")


def test_the_second_of_two_revisions_does_not_undo_the_first(tab, staged):
    page = tab.go(f"/runs/{(run_id := false_completion(staged))}")
    page.get_by_role("button", name="Revise").click()
    field = page.get_by_role("textbox", name="Manifest")
    field.fill(json.dumps(manifest("tests")))
    theirs = manifest("tests", "security", "legal")
    staged.post("revisions", run_id=run_id, manifest=theirs, reason="Audit", approved_by="legal")
    sign(page, "Revise")

    expect(page.get_by_role("alert")).to_contain_text("manifest version 2")
    assert staged.run(run_id)["state"] == "false_complete"
    review(page)
    expect(page.get_by_role("dialog")).to_contain_text("is now in force. Adds legal.")
    assert json.loads(field.input_value()) == theirs
    tab.check("revise-changed")
    page.reload()  # the draft of version 1 must not come back either
    page.get_by_role("button", name="Revise").click()
    assert json.loads(field.input_value()) == theirs
    expect(page.get_by_label("Reason")).not_to_be_empty()


def test_resolve_lists_conflicts_first_and_is_refused_after_anothers_resolution(tab, staged):
    staged.post("manifests", run_id=(run_id := unique()), manifest=manifest())
    staged.receipt(run_id, "tests", status="failed")
    for digest in ("aa", "bb"):
        run = staged.receipt(run_id, "security", digest=digest)
    page = tab.go(f"/runs/{run_id}")
    page.get_by_role("button", name="Resolve").click()
    expect(page.locator(".choices .choice")).to_contain_text(["security", "security", "tests"])
    page.get_by_role("checkbox").first.check()
    discard = [run["receipts"][-1]["id"]]
    staged.post("resolutions", run_id=run_id, discard=discard, reason="Old", approved_by="qa")
    sign(page, "Discard")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    assert len(staged.run(run_id)["resolutions"]) == 1


def test_a_resend_with_a_precondition_is_not_refused(staged):
    run = staged.run(false_completion(staged))
    seen = {"run_id": run["run_id"], "reason": "Why", "if_match": run["fingerprint"]}
    for _ in range(2):
        staged.post("acknowledgements", disposition="fixed", **seen)
    for _ in range(2):
        after = staged.post("revisions", manifest=manifest("tests"), approved_by="me", **seen)
    assert (len(after["acknowledgements"]), after["manifest_version"]) == (1, 2)
    staged.post("revisions", manifest=manifest("a"), approved_by="me", expect=409, **seen)


def test_a_run_that_heals_and_goes_bad_again_needs_a_person_again(staged):
    def revise(*branches):
        signed = {"reason": str(branches), "approved_by": "me"}
        run = staged.post("revisions", run_id=run_id, manifest=manifest(*branches), **signed)
        return run["acknowledged"]

    def acknowledge():
        staged.post("acknowledgements", run_id=run_id, disposition="fixed", reason="Done")
        assert staged.run(run_id)["acknowledged"]

    run_id = false_completion(staged)
    acknowledge()
    staged.receipt(run_id, "security")
    staged.post("claims", run_id=run_id, status="success", observed_at=format_time(time.time_ns()))
    assert not revise("tests", "security", "legal", "docs")
    acknowledge()
    assert revise("tests", "legal"), "fewer gaps than were acknowledged"
    assert not revise("tests", "legal", "audit"), "a new gap, with no healing in between"
    acknowledge()
    revise("tests")
    assert not revise("tests", "legal"), "the same gap, after it healed"
    staged.settled(run_id)
    listed = staged.request("GET", f"/api/v1/runs?unacknowledged=true&search={run_id}").json()
    assert len(listed["runs"]) == 1
