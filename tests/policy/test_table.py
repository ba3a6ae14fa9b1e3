"""Makes the table in docs/frameworks/README.md, and fails if the page has another."""

import os
import re
from dataclasses import replace

from tests.support.captures import ALL, FRAMEWORKS
from tests.support.helpers import ROOT

PAGE = ROOT / "docs/frameworks/README.md"
KINDS = "ok skipped swallowed retried parent_error concurrent cancelled paused denied hung"
# Why the spans cannot show it, and the fix.
FIXES = {
    "cancelled": ("The cancelled call is exported as a success.", "`instrument()`"),
    "no shared id": ("The pause and the resume share no id.", "`instrument()` and `run_id()`"),
    "no parent": ("The parent's span is never exported.", "`instrument()`"),
    "no spans": ("A resume in the same process emits no spans.", "Resume in another process."),
    "caught": ("The error is caught inside the branch.", "`evidence: receipt` and `result()`"),
}


def cell(captures, plain, helped):
    if not captures:
        return ""
    before, after = (sum(results[each] for each in captures) for results in (plain, helped))
    return f"{before}/{len(captures)}" + (f" → {after}" if after != before else "")


def render(plain, helped):
    def row(*cells):
        return f"| {' | '.join(cells)} |"

    kinds = KINDS.split()
    lines = [row("", *(kind.replace("_", " ") for kind in kinds)), "|---" * (len(kinds) + 1) + "|"]
    for name in FRAMEWORKS:
        own = [capture for capture in ALL if capture.framework == name]
        by_kind = ([c for c in own if c.scenario.partition("__")[0] == kind] for kind in kinds)
        lines.append(row(f"`{name}`", *(cell(each, plain, helped) for each in by_kind)))
    lines += [
        "",
        f"Of {len(ALL)} runs, {sum(plain.values())} come out right from the spans alone, and "
        f"{sum(helped.values())} with `instrument()`. The rest:",
        "",
        row("run", "why spans alone cannot show it", "fix", "right with `instrument()`"),
        "|---|---|---|---|",
    ]
    for capture in (each for each in ALL if not plain[each]):
        why, fix = FIXES[capture.blind_because]
        if capture.framework.startswith("vercel"):
            fix = "Use `OpenTelemetry`, not `LegacyOpenTelemetry`."
        elif str(capture) == "smolagents_openinference/parent_error":
            fix = "`instrument()` shows it as `ready_to_finalize`, since the work was done."
        elif str(capture) == "crewai_openinference/swallowed":
            fix = "Name the tool as the branch."
        lines.append(row(f"`{capture}`", why, fix, "yes" if helped[capture] else "no"))
    return "\n".join(lines)


def test_the_page_shows_what_each_capture_gives():
    plain = {capture: capture.is_right(capture.endings()) for capture in ALL}
    helped = dict(plain)  # instrument() is for Python, so the Vercel captures have no such twin
    for capture in ALL:
        if not capture.framework.startswith("vercel"):
            helped[capture] = capture.is_right(replace(capture, instrumented=True).endings())

    assert [str(each) for each in ALL if plain[each] == bool(each.blind_because)] == []
    assert [str(each) for each in ALL if plain[each] and not helped[each]] == []
    table = f"<!-- generated -->\n{render(plain, helped)}\n<!-- end -->"
    page = re.sub("<!-- generated -->.*<!-- end -->", table, PAGE.read_text(), flags=re.DOTALL)
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page
