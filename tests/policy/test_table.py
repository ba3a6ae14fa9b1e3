"""Makes the table in docs/frameworks/README.md, and fails if the page has another."""

import os
import re
from dataclasses import replace

from tests.support.captures import ALL, BLIND, FRAMEWORKS, are_right
from tests.support.helpers import ROOT

PAGE = ROOT / "docs/frameworks/README.md"
KINDS = (
    "ok skipped swallowed retried error_as_data siblings parent_error step_limit cut_off "
    "concurrent cancelled paused denied hung"
)
# Why the spans cannot show it, and the fix.
FIXES = {
    "cancelled": ("The cancelled call is exported as a success.", "`instrument()`"),
    "no shared id": ("The pause and the resume share no id.", "`instrument()` and `run_id()`"),
    "no spans": ("A resume in the same process emits no spans.", "Resume in another process."),
    "caught": ("The branch catches the error, and returns ordinary text.", "A `check`"),
    "other tool": ("The branch ends well after a tool of another name failed.", "Name the tool."),
    "no flag": ("The instrumentation drops `is_error` from the message.", "A `check`"),
    "no result": ("Tools' results are not recorded.", "Record them, or raise the error."),
    "no finish reason": ("No span has a finish reason.", "Instrument the model's client too."),
    "forced answer": ("At the limit the framework forces an answer like any other.", "None"),
    "no limit": (
        "It ends after a tool has run, as an agent does that stops on purpose.",
        "[A rule](table.md#examples), if it has model spans",
    ),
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
        f"{sum(helped.values())} with `instrument()`. The rules were tuned on these runs. "
        "The rest:",
        "",
        row("why spans alone cannot show it", "runs", "fix"),
        "|---|---|---|",
    ]
    for reason, (why, fix) in FIXES.items():
        lines.append(row(why, ", ".join(f"`{name}`" for name in sorted(BLIND[reason])), fix))
    return "\n".join(lines)


def test_the_page_shows_what_each_capture_gives():
    plain, twins = are_right(ALL), (replace(capture, instrumented=True) for capture in ALL)
    instrumented = are_right(twin for twin in twins if twin.path.exists())
    helped = plain | {replace(twin, instrumented=False): ok for twin, ok in instrumented.items()}

    assert [str(each) for each in ALL if plain[each] == bool(each.blind_because)] == []
    assert [str(each) for each in ALL if plain[each] and not helped[each]] == []
    table = f"<!-- generated -->\n{render(plain, helped)}\n<!-- end -->"
    page = re.sub("<!-- generated -->.*<!-- end -->", table, PAGE.read_text(), flags=re.DOTALL)
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page
