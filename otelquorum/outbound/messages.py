"""Words the notifications that people read: one run, or a digest of many."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from otelquorum.common.sanitize import plain
from otelquorum.runs.notifications import Notification
from otelquorum.runs.queries import link_to

_MAX_NAME = 80
_MAX_EXPLANATION = 400
_NAMES_LISTED = 5
_GROUPS_LISTED = 10

# Chat services disagree on how to escape, so their special characters become look-alikes.
_LOOK_ALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "&": "\N{FULLWIDTH AMPERSAND}",
        "\\": "\N{REVERSE SOLIDUS OPERATOR}",
        "`": "'",
        "[": "(",
        "]": ")",
        "{": "(",
        "}": ")",
        "@": "(at)",
    }
)
# An underscore inside a word formats nothing, so `security_review` can still be searched for.
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_URL_OR_EMOJI = re.compile(r":(?=//|[\w+-]+:)")
_LINK_MARKUP = re.compile(rf"~|\.$|{_EMPHASIS.pattern}")


class Message(NamedTuple):
    """A message for people. All text from spans in it has been through `inert`."""

    title: str
    lines: list[str]
    link: str
    fallback_link: str  # used if `link` is too long for the service
    is_bad: bool
    incident_key: str  # the same for a bad run and its recovery

    def body(self, max_length: int, is_markdown: bool) -> str:
        """Returns the lines and the link. The lines are cut to fit, so that the link survives."""
        link = self.link if len(self.link) < max_length / 2 else self.fallback_link
        joint, end = ("\n\n", f"[Open in otelquorum]({link})") if is_markdown else ("\n", link)
        return _shorten(joint.join(self.lines), max_length - len(joint + end)) + joint + end


def inert(text: str, max_length: int = _MAX_NAME) -> str:
    """Returns text on one line that cannot mention anyone, format anything or disguise a link."""
    text = _shorten(plain(text).translate(_LOOK_ALIKES), max_length)
    return _URL_OR_EMOJI.sub("\N{RATIO}", _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", text))


def for_run(run: Notification, public_url: str) -> Message:
    is_bad = run.type == "run.bad"
    lines = [f"Gaps: {_gaps(run)}"] if is_bad and _gaps(run) else []
    lines += [f"Context: {context}"] if (context := _context([run])) else []
    lines.append(f"Verdict: {inert(run.explanation, _MAX_EXPLANATION)}")
    ending = f"is {run.state}" if is_bad else f"has recovered, and is {run.state}"
    return Message(
        f"Run {inert(run.run_id)} of {_workflow(run)} {ending}",
        lines,
        _link(public_url, link_to(run.run_id, "")),
        f"{public_url}/runs",
        is_bad,
        _incident_key([run]),
    )


def digest(runs: list[Notification], public_url: str) -> Message:
    """Summarises runs that are all bad, or all recovered, by workflow, state and gaps."""
    is_bad = runs[0].type == "run.bad"
    groups = defaultdict(list)
    for run in runs:
        groups[_workflow(run), run.state, _gaps(run) if is_bad else ""].append(run)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    lines = [
        f"{len(group):,} {state} in {workflow}"
        + "".join(f"; {part}" for part in (gaps and f"gaps: {gaps}", _context(group)) if part)
        for (workflow, state, gaps), group in largest[:_GROUPS_LISTED]
    ]
    if others := sum(len(group) for _, group in largest[_GROUPS_LISTED:]):
        lines.append(f"and {others:,} more")
    workflows, path = {run.workflow for run in runs}, "/runs"
    where = f"{len(workflows):,} workflows" if len(workflows) > 1 else _workflow(runs[0])
    if len(workflows) == 1 and runs[0].workflow:
        path += f"?workflow={quote(runs[0].workflow, safe='')}"
    return Message(
        f"{len(runs):,} {'bad' if is_bad else 'recovered'} runs in {where}",
        lines,
        _link(public_url, path),
        f"{public_url}/runs",
        is_bad,
        _incident_key(runs),
    )


def for_test(public_url: str) -> Message:
    lines = ["No run is bad. Someone ran the command: otelquorum notify"]
    link = f"{public_url}/runs"
    return Message("A test message from otelquorum", lines, link, link, True, "otelquorum-test")


def _workflow(run: Notification) -> str:
    return inert(run.workflow) if run.workflow else "an unknown workflow"


def _gaps(run: Notification) -> str:
    return _listed(f"{inert(each.id)} ({each.status})" for each in run.branches if each.required)


def _context(runs: list[Notification]) -> str:
    values: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        errors = list(run.error_types) if run.type == "run.bad" else []
        for key, given in (run.context | {"errors": errors}).items():
            values[key].update(filter(None, given if isinstance(given, list) else [given]))
    return "; ".join(
        f"{key} {_listed(map(inert, sorted(found)))}" for key, found in values.items() if found
    )


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _link(public_url: str, path: str) -> str:
    """Percent-encodes the characters that URLs allow but chat services would treat as markup."""
    return public_url + _LINK_MARKUP.sub(lambda found: f"%{ord(found[0]):02X}", path)


def _incident_key(runs: list[Notification]) -> str:
    return "otelquorum-" + hashlib.sha256("\0".join(r.run_id for r in runs).encode()).hexdigest()


def _shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max(0, max_length - 1)] + "…"
