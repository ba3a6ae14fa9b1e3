"""Builds node ids. An id depends only on the span, and private data in names is redacted."""

import hashlib
import re
from functools import partial

from otelquorum.common import redaction
from otelquorum.common.models import MAX_NAME
from otelquorum.graph.build.span_batch import INNER, PASSIVE, SpanShape
from otelquorum.graph.series.measures import kind_of, name_of

_MAX_NAME_READ = 5 * MAX_NAME  # a name can be megabytes
_REMEMBERED = 50_000
_DIGEST = re.compile(r"#[0-9a-f]{16}$")  # as `item_name` ends a service's name


def node_id(kind: str, name: str) -> str:
    """Return the id `KIND:NAME`, with the name redacted. Redacting twice changes nothing."""
    text = name[:_MAX_NAME_READ].encode(errors="backslashreplace").decode().replace("\0", "")
    return f"{kind}:{redaction.settled(partial(_redacted, kind), text, MAX_NAME) or 'unknown'}"


def redacted_id(node: str) -> str:
    """Redact an id that was declared in the settings, or stored by an earlier release."""
    return node and node_id(kind_of(node), name_of(node))


def address_id(address: str) -> str:
    """Return a key for `HOST:PORT`. It is only compared, so a digest replaces an address that would
    be redacted."""
    if name_of(node_id("external", address)) == address or _DIGEST.fullmatch(address):
        return address
    return "#" + hashlib.sha256(address.encode(errors="backslashreplace")).hexdigest()[:16]


def _redacted(kind: str, name: str) -> str:
    if kind in ("agent", "tool") and redaction.is_prose(name):
        return redaction.UNNAMED
    name = redaction.without_secrets(_DIGEST.sub("", name))
    # A topic such as `/home/kitchen/light` is no file.
    return redaction.without_ids(name if kind == "queue" else redaction.without_home(name))


class NodeNames:
    """Caches span shapes, so that a name is redacted once and not for each span."""

    def __init__(self) -> None:
        self._by_service: dict[str, dict[tuple[str, object], SpanShape]] = {}
        self._remembered = 0

    def service(self, name: str) -> str:
        return (self.shapes_of("").get(("service", name)) or self.shape("", "service", name)).node

    def shapes_of(self, service: str) -> dict[tuple[str, object], SpanShape]:
        """Return the cached shapes of a service's calls, by kind and name."""
        return self._by_service.setdefault(service, {})

    def shape(self, service: str, kind: str, name: str) -> SpanShape:
        shape = SpanShape(
            service, INNER if kind in ("agent", "tool") else PASSIVE, node_id(kind, name)
        )
        if len(name) <= _MAX_NAME_READ:
            if self._remembered >= _REMEMBERED:
                for shapes in list(self._by_service.values()):
                    shapes.clear()  # a reader may still hold it
                self._by_service, self._remembered = {}, 0
            self.shapes_of(service)[kind, name] = shape
            self._remembered += 1 + len(name) // MAX_NAME
        return shape
