"""Hashes a branch's result. Only the digest leaves the process, never the result."""

import hashlib
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from math import isfinite
from pathlib import PurePath
from typing import Any

import msgspec
import rfc8785
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

_LARGEST_EXACT = 2**53 - 1


def digest(value: object) -> str:
    """SHA-256 over the RFC 8785 JSON of `value`. Raises TypeError if it has no JSON form."""
    return "sha256:" + hashlib.sha256(_canonical(_plain(value))).hexdigest()


def _canonical(plain: Any) -> bytes:
    try:
        return rfc8785.dumps(plain)
    except rfc8785.CanonicalizationError as error:
        raise TypeError(str(error)) from None


def _plain(value: object) -> Any:
    """Numbers that JSON cannot hold exactly become text, and sets become sorted lists."""
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_EXACT else str(int(value))
    if isinstance(value, float):
        return float(value) if isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=_canonical)
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if isinstance(value, str):
        return "".join(value)  # str() of an enum member would give its name
    if isinstance(value, PurePath):
        return str(value)
    # Dataclasses, enums, times, UUIDs, decimals and bytes. Their parts come back through here.
    return _plain(msgspec.to_builtins(value, order="deterministic", enc_hook=_nested))


def _nested(value: object) -> Any:
    if isinstance(value, BaseModel | PurePath | Mapping | Set | str | int | float):
        return _plain(value)
    with suppress(PydanticSerializationError):
        if not isinstance(value, Iterator):  # reading it would use it up
            return to_jsonable_python(value)  # URLs, addresses and the like
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _key(key: object) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else _canonical(plain).decode()
