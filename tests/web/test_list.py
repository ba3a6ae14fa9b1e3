from playwright.sync_api import expect

from tests.support.helpers import eventually, manifest, unique


def ids(tab):
    return tab.loaded().locator("tbody .id").all_inner_texts()


def expect_runs(tab, daemon, query):
    assert tab.address == f"/runs?{query}"
    runs = daemon.request("GET", f"/api/v1/runs?{query}").json()["runs"]
    assert runs
    expect(tab.page.locator("tbody .id")).to_have_text([run["run_id"] for run in runs])


def test_filters_survive_a_reload_and_back(tab, staged):
    page = tab.go("/runs")
    page.get_by_label("Workflow", exact=True).select_option("release_review")
    page.get_by_role("link", name="False complete").click()
    page.get_by_label("Time").select_option("7d")
    expect_runs(tab, staged, "workflow=release_review&state=false_complete&last=7d")

    page.reload()
    expect(page.get_by_label("Time")).to_have_value("7d")
    expect_runs(tab, staged, "workflow=release_review&state=false_complete&last=7d")
    page.go_back()
    expect(page.get_by_label("Time")).to_have_value("")
    expect_runs(tab, staged, "workflow=release_review&state=false_complete")
    expect(page.locator(".tabs [aria-current] b")).to_have_text(str(len(ids(tab))))


def test_a_window_can_be_typed(tab, staged):
    page = tab.go("/runs?last=6h")
    page.get_by_label("Time").select_option("custom")
    page.get_by_label("From", exact=True).fill("2020-02-03T04:05")
    expect_runs(tab, staged, "start=2020-02-03T04%3A05%3A00Z")
    page.get_by_label("To", exact=True).fill("2020-02-04T04:05")
    expect(page.get_by_text("No run matches")).to_be_visible()
    tab.check("no-runs")


def test_search_finds_a_run_by_its_trace(tab, staged):
    page = tab.go("/runs?unacknowledged=true&last=1h")
    tab.check("runs")
    page.get_by_role("searchbox").fill(f" {staged.run('research-200')['trace_ids'][0]} ")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .id")).to_have_text(["research-200"])
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_pages_follow_on_and_back_keeps_the_scroll(tab, staged):
    page = tab.go("/runs")
    first = ids(tab)
    page.get_by_role("link", name="Older").click()
    expect(page.get_by_role("link", name="Newest")).to_be_visible()
    both = staged.request("GET", "/api/v1/runs?limit=100").json()["runs"]
    assert first + ids(tab) == [run["run_id"] for run in both]

    link = page.locator("tbody .id").nth(40)
    link.scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    link.click()
    expect(page.locator(".timeline")).to_be_visible()
    assert page.evaluate("scrollY") == 0 < scroll
    page.go_back()
    eventually(lambda: page.evaluate("scrollY") == scroll)


def test_a_reload_keeps_the_scroll(tab):
    page = tab.go("/runs")
    page.locator("tbody .id").nth(40).scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    eventually(lambda: page.evaluate("history.state?.scroll") == scroll > 0)
    page.reload()
    eventually(lambda: page.evaluate("scrollY") == scroll)


def test_new_runs_do_not_move_the_row_in_use(tab, staged):
    page = tab.go("/runs")
    link = page.locator("tbody .id").last
    link.focus()
    name, place = link.inner_text(), link.bounding_box()
    staged.receipt(run_id := unique(), "tests")
    expect(page.get_by_text("Newer runs wait")).to_be_visible()
    expect(link).to_be_focused()
    assert (link.inner_text(), link.bounding_box()) == (name, place)

    page.get_by_role("searchbox").focus()
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("tbody .id").first).to_have_text(run_id)


def test_a_storm_is_acknowledged_at_once_within_its_filter(tab, staged):
    workflow, run_ids = unique(), [unique(), unique()]
    for run_id in run_ids:
        staged.post("manifests", run_id=run_id, manifest=manifest(workflow=workflow))
        staged.post("claims", run_id=run_id, status="success")
    assert all(map(staged.settled, run_ids))
    page = tab.go(f"/runs?workflow={workflow}&unacknowledged=true")
    page.get_by_role("button", name="Acknowledge all").click()
    expect(page.get_by_role("status")).to_contain_text("This closes 2 runs")
    page.get_by_label("Accepted").check()
    page.get_by_label("Reason").fill("a known outage")
    page.get_by_label("Your name").fill("on-call")
    page.keyboard.press("Enter")

    expect(page.get_by_text("No run matches")).to_be_visible()
    assert not staged.run("release-4.12.0")["acknowledged"]


def test_a_bad_address_says_what_is_wrong(tab):
    tab.allow("status of 422")
    expect(tab.go("/runs?state=done").get_by_role("alert")).to_contain_text("'false_complete'")


def test_each_older_page_leads_back(tab):
    page, pages = tab.go("/runs"), []
    for _ in range(3):
        pages.append(ids(tab))
        page.get_by_role("link", name="Older").click()
        expect(page.locator("tbody .id").first).not_to_have_text(pages[-1][0])
    page.reload()
    for name in ("Newer", "Newer", "Newest"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("tbody .id")).to_have_text(pages.pop())


def test_a_shadow_runs_gap_gets_no_all_clear_and_can_be_filtered_for(tab, staged):
    workflow, branch, run_id = unique("a"), unique(), unique()
    owed = manifest(branch, workflow=workflow, mode="shadow")
    staged.post("manifests", run_id=run_id, manifest=owed)
    staged.post("claims", run_id=run_id, status="success")
    page = tab.go("/?limit=1000")
    gaps = page.locator(".workflow", has_text=workflow).locator(".uncovered")
    expect(gaps).to_contain_text("Open its bad runs to see their gaps")
    page.get_by_role("link", name="Connect an agent").click()
    expect(page.locator("main")).to_contain_text(f"OTELQUORUM_URL={staged.url}")

    page.get_by_role("navigation", name="Views").get_by_role("link", name="Runs").click()
    page.get_by_label("Uncovered branch").fill(branch)
    page.keyboard.press("Enter")
    expect(page.locator("tbody .id")).to_have_text([run_id])
