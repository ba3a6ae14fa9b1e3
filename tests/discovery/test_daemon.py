"""Discovery in a real daemon: its API, commands and view."""

import time

from playwright.sync_api import expect

from tests.support import spans
from tests.support.browser import MARKUP
from tests.support.discovery import entries_in, runs
from tests.support.facts import at
from tests.support.helpers import eventually, manifest

WHOLE = ["tests", "security", "docs"]


def recent(sent):
    shift = time.time_ns() - at(30)
    for each in sent:
        each.start_time_unix_nano += shift
        each.end_time_unix_nano += shift
    return sent


def discovered(daemon, query=""):
    return daemon.request("GET", f"/api/v1/discovered?{query}").json()["workflows"]


def test_it_survives_a_restart_pages_nobody_and_yields_to_a_policy(start, tmp_path):
    (policy := tmp_path / "policy").write_text("workflows: []")
    daemon, sent = start(config=policy), recent(runs(*[WHOLE] * 29, ["tests", "docs"]))
    assert "discovered no workflow" in daemon.cli("policy", "draft").stderr
    daemon.export(*sent[:61])
    daemon.stop()
    daemon = start(config=policy)
    daemon.export(*sent[61:])
    eventually(lambda: [(w["runs"], w["suspects"]) for w in discovered(daemon)] == [(30, 1)])
    assert (daemon.metric("verdicts_total"), daemon.metric("unacknowledged_runs")) in [
        (None, None),
        (0, 0),
    ]
    [found] = discovered(daemon, "workflow=review")
    assert entries_in(found["details"]["draft"]) == [found["policy"]]
    assert sent[-1].trace_id.hex() in daemon.cli("discover").stdout
    assert daemon.request("GET", "/api/v1/discovered?workflow=%00").status == 422

    policy.write_text(daemon.cli("policy", "draft").stdout)
    eventually(lambda: not discovered(daemon))


def test_the_empty_overview_leads_to_a_suspect_and_its_draft(start, browse):
    daemon = start(environment={"OTELQUORUM_TRACE_URL": "https://traces.example/{trace_id}"})
    name = MARKUP.replace("/", "")
    sent = recent(runs(*[WHOLE] * 29, ["tests", "docs"], name=name))
    daemon.export(*sent, *recent(runs(["search"], name="young")))
    eventually(lambda: sum(each["runs"] for each in discovered(daemon)) == 31)
    tab = browse(daemon.url)
    page = tab.go("/")
    expect(page.locator(".welcome")).to_contain_text(
        "2 workflows in your spans, with 1 suspect run"
    )
    page.get_by_role("link", name="See the workflows").click()
    for version in "12":
        facts = [spans.freeze(version, manifest("a")), spans.claim(version)]
        daemon.send_http(spans.to_protobuf(facts, {"service.version": version}))
    expect(page.get_by_role("table", name="Covered workflows", exact=True)).to_be_visible()

    page.get_by_role("link", name=name).click()
    link = page.locator(".suspects a")
    expect(link).to_have_attribute("href", f"https://traces.example/{sent[-1].trace_id.hex()}")
    expect(page.locator(".step-bars b")).to_have_text(["100%", "96.7%", "100%"])
    expect(page.locator("pre")).to_contain_text("mode: shadow")
    tab.check("discovered-workflow")

    page.go_back()
    page.get_by_role("table", name="Covered workflows", exact=True).get_by_role("link").click()
    expect(page.locator(".step-bars b")).to_have_text(["0%"])
    expect(page.locator(".suspects")).to_contain_text("False complete")
    expect(page.get_by_role("table", name="Bad runs by version")).to_contain_text("1 of 1")
