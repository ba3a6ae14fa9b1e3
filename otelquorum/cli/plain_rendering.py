"""The part of rich's interface that the commands use, with no colours and no wrapping."""

import io
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TextIO


class Text:
    """Text whose style is ignored."""

    def __init__(self, text: str = "", style: str = "") -> None:
        self.plain = text

    @classmethod
    def assemble(cls, *parts: "str | Text | tuple[str, str]") -> "Text":
        return cls("".join(part[0] if isinstance(part, tuple) else str(part) for part in parts))

    def append(self, text: "str | Text", style: str = "") -> None:
        self.plain += str(text)

    @property
    def cell_len(self) -> int:
        return len(self.plain)

    def __str__(self) -> str:
        return self.plain


class Padding:
    """Indents one line."""

    @staticmethod
    def indent(text: Text, level: int) -> str:
        return " " * level + str(text)


class Table:
    """Left-aligned columns, each as wide as its widest cell."""

    def __init__(self, show_header: bool = True, **_: object) -> None:
        self._headings: list[str] = []
        self._rows = [self._headings] if show_header else []

    def add_column(self, heading: str, **_: object) -> None:
        self._headings.append(heading)

    def add_row(self, *cells: Text) -> None:
        self._rows.append([str(cell) for cell in cells])

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)) for row in self._rows)


class Console:
    """Prints to standard output."""

    def __init__(self, **_: object) -> None:
        self.file: TextIO = sys.stdout
        self.is_terminal = self.file.isatty()
        self.width = shutil.get_terminal_size().columns

    def print(self, *things: object, **_: object) -> None:
        print(*things, file=self.file)

    @contextmanager
    def capture(self) -> Iterator[SimpleNamespace]:
        before, buffer = self.file, io.StringIO()
        self.file = buffer
        try:
            yield SimpleNamespace(get=buffer.getvalue)
        finally:
            self.file = before
