"""Extracts search phrases, the time window and durations from the text of a question."""

import re

from otelquorum.common.times import parse_duration

_MAX_PHRASES = 8
_QUOTED = re.compile(r"\"([^\"]+)\"|“([^”]+)”|`([^`]+)`|(?<!\w)'([^']+)'(?!\w)")
_IDENTIFIER = re.compile(r"\b[A-Za-z]+[-_][\w-]*\d[\w-]*|\b[0-9a-f]{16,32}\b")
_UNIT = r"(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)\b"
_LAST = re.compile(rf"\b(?:last|past) (\d{{1,4}} ?| ?(?=[a-z]{{3}}))({_UNIT})", re.I | re.A)
_DURATION = re.compile(rf"(?<![\w.])\d{{1,4}}(?:\.\d{{1,6}})? ?{_UNIT}(?! ago)", re.I | re.A)
_NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10}
_NUMBERS |= {"twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30}
_WITH_DIGITS = {
    r"today": "last 24 hours",
    r"(?:last|past|this) week": "last 7 days",
    r"(?:last|past) half(?: an)?[ -]hour": "last 30 minutes",
    **{f"(?:last|past) {word}": f"last {number}" for word, number in _NUMBERS.items()},
}
_OTHER_TIME = re.compile(
    r"\b(yesterday|ago|overnight|last night|this (morning|afternoon)|\d\d?:\d\d|\d\d? ?[ap]m"
    rf"|\d{{4}}-\d\d-\d\d|(last|past) [a-z ]{{1,12}} {_UNIT}|(last|past|this) month)\b",
    re.I | re.A,
)
# What any question may hold, whatever it is about.
_COMMON = """a about all an and any are at average by can count current currently did do does down
each error errors find for from get give has have how in is issue issues it its last latest list log
logs many max me mean minute minutes hour hours day days much now number of on or our over panel
past per problem problems rate request requests right runbook say second seconds service services
should show slow status that the there this time to today total trace traces up us usage use used
using value was we were what when which who why with work"""


def phrases(text: str) -> list[str]:
    """Returns the only text that logs may be searched for: quoted phrases, and ids."""
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    return list(dict.fromkeys([*quoted, *_IDENTIFIER.findall(unquoted(text))]))[:_MAX_PHRASES]


def unquoted(text: str) -> str:
    return _QUOTED.sub(" ", text)


def _with_digits(text: str) -> str:
    text = unquoted(text)
    for said, meant in _WITH_DIGITS.items():
        text = re.sub(rf"\b{said}\b", meant, text, flags=re.I)
    return text


def unread_time(text: str) -> str | None:
    """Returns words about time that `lookback` does not understand."""
    found = _OTHER_TIME.search(_LAST.sub(".", _with_digits(text)))
    return found[0] if found else None


def lookback(text: str) -> int | None:
    """Returns the length of a window such as "the last 10 minutes"."""
    found = _LAST.search(_with_digits(text))
    count = min(int(found[1].strip() or 1), 3650) if found else 0
    return parse_duration(f"{count}{found[2]}") if found else None


def thresholds(text: str) -> list[str]:
    """Returns the durations other than the window, in TraceQL syntax."""
    found = _DURATION.findall(_LAST.sub(" ", unquoted(text)))
    short = [each for each in found if not re.search(r"[\d ]d(ays?)?$", each.lower())]
    return [f"{max(1, parse_duration(each) // 10**6)}ms" for each in short]


def words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+|[^\W_a-z0-9]+", text.lower())


def significant_words(text: str) -> set[str]:
    """Returns the words of a text, without those that any question may contain."""
    return {word for word in words(text) if len(word) > 1}.difference(_COMMON.split())
