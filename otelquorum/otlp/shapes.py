"""Shapes: what many spans have in common, so that a rule runs once for all of them.

A shape is a `SpanBody` with only its low-cardinality fields. Reading any other raises
`Varies`, and the caller then runs the same rule on each span. So a remembered result can depend on
nothing that differs between the shape's spans.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, cast

from otelquorum.otlp.spans import Attributes, Event, Link, Read, Status
from otelquorum.otlp.values import Values

MAX_VALUE_BYTES = 256  # a longer value is left out of a shape
# A decoder forgets all its shapes when it has this many, or when they take this much.
MAX_SHAPES = 30_000
MAX_SHAPE_BYTES = 16 * 2**20

# Given a scope's name, a span kind and a span's attribute keys, returns those whose values are part
# of its shape. It affects only speed.
ShapeKeys = Callable[[str, int, tuple[str, ...]], Collection[str]]


class Varies(Exception):
    """A rule read something that differs between the spans of a shape."""

    def __init__(self, key: str | None = None) -> None:
        self.key = key  # the attribute, if it was one


@dataclass(frozen=True, eq=False, slots=True)
class Group:
    """A resource and an instrumentation scope, with the functions that parse attribute values."""

    resource: Values
    scope: str
    read: Read
    # Like `read`, but also returns maps and nested lists. None if the value is unreadable.
    read_nested: Callable[[Any], object]


class Layout(NamedTuple):
    """A span kind and a list of attribute keys, within a group."""

    group: Group
    kind: int
    positions: dict[str, int]  # of each key; if one is repeated, the last counts
    shape_keys: tuple[str, ...]

    @classmethod
    def of(cls, group: Group, kind: int, keys: Sequence[str], shape_keys: ShapeKeys) -> "Layout":
        positions = {key: position for position, key in enumerate(keys)}
        return cls(group, kind, positions, tuple(shape_keys(group.scope, kind, tuple(positions))))


class Header(NamedTuple):
    """The rest of what a shape knows about its spans. Flags are 0 or 1."""

    status_code: int
    flags: int
    link_count: int
    has_status_message: int
    has_trace_state: int
    has_dropped_attributes: int
    has_events: int
    has_ids: int  # of valid lengths
    is_root: int


class _Attributes(Mapping[str, Any]):
    __slots__ = ("_keys", "_values")

    def __init__(self, keys: Collection[str], values: Attributes) -> None:
        self._keys, self._values = keys, values

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, key: str) -> Any:
        if key not in self._values and key in self._keys:
            raise Varies(key)
        return self._values[key]


class _Counted:
    """A list of which only the length is known."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, _: object) -> NoReturn:
        raise Varies


class _Status(NamedTuple):
    code: int
    has_message: int

    @property
    def message(self) -> str:
        if self.has_message:
            raise Varies
        return ""


class Shape:
    """The spans with one layout, name and header, and the same values of its shape keys."""

    __slots__ = ("_values", "attributes", "group", "header", "kind", "layout", "name", "results")

    def __init__(self, layout: Layout, name: str, header: Header, values: Attributes) -> None:
        self.layout, self.group, self.kind = layout, layout.group, layout.kind
        self.name, self.header, self._values = name, header, values
        self.attributes: Attributes = _Attributes(layout.positions, values)
        self.results: dict[str, tuple[object, Any]] = {}  # see `Columns.evaluate`

    def with_values(self, values: Attributes) -> "Shape":
        """Returns the narrower shape of the spans that also have these raw values."""
        return Shape(self.layout, self.name, self.header, {**self._values, **values})

    @property
    def status(self) -> Status:
        return _Status(self.header.status_code, self.header.has_status_message)

    @property
    def flags(self) -> int:
        return self.header.flags

    @property
    def dropped_attributes_count(self) -> int:
        return self.header.has_dropped_attributes

    @property
    def trace_state(self) -> str:
        if self.header.has_trace_state:
            raise Varies
        return ""

    @property
    def events(self) -> Sequence[Event]:
        if self.header.has_events:
            raise Varies
        return ()

    @property
    def links(self) -> Sequence[Link]:
        count = self.header.link_count
        return cast("Sequence[Link]", _Counted(count)) if count else ()
