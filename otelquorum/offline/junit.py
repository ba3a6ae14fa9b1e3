"""Writes runs as JUnit XML: one test case per run, which fails unless the run is complete."""

from collections.abc import Iterable
from typing import TextIO
from xml.etree import ElementTree

from otelquorum.common.sanitize import plain
from otelquorum.store.rows import UNKNOWN_WORKFLOW, RunRow


def write_junit(
    file: TextIO, runs: Iterable[RunRow], total: int, failures: int, problem: str
) -> None:
    """Writes the report. A non-empty `problem` describes bad input, and adds an error case."""
    counts = f'tests="{total + bool(problem)}" failures="{failures}" errors="{int(bool(problem))}"'
    file.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {counts}>\n')
    file.write(f'<testsuite name="otelquorum" {counts}>\n')
    for run in runs:
        verdict = run.verdict
        case = _element("testcase", classname=verdict.workflow or UNKNOWN_WORKFLOW, name=run.run_id)
        if verdict.state != "complete":
            kind = f"{verdict.state}/{verdict.reason}"
            case.append(_element("failure", type=kind, message=verdict.explanation))
        file.write(ElementTree.tostring(case, "unicode") + "\n")
    if problem:
        case = _element("testcase", classname="otelquorum", name="input")
        case.append(_element("error", message=problem))
        file.write(ElementTree.tostring(case, "unicode") + "\n")
    file.write("</testsuite>\n</testsuites>\n")


def _element(tag: str, **attributes: str) -> ElementTree.Element:
    # XML cannot hold most control characters, even escaped.
    return ElementTree.Element(tag, {key: plain(text) for key, text in attributes.items()})
