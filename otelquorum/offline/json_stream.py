"""Reads OTLP/JSON of any size in small requests: one to a line, one document, or a list of them."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from otelquorum.otlp.from_json import PARSER
from otelquorum.otlp.protobuf_pieces import MAX_SPAN_BYTES, PIECE_BYTES
from otelquorum.refusals import Malformed, TooLarge

# At each depth, the key of the list to go into, and of what the list's items belong to.
_LISTS = ("resourceSpans", "scopeSpans", "spans")
_OWNERS = (None, "resource", "scope")
_SPACE = re.compile(r"[\s\ufeff]*")
_TOO_LARGE = object()


class JsonStream:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._lines_passed, self._is_last = 0, False

    def requests(self) -> Iterator[Any]:
        while first := self._peek():
            if first == "[":
                for _ in self._items("[", "]"):
                    yield from self._pieces(0)
            else:
                yield from self._pieces(0)

    @property
    def line(self) -> int:
        return self._line_of(self._at)

    def _pieces(self, depth: int) -> Iterator[Any]:
        """The next value, whole if it is small, or else once for each item of its list."""
        if depth == len(_LISTS):
            yield self._value()
        elif (whole := self._try_value(PIECE_BYTES)) is not _TOO_LARGE:
            yield whole
        else:
            rest: dict[str, Any] = {}
            has_yielded = False
            for _ in self._items("{", "}"):
                key = str(self._value())
                self._expect(":")
                if key == _LISTS[depth] and self._peek() == "[":
                    for _ in self._items("[", "]"):
                        yield from (rest | {key: [piece]} for piece in self._pieces(depth + 1))
                    has_yielded = True
                elif has_yielded and key == _OWNERS[depth]:
                    raise Malformed(f"in a document this large, {key} must come before its spans")
                else:
                    rest[key] = self._value()
            if not has_yielded:
                yield rest

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            raise self._error(f"expected {character!r}", self._at)
        self._at += 1

    def _value(self) -> Any:
        for most in (PIECE_BYTES, MAX_SPAN_BYTES):
            if (value := self._try_value(most)) is not _TOO_LARGE:
                return value
        raise TooLarge(f"a span is not valid JSON, or is over {MAX_SPAN_BYTES // 2**20} MiB")

    def _try_value(self, most: int) -> Any:
        self._peek()
        self._fill(most)
        try:
            value, self._at = PARSER.raw_decode(self._text, self._at)
        except RecursionError:
            raise Malformed("the JSON is nested too deeply") from None
        except json.JSONDecodeError as error:
            may_go_on = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
            if may_go_on and not self._is_last:
                return _TOO_LARGE
            raise self._error(error.msg.removesuffix(" at"), error.pos) from None
        return value

    def _peek(self) -> str:
        while True:
            self._fill(1)
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._is_last:
                return self._text[self._at : self._at + 1]

    def _fill(self, least: int) -> None:
        if not self._is_last and len(self._text) - self._at < least:
            wanted = least + PIECE_BYTES
            more = self._file.read(wanted)
            self._lines_passed += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
            self._is_last = len(more) < wanted

    def _line_of(self, position: int) -> int:
        return self._lines_passed + self._text.count("\n", 0, position) + 1

    def _error(self, problem: str, position: int) -> Exception:
        last = len(self._text.rstrip())
        if self._is_last and (position >= last or problem.startswith("Unterminated")):
            return BadLine(self._line_of(last), "it is cut off")
        # A line that was cut short is noticed only at the start of the next.
        before = len(self._text[:position].rstrip())
        starts_a_request = self._text.startswith(('{"resourceSpans"', 'resourceSpans"'), position)
        line = self._line_of(before if starts_a_request else position)
        return BadLine(line, f"it is cut off or not valid JSON ({problem})")


class BadLine(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line
