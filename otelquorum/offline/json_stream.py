"""Streams a JSON trace file of any size as small records.

The file may hold one record per line, one or more documents, or a JSON list of records.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TextIO

import ijson

from otelquorum.common.errors import Malformed
from otelquorum.otlp.json_text import PARSER, parse_if_usual

PARSED_WHOLE = 16 * 2**20  # characters; more is streamed, which is several times slower

_SPACE = re.compile(r"[\s\ufeff]*")
_HAS_LINES = re.compile(r'[\s\ufeff]*\{.*(\}\s*?(\n|$)|\n[\s\ufeff]*\{"resourceSpans"|\Z)')
# By nesting depth: the key of the list to descend into, and the key that describes its items.
_LISTS = ("resourceSpans", "scopeSpans", "spans")
_OWNERS = (None, "resource", "scope")
# Lists in an API's reply whose items are read one at a time, and objects that may wrap OTLP.
_REPLY_LISTS = ("data", "batches")
_WRAPPERS = ("trace", "result")
_Events = Iterator[tuple[str, Any]]


class JsonStream:
    """Parses a JSON trace file, and tracks the line number for error messages."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.line: int | None = 1  # where the current record, or the error, is; None if unknown

    def records(self) -> Iterator[Any]:
        has_lines = _HAS_LINES.match(self._file.read(PARSED_WHOLE))
        self._file.seek(0)
        read, number = self._file.readline if has_lines else self._file.read, 1
        while text := read(PARSED_WHOLE):
            self.line = number
            if len(text) < PARSED_WHOLE or (has_lines and text.endswith("\n")):
                yield from self._parse(text.rstrip(), number)
            else:
                self.line = number if has_lines else None
                yield from _stream(_ResumedReader(text, read, bool(has_lines)))
            number += 1

    def _parse(self, text: str, first_line: int) -> Iterator[Any]:
        if text.startswith('{"resourceSpans"') and (request := parse_if_usual(text)):
            yield request
            return
        at = counted = 0
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            self.line, counted = (self.line or 0) + text.count("\n", counted, at), at
            try:
                value, at = PARSER.raw_decode(text, at)
            except RecursionError:
                raise Malformed("the JSON is nested too deeply") from None
            except json.JSONDecodeError as error:
                self.line = first_line + error.lineno - 1
                problem = error.msg.removesuffix(" at")
                raise Malformed(f"it is cut off or not valid JSON ({problem})") from None
            yield from value if isinstance(value, list) else [value]


class _ResumedReader:
    """Adapts a partly read line or file to the UTF-8 byte stream that ijson reads."""

    def __init__(self, start: str, read: Callable[[int], str], is_line: bool) -> None:
        self._unread, self._read, self._is_line = start.lstrip("\ufeff"), read, is_line
        self._has_ended = False

    def read(self, size: int) -> bytes:
        if not size or self._has_ended:
            return b""
        text, self._unread = self._unread or self._read(size), ""
        self._has_ended = self._is_line and text.endswith("\n")
        return text.encode(errors="replace")


def _stream(source: _ResumedReader) -> Iterator[Any]:
    events: _Events = ijson.basic_parse(source, multiple_values=True)
    try:
        for event, value in events:
            if event not in ("start_array", "end_array"):
                yield from _split(event, value, events, 0)
    except ijson.JSONError:  # its message quotes the content
        raise Malformed("it is cut off or not valid JSON") from None
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None


def _split(event: str, value: Any, events: _Events, depth: int) -> Iterator[Any]:
    """Yields the object that starts at this parser event, once for each span inside it."""
    if depth == len(_LISTS) or event != "start_map":
        yield _build(event, value, events)
        return
    fields: dict[str, Any] = {}
    has_yielded = False
    while (key := next(events)[1]) is not None:
        event, value = next(events)
        if key == _LISTS[depth] and event == "start_array":
            while (item := next(events))[0] != "end_array":
                yield from (fields | {key: [part]} for part in _split(*item, events, depth + 1))
            has_yielded = True
        elif not depth and key in _REPLY_LISTS and event == "start_array":
            while (item := next(events))[0] != "end_array":
                yield {key: [_build(*item, events)]}
            fields[key] = []
        elif not depth and key in _WRAPPERS and event == "start_map":
            fields[key] = {}
            for part in _split(event, value, events, 0):
                if part.keys().isdisjoint((_LISTS[0], *_REPLY_LISTS)):
                    fields[key] = part
                else:
                    yield part
        elif has_yielded and key == _OWNERS[depth]:
            raise Malformed(f"in a document this large, {key} must come before its spans")
        else:
            fields[key] = _build(event, value, events)
    if not has_yielded:
        yield fields


def _build(event: str, value: Any, events: _Events) -> Any:
    """Builds one JSON value from parser events."""
    if event == "start_map":
        keys = iter(lambda: next(events)[1], None)
        return {key: _build(*next(events), events) for key in keys}
    if event == "start_array":
        return [_build(*item, events) for item in iter(events.__next__, ("end_array", None))]
    return float(value) if isinstance(value, Decimal) else value
