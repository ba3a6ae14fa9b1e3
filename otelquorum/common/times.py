"""Parses and formats times and durations, which the code holds as integer nanoseconds."""

import re
import reprlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

MILLISECOND = 10**6
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The lower bound catches seconds or milliseconds sent as nanoseconds. The upper bounds keep
# every time plus every duration inside a signed 64-bit column.
EARLIEST = (datetime(2000, 1, 1, tzinfo=UTC) - _EPOCH).days * DAY
LATEST = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH).days * DAY
LONGEST = 3650 * DAY

_UNITS = {
    spelling: size
    for size, spellings in {
        1: "ns",
        1000: "us µs",
        MILLISECOND: "ms",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s*([a-zµ]+)\s*")
_MAX_TEXT_LENGTH = 64
_NANOSECOND_DIGITS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")


class TimeParseError(ValueError):
    """Text is not a time or duration. `problem` omits the value, for errors that are stored."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(f"{reprlib.repr(value)} {problem}")
        self.problem = problem


def parse_duration(value: object) -> int:
    """Reads seconds, a `timedelta`, or text such as `250ms` or `1h30m`."""
    if isinstance(value, timedelta):
        nanoseconds = Decimal(value // timedelta(microseconds=1) * 1000)
    elif isinstance(value, int) and not isinstance(value, bool):
        nanoseconds = Decimal(value * SECOND)
    elif isinstance(value, float):
        nanoseconds = Decimal(repr(value)) * SECOND
    elif isinstance(value, str):
        nanoseconds = _sum_of_parts(value)
    else:
        raise ValueError("a duration is seconds, or text such as 250ms, 90s or 1h30m")
    if nanoseconds.is_nan() or not 0 <= nanoseconds <= LONGEST:
        raise ValueError(f"a duration lies between 0 and {format_duration(LONGEST)}")
    return round(nanoseconds)


def _sum_of_parts(value: str) -> Decimal:
    text = value.strip().lower()
    if len(text) <= _MAX_TEXT_LENGTH:
        if re.fullmatch(_NUMBER, text):
            return Decimal(text) * SECOND
        parts = _PART.findall(text)
        if parts and not _PART.sub("", text) and all(unit in _UNITS for _, unit in parts):
            return sum((Decimal(number) * _UNITS[unit] for number, unit in parts), Decimal())
    raise TimeParseError(
        value, "is not a duration: use seconds, or text such as 250ms, 90s or 1h30m"
    )


def format_duration(nanoseconds: int) -> str:
    text = ""
    for unit in ("d", "h", "m", "s", "ms", "us", "ns"):
        count, nanoseconds = divmod(nanoseconds, _UNITS[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def parse_time(value: object) -> int:
    """Reads RFC 3339 text, to the nanosecond, or a `datetime` with a time zone."""
    advice = "use RFC 3339, such as 2027-01-31T09:30:00Z"
    extra = 0
    if isinstance(value, datetime):
        moment = value
    elif isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise TimeParseError(value, f"is not a time: {advice}") from None
        if digits := _NANOSECOND_DIGITS.search(value):
            extra = int(digits[1].ljust(3, "0"))
    else:
        raise ValueError(f"a time is text: {advice}")
    if moment.utcoffset() is None:
        raise ValueError(f"the time has no time zone: {advice}")
    nanoseconds = (moment - _EPOCH) // timedelta(microseconds=1) * 1000 + extra
    if not EARLIEST <= nanoseconds < LATEST:
        raise ValueError("a time lies between the years 2000 and 2199")
    return nanoseconds


def format_time(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, SECOND)
    whole = (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]
    digits = f".{fraction:09d}".removesuffix("000").removesuffix("000").removesuffix(".000")
    return f"{whole}{digits}Z"
