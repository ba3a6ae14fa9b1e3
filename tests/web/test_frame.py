"""Signing in, outages, themes, and how the files are served."""

import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from pydantic import ValidationError

from otelquorum.settings.web import PageSettings
from tests.support.daemon import Daemon
from tests.support.helpers import manifest

TOKENS = {scope: f"{scope}+a/b=0123456789abcdef" for scope in ("ingest", "read", "operate")}


@pytest.fixture(scope="module")
def protected(tmp_path_factory):
    environment = {f"OTELQUORUM_{scope.upper()}_TOKEN": token for scope, token in TOKENS.items()}
    with Daemon(tmp_path_factory.mktemp("protected"), environment=environment) as daemon:
        headers = {"Authorization": f"Bearer {TOKENS['ingest']}"}
        frozen = {"run_id": "r/1", "manifest": manifest()}
        daemon.request("POST", "/api/v1/manifests", json=frozen, headers=headers)
        yield daemon


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_signing_in_leads_on_to_the_linked_run(browse, protected):
    tab = browse(protected.url)
    tab.allow("status of 401", "status of 403")
    page = tab.go("/runs/r%2F1")
    expect(page.get_by_label("Token")).to_be_focused()
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
    tab.check("sign-in")
    sign_in(page, TOKENS["ingest"])
    expect(page.get_by_role("alert")).to_contain_text("lacks the scope read")

    sign_in(page, TOKENS["read"])
    expect(page.locator(".timeline")).to_be_visible()
    expect(page.get_by_role("button", name="Revise")).to_have_count(0)
    expect(page.get_by_role("link", name="Investigate", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Investigations").click()
    expect(page.get_by_text("Your token lacks the scope investigate")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_token_in_the_fragment_signs_in_and_leaves_the_address(browse, protected):
    tab = browse(protected.url)
    page = tab.go(f"/runs/r%2F1#token={TOKENS['operate']}")
    expect(page.get_by_role("button", name="Revise")).to_be_visible()
    assert tab.address == "/runs/r%2F1"


def test_an_outage_is_told_and_the_data_stays(browse, start):
    daemon = start()
    daemon.post("manifests", run_id="kept", manifest=manifest())
    tab = browse(daemon.url)
    tab.allow("net::ERR_")
    page = tab.go("/runs")
    daemon.stop()
    expect(page.get_by_role("alert")).to_contain_text("The daemon is not answering")
    expect(page.locator("tbody .id")).to_have_text(["kept"])
    tab.check("outage")

    start(http=urlsplit(daemon.url).netloc)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_view_first_opened_in_an_outage_shows_once_it_ends(browse, start):
    daemon = start()
    tab = browse(daemon.url)
    tab.allow("net::ERR_")
    page = tab.go("/runs")
    daemon.stop()
    page.get_by_role("link", name="Graph").click()
    expect(page.get_by_text("Waiting for the daemon")).to_be_visible()

    start(http=urlsplit(daemon.url).netloc)
    expect(page.get_by_text("No spans in this window")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_theme_follows_the_system_until_it_is_chosen(browse, one_daemon):
    page = browse(one_daemon.url, color_scheme="dark").go("/graph?end=2020-01-01T00:00:00Z")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_the_browser_refuses_inline_script(browse, one_daemon):
    tab = browse(one_daemon.url)
    tab.allow("Content Security Policy")
    page = tab.go("/runs")
    with page.expect_console_message(lambda message: "script-src" in message.text):
        page.evaluate("document.body.setAttribute('onclick', 'alert(1)'); document.body.click()")


@pytest.fixture
def prefixed(staged):
    """The URL of a proxy that has the daemon under /ops, and nothing elsewhere."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = staged.request("GET", self.path[4:] if self.path.startswith("/ops/") else "/no")
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket.listen(64)
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/ops"
        server.shutdown()


def test_it_works_under_a_prefix(prefixed, browse):
    tab = browse(prefixed)
    page = tab.go("/runs/research-200")
    page.get_by_role("link", name="research", exact=True).click()
    expect(page.locator("tbody .id")).to_have_text(["research-200"])
    assert tab.address == "/runs?workflow=research"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/runs/a/b", 200),
        ("HEAD", "{static}/app.js", 200),
        ("GET", "/static/another-version/app.js", 404),
        ("GET", "{static}/absent.js", 404),
        ("GET", "{static}/%2E%2E/site.py", 404),
        ("GET", "{static}/%00", 404),
        ("POST", "/runs", 401),
        ("GET", "/api/v1/page", 401),
        ("GET", "/api/v1/overview", 401),
        ("GET", "/metrics", 401),
    ],
)
def test_only_the_pages_own_files_need_no_token(protected, method, path, status):
    static = "/" + re.search(r"static/\w+", protected.request("GET", "/").data.decode())[0]
    assert protected.request(method, path.format(static=static)).status == status


@pytest.mark.parametrize("template", ["javascript:alert('{trace_id}')", "https://tempo/trace"])
def test_a_trace_url_must_be_a_web_address_with_the_id(template):
    with pytest.raises(ValidationError):
        PageSettings(trace_url=template)
