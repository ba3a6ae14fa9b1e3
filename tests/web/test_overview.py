import re

from playwright.sync_api import expect

from tests.support.browser import MARKUP
from tests.support.helpers import execute
from tests.web.test_run import ago, false_completion


def test_each_count_leads_to_that_many_runs(tab):
    page = tab.go("/?last=7d")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    tab.check("overview")
    review = page.locator(".workflow", has_text="release_review")
    links = [
        page.locator(".tiles").get_by_role("link", name="Incomplete"),
        page.get_by_role("link", name="uncertain").first,
        review.get_by_role("link", name=re.compile(r"^\d+ false complete")),
        review.get_by_role("link", name="security_review missing"),
    ]
    for link in links:
        [count] = re.findall(r"\d+", link.inner_text())
        link.click()
        expect(page.locator("h1")).to_have_text("Runs")
        expect(tab.loaded().locator("tbody tr")).to_have_count(int(count))
        page.go_back()


def test_the_keyboard_reaches_each_bar_and_its_runs(tab):
    page = tab.go("/")
    page.locator(".large .bars a[tabindex='0']").focus()
    for _ in range(5):
        page.keyboard.press("ArrowLeft")
    runs = int(page.locator(".tip .muted").inner_text().split()[0])
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(runs)
    expect(page.locator("main")).to_be_focused()


def test_every_link_leads_to_its_own_view(tab):
    page = tab.go("/")
    for name, address in {"Runs": "/runs", "Graph": "/graph", "Overview": "/"}.items():
        link = page.get_by_role("navigation", name="Views").get_by_role("link", name=name)
        link.click()
        expect(page.locator("h1")).to_have_text(name)
        expect(link).to_have_attribute("aria-current", "page")
        assert (tab.address, page.title()) == (address, f"{name} · otelquorum")
    page.get_by_role("link", name="research-200").click()
    expect(page.locator("h1")).to_have_text("research-200")
    page.get_by_role("link", name="research", exact=True).click()
    expect(page.locator("tbody .id")).to_have_text(["research-200"])


def test_the_first_span_that_it_suggests_gives_the_first_run(browse, start):
    tab = browse(start().url)
    page = tab.go("/")
    tab.check("welcome")
    sent = execute("sh", "-c", page.locator("pre").first.inner_text(), no_proxy="127.0.0.1")
    assert (sent.returncode, sent.stdout) == (0, "{}")
    expect(page.locator(".tiles").get_by_role("link", name="False complete")).to_contain_text("1")


def test_a_repair_is_counted_and_leads_to_its_run(tab, staged):
    run_id = false_completion(staged)
    staged.receipt(run_id, "security")
    staged.post("claims", run_id=run_id, status="success", observed_at=ago(0))
    page = tab.go("/")
    page.get_by_role("link", name="1 repaired").click()
    expect(page.locator("tbody .id")).to_have_text([run_id])
