"""Pydantic field types for user input, and validation errors that name the offending key."""

import difflib
import hashlib
import json
import re
import reprlib
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from otelquorum.common import redaction
from otelquorum.common.times import (
    TimeParseError,
    format_duration,
    format_time,
    parse_duration,
    parse_time,
)

MAX_NAME = 200
MAX_TEXT = 2000
MAX_ATTEMPT = 2**31 - 1
# Limits for JSON, where a parsed value takes far more memory than its text.
MAX_CONTAINERS = 6_000_000
MAX_COMMAS = 12_000_000
TOO_DENSE = f"over {MAX_CONTAINERS:,} objects and lists, or {MAX_COMMAS:,} commas"
_DIGEST_LENGTH = 17
_ENDS_IN_A_DIGEST = re.compile(r"#[0-9a-f]{16}\Z").search
_PROBLEMS_SHOWN = 5
_COMPARING_BUDGET = 2 * MAX_NAME**2


def check_text(text: str, longest: int = MAX_NAME) -> str:
    """Returns `text` if every supported database can store it unchanged, or raises ValueError."""
    if not 1 <= len(text) <= longest:
        raise ValueError(f"must have 1 to {longest} characters, not {len(text)}")
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError("is not valid Unicode text") from None
    return text


def _bounded(longest: int) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "minLength": 1, "maxLength": longest})


Name = Annotated[str, AfterValidator(check_text), _bounded(MAX_NAME)]
Text = Annotated[str, AfterValidator(partial(check_text, longest=MAX_TEXT)), _bounded(MAX_TEXT)]
Attempt = Annotated[int, Field(strict=True, ge=1, le=MAX_ATTEMPT)]
Duration = Annotated[
    int,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}], "examples": ["15m"]}),
]
Time = Annotated[
    int,
    PlainValidator(parse_time),
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


def is_too_dense(body: bytes) -> bool:
    """Returns whether a JSON body has so many values that parsing it would exhaust memory."""
    return len(body) > MAX_CONTAINERS and (
        body.count(b"{") + body.count(b"[") > MAX_CONTAINERS or body.count(b",") > MAX_COMMAS
    )


def parse_json(text: str | bytes) -> Any:
    """Parses JSON and rejects duplicate keys: a second `required` would silently override the
    first."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {_quoted(key)} is repeated")
    return mapping


def _quoted(key: object) -> str:
    """Quotes a key for an error message. It is redacted, since errors may be stored and a misplaced
    secret can appear as a key."""
    return reprlib.repr(redaction.without_secrets(key[:MAX_NAME]) if isinstance(key, str) else key)


def scalar_as_text(value: object) -> object:
    """Converts a number or boolean to text, as YAML does not read `7` or `true` as strings."""
    return as_text(value) if isinstance(value, int | float) else value


def as_text(value: object) -> str:
    """Returns a value's text form, so that `7` equals `"7"` and `True` equals `"true"`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def error_type_name(given: str | None) -> str | None:
    """Returns the stored form of an error's type. Some senders put a message there, which is
    content, so anything but a name becomes OpenTelemetry's fallback value."""
    if not given:
        return None
    is_name = re.fullmatch(r"[\w.:$<>*/+-]{1,150}", given) and item_name(given) == given
    return given if is_name else "_OTHER"


def item_name(key: object) -> str:
    """Returns the stored form of a fan-out item's key.

    A key that is too long, cannot be stored or holds a secret keeps its safe part and ends in a
    digest, so that it stays unique. The function is idempotent, and a key stored by 0.1.0 maps to
    the same result as its original.
    """
    if not isinstance(key, str | int | float) or key == "":
        raise ValueError("an item is a text or a number")
    return _redacted(_storable(as_text(key)))


@lru_cache(2**17)  # above the limit of a run's items, which are read each time that it is judged
def _redacted(text: str) -> str:
    start = text[:-_DIGEST_LENGTH] if _ENDS_IN_A_DIGEST(text) else text
    if redaction.without_secrets(start) == start:
        return text
    start = redaction.redact_until_stable(
        redaction.without_secrets, start, MAX_NAME - _DIGEST_LENGTH
    )
    return _with_digest(start, text.encode())


def _storable(text: str) -> str:
    try:
        return check_text(text)
    except ValueError:
        whole = text.encode(errors="backslashreplace")
        return _with_digest(whole.decode().replace("\0", "")[: MAX_NAME - _DIGEST_LENGTH], whole)


def _with_digest(start: str, whole: bytes) -> str:
    return f"{start}#{hashlib.sha256(whole).hexdigest()[: _DIGEST_LENGTH - 1]}"


Item = Annotated[str, PlainValidator(item_name, json_schema_input_type=str | int)]
Word = Annotated[Name, BeforeValidator(scalar_as_text)]


def nearest(word: str, choices: Iterable[str], at_least: float = 0) -> str | None:
    """Returns the choice most similar to `word`, if its similarity (0 to 1) reaches `at_least`."""
    word, ordered = word[:MAX_NAME].lower(), sorted(choices)
    # A comparison costs the square of the length or more, and there may be 100,000 choices.
    place, reach = bisect(ordered, word), _COMPARING_BUDGET // max(10, len(word)) ** 2
    near = ordered[max(0, place - reach) : place + reach]
    matches = difflib.get_close_matches(word, near, 1, at_least)
    return matches[0] if matches else None


def at_most(count: int) -> BeforeValidator:
    """Limits a collection's length before its entries are validated. Pydantic's `max_length` may
    first validate millions of entries, and keep an error for each."""

    def check(given: Any) -> Any:
        if isinstance(given, list | dict) and len(given) > count:
            raise ValueError(f"must have at most {count:,} entries, not {len(given):,}")
        return given

    return BeforeValidator(check)


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, so that a typo cannot weaken a rule."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise ValueError("must be a mapping of keys to values")
        known = cls.__pydantic_fields__
        for key in given:
            if key not in known:
                hint = nearest(str(key), known)
                raise ValueError(f"unknown key {_quoted(key)}; the nearest valid key is {hint!r}")
        return given


class KeyProblem(ValueError):
    """A validation error that a model raises about one of its nested keys."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f".{path}: {problem}")


def describe(errors: Iterable[Mapping[str, Any]], quotes_values: bool = True) -> str:
    """Formats pydantic's errors as `branches[1].max_age: ...`. The text names keys and branches,
    and with `quotes_values` it may quote an unreadable time or duration."""
    problems = []
    for error in errors:
        path = "".join(
            f"[{p}]" if isinstance(p, int) else f".{redaction.without_secrets(p[:MAX_NAME])}"
            for p in error["loc"]
        )
        message = error["msg"].removeprefix("Value error, ")
        if not quotes_values and isinstance(
            cause := error.get("ctx", {}).get("error"), TimeParseError
        ):
            message = f"it {cause.problem}"
        joint = ": " if path and not message.startswith(".") else ""
        problems.append(f"{path}{joint}{message}".lstrip("."))
    rest = len(problems) - _PROBLEMS_SHOWN
    return "; ".join(problems[:_PROBLEMS_SHOWN]) + (f"; and {rest} more" if rest > 0 else "")
