"""What an agent meant by ending its turn. At most it asks for the checks: it proves nothing."""

import re
from typing import Literal

Ending = Literal["done", "blocked", "more", "unclear"]

_MARKS: dict[str, Ending] = {"DONE": "done", "BLOCKED": "blocked", "CONTINUE": "more"}
_MARKED = re.compile(rf"^[\W_]*({'|'.join(_MARKS)})(?![A-Za-z])")
# For an agent that was asked for a mark, and answers in its own words.
_FINISHED = re.compile(r"\b(done|finished|completed?)\b", re.IGNORECASE)
_CANNOT = re.compile(
    r"\?\W*$|\b(cannot|can['\u2019]t|could ?n['\u2019o]t|unable|blocked|stuck)\b|"
    r"(\bnot|n['\u2019]t) (yet )?(done|finished|completed?)\b",
    re.IGNORECASE,
)
_NOT_QUITE = re.compile(
    r"n['\u2019]t\b|['\u2019]ll\b|\?|\b(not|cannot|unable|almost|nearly|half|partly|partially|"
    r"step|part|next|will|when|once|until|if|yet|so far|remain\w*|continu\w+)\b",
    re.IGNORECASE,
)


def read_ending(stop_reason: str, reply: str) -> Ending:
    if stop_reason == "refusal":
        return "blocked"
    if stop_reason != "end_turn":  # it was cut short
        return "more"
    lines = [line for line in reply.splitlines() if re.search(r"\w", line)] or [""]
    marks = [_MARKS[marked[1]] for marked in map(_MARKED.match, lines) if marked]
    if marks and (marks[-1] != "done" or _MARKED.match(lines[-1])):
        return marks[-1]
    if _CANNOT.search(lines[-1]):  # what passes the checks may be only a part of the task
        return "more"
    if _NOT_QUITE.search(lines[-1]):
        return "unclear"
    return "done" if marks or _FINISHED.search(lines[-1]) else "unclear"
