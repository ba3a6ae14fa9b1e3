"""Undoes Arize Phoenix's changes to a span's attributes. `span_list` reads the rest."""

from collections.abc import Iterator
from typing import Any

from otelquorum.offline.formats.span import json_text

_KIND = "openinference.span.kind"
_COLUMN_PREFIX = "attributes."
_JSON_ATTRIBUTES = ("metadata", "tool.parameters")  # sent as JSON text, which Phoenix parses


def original_attributes(record: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns flat OpenInference attributes, from nested ones or from a data frame's columns."""
    columns = {
        key.removeprefix(_COLUMN_PREFIX): value
        for key, value in record.items()
        if key.startswith(_COLUMN_PREFIX)
    }
    flat = dict(_flatten("", attributes | columns))
    for name in _JSON_ATTRIBUTES:
        prefix = f"{name}."
        parts = {k.removeprefix(prefix): flat.pop(k) for k in list(flat) if k.startswith(prefix)}
        if parts:
            flat.setdefault(name, json_text(parts))
    if (kind := str(record.get("span_kind") or "").strip().upper()) and kind != "UNKNOWN":
        flat.setdefault(_KIND, kind)
    return flat


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _flatten(f"{key}.{inner}" if key else inner, each)
    elif value is not None and value == value:  # a data frame's empty cell is null or NaN
        yield key, value


def rows_of_columns(record: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Returns the rows of a data frame that pandas saved by column, its default. None if `record`
    is anything else."""
    ids = record.get("context.span_id")
    if not isinstance(ids, dict) or not all(isinstance(each, dict) for each in record.values()):
        return None
    return [{name: column.get(row) for name, column in record.items()} for row in ids]
