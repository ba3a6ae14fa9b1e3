"""Classifies an agent's reply as done, blocked or unfinished. "Done" only triggers the checks."""

import re
from typing import Literal

TurnResult = Literal["done", "blocked", "more", "unclear"]

_KEYWORDS: dict[str, TurnResult] = {"DONE": "done", "BLOCKED": "blocked", "CONTINUE": "more"}
_KEYWORD_LINE = re.compile(rf"^[\W_]*({'|'.join(_KEYWORDS)})(?![A-Za-z])")
# For an agent that answers in its own words instead of with a keyword.
_FINISHED = re.compile(r"\b(done|finished|completed?)\b", re.IGNORECASE)
_CANNOT = re.compile(
    r"\?\W*$|\b(cannot|can['\u2019]t|could ?n['\u2019o]t|unable|blocked|stuck)\b|"
    r"(\bnot|n['\u2019]t) (yet )?(done|finished|completed?)\b",
    re.IGNORECASE,
)
_HEDGED = re.compile(
    r"n['\u2019]t\b|['\u2019]ll\b|\?|\b(not|cannot|unable|almost|nearly|half|partly|partially|"
    r"step|part|next|will|when|once|until|if|yet|so far|remain\w*|continu\w+)\b",
    re.IGNORECASE,
)


def classify_turn(stop_reason: str, reply: str) -> TurnResult:
    if stop_reason == "refusal":
        return "blocked"
    if stop_reason != "end_turn":  # it was cut short
        return "more"
    lines = [line for line in reply.splitlines() if re.search(r"\w", line)] or [""]
    keywords = [_KEYWORDS[match[1]] for match in map(_KEYWORD_LINE.match, lines) if match]
    if keywords and (keywords[-1] != "done" or _KEYWORD_LINE.match(lines[-1])):
        return keywords[-1]
    if _CANNOT.search(lines[-1]):  # the checks might pass on only a part of the task
        return "more"
    if _HEDGED.search(lines[-1]):
        return "unclear"
    return "done" if keywords or _FINISHED.search(lines[-1]) else "unclear"
