"""Debian's Chromium on a daemon's page, and the checks that every view must pass."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

DESKTOP, PHONE = {"width": 1360, "height": 860}, {"width": 375, "height": 740}
MARKUP = "<img src=x onerror=alert(1)>\"'</script>&amp;"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
_PATIENCE_MS = 60_000
# A theme changes only colours, and the phone's look has those of the light one.
_LOOKS = {
    "dark": ("dark", DESKTOP, {"runOnly": ["color-contrast", "link-in-text-block"]}),
    "phone": ("light", PHONE, {"rules": {"color-contrast": {"enabled": False}}}),
    "light": ("light", DESKTOP, {}),
}
_VIOLATIONS = """async (rules) => (await axe.run({ resultTypes: ["violations"], ...rules }))
  .violations.flatMap(({ nodes }) => nodes.map((node) => [node.html, node.failureSummary]))"""
# The least contrast between the text and the background of any field, which axe skips if empty.
_FIELD_CONTRAST = """() => Math.min(21, ...[...document.querySelectorAll(
    "input:not([type=checkbox], [type=radio]), textarea, select")].map((field) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((value) => (value / 255) ** 2.2)
    .reduce((total, value, n) => total + value * [0.2126, 0.7152, 0.0722][n], 0.05);
  const { color, backgroundColor } = getComputedStyle(field);
  return Math.max(light(color) / light(backgroundColor), light(backgroundColor) / light(color));
}))"""
_HIDDEN_VIEWS = """[...document.querySelectorAll(".top nav")]
  .some((nav) => nav.scrollWidth > nav.clientWidth)"""


class Tab:
    """`page` is Playwright's. `problems` must be empty when the test ends."""

    def __init__(self, browser, url, **options):
        self.url, self.problems, self._allowed = url, [], []
        self.page = browser.new_page(viewport=DESKTOP, **{"timezone_id": "UTC"} | options)
        self.page.set_default_timeout(_PATIENCE_MS)
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        self.page.on("dialog", lambda dialog: self.problems.append(f"a {dialog.type} opened"))
        self.page.on("request", self._on_request)

    def allow(self, *texts):
        """Console messages that the test provokes, such as "status of 404"."""
        self._allowed += texts

    def go(self, path):
        self.page.goto(self.url + path)
        return self.loaded()

    def loaded(self):
        expect(self.page.locator("main h1")).to_be_visible()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
        return self.page

    @property
    def address(self):
        return self.page.url.removeprefix(self.url)

    def check(self, name):
        """What is shown now, in both themes and at phone width: axe finds nothing, typed text is
        readable, and nothing runs off the side. SCREENSHOTS=FOLDER keeps a picture of each."""
        self.loaded()
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        for look, (scheme, size, rules) in _LOOKS.items():
            self.page.emulate_media(color_scheme=scheme)
            self.page.set_viewport_size(size)
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{look}.png"), full_page=True)
            found = self.page.evaluate(_VIOLATIONS, rules)
            assert not found, f"{name}, {look}: {found}"
            assert self.page.evaluate(_FIELD_CONTRAST) >= 4.5, f"{name}, {look}: unreadable field"
            width = self.page.evaluate("document.documentElement.scrollWidth")
            assert width <= size["width"], f"{name}, {look}: wider than the window"
            assert not self.page.evaluate(_HIDDEN_VIEWS), f"{name}, {look}: a view's link is hidden"

    def _on_console(self, message):
        if not any(text in message.text for text in self._allowed):
            self.problems.append(f"{message.type}: {message.text} ({message.location['url']})")

    def _on_request(self, request):
        if urlsplit(request.url).netloc not in (urlsplit(self.url).netloc, ""):
            self.problems.append(f"a request to another host: {request.url}")


@pytest.fixture(scope="module")
def chromium():
    """Not for the session: Playwright's event loop would stop other tests from running theirs."""
    path = program("chromium", "chromium-browser", how="apt-get install chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def browse(chromium):
    """`browse(daemon.url)` gives a tab, whose console must stay clean."""
    tabs = []
    yield lambda url, **options: tabs.append(Tab(chromium, url, **options)) or tabs[-1]
    problems = [problem for tab in tabs for problem in tab.problems]
    for tab in tabs:
        tab.page.close()
    assert not problems, problems
