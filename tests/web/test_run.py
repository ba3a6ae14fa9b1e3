import json
import re
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from otelquorum.common.times import SECOND, format_time
from tests.support import spans
from tests.support.browser import MARKUP
from tests.support.helpers import manifest, unique


def lane(page, name):
    return page.locator(".lane").filter(has=page.locator(".name").get_by_text(name, exact=True))


def false_completion(daemon, run_id=None):
    run_id = run_id or unique()
    daemon.post("manifests", run_id=run_id, manifest=manifest("tests", "security"))
    daemon.receipt(run_id, "tests")
    daemon.post("claims", run_id=run_id, status="success")
    return run_id


def ago(seconds):
    return format_time(time.time_ns() - seconds * SECOND)


def sign(page, action):
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_label("Your name").fill("on-call")
    page.get_by_role("dialog").get_by_role("button", name=action, exact=True).click()


def test_an_alert_is_one_click_from_the_missing_branch(tab, staged):
    page = tab.go("/runs?workflow=release_review&state=false_complete")
    page.get_by_role("link", name="release-4.12.0").click()

    run = staged.run("release-4.12.0")
    expect(page.get_by_role("region", name="Verdict")).to_contain_text(run["explanation"])
    gap = lane(page, "security_review").locator(".gap")
    expect(gap).to_have_text("Never reported")
    expect(gap).to_be_in_viewport()
    box = gap.bounding_box()
    freeze, claim, deadline = (
        page.locator(f".rules .{mark}").bounding_box()["x"]
        for mark in ("freeze", "claim", "deadline")
    )
    assert (box["x"], box["x"] + box["width"]) == pytest.approx((freeze, claim), abs=2)
    assert claim < deadline
    failed, retried = lane(page, "tests").get_by_role("img").all()
    expect(failed).to_have_accessible_name(re.compile("Attempt 1: failed"))
    # The retry started 43 s into the 110 s from the freeze to the claim.
    assert retried.bounding_box()["x"] == pytest.approx(freeze + (claim - freeze) * 43 / 110, abs=2)
    [trace_id] = run["trace_ids"]
    link = page.locator(".facts").get_by_role("link")
    expect(link).to_have_attribute("href", f"https://traces.example/trace/{trace_id}?a={{b}}")
    tab.check("run")


def test_a_fan_out_folds_to_its_failures(tab):
    page = tab.go("/runs/research-200")
    items = page.locator(".lanes ul ul .name")
    expect(items).to_have_text(["source-041", "source-131", "source-077", "197 covered items"])
    expect(lane(page, "source-077").locator(".gap")).to_be_visible()
    tab.check("fan-out")

    page.get_by_role("button", name="197 covered items").click()
    page.get_by_role("button", name="Show 147 more").click()
    expect(items).to_have_count(201)


def test_optional_branches_do_not_fold_away_the_missing_one(tab, staged):
    owed = manifest(*({"id": f"extra{n}", "required": False} for n in range(20)), "security")
    staged.post("manifests", run_id=(run_id := unique()), manifest=owed)
    staged.post("claims", run_id=run_id, status="success")
    expect(lane(tab.go(f"/runs/{run_id}"), "security").locator(".gap")).to_be_in_viewport()


def test_an_early_failure_comes_before_the_work_still_awaited(tab, staged):
    owed = manifest(*"abc", {"id": "fetch", "each": True})
    staged.post("manifests", run_id=(run_id := unique()), manifest=owed)
    staged.post("expansions", run_id=run_id, branch_id="fetch", items=list(range(200)))
    staged.receipt(run_id, "fetch", item=99, status="failed")
    page = tab.go(f"/runs/{run_id}")
    expect(page.locator(".lanes ul ul .status")).to_have_text(["Failed", *["Awaited"] * 11])
    gaps = tab.go(f"/runs?search={run_id}").locator(".gaps .badge")
    expect(gaps).to_have_text(["fetch: failed", "a: awaited", "b: awaited"])


