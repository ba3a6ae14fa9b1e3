"""Drafts a `workflows:` entry from a workflow's history, as data and as commented YAML."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from otelquorum.common.times import MILLISECOND, MINUTE, format_duration
from otelquorum.discovery.backtest import Finding, backtest
from otelquorum.discovery.history import History
from otelquorum.discovery.patterns import Patterns
from otelquorum.discovery.profile import FEW_RUNS, Profile
from otelquorum.discovery.reading import GENERATED_ID

_TIMEOUT_HEADROOM = 3
_FINDINGS_SHOWN = 5
_HEADER = """\
# A draft from past runs. They show what did happen; edit this to say what must.
# Then use it: otelquorum serve --config THIS_FILE
"""


class Draft(NamedTuple):
    """A proposed policy entry, or the reason why there is none."""

    entry: dict[str, Any] | None
    note: str | None  # why there is no entry, or why it needs care
    yaml: str  # a list item for `workflows:`, or only a comment
    findings: list[Finding]  # the past runs that it would flag


def document(drafts: Iterable[str]) -> str:
    """Joins the YAML of several drafts into a settings file."""
    return f"{_HEADER}workflows:\n{''.join(drafts)}"


def draft(name: str, history: History, profile: Profile, min_runs: int) -> Draft:
    """Proposes what the finished runs support. With fewer than `min_runs` it proposes nothing."""
    patterns, runs = Patterns(profile), profile.finished
    needed = min_runs if profile.has_fixed_routes or min_runs == 1 else FEW_RUNS
    if runs < needed:
        note = f"Too little data: {_runs(runs)} finished, and a draft needs {needed}."
    elif not profile.steps:
        note = f"No steps: no tool, agent or node ran in its {_runs(runs)}, so none is owed."
    elif not (profile.usual or patterns.group or any(patterns.required_if.values())):
        note = f"No fixed shape: no step is in nearly all of its {_runs(runs)}, so none is owed."
    else:
        return _draft(name, history, profile, patterns)
    return Draft(None, note, f"  # {_quoted(name)}: {note}\n", [])


def _draft(name: str, history: History, profile: Profile, patterns: Patterns) -> Draft:
    runs, note = profile.finished, None
    if runs < FEW_RUNS:
        note = f"Too little data to be sure: in only {_runs(runs)}, an optional step may look owed."
    longest = max(run.duration for run in history.runs)
    timeout = max(1, math.ceil(longest * _TIMEOUT_HEADROOM / MINUTE)) * MINUTE
    took = format_duration(round(longest / MILLISECOND) * MILLISECOND)

    keys: list[tuple[str, Any, str]] = [
        ("name", name, f"from {_runs(runs)} that finished, of {len(history.runs):,}"),
        ("mode", "shadow", "judged and shown, but no alerts: delete this line to go live"),
        ("timeout", format_duration(timeout), f"the longest of {_runs(len(history.runs))}: {took}"),
    ]
    if GENERATED_ID in name:
        keys.insert(1, ("parent", _pattern(name), "its name holds a generated id"))
    if patterns.streams:
        why = f"steps outlived the parent's span in {_share(patterns.streamed, runs)}"
        keys.append(("streams", True, why))
    if patterns.group:
        why = f"one of these ran in {_share(patterns.runs_with_any(patterns.group), runs)}"
        keys.append(("groups", [{"of": patterns.group, "at_least": 1}], why))
    branches = [_branch(step, profile, patterns) for step in profile.steps]
    entry = {key: value for key, value, _ in keys} | {"branches": [each for each, _ in branches]}
    findings = backtest(entry, history, profile)

    lines = [f"  # {note}"] if note else []
    for index, (key, value, why) in enumerate(keys):
        lines.append(f"  {' ' if index else '-'} {key}: {_flow(value)}  # {why}")
    lines.append("    branches:")
    lines += [f"      - {_flow(branch)}  # {why}" for branch, why in branches]
    if rest := len(profile.ran) - len(profile.steps):
        lines.append(f"      # and {rest:,} more names, none of them more common")
    lines += _describe(findings, len(history.runs))
    return Draft(entry, note, "".join(f"{line}\n" for line in lines), findings)


def _branch(name: str, profile: Profile, patterns: Patterns) -> tuple[dict[str, Any], str]:
    """Returns a branch's keys, and the evidence for them."""
    keys: dict[str, Any] = {"id": name}
    evidence = [f"in {_share(profile.count(name), profile.finished)}"]
    if GENERATED_ID in name:
        keys["match"] = _pattern(name)
    if guarded := patterns.required_if.get(name):
        keys["required_if"] = _one_or_list(guarded)
    elif name not in profile.usual:
        keys["required"] = False
    if later := patterns.before.get(name):
        keys["before"] = _one_or_list(later)
    for other in dict.fromkeys([*(guarded or ()), *(later or ())]):
        share = _share(patterns.runs_in_order(name, other), profile.count(other))
        evidence.append(f"before {_quoted(other)} in {share}")
    if items := patterns.fan_outs.get(name):
        keys |= {"each": items.each} | ({"count": items.count_key} if items.count_key else {})
        evidence.append(f"several items in {_runs(items.runs)}")
    elif 2 * (calls := profile.call_counts(name))[1] < profile.count(name):
        evidence.append(f"up to {max(calls):,} calls a run: add `each` if they are a fan-out")
    return keys, "; ".join(evidence)


def _describe(findings: list[Finding], runs: int) -> Iterator[str]:
    if not findings:
        yield f"    # It would flag none of the {_runs(runs)}."
        return
    yield f"    # It would flag {len(findings):,} of the {_runs(runs)}:"
    for each in findings[:_FINDINGS_SHOWN]:
        gaps = ", ".join(f"{_quoted(step)} {status}" for step, status in each.gaps)
        yield f"    #   trace {each.trace_id}: {each.state} ({gaps or each.reason})"
    if len(findings) > _FINDINGS_SHOWN:
        yield f"    #   and {len(findings) - _FINDINGS_SHOWN:,} more"


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {_runs(whole)}"


def _pattern(name: str) -> dict[str, str]:
    return {"name": name.replace(GENERATED_ID, "*")}


def _one_or_list(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names


def _flow(value: Any) -> str:
    """Writes a value in YAML's one-line style, so that each line can carry its own comment."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _quoted(text: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_][\w.-]*|(\d+[dhm])+", text, re.ASCII)
    if is_word and text.lower() not in ("true", "false", "null", "yes", "no", "on", "off"):
        return text
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
