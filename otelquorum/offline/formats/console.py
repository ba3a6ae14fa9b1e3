"""Finds the spans that the Python SDK's `ConsoleSpanExporter` printed among a program's output."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from otelquorum.common.errors import Malformed
from otelquorum.offline.json_stream import PARSED_WHOLE, JsonStream

# The first four lines of a span, which no other output is likely to have.
SPAN_START = re.compile(r'\{\s*\n {4}"name": .*\n {4}"context": \{\s*\n {8}"trace_id": "0x')


class ConsoleStream(JsonStream):
    """Yields the printed spans, and skips all other text."""

    has_spans = False

    def records(self) -> Iterator[Any]:
        recent: deque[str] = deque(maxlen=4)
        span: list[str] = []
        first_line = 0
        for number, line in enumerate(iter(lambda: self._file.readline(PARSED_WHOLE), ""), 1):
            if span:
                span.append(line)
                if line.startswith("}"):
                    self.line, self.has_spans = first_line, True
                    yield from self._parse("".join(span[:-1]) + "}", first_line)
                    span = []
                continue
            recent.append(line)
            # Output that ends with no line break shares a line with the span's first brace.
            if '"trace_id"' in line and (start := SPAN_START.search(text := "".join(recent))):
                span, first_line = [text[start.start() :]], number - 3
        if span:
            self.line = first_line
            raise Malformed("it is cut off inside a span")
        self.line = None