def test_old_evidence_leaves_the_run_its_room(tab, staged):
    staged.post("manifests", run_id=(run_id := unique()), manifest=manifest(), frozen_at=ago(60))
    staged.receipt(run_id, "tests", observed_at=ago(200_000))
    staged.post("claims", run_id=run_id, status="success")
    page = tab.go(f"/runs/{run_id}")
    assert page.locator(".gap").bounding_box()["width"] > 400
    expect(page.locator("[data-label=Ended]")).to_have_text(re.compile(r"\d+ \w{3} "))


def test_a_claim_on_the_next_day_keeps_the_marks_apart(tab, staged):
    run_id = unique()
    staged.post("manifests", run_id=run_id, manifest=manifest(), frozen_at=ago(90_000))
    staged.post("claims", run_id=run_id, status="success")
    page = tab.go(f"/runs/{run_id}")
    freeze, claim, deadline = (mark.bounding_box() for mark in page.locator(".mark").all())
    assert freeze["y"] + freeze["height"] <= deadline["y"] < claim["y"]


def test_the_longest_names_fit(tab, staged):
    long = "W" * 200
    owed = manifest(long, workflow=long, labels={"w" * 60: long})
    staged.post("manifests", run_id=long, manifest=owed)
    page = tab.go(f"/runs/{long}")
    tab.check("long-names")
    assert page.locator(".crumbs a").first.bounding_box()["height"] < 30


def test_an_id_of_spaces_can_be_clicked(tab, staged):
    staged.post("manifests", run_id=" ", manifest=manifest(workflow="blank"))
    tab.go("/runs?workflow=blank").locator("tbody .id").click()
    expect(tab.page.locator("h1")).to_have_text('" "')


def test_work_that_came_late_is_not_asked_for_again(tab, staged):
    run_id = unique()
    staged.post("manifests", run_id=run_id, manifest=manifest("tests"), frozen_at=ago(60))
    staged.post("claims", run_id=run_id, status="success", observed_at=ago(30))
    staged.receipt(run_id, "tests")
    expect(tab.go(f"/runs/{run_id}").locator(".verdict")).to_contain_text("The work is done")


def test_an_item_that_nobody_declared_is_not_counted_as_covered(tab, staged):
    owed = manifest({"id": "fetch", "each": True})
    staged.post("manifests", run_id=(run_id := unique()), manifest=owed)
    staged.post("expansions", run_id=run_id, branch_id="fetch", items=["news"])
    staged.receipt(run_id, "fetch", item="stray")
    staged.receipt(run_id, "fetch")
    page = tab.go(f"/runs/{run_id}")
    expect(page.locator(".lanes ul ul .status")).to_have_text(["Awaited", "Not owed", "Not owed"])


def test_work_that_still_has_time_is_not_called_missing(tab):
    page = tab.go("/runs/under-way")
    expect(lane(page, "tests")).to_contain_text("Awaited")
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    tab.check("waiting")


def test_a_run_with_no_manifest_shows_what_came(tab):
    expect(lane(tab.go("/runs/no-manifest"), "tests").get_by_role("img")).to_be_visible()


@pytest.mark.parametrize("run_id", [MARKUP, "a/b//c?d=%2F#e+ ü", "..", "x" * 200])
def test_any_id_is_text_and_has_an_address(tab, staged, run_id):
    false_completion(staged, run_id)
    page = tab.go(f"/runs?search={quote(run_id)}")
    page.get_by_role("link", name=run_id, exact=True).click()
    page.reload()
    expect(page.locator("h1")).to_have_text(run_id)
    expect(lane(page, "security")).to_be_visible()
    if run_id != "..":  # as a webhook writes it
        expect(lane(tab.go(f"/runs/{quote(run_id, safe='')}"), "security")).to_be_visible()


def test_a_control_of_direction_is_spelled_out(tab, staged):
    false_completion(staged, "safe-\u202egol\u061c.txt")
    shown = r"safe-\u202egol\u061c.txt"
    page = tab.go("/runs?search=safe-")
    page.get_by_role("link", name=shown).click()
    expect(page.locator("h1")).to_have_text(shown)
    expect(page).to_have_title(f"{shown} · otelquorum")
    expect(lane(page, "security")).to_be_visible()


