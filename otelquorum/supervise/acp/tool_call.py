"""Describes a tool call for the person who must allow it: its input, its paths and its diff."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from acp import schema

from otelquorum.common.sanitize import plain
from otelquorum.supervise.text import storable

_MAX_TITLE_LENGTH = 2000
_MAX_TEXT_LENGTH = 100_000
# difflib's time can grow with the square of the lines, and this runs on the event loop.
_MAX_LINES_COMPARED = 1000
_CONTEXT_LINES = 3


class ToolCall(NamedTuple):
    """The text of a permission request."""

    kind: str
    title: str
    detail: str
    input: str
    paths: str  # one on each line
    diff: str


def describe(call: Mapping[str, Any]) -> ToolCall:
    """`call` has the fields of an ACP tool call that are known so far."""
    given, content = call.get("raw_input"), call.get("content", ())
    edits = [part for part in content if isinstance(part, schema.FileEditToolCallContent)]
    paths = dict.fromkeys(each.path for each in (*call.get("locations", ()), *edits))
    texts = (getattr(getattr(part, "content", None), "text", "") for part in content)
    return ToolCall(
        call.get("kind", "other"),
        _shortened([call.get("title", "a tool call")], _MAX_TITLE_LENGTH),
        _shortened([json.dumps(given, ensure_ascii=False)] if given else []),
        _shortened([*_input_lines(given), *filter(None, texts)]),
        _shortened(map(plain, paths)),
        _shortened(line for edit in edits for line in _diff_lines(edit)),
    )


def _input_lines(given: object) -> Iterator[str]:
    """One field on each line. Text keeps its line breaks, indented so that none of its lines can
    pass for a field."""
    if not isinstance(given, dict):
        if given:
            yield given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        return
    for name, value in given.items():
        lines = _value_text(value).splitlines()
        if len(lines) > 1:
            yield f"{plain(name)}:"
            yield from (f"    {line}" for line in lines)
        else:
            yield f"{plain(name)}: {''.join(lines)}"


def _value_text(value: object) -> str:
    if isinstance(value, list) and any(isinstance(each, str) and "\n" in each for each in value):
        return "\n".join(map(_value_text, value))  # as in ["sh", "-c", SCRIPT]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _diff_lines(edit: schema.FileEditToolCallContent) -> Iterator[str]:
    path = plain(edit.path)
    yield f"--- {'/dev/null' if edit.old_text is None else path}"
    yield f"+++ {path}"
    old, new = ((text or "").splitlines(keepends=True) for text in (edit.old_text, edit.new_text))
    start = max(0, _equal_lines(old, new) - _CONTEXT_LINES)
    old, new = old[start:], new[start:]
    end = max(0, _equal_lines(old[::-1], new[::-1]) - _CONTEXT_LINES)
    old, new = old[: len(old) - end], new[: len(new) - end]
    if max(len(old), len(new)) <= _MAX_LINES_COMPARED:
        hunks = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES))
    else:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    for hunk in hunks:
        yield f"@@ line {start + hunk[0][1] + 1} @@"
        for tag, old_start, old_end, new_start, new_end in hunk:
            sign = " " if tag == "equal" else "-"
            yield from (sign + line.rstrip("\r\n") for line in old[old_start:old_end])
            if tag != "equal":
                yield from ("+" + line.rstrip("\r\n") for line in new[new_start:new_end])


def _equal_lines(old: list[str], new: list[str]) -> int:
    """Returns how many lines the two start with in common."""
    differing = (n for n, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _shortened(lines: Iterable[str], limit: int = _MAX_TEXT_LENGTH) -> str:
    """Joins lines. If the text must be cut it says so, because the rest would be allowed unseen."""
    text = "\n".join(lines)
    hidden = len(text) - limit
    return storable(text, limit) + f"\n[{hidden:,} more characters are not shown]" * (hidden > 0)
