"""Reads span and resource attributes as typed values. A flag or number may be sent as text.

Error messages name the attribute but never its value, because errors are stored.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any

from otelquorum.common.models import (
    MAX_NAME,
    as_text,
    check_text,
    error_type_name,
    item_name,
    parse_json,
)
from otelquorum.common.semconv import ENVIRONMENT_KEYS, ERROR_TYPE
from otelquorum.otlp.spans import Attributes, SpanBody, Value
from otelquorum.quorum.facts import Origin

_FLAGS: dict[Value, bool] = {
    True: True,
    "true": True,
    "1": True,
    False: False,
    "false": False,
    "0": False,
}


class BadValue(Exception):
    """An attribute is missing, or has the wrong type or size."""


class Values:
    """Typed access to one set of attributes."""

    def __init__(self, attributes: Attributes, read: Callable[[Any], Value]) -> None:
        self.attributes, self._read = attributes, read

    def with_attributes(self, attributes: Attributes) -> "Values":
        """Wraps other attributes of the same export request."""
        return Values(attributes, self._read)

    def __contains__(self, key: str) -> bool:
        return key in self.attributes

    def match_text(self, key: str) -> str | None:
        """Returns any value as text, for matching only; never store it. Of a list, the last
        item."""
        if key not in self.attributes:
            return None
        value = self._read(self.attributes[key])
        if isinstance(value, tuple):
            value = value[-1] if value else None
        return "" if value is None else as_text(value)

    @cached_property
    def service(self) -> str:
        """The service name, if these are a resource's attributes."""
        return item_name(self.match_text("service.name") or "unknown_service")

    @cached_property
    def origin(self) -> Origin:
        """The service and environment, if these are a resource's attributes."""
        environment = next(filter(None, map(self.match_text, ENVIRONMENT_KEYS)), "")
        return Origin(self.service, environment and item_name(environment))

    @cached_property
    def version(self) -> str:
        """The `service.version` of a resource, or "" if it has none."""
        version = self.match_text("service.version")
        return item_name(version) if version else ""

    def error_type(self, span: SpanBody) -> str | None:
        """Returns the span's `error.type`, or else the type of its last exception."""
        exceptions = (e.attributes for e in reversed(span.events) if e.name == "exception")
        types = (self.with_attributes(each).match_text("exception.type") for each in exceptions)
        return error_type_name(self.match_text(ERROR_TYPE) or next(filter(None, types), None))

    def text(self, key: str, longest: int = MAX_NAME) -> str:
        text = self.optional_text(key, longest)
        if text is None:
            raise BadValue(f"{key} is {'empty' if key in self else 'missing'}")
        return text

    def optional_text(self, key: str, longest: int) -> str | None:
        if key not in self.attributes:
            return None
        value = self._read(self.attributes[key])
        if type(value) is not str:
            if type(value) is not int:
                raise BadValue(f"{key} must be text, in valid UTF-8")
            value = str(value)
        try:
            return check_text(value, longest) if value else None
        except ValueError as error:
            raise BadValue(f"{key} {error}") from None

    def item(self, key: str) -> str | None:
        if key not in self.attributes:
            return None
        value = self._read(self.attributes[key])
        return item_name(value) if isinstance(value, str | int | float) and value != "" else None

    def names(self, key: str, most: int) -> tuple[str, ...]:
        """Returns sorted item names from a list attribute, or from the JSON text of a list."""
        value = self._read(self.attributes[key])
        try:
            given = parse_json(value) if isinstance(value, str) else value
            if isinstance(given, list | tuple) and len(given) <= most:
                return tuple(sorted(set(map(item_name, given))))
        except ValueError:
            pass
        raise BadValue(f"{key} must be a list of at most {most:,} texts or numbers")

    def flag(self, key: str) -> bool:
        if key not in self.attributes:
            return False
        value = self._read(self.attributes[key])
        flag = _FLAGS.get(value.strip().lower() if isinstance(value, str) else value)
        if flag is None:
            raise BadValue(f"{key} must be true or false")
        return flag

    def count(self, key: str, most: int) -> int:
        """Returns a whole number from 1 to `most`, or 1 if the attribute is absent."""
        if key not in self.attributes:
            return 1
        value = self._read(self.attributes[key])
        try:
            if isinstance(value, str | int | float) and not isinstance(value, bool):
                number = Decimal(value)
                if 1 <= number <= most and number == int(number):
                    return int(number)
        except ArithmeticError:
            pass
        raise BadValue(f"{key} must be a whole number from 1 to {most}")