def test_a_run_shows_when_it_arrives_and_when_it_heals(tab, staged):
    tab.allow("status of 404")
    page = tab.go(f"/runs/{(run_id := unique())}")
    expect(page.get_by_text("No run has this id")).to_be_visible()
    false_completion(staged, run_id)
    page.get_by_role("button", name="Revise").click()
    page.get_by_label("Reason").fill("half typed")

    staged.receipt(run_id, "security")
    staged.post("claims", run_id=run_id, status="success", observed_at=format_time(time.time_ns()))
    expect(page.locator(".gap")).to_have_count(0)
    expect(page.get_by_label("Reason")).to_be_focused()
    expect(page.get_by_label("Reason")).to_have_value("half typed")


def test_acknowledging_needs_a_reason(tab, staged):
    page = tab.go(f"/runs/{(run_id := false_completion(staged))}")
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_label("False alarm").check()
    page.get_by_label("Your name").press("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    tab.check("acknowledge")
    sign(page, "Acknowledge")

    expect(page.get_by_role("region", name="Verdict")).to_contain_text(
        "Acknowledged as false alarm by on-call"
    )
    [said] = staged.run(run_id)["acknowledgements"]
    assert (said["disposition"], said["reason"]) == ("false_alarm", MARKUP)
    expect(page.get_by_role("button", name="Acknowledge again")).to_be_focused()


def test_a_refused_revision_says_why_and_keeps_the_text(tab, staged):
    tab.allow("status of 422")
    page = tab.go(f"/runs/{(run_id := false_completion(staged))}")
    page.get_by_role("button", name="Revise").click()
    field = page.get_by_role("textbox", name="Manifest")
    owed = json.loads(field.input_value())
    assert owed == manifest("tests", "security")

    field.fill(json.dumps(owed | {"brances": []}))
    sign(page, "Revise")
    expect(page.get_by_role("alert")).to_contain_text("the nearest valid key is 'branches'")
    tab.check("revise")
    field.fill(json.dumps(manifest("tests")))
    page.get_by_role("dialog").get_by_role("button", name="Revise").click()

    expect(page.get_by_text("Removes security.")).to_be_visible()
    assert staged.run(run_id)["state"] == "complete"


def test_resolving_discards_the_chosen_receipt(tab, staged):
    page = tab.go("/runs/two-answers")
    page.get_by_role("button", name="Resolve").click()
    page.get_by_role("checkbox", name="sha256:bb").check()
    tab.check("resolve")
    sign(page, "Discard")

    expect(page.get_by_role("region", name="Verdict")).to_contain_text("quorum_met")
    receipts = staged.run("two-answers")["receipts"]
    assert [each["digest"] for each in receipts if each["discarded"]] == ["sha256:bb"]


def test_pauses_declines_and_unusable_facts_are_on_record(tab, staged):
    owed = manifest({"id": "refund", "approval": True}, "reply")
    staged.post("manifests", run_id=(run_id := unique()), manifest=owed)
    staged.post("pauses", run_id=run_id)
    staged.post("resumes", run_id=run_id)
    staged.post("declines", run_id=run_id, branch_id="refund", by=MARKUP)
    unreadable = spans.receipt(run_id, "reply", {"otelquorum.receipt.attempt": "x"}, failed=True)
    staged.send_grpc(spans.to_protobuf([unreadable]))
    [bad] = staged.run(run_id)["bad_facts"]

    page = tab.go(f"/runs/{run_id}")
    expect(page.locator(".rules .pause")).to_have_count(1)
    expect(lane(page, "refund").locator(".gap")).to_have_text("Declined")
    expect(page.locator(".history")).to_contain_text(f"refund by {MARKUP}")
    expect(page.locator("section", has_text="could not be used")).to_contain_text(bad["problem"])
    page.get_by_role("button", name="Resolve").click()
    page.get_by_role("checkbox", name="Unusable fact").check()
    sign(page, "Discard")
    expect(page.locator(".verdict code")).to_have_text("declined")


def test_a_job_that_never_started_is_not_awaited(browse, start, tmp_path):
    nightly = {"name": "nightly", "timeout": "1h", "branches": ["backup"]}
    nightly["expect"] = {"every": "2s", "grace": "1s"}
    (tmp_path / "policy.json").write_text(json.dumps({"workflows": [nightly]}))
    page = browse(start(config="policy.json").url).go("/runs")
    expect(page.locator(".gaps").first).to_have_text("backup: missing")
