"""Signing in, outages, themes, and how the files are served."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.sync_api import expect
from pydantic import ValidationError

from otelquorum.settings.web import WebSettings
from tests.support.browser import MARKUP
from tests.support.daemon import Daemon
from tests.support.helpers import ROOT, eventually, free_port, manifest
from tests.support.postgres import Postgres
from tests.support.programs import program
from tests.web.test_run import false_completion, sign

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
def proxy(protected, tmp_path):
    """The URL of nginx with TLS and the `location` block of the docs, in front of the daemon."""
    nginx = program("nginx", "/usr/sbin/nginx", how="apt-get install nginx-light")
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/web-ui.md").read_text(), re.S)[1]
    pem, port = tmp_path / "proxy.pem", free_port()
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{name}_temp_path {name};" for name in folders)}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate {pem}; ssl_certificate_key {pem};
                location / {{ return 404; }}
                {location.replace("http://127.0.0.1:4318", protected.url)}
            }}
        }}""")
    with subprocess.Popen([nginx, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]) as process:
        try:
            eventually(lambda: (tmp_path / "nginx.pid").exists())
            yield f"https://127.0.0.1:{port}/ops"
        finally:
            process.terminate()


def test_it_works_behind_a_tls_proxy_with_a_prefix(proxy, browse):
    tab = browse(proxy, ignore_https_errors=True)
    page = tab.go(f"/runs/r%2F1#token={TOKENS['operate']}")
    page.get_by_role("button", name="Revise").click()
    page.get_by_role("textbox", name="Manifest").fill(json.dumps(manifest("tests")))
    sign(page, "Revise")
    expect(page.get_by_text("Removes security.")).to_be_visible()
    page.get_by_role("link", name="review", exact=True).click()
    expect(page.locator("tbody .id")).to_have_text(["r/1"])
    assert tab.address == "/runs?workflow=review"

    tab.go("/?welcome=true")
    expect(page.locator(".welcome")).to_contain_text(f"{proxy}, with a token that has the scope")
    tab.check("connect")


def test_a_stale_token_in_a_link_leaves_a_good_sign_in(browse, protected):
    tab = browse(protected.url)
    tab.allow("status of 401")
    page = tab.go("/")
    page.get_by_label("Stay signed in").check()
    sign_in(page, TOKENS["operate"])
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    for path, token in (("/runs", "expired"), ("/runs/r%2F1", TOKENS["ingest"]), ("/graph", "")):
        tab.go(f"{path}#token={token}")
        expect(page.get_by_text("The link was ignored")).to_be_visible()
    page.evaluate("sessionStorage.token = 'revoked'")
    expect(tab.go("/runs/r%2F1").get_by_role("button", name="Revise")).to_be_visible()


def test_a_postgresql_outage_dates_each_view_and_loses_no_typing(browse, start):
    with Postgres("-c fsync=off") as postgres:
        daemon = start(database=postgres.new_database())
        false_completion(daemon, "kept")
        tab = browse(daemon.url)
        tab.allow("status of 503")
        page = tab.go("/runs")
        page.get_by_role("link", name="kept").click()
        page.get_by_role("button", name="Acknowledge").click()
        left_the_list = datetime.now(UTC)
        for _ in range(2):  # so that the run is seconds fresher than the cached list
            page.wait_for_event("response", lambda response: "/api/v1/run?" in response.url)
        postgres.crash()

        page.get_by_label("Fixed").check()
        sign(page, "Acknowledge")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("database")
        expect(page.locator(".outage")).to_contain_text("database")
        page.go_back()
        expect(page.locator("tbody .id")).to_have_text(["kept"])
        recent = "|".join(f"{left_the_list - timedelta(seconds=n):%H:%M:%S}" for n in range(120))
        expect(page.locator(".outage")).to_contain_text(re.compile(f"as of .*({recent})"))

        postgres.start()
        expect(page.locator(".outage")).to_have_count(0)
        page.go_forward()
        page.get_by_role("button", name="Acknowledge").click()
        page.get_by_label("Fixed").check()
        page.get_by_role("dialog").get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".verdict")).to_contain_text(MARKUP)
        daemon.stop()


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
        WebSettings(trace_url=template)
