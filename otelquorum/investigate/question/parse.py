"""Extracts search phrases, the time window, durations and words from the text of a question."""

import re

from otelquorum.common.times import DAY, parse_duration

_MAX_PHRASES = 8
_QUOTED = re.compile(r"\"([^\"]+)\"|“([^”]+)”|`([^`]+)`|(?<!\w)'([^']+)'(?!\w)")
_IDENTIFIER = re.compile(r"\b[A-Za-z]+[-_][\w-]*\d[\w-]*|\b[0-9a-f]{16,32}\b")
_AMOUNTS: dict[str, float] = {
    "one": 1,
    "two": 2,
    "three": 3,
    "four": 4,
    "five": 5,
    "six": 6,
    "ten": 10,
}
_AMOUNTS |= {"fifteen": 15, "twenty": 20, "thirty": 30, "half": 0.5, "half an": 0.5}
_UNIT = r"ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?"
_LOOKBACK = re.compile(
    rf"\b(?:last|past) (?:(\d{{1,4}}|{'|'.join(_AMOUNTS)})[ -]?|(?=[a-z]{{3}}))"
    rf"({_UNIT}|d|days?|weeks?)\b|\btoday\b",
    re.I | re.A,
)
_AGO = re.compile(rf"\b(\d{{1,4}}|{'|'.join(_AMOUNTS)}|an?) ?({_UNIT}|days?) ago\b", re.I | re.A)
_THRESHOLD = re.compile(
    r"(?:\b(?:(?:longer|slower|more) than|over|above|exceeding)|>) ?"
    rf"(\d{{1,4}}(?:\.\d{{1,6}})? ?(?:{_UNIT}))\b(?! ago)",
    re.I | re.A,
)
_OTHER_TIME = re.compile(
    rf"\b(yesterday|tomorrow|(over|to|last )night|\w+ (\w+ )?ago|\d\d?(:\d\d)? ?[ap]m|\d\d?:\d\d"
    rf"|\d{{4}}-\d\d-\d\d|(last|past) [a-z ]{{1,12}} ({_UNIT}|days)|noon|midnight|morning|afternoon"
    r"|evening|(last|past|this|next) (month|week|year)|weekend"
    r"|(mon|tue|wedne|thur|fri|satur|sun)s?day)\b",
    re.I | re.A,
)
_PAST = re.compile(r"\b(was|were|did|earlier|outage|incident|happened|caused|broke|went)\b", re.I)


def phrases(text: str) -> list[str]:
    """Returns the quoted phrases, and then the words that look like ids."""
    return list(dict.fromkeys([*quoted(text), *_IDENTIFIER.findall(unquoted(text))]))[:_MAX_PHRASES]


def quoted(text: str) -> list[str]:
    return ["".join(groups) for groups in _QUOTED.findall(text)]


def unquoted(text: str) -> str:
    return _QUOTED.sub(" ", text)


def lookback(text: str) -> int | None:
    """Returns the length of a window such as "the last 10 minutes". "Today" is 24 hours."""
    if not (found := _LOOKBACK.search(unquoted(text))):
        return None
    amount = (found[1] or "1").lower()
    count = _AMOUNTS.get(amount) or int(amount)
    return int(count * parse_duration(f"1{found[2]}")) if found[2] else DAY


def ago(text: str) -> int | None:
    """Returns how far back "2 hours ago" is, unless the text has a window too."""
    found = None if lookback(text) else _AGO.search(unquoted(text))
    if not found:
        return None
    count = _AMOUNTS.get(found[1].lower()) or (int(found[1]) if found[1].isdigit() else 1)
    return int(count * parse_duration(f"1{found[2]}")) or None


def thresholds(text: str) -> list[int]:
    """Returns durations such as that of "longer than 2 seconds"."""
    return [max(1, parse_duration(each)) for each in _THRESHOLD.findall(unquoted(text))]


def without_values(text: str) -> tuple[str, list[str]]:
    """Removes the quotes, durations and time that the functions above read. Returns the rest, and
    separately any other words about time, which nothing reads."""
    read_time = _AGO if ago(text) else _LOOKBACK
    text = _THRESHOLD.sub(" ", read_time.sub(" ", unquoted(text), count=1))
    times = [found[0] for pattern in (_LOOKBACK, _OTHER_TIME) for found in pattern.finditer(text)]
    return _OTHER_TIME.sub(" ", _LOOKBACK.sub(" ", text)), times


def is_about_the_past(text: str) -> bool:
    return bool(_PAST.search(unquoted(text)))


def words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+|[^\W_a-z0-9]+", text.lower())


def tokens(text: str) -> list[str]:
    """Like `words`, but `checkout-v2` stays whole, so that it is not taken for `checkout`."""
    text = re.sub(r"\bcan['\u2019]t\b|n['\u2019]t\b", " not", text.lower()).replace(
        "%", " percent "
    )
    return re.findall(r"[a-z0-9]+(?:[-_./:@]+[a-z0-9]+)*|[^\W_a-z0-9]+|[<>]", text)
