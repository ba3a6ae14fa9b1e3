"""Times the web UI's first paint with a million runs stored, and its graph of 500 nodes.

Run it with: ./dev python -m benchmarks.web_ui
"""

import shutil
import statistics
from pathlib import Path

import click
import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import filled, graph, harness
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client

_ROUNDS = 7
_WINDOW = {"width": 1360, "height": 860}
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
# The page's own clock, from the start of the navigation to the frame after the element is there.
_WHEN_PAINTED = """(selector) => new Promise((resolve) => {
  const look = () => requestAnimationFrame(() =>
    document.querySelector(selector) ? setTimeout(() => resolve(performance.now())) : look());
  look();
})"""
_FRAME_WHILE_PANNING = """async () => {
  const box = document.querySelector(".viewport"), started = performance.now();
  for (let frame = 0; frame < 60; frame++) {
    box.scrollBy(0, frame < 30 ? 20 : -20);
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - started) / 60;
}"""


@click.command()
@click.option("--runs", default=1_000_000, show_default=True)
@click.option("--nodes", default=500, show_default=True)
@click.option("--keep", type=Path, help="A SQLite file to fill, or to use again.")
def main(runs: int, nodes: int, keep: Path | None) -> None:
    with harness.scratch_folder() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        file = (keep or folder / "runs.db").absolute()
        if not file.exists():
            filled.fill(f"sqlite:///{file}", runs)
        with ChildDaemon(folder, [f"--database=sqlite:///{file}"]) as daemon:
            _first_paints(browser, daemon, runs)
        edges = graph.fill(folder / "otelquorum.db", nodes)
        with ChildDaemon(folder) as daemon:
            _large_graph(browser, daemon, nodes, edges)


def _painted(page: Page, url: str, selector: str) -> float:
    page.goto(url, wait_until="commit")
    return float(page.evaluate(_WHEN_PAINTED, selector))


def _first_paints(browser: Browser, daemon: ChildDaemon, runs: int) -> None:
    client = Client(daemon.url)
    if (stored := client.send("GET", "/api/v1/overview").json()["stored"]) != runs:
        raise click.ClickException(f"the database has {stored:,} runs")
    [bad] = client.get("runs", state="false_complete", limit=1)["runs"]
    [oldest_trace] = client.get_run("run-1")["trace_ids"]
    views = {
        "/healthz": "pre",  # three bytes of text: what the browser alone takes
        "/": ".workflow",
        "/?last=30d": ".workflow",
        "/runs": "tbody .id",
        f"/runs?workflow={bad['workflow']}&state=false_complete": "tbody .id",
        f"/runs?search={oldest_trace}": "tbody .id",
        "/runs?search=run-": "tbody .id",
        f"/runs/{bad['run_id']}": ".gap",
    }
    click.echo(f"The machine is {psutil.cpu_percent(2):.0f}% busy with other work.")
    click.echo(f"With {runs:,} runs; the median and the most of {_ROUNDS}, in ms:")
    for path, selector in views.items():
        cold, warm = [], []
        for _ in range(_ROUNDS):
            with browser.new_context(viewport=_WINDOW) as context:  # type: ignore[arg-type]
                page = context.new_page()
                cold.append(_painted(page, daemon.url + path, selector))
                page.goto("about:blank")
                warm.append(_painted(page, daemon.url + path, selector))
        first, again = (f"{statistics.median(t):4.0f} {max(t):4.0f}" for t in (cold, warm))
        click.echo(f"  first visit {first}, later {again}: {path}")


def _large_graph(browser: Browser, daemon: ChildDaemon, nodes: int, edges: int) -> None:
    page = browser.new_page(viewport=_WINDOW)  # type: ignore[arg-type]
    url = f"{daemon.url}/graph"
    listed = _painted(page, url, ".causes a")
    drawn = page.evaluate(_WHEN_PAINTED, ".node")
    if (page.locator(".node").count(), page.locator(".edge").count()) != (nodes, edges):
        raise click.ClickException("the graph was not drawn whole")
    for _ in range(5):
        page.get_by_role("button", name="Zoom in").click()
    frame = page.evaluate(_FRAME_WHILE_PANNING)
    before = page.evaluate("performance.now()")
    page.locator(".causes a").first.dispatch_event("click")
    chosen = page.evaluate(_WHEN_PAINTED, "[aria-busy=false] .selected") - before
    click.echo(
        f"{nodes} nodes and {edges} edges: hypotheses at {listed:.0f} ms, all drawn at "
        f"{drawn:.0f} ms, {frame:.0f} ms a frame while panning, a cause's paths in {chosen:.0f} ms"
    )


if __name__ == "__main__":
    main()
