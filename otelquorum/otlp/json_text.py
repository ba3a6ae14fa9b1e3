"""Parses the text of an OTLP/JSON request, and leaves attribute values for when they are read.

msgspec reads what exporters write. Python's own parser decides on anything else, such as a prompt
that was cut inside a character, and words every error.
"""

import json
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

import msgspec

from otelquorum.common.errors import Malformed


class Pair(msgspec.Struct, gc=False):
    """An attribute whose value is still JSON text."""

    key: str
    value: msgspec.Raw


class _Span(TypedDict, total=False):
    traceId: Any
    spanId: Any
    parentSpanId: Any
    traceState: Any
    flags: Any
    name: Any
    kind: Any
    startTimeUnixNano: Any
    endTimeUnixNano: Any
    attributes: list[Pair]
    droppedAttributesCount: Any
    events: Any
    links: Any
    status: Any


class _ScopeSpans(TypedDict, total=False):
    scope: Any
    spans: list[_Span]


class _Resource(TypedDict, total=False):
    attributes: list[Pair]


class _ResourceSpans(TypedDict):
    resource: NotRequired[_Resource]
    scopeSpans: list[_ScopeSpans]


class _Request(TypedDict):
    resourceSpans: list[_ResourceSpans]


# Python refuses to parse a very long integer, so one stays text.
PARSER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 100 else digits)
_UNUSUAL = msgspec.DecodeError, RecursionError, UnicodeError
_usual_request = msgspec.json.Decoder(_Request).decode
_usual_value = msgspec.json.Decoder().decode


def parse_if_usual(text: bytes | str) -> Any:
    """Returns a request whose attributes are `Pair`s, or None if it is not as exporters write."""
    try:
        return _usual_request(text)
    except _UNUSUAL:
        return None


def parse_request(body: bytes) -> Any:
    try:
        return parse_if_usual(body) or parse_leniently(body)
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None


def parse_value(text: bytes) -> Any:
    """Parses a `Pair`'s value, or returns None if it is nested too deeply."""
    try:
        return _usual_value(text)
    except _UNUSUAL:
        with suppress(RecursionError, ValueError):
            return parse_leniently(text)
    return None


def parse_leniently(text: bytes) -> Any:
    return PARSER.decode(text.decode("utf-8-sig", "surrogateescape"))
