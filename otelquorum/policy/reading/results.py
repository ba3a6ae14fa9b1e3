"""Reads a call's result: removes the framework's wrappers, and detects errors returned as data."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from msgspec import Struct

from otelquorum.common.models import as_text
from otelquorum.frameworks.classify import MergedRows
from otelquorum.frameworks.rows import ANY_VALUE, Envelope
from otelquorum.policy.reading.content import UNKNOWN, parse, parse_again

_MAX_WRAPPERS = 8
_FAILED_STATUSES = ("error", "failed", "failure")
_ERROR_TEXT = re.compile(r"\s*error:", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\b(blocked|cancell?ed|declined|denied|refused|rejected|skipped|unknown|unavailable"
    r"|not (allowed|approved|available|executed|found|permitted|run))\b",
    re.IGNORECASE,
)
_BLOCK_KEYS = {"type", "text", "json", "annotations", "cache_control", "_meta", "meta", "id"}


class _Blocks(list[Any]):
    """Several blocks of content, as opposed to a list that the tool returned."""


class Result(Struct, gc=False):
    """A call's result without its wrappers."""

    value: Any = UNKNOWN  # what the tool itself returned
    is_flagged: bool = False  # the framework marks it as an error, as it would a span's status
    has_error_block: bool = False  # it is several blocks of content, and the first is an error

    @property
    def is_error(self) -> bool:
        """The built-in error detection, which a branch's `check` replaces."""
        return self.has_error_block or _is_error(self.value)

    @property
    def may_be_a_refusal(self) -> bool:
        """Whether the text reads like a refusal. It counts only if the call also has no span."""
        return isinstance(self.value, str) and bool(_REFUSAL.search(self.value, 0, 200))


def _is_error(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_ERROR_TEXT.match(value))
    return isinstance(value, dict) and says_failed(value)


def says_failed(result: dict[str, Any]) -> bool:
    """Whether an object's top-level keys report an error. Nested errors are treated as data."""
    status = result.get("status")
    return (
        bool(result.get("error"))
        or result.get("isError") is True
        or result.get("is_error") is True
        or result.get("success") is False
        or result.get("ok") is False
        or (isinstance(status, str) and status.lower() in _FAILED_STATUSES)
    )


def read_result(content: object, table: MergedRows) -> Result:
    if content is UNKNOWN:
        return Result()
    value, is_flagged = _unwrap(content, table.result_envelopes)
    if isinstance(value, str) and not is_flagged:
        is_flagged = _starts_with_any(value, table.error_texts)
    if isinstance(value, _Blocks):
        return Result(list(value), is_flagged, _is_error(value[0]))
    return Result(value, is_flagged)


def is_step_limit_text(content: object, table: MergedRows) -> bool:
    """Whether this is the text that a framework returns instead of a result at a step limit."""
    return isinstance(content, str) and _starts_with_any(content, table.step_limit_texts)


def _starts_with_any(text: str, patterns: list[re.Pattern[str]]) -> bool:
    return any(map(re.Pattern.match, patterns, repeat(text)))


def read_arguments(content: object, table: MergedRows) -> Any:
    return _unwrap(content, table.argument_envelopes)[0]


def _unwrap(content: object, envelopes: Sequence[Envelope]) -> tuple[Any, bool]:
    """Removes wrappers, and returns the inner value and whether any wrapper marked an error."""
    value, is_flagged = parse(content), False
    for _ in range(_MAX_WRAPPERS):
        inner = value
        if isinstance(value, dict):
            if (structured := _structured_content(value)) is not None:
                is_flagged, inner = is_flagged or says_failed(value), structured
            elif envelope := next((each for each in envelopes if _wraps(each, value)), None):
                is_flagged = is_flagged or envelope.failed or says_failed(value)
                inner = value.get(envelope.value) if envelope.value else value
            elif _is_mcp_result(value):
                inner = value["content"]
            elif len(value) == 1 and isinstance(output := value.get("output"), dict):
                inner = output if any(_wraps(each, output) for each in envelopes) else value
        elif not isinstance(value, _Blocks) and _are_blocks(value):
            inner = _join_blocks(value)
        if (inner := parse_again(inner)) is value:
            break
        value = inner
    return value, is_flagged


def _wraps(envelope: Envelope, value: dict[str, Any]) -> bool:
    for key, pattern in envelope.has.items():
        if key not in value:
            return False
        if pattern.pattern != ANY_VALUE:
            found = value[key]
            if (isinstance(found, dict | list) and found) or not pattern.fullmatch(as_text(found)):
                return False
    return not envelope.only or len(value) == len(envelope.has)


def _structured_content(value: dict[str, Any]) -> Any:
    """Returns an MCP result's structured content. MCP requires an object, so servers put any other
    value under `result`."""
    found = value.get("structuredContent", value.get("structured_content"))
    if not isinstance(found, dict) or not isinstance(value.get("content"), list):
        return None
    return found["result"] if found.keys() == {"result"} else found


def _is_mcp_result(value: dict[str, Any]) -> bool:
    """Whether this is an MCP result that omits `isError`."""
    return value.keys() <= {"content", "structuredContent", "_meta"} and _are_blocks(
        value.get("content")
    )


def _are_blocks(value: Any) -> bool:
    """Whether this is a list of content blocks, as MCP and most model APIs use for results."""
    return isinstance(value, list) and bool(value) and all(map(_is_block, value))


def _is_block(item: Any) -> bool:
    if not isinstance(item, dict) or not item.keys() <= _BLOCK_KEYS:
        return False
    if "type" not in item:
        return len(item) == 1 and ("json" in item or isinstance(item.get("text"), str))
    return item["type"] in ("text", "input_text") and isinstance(item.get("text"), str)


def _join_blocks(blocks: list[dict[str, Any]]) -> Any:
    parts = [block.get("text", block.get("json")) for block in blocks]
    return parts[0] if len(parts) == 1 else _Blocks(map(parse_again, parts))
