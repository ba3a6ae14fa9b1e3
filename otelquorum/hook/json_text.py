"""Edits JSON as text, so that a user's comments, layout and line endings stay as they are."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

JsonPath = Sequence[str | int]

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\r\n]*|/\*.*?\*/|[][{}:,]|[^][{}:,"/\s]+', re.DOTALL)


class _Node(NamedTuple):
    """Where a value is in the text."""

    start: int  # of its key, if it has one
    end: int
    key: str | None
    children: list["_Node"]


def without_comments(text: str) -> str:
    """Replaces comments with spaces, so that all else keeps its position."""
    return _TOKEN.sub(lambda t: re.sub(r"[^\r\n]", " ", t[0]) if t[0][0] == "/" else t[0], text)


def append(text: str, path: JsonPath, value: Any, key: str | None = None) -> str:
    """Adds a last item to the list at `path`, or with `key` a last member to the object there."""
    bare = without_comments(text)
    parent, _ = _find(bare, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    indented = re.search(r"^[ \t]+(?=\S)", bare, re.MULTILINE)
    step = indented[0] if indented else "  "
    outer = newline + step * len(path)
    added = json.dumps(value, indent=step, ensure_ascii=False)
    added = ("\n" + (f"{json.dumps(key)}: " if key else "") + added).replace("\n", outer + step)
    # After any comment that follows the last item.
    at = len(text[: parent.end - 1].rstrip())
    if not parent.children:
        return text[:at] + added + outer + text[parent.end - 1 :]
    last = parent.children[-1].end
    return f"{text[:last]},{text[last:at]}{added}{text[at:]}"


def remove(text: str, path: JsonPath) -> str:
    """Removes the value at `path`, with its key and its comma."""
    bare = without_comments(text)
    node, siblings = _find(bare, path)
    start, end = len(text[: node.start].rstrip()), node.end
    if len(siblings) == 1 and bare[start - 1] in "[{" and text[end:].lstrip()[0] in "]}":
        return text[:start] + text[end:].lstrip()
    if bare[start - 1].isspace() and not text[end:].lstrip(", \t").startswith(("\r", "\n")):
        start = node.start  # keep the line break that ends a comment
    if node is not siblings[-1]:
        comma = bare.index(",", end)
        return text[:start] + text[end:comma] + text[comma + 1 :]
    if len(siblings) > 1:
        comma = bare.rindex(",", 0, node.start)
        return text[:comma] + text[comma + 1 : start] + text[end:]
    return text[:start] + text[end:]


def _find(bare: str, path: JsonPath) -> tuple[_Node, list[_Node]]:
    """Returns the value at `path` in valid JSON, and all the values of its parent."""
    tokens = [token for token in _TOKEN.finditer(bare) if token[0] not in (":", ",")][::-1]

    def read(has_key: bool) -> _Node:
        start, children = tokens[-1].start(), []
        key = json.loads(tokens.pop()[0]) if has_key else None
        token = tokens.pop()
        if token[0] in ("{", "["):
            while tokens[-1][0] not in ("}", "]"):
                children.append(read(token[0] == "{"))
            token = tokens.pop()
        return _Node(start, token.end(), key, children)

    node = read(False)
    siblings = [node]
    for step in path:
        siblings = node.children
        # Of two members with one key, the last counts.
        node = siblings[step] if isinstance(step, int) else {s.key: s for s in siblings}[step]
    return node, siblings
