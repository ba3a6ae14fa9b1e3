import json
import time

import pytest
from playwright.sync_api import expect

from otelquorum.common.times import SECOND, format_time, parse_time
from tests.support.browser import MARKUP
from tests.support.daemon import Daemon
from tests.support.facts import at
from tests.support.helpers import eventually, manifest
from tests.support.world import encoded, shop
from tests.web import scene


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A daemon, and the address of its graph while the faults last."""
    with Daemon(tmp_path_factory.mktemp("graph")) as daemon:
        start, end = map(format_time, scene.send_traffic(daemon))
        address = f"/graph?start={start}&end={end}"
        eventually(lambda: daemon.request("GET", f"/api/v1{address}").json()["edges"])
        yield daemon, address


def lit(page):
    return page.locator(".node.lit strong")


def test_causes_are_ranked_and_their_paths_lit(browse, faulty):
    daemon, address = faulty
    tab = browse(daemon.url)
    page = tab.go(address)
    found = daemon.request("GET", f"/api/v1{address}".replace("graph", "hypotheses")).json()
    expect(page.locator(".causes strong")).to_have_text([h["node"] for h in found["hypotheses"]])
    for name, mark in {"ledger": "failing", "checkout": "Failing", "mongodb": "Silent"}.items():
        expect(page.locator(".node", has_text=name).locator(".flag")).to_contain_text(mark)
    expect(page.locator(".node", has_text="catalog").locator(".flag")).to_have_count(0)

    page.locator(".causes").get_by_role("link", name="normalizer").press("Enter")
    expect(lit(page)).to_have_text(["mongodb/telemetry", "normalizer", "store"])
    expect(page.locator(".causes .chosen")).to_contain_text("went silent")
    tab.check("graph")
    page.locator(".causes").get_by_role("link", name="ledger").click()
    page.reload()
    expect(lit(page)).to_have_text(["postgresql/ledger", "checkout", "payments", "storefront"])
    expect(page.locator(".edge.lit")).to_have_count(3)


def test_a_node_is_found_and_shows_its_neighbours(browse, faulty):
    daemon, address = faulty
    tab = browse(daemon.url)
    page = tab.go(address)
    page.get_by_label("Find a node").fill("CATA")
    page.keyboard.press("Enter")
    expect(lit(page)).to_have_text(["redis/cache", MARKUP, "catalog", "storefront"])
    page.locator(".neighbours").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    tab.check("node")

    node = page.locator(".node[aria-current]")
    width = node.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").click()
    eventually(lambda: node.bounding_box()["width"] > width * 1.4)


def test_in_a_large_graph_a_selection_is_drawn_alone(browse, start, tmp_path):
    edges = [{"source": f"service:s{n // 3}", "target": f"service:s{n}"} for n in range(1, 100)]
    (tmp_path / "graph.json").write_text(json.dumps({"graph": {"edges": edges}}))
    page = browse(start(config="graph.json").url).go("/graph")
    expect(page.locator(".node")).to_have_count(100)
    page.get_by_title("service:s7", exact=True).press("Enter")
    expect(page.locator(".node strong")).to_have_text(["s2", "s21", "s22", "s23", "s7"])

    page.get_by_role("link", name="Show the whole graph").click()
    expect(page.locator(".node")).to_have_count(100)
    chosen = page.locator(".node[aria-current]")
    eventually(lambda: chosen.bounding_box()["width"] > 100)
    expect(chosen).to_be_in_viewport()


def test_a_bad_run_leads_to_its_cause_on_the_graph(browse, faulty):
    daemon, address = faulty
    end = address.rpartition("=")[2]
    began = format_time(parse_time(end) - 30 * SECOND)
    daemon.post("manifests", run_id="order", manifest=manifest("checkout"), frozen_at=began)
    daemon.post("claims", run_id="order", status="success", observed_at=end)
    page = browse(daemon.url).go("/runs/order")
    page.get_by_role("link", name="database:postgresql/ledger").click()
    expect(page.locator(".node[aria-current]")).to_contain_text("postgresql/ledger")


def test_an_investigation_keeps_the_graphs_window(browse, faulty):
    page = browse(faulty[0].url).go("/graph?start=2020-01-01T06:00:00Z&end=2020-01-02T06:00:00Z")
    page.get_by_role("link", name="Investigate", exact=True).click()
    page.get_by_label("Question").fill("why is checkout failing?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 Jan 06:00:00 to 2 Jan 06:00:00")).to_be_visible()


def test_names_with_a_long_common_prefix_are_told_apart(browse, start, tmp_path):
    names = [f"acme-commerce-platform-{end}" for end in ("cart", "checkout", "checkout-canary")]
    edges = [{"source": "service:web", "target": f"service:{name}"} for name in names]
    (tmp_path / "graph.json").write_text(json.dumps({"graph": {"edges": edges}}))
    labels = browse(start(config="graph.json").url).go("/graph").locator(".node strong")
    expect(labels).to_have_count(4)
    assert len({text[:18] for text in labels.all_inner_texts()}) == 4


def test_a_link_to_a_healed_cause_leads_to_its_incident_and_an_open_one_closes(browse, start):
    daemon, end = start(), (time.time_ns() - at(0)) / SECOND

    def faults(when):
        healed = {"search": "failing"} if 700 < end - when < 900 else {}
        return healed | ({"billing": "down"} if end - when < 400 else {})

    daemon.send_grpc(encoded(shop((end - 1300, end), faults, per_second=0.4)))
    eventually(lambda: len(daemon.request("GET", "/api/v1/incidents").json()["incidents"]) >= 2)
    tab = browse(daemon.url)
    page = tab.go("/graph?cause=service:search")
    expect(page.locator(".earlier")).to_contain_text("Ended")
    tab.check("earlier")
    page.locator(".earlier").get_by_role("link").click()
    page.reload()
    expect(page.get_by_role("main")).to_contain_text("Recovered")
    tab.check("incident")

    page.get_by_role("link", name="Incidents", exact=True).click()
    expect(page.get_by_role("row", name="service:billing")).to_contain_text("Open")
    tab.check("incidents")
    page.get_by_role("link", name="service:billing").click()
    page.get_by_role("button", name="Close as the new normal").click()
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_label("Your name").fill("Sam")
    page.get_by_role("button", name="Close the incident").click()
    expect(page.locator(".facts")).to_contain_text(f"Sam: {MARKUP}")
