"""Reads runbooks into sections, and finds dependency chains such as `gateway -> normalizer ->
store` in them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from otelquorum.common.sanitize import plain
from otelquorum.investigate.sources.inventory import Section

MAX_FILES = 500
MAX_BYTES = 256 * 1024
_ARROW = re.compile(r"-+>|→")
_MAX_CHAIN_LENGTH = 1000


def read(folder: Path) -> dict[str, Section]:
    """Returns the sections of all runbooks in the folder, keyed by `FILE#Heading`."""
    sections: dict[str, Section] = {}
    files = (p for p in folder.rglob("*") if p.suffix.lower() in (".md", ".txt") and p.is_file())
    for path in sorted(islice(files, MAX_FILES)):
        with path.open("rb") as file:
            text = file.read(MAX_BYTES).decode("utf-8-sig", errors="replace")
        for section in _sections(text, path.stem):
            key = plain(f"{path.relative_to(folder).as_posix()}#{section.heading}")
            sections.setdefault(key, section)
    return sections


def _sections(text: str, heading: str) -> Iterator[Section]:
    lines: list[str] = []
    is_code = False
    for line in text.splitlines():
        is_code ^= line.startswith("```")
        if not is_code and re.match("#{1,6} ", line):
            if body := "\n".join(lines).strip():
                yield Section(heading, body)
            heading, lines = line.strip("# \t"), []
        else:
            lines.append(line)
    if body := "\n".join(lines).strip():
        yield Section(heading, body)


def chains(sections: Iterable[Section]) -> Iterator[list[str]]:
    for section in sections:
        for line in section.text.splitlines():
            names = [name.strip(" \t`*-.;") for name in _ARROW.split(line[:_MAX_CHAIN_LENGTH])]
            if len(names) > 1 and all(names):
                yield names
