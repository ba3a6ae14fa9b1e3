"""Parses the content of an attribute: a result, arguments or messages."""

import ast
import hashlib
import json
import math
import re
import warnings
from typing import Any

from otelquorum.common.models import as_text
from otelquorum.common.semconv import MAX_CONTENT
from otelquorum.otlp.spans import LONGEST_NAME

MAX_PYTHON_LITERAL = 2**18  # Python's parser needs far more time and memory than the JSON one

# Content that is absent, too large, cut off or not valid. It shows neither success nor failure.
UNKNOWN: Any = object()

_JSON_START = re.compile(r'[\s\ufeff]*(?:(?P<container>(\[\s*)*\{\s*("|$)|\[\s*")|[-\d\[{"tfn])')
_REDACTED = re.compile(r"[_\[<*]*(redacted|stripped|masked)[_\]>*]*|\[Scrubbed due to .*", re.I)
_PYTHON_START = re.compile(r"\s*\[?\{'")

# The parser's warnings quote the text that it is given.
warnings.filterwarnings("ignore", module="<unknown>")


def parse(content: object) -> Any:
    """Parses JSON text, returns other text unchanged, and returns UNKNOWN if it is truncated or too
    large. A Python dict's repr counts as JSON, because many frameworks record `str(result)`."""
    if not isinstance(content, str):
        return content
    if len(content) > MAX_CONTENT:
        return UNKNOWN
    if _PYTHON_START.match(content):
        return _python_literal(content)
    if start := _JSON_START.match(content):
        try:
            return json.loads(content.lstrip("\ufeff"), strict=False)
        except (RecursionError, ValueError):
            return UNKNOWN if start["container"] else content
    return content


def parse_messages(content: Any, or_a_reason: bool = False) -> Any:
    """Parses model messages, or returns None if they are unreadable. Text that mentions no tool
    call is returned as an empty list, to save parsing it."""
    if mentions_no_call(content, or_a_reason):
        return []
    if isinstance(content, str):
        content = parse(content) if _may_be_messages(content) else None
    return content if isinstance(content, dict | list) else None


def mentions_no_call(content: object, or_a_reason: bool = True) -> bool:
    """Whether this is the text of messages with no tool call, and optionally no finish reason."""
    return (
        isinstance(content, str)
        and not ("tool" in content or "function" in content or (or_a_reason and "eason" in content))
        and _may_be_messages(content)
    )


def _may_be_messages(text: str) -> bool:
    return len(text) <= MAX_CONTENT and text.rstrip()[-1:] in ("]", "}")


def short_text(value: Any) -> str:
    """Returns a name or an id as text. For a list, it returns the last item."""
    if type(value) is not str or value.startswith('["'):
        value = parse(value)
        value = value[-1] if isinstance(value, list) and value else value
        value = as_text(value) if isinstance(value, str | int) else ""
    return str(value)[:LONGEST_NAME]


def short_digest(text: str) -> int:
    """Returns a 56-bit digest, or 0 for no text. Ids and names are only compared, never stored."""
    if not text:
        return 0
    digest = hashlib.blake2b(text.encode("utf-8", "backslashreplace"), digest_size=7).digest()
    return int.from_bytes(digest)


def is_redacted(content: object) -> bool:
    """Whether this is a placeholder that an instrumentation or Collector put in place of
    content."""
    return isinstance(content, str) and len(content) < 100 and bool(_REDACTED.fullmatch(content))


def parse_again(value: Any) -> Any:
    """Parses a JSON object or array that was encoded as a string inside JSON. "42" stays text."""
    return parse(value) if isinstance(value, str) and value.lstrip()[:1] in "{[" else value


def _python_literal(text: str) -> Any:
    if len(text) > MAX_PYTHON_LITERAL:
        return UNKNOWN
    try:
        return _literal(ast.parse(text.strip(), mode="eval").body)
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        return UNKNOWN


def _literal(node: ast.expr | None) -> Any:
    """Evaluates a Python literal. Unlike `ast.literal_eval`, it keeps `ValueError('x')` as text."""
    match node:
        case ast.Constant(value=int() as number) if number.bit_length() > 4096:
            return math.inf  # in hex it may be too long to turn into text
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return -_literal(node.operand)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_literal, items))
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(k)): _literal(v) for k, v in zip(keys, values, strict=True)}
    return node and ast.unparse(node)
