"""The view, in a real browser."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

from otelquorum.common.times import format_time
from tests.investigate.fake_backends import Loki
from tests.support.browser import MARKUP
from tests.support.helpers import manifest


def test_a_question_gets_its_answer_and_evidence(recorded_lab, browse):
    lab = recorded_lab("mongodb-stopped")
    tab = browse(lab.full.url, timezone_id="Asia/Kolkata")
    page = tab.go(f"/investigations?end={format_time(lab.end)}")
    lab.loki.lines.append((lab.end - 1, "store", f"ERROR {MARKUP}"))
    try:
        page.get_by_label("Question").fill("why is nothing reaching MongoDB?")
        page.keyboard.press("Enter")
        expect(page.locator(".answer")).to_contain_text(f"Likely cause: {lab.cause}")
    finally:
        lab.loki.lines.pop()
    expect(page.locator("pre", has_text=MARKUP)).to_be_visible()
    link = page.get_by_role("link", name='{service_name="mongodb"}', exact=True)
    assert link.get_attribute("href").startswith(f"{lab.loki.url}/loki/api/v1/query_range?")
    expect(page.get_by_text("Accounted for by").first).to_be_visible()
    assert set(re.findall(r"UTC\S*\d|UTC", page.locator("main").inner_text())) == {"UTC+5:30"}
    assert "otelquorum " not in page.locator("main").inner_text()
    in_graph = page.get_by_role("link", name="Show in the graph").first
    assert (in_graph.get_attribute("href")[:7], in_graph.get_attribute("target")) == (
        "/graph?",
        None,
    )
    tab.check("investigation")

    address = tab.address
    page.get_by_role("link", name="Ask another").click()
    expect(page.locator(f'a[href="{address}"]')).to_be_visible()

    tab.go(f"/graph?end={format_time(lab.end)}&node=service:store")
    page.get_by_role("link", name="Investigate", exact=True).click()
    page.get_by_label("Question").fill("why " * 501)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("2,003 characters, and the limit is 2,000")
    tab.check("investigations")
    page.get_by_label("Question").fill("")
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_have_text("What is wrong with service:store?")


def test_a_run_starts_one_investigation_whose_progress_shows(start, browse):
    with Loki([]) as loki:
        loki.trouble = "hang"
        daemon = start(
            environment={"OTELQUORUM_LOKI_URL": loki.url, "OTELQUORUM_LOKI_TIMEOUT": "2m"}
        )
        daemon.post("manifests", run_id=MARKUP, manifest=manifest("tests"))
        daemon.post("claims", run_id=MARKUP, status="success")
        tab = browse(daemon.url)
        page = tab.go(f"/runs/{quote(MARKUP, safe='')}")
        page.get_by_role("link", name="Investigate", exact=True).click()
        expect(page.get_by_role("status")).to_have_text("Investigating…")
    expect(page.locator(".answer")).to_contain_text(f"Run {MARKUP} is false_complete.")
    expect(page.get_by_text("Loki gave no answer")).to_be_visible()
    page.reload()
    tab.loaded().go_back()
    expect(page.locator("main h1")).to_have_text(MARKUP)
    assert len(daemon.request("GET", "/api/v1/investigations").json()["investigations"]) == 1

    tab.allow("status of 404")
    expect(tab.go("/investigations?run=absent").get_by_role("alert")).to_contain_text("No run has")
