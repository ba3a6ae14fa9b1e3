"""Reads the YAML and JSON files that people write."""

from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from otelquorum.quorum.fields import parse_json

MAX_FILE_BYTES = 16 * 2**20


class BadDocument(Exception):
    """Its message names the file and, where known, the line."""


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_document(file)
    except OSError as error:
        raise BadDocument(f"{path}: {error.strerror}") from None


def parse_document(file: BinaryIO) -> Any:
    name, content = file.name, file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BadDocument(f"{name}: the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    with suppress(ValueError):
        return parse_json(content)
    try:
        # Like the JSON reader, it takes a BOM and UTF-16, and refuses a repeated key.
        return YAML(typ="safe", pure=True).load(content)
    except MarkedYAMLError as error:
        # The full message quotes the text, which may hold a password.
        problem = str(error.problem).partition(" with value")[0]
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (the file has a no-break space)" if "\xa0".encode() in content else ""
        raise BadDocument(f"{name}{line}: {problem}{hint}") from None
    except RecursionError:
        raise BadDocument(f"{name}: it is nested too deeply") from None
    except (YAMLError, ValueError, TypeError) as error:
        first_line = str(error).partition("\n")[0]
        raise BadDocument(f"{name}: it is not YAML or JSON in UTF-8: {first_line}") from None
