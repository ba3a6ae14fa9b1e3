"""Loads user-written YAML and JSON files, with size limits and errors that never quote secrets."""

from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from otelquorum.common.models import parse_json

MAX_FILE_BYTES = 16 * 2**20
_OVER = f"over the limit of {MAX_FILE_BYTES // 2**20} MiB"


class BadDocument(Exception):
    """A file cannot be loaded. The message names the file and, if known, the line."""


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_document(file)
    except OSError as error:
        raise BadDocument(f"{path}: {error.strerror}") from None


def parse_document(file: BinaryIO) -> Any:
    name, content = file.name, file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BadDocument(f"{name}: the file is {_OVER}")
    with suppress(ValueError):
        return parse_json(content)
    try:
        # Like the JSON reader, it takes a BOM and UTF-16, and refuses a repeated key.
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = _BoundedConstructor
        return reader.load(content)
    except MarkedYAMLError as error:
        # The full message quotes the text, which may hold a password.
        problem = str(error.problem).partition(" with value")[0]
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (the file has a no-break space)" if "\xa0".encode() in content else ""
        raise BadDocument(f"{name}{line}: {problem}{hint}") from None
    except RecursionError:
        raise BadDocument(f"{name}: it is nested too deeply") from None
    except YAMLError as error:
        first_line = str(error).partition("\n")[0]
        raise BadDocument(f"{name}: it is not YAML or JSON in UTF-8: {first_line}") from None
    except Exception:  # the reader has no error of its own for a bad directive or escape
        raise BadDocument(f"{name}: a % directive, a tag or an escape is not valid YAML") from None


class _BoundedConstructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        """Rejects a document whose aliases expand past the size limit (a "billion laughs")."""

        @cache
        def size(node: Node) -> int:
            if isinstance(node, ScalarNode):
                return len(node.value) + 1
            parts = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
            return 2 + sum(map(size, parts))

        if size(node) > MAX_FILE_BYTES:
            raise ConstructorError(problem=f"with its aliases written out, it is {_OVER}")
        return super().construct_document(node)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            problem = f"a value is not a valid {str(node.tag).rpartition(':')[2]}: put it in quotes"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None
