"""Lookups in the framework table, cached so that each distinct shape of span is classified once."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from pydantic import TypeAdapter

from otelquorum.common.models import MAX_NAME
from otelquorum.common.yaml_loader import read_document
from otelquorum.frameworks.classify import Layout, MergedRows, SpanClass
from otelquorum.frameworks.rows import Framework, Frameworks, Source, key_pattern
from otelquorum.otlp.spans import Attributes, Read

_MAX_CACHE_CHARACTERS = 2_000_000
_MAX_ENTRY_CHARACTERS = 10_000
# The estimated overhead of a cache entry, beyond its text.
_ENTRY_CHARACTERS = 200
_LAYOUT_CHARACTERS = 2000


@cache
def _builtin_rows() -> tuple[Framework, ...]:
    document = read_document(Path(__file__).with_name("builtin.yaml"))
    rows: tuple[Framework, ...] = TypeAdapter(Frameworks).validate_python(document)
    return rows


class FrameworkTable:
    """The whole table: a user's rows, followed by the built-in ones."""

    def __init__(self, own_rows: Sequence[Framework] = ()) -> None:
        self.own_rows = tuple(own_rows)
        self.rows = (*own_rows, *_builtin_rows())
        self.for_scope = lru_cache(1024)(self._for_scope)
        self._by_rows = lru_cache(64)(self._merge)

    def _for_scope(self, scope: str) -> "ScopeTable":
        # Python's packages spell with dots what npm's spell with dashes.
        spelt = scope.replace("-", ".")
        fit = (any(s.replace("-", ".") in spelt for s in row.scope or [""]) for row in self.rows)
        return self._by_rows(tuple(fit))

    def _merge(self, fit: tuple[bool, ...]) -> "ScopeTable":
        return ScopeTable([row for row, fits in zip(self.rows, fit, strict=True) if fits])


@cache
def builtin_table() -> FrameworkTable:
    return FrameworkTable()


class ScopeTable:
    """The rows for one instrumentation scope."""

    def __init__(self, rows: Sequence[Framework]) -> None:
        self.merged = MergedRows(rows)
        keys = set(self.merged.attribute_keys())
        self._literal_keys = {key for key in keys if not key_pattern(key)}
        self._key_patterns = [pattern for key in keys if (pattern := key_pattern(key))]
        sources: Iterable[Source] = chain.from_iterable(self.merged.sources.values())
        self._prefixes = {source.flattened for source in sources if source.flattened}
        self._clear_caches()

    def classify(self, span_name: str, attributes: Attributes, read: Read) -> SpanClass:
        """Classifies a span, caching by its name, attribute keys and naming values."""
        layout = self.layout(tuple(attributes))
        shape = (span_name, *[read(attributes[key]) for key in layout.naming_keys])
        found = layout.classes.get(shape)
        if found is None:
            values = dict(zip(layout.naming_keys, shape[1:], strict=True))
            found = layout.classify(span_name, values)
            if self._has_room(map(str, shape)):
                layout.classes[shape] = found
        return found

    def layout(self, keys: tuple[str, ...]) -> Layout:
        return self._layouts.get(keys) or self._layout_of(keys)

    def _layout_of(self, keys: tuple[str, ...]) -> Layout:
        known = frozenset(filter(None, map(self._table_key, keys)))
        layout = self._by_known_keys.get(known)
        if layout is None:
            layout = Layout(self.merged, known)
            if self._has_room(known, _LAYOUT_CHARACTERS):
                self._by_known_keys[known] = layout
        if self._has_room(map(str, keys)):
            self._layouts[keys] = layout
        return layout

    def _find_table_key(self, key: object) -> str | None:
        if not isinstance(key, str) or len(key) > MAX_NAME:
            return None
        if key in self._literal_keys:
            return key
        if numbered := re.match(r"(.+?)\.\d+\.", key):
            return f"{numbered[1]}." if numbered[1] in self._prefixes else None
        return key if any(pattern.fullmatch(key) for pattern in self._key_patterns) else None

    def _table_key(self, key: str) -> str:
        """Returns the key itself if the table uses it, its prefix if it is numbered, or else
        nothing."""
        found = self._table_keys.get(key)
        if found is None:
            found = self._find_table_key(key) or ""
            if self._has_room([str(key)]):
                self._table_keys[key] = found
        return found

    def _has_room(self, texts: Iterable[str], overhead: int = _ENTRY_CHARACTERS) -> bool:
        """Reserves cache space for an entry, clearing the caches when they are full. Returns False
        for an oversized entry. This bounds memory when names are unique to each request."""
        size = sum(map(len, texts)) + overhead
        if size > _MAX_ENTRY_CHARACTERS:
            return False
        if self._cached_characters + size > _MAX_CACHE_CHARACTERS:
            self._clear_caches()
        self._cached_characters += size
        return True

    def _clear_caches(self) -> None:
        self._cached_characters = 0
        self._table_keys: dict[str, str] = {}
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._by_known_keys: dict[frozenset[str], Layout] = {}
