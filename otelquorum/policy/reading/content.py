"""Parses the content of an attribute: a result, arguments or messages."""

import ast
import json
import math
import re
import warnings
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from otelquorum.common.models import as_text
from otelquorum.common.semconv import MAX_CONTENT
from otelquorum.otlp.columns import Bools, Ints
from otelquorum.otlp.spans import LONGEST_NAME
from otelquorum.otlp.texts import Texts

MAX_PYTHON_LITERAL = 2**18  # Python's parser needs far more time and memory than the JSON one

# Content that is absent, too large, cut off or not valid. It shows neither success nor failure.
UNKNOWN: Any = object()

_JSON_START = re.compile(r'[\s\ufeff]*(?:(?P<container>(\[\s*)*\{\s*("|$)|\[\s*")|[-\d\[{"tfn])')
_REDACTED = re.compile(r"[_\[<*]*(redacted|stripped|masked)[_\]>*]*|\[Scrubbed due to .*", re.I)
_PYTHON_START = re.compile(r"\s*\[?\{'")
# `Texts.may_contain` needs four letters or more.
_CALL_WORDS = ("tool", "function")
_REASON_WORD = "eason"  # in `finish_reason` and `stopReason` alike
_MESSAGES_END = ("]", "}")
_decode_json = json.JSONDecoder(strict=False).decode
_DIGEST_OF_NOTHING = xxh3_64_intdigest(b"") >> 8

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
            return _decode_json(content.lstrip("\ufeff"))
        except (RecursionError, ValueError):
            return UNKNOWN if start["container"] else content
    return content


def parse_messages(content: Any, or_a_reason: bool = False) -> Any:
    """Parses model messages, or returns None if they are unreadable. Text that mentions no tool
    call is returned as an empty list, to save parsing it."""
    if isinstance(content, str):
        if len(content) > MAX_CONTENT or not content.rstrip().endswith(_MESSAGES_END):
            return None
        words = (*_CALL_WORDS, _REASON_WORD) if or_a_reason else _CALL_WORDS
        content = parse(content) if any(map(content.__contains__, words)) else []
    return content if isinstance(content, dict | list) else None


def mention_no_call(texts: Texts) -> Bools:
    """Returns which texts `parse_messages` is sure to read as an empty list."""
    is_whole = texts.end_with("".join(_MESSAGES_END)) & (texts.sizes <= MAX_CONTENT)
    return is_whole & ~texts.may_contain((*_CALL_WORDS, _REASON_WORD))


def short_text(value: Any) -> str:
    """Returns a name or an id as text. For a list, it returns the last item."""
    if type(value) is not str or value.startswith('["'):
        value = parse(value)
        value = value[-1] if isinstance(value, list) and value else value
        value = as_text(value) if isinstance(value, str | int) else ""
    return str(value)[:LONGEST_NAME]


def short_digest(text: str) -> int:
    """Returns a 56-bit digest, or 0 for no text. Ids and names are only compared, never stored."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 8 if text else 0


def short_digests(texts: Texts) -> Ints:
    """Returns each text's `short_digest`, or 0 where `short_text` might first change it."""
    digests = np.fromiter(map(xxh3_64_intdigest, texts.encoded()), np.uint64) >> np.uint64(8)
    is_plain = (digests != _DIGEST_OF_NOTHING) & (texts.sizes <= LONGEST_NAME)
    return np.where(is_plain & ~texts.start_with("["), digests.view(np.int64), 0)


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
