"""Classifies spans for the graph, by both the old and the new semantic conventions."""

import re
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress, count
from operator import ge
from urllib.parse import urlsplit

from msgspec.structs import replace

from otelquorum.common.semconv import ERROR_TYPE, OPEN
from otelquorum.common.times import HOUR
from otelquorum.frameworks.classify import SpanClass
from otelquorum.frameworks.columns import Columns
from otelquorum.graph.build.node_ids import NodeNames, address_id
from otelquorum.graph.build.span_batch import (
    CLIENT,
    CONSUMER,
    LINK,
    PASSIVE,
    SERVER,
    SpanBatch,
    SpanShape,
)
from otelquorum.graph.series import measures
from otelquorum.otlp.spans import (
    KIND_CLIENT,
    KIND_CONSUMER,
    KIND_PRODUCER,
    KIND_SERVER,
    SPAN_ID_BYTES,
    STATUS_ERROR,
    TRACE_ID_BYTES,
    Attributes,
    Read,
    Span,
    text_of,
)
from otelquorum.otlp.values import Values
from otelquorum.policy.core.observation import ROOT

_IDS_BYTES = TRACE_ID_BYTES + SPAN_ID_BYTES
_MAX_MESSAGES = 100_000
_LONGEST_HOST = 1000

_DATABASE_SYSTEM = ("db.system.name", "db.system")
_NEW_DATABASE_SYSTEM = _DATABASE_SYSTEM[0]
_DATABASE = ("db.namespace", "db.name")
_QUEUE = ("messaging.destination.template", "messaging.destination.name", "messaging.destination")
_TEMPORARY = (
    "messaging.destination.temporary",
    "messaging.destination.anonymous",
    "messaging.temp_destination",
)
_OPERATION = ("messaging.operation.type", "messaging.operation")
_MESSAGE_ID = ("messaging.message.id", "messaging.message_id")
_PEER = ("service.peer.name", "peer.service")
_HOST = ("server.address", "net.peer.name")
_PORT = ("server.port", "net.peer.port")
_URL = ("url.full", "http.url")
_STATUS = (
    "http.response.status_code",
    "http.status_code",
    "rpc.status_code",
    "rpc.response.status_code",
    "rpc.grpc.status_code",
)
# Statuses that blame the request. A timeout or a rate limit does not.
_REJECTION = re.compile(r"4(?!08|29|99)\d\d|3|INVALID_ARGUMENT")


class NodeClassifier:
    """Finds the role and node of each span of one instrumentation scope in one export."""

    def __init__(self, names: NodeNames, resource: Values, scope: str, read: Read) -> None:
        self._names, self._read = names, read
        scoped = resource.match_text("service.namespace") or "", resource.origin.environment
        self._service = service = names.service(resource.service, *scoped)
        # One address may be a different service in each namespace and environment.
        self._network = "@" + "/".join(scoped)[:_LONGEST_HOST] if any(scoped) else ""
        self._shapes = names.shapes_of(service)
        self._plain, self._server = SpanShape(service), SpanShape(service, SERVER)
        self._version = resource.match_text("service.version")
        self._is_ours = scope == "otelquorum"

    def read(self, columns: Columns, into: SpanBatch) -> None:
        spans, attributes = columns.spans, columns.attributes
        starts = [span.start_time_unix_nano for span in spans]
        ends = [span.end_time_unix_nano for span in spans]
        for at in compress(count(), map(ge, starts, ends)):
            if OPEN in attributes[at]:  # skip a span that is still open; it counts when it ends
                starts[at] = ends[at] = 0
        shapes = [
            self._failed(span, own, span_class)
            if span.status.code == STATUS_ERROR or ERROR_TYPE in own
            else self._shape(span, own, span_class)
            for span, own, span_class in zip(spans, attributes, columns.classes, strict=True)
        ]
        # A send's links name the messages that it carries, not where its work came from.
        links = [
            (at, *link)
            for at, shape, parent_id in zip(count(), shapes, columns.parent_ids)
            if (shape.role != PASSIVE if parent_id == ROOT else shape.role == CONSUMER)
            and spans[at].links
            for link in _links(spans[at], shape)
        ]
        traces, own, parents = map(
            bytearray().join, (columns.trace_ids, columns.span_ids, columns.parent_ids)
        )
        if self._version and (times := list(filter(None, starts))):
            first, last = min(times), max(times)
            if first // HOUR != last // HOUR:  # keep the first span of each hour
                times = list({time // HOUR: time for time in sorted(times, reverse=True)}.values())
            else:
                times = [first]
            into.versions += [(self._service, time, self._version) for time in times]
        into.extend(
            SpanBatch(shapes, traces, own, parents, array("Q", starts), array("Q", ends), links)
        )

    def _failed(self, span: Span, attributes: Attributes, span_class: SpanClass) -> SpanShape:
        status = self._first(attributes, _STATUS) if span.kind == KIND_CLIENT else ""
        flags = measures.FAILED | (measures.REJECTED if _REJECTION.fullmatch(status) else 0)
        return replace(self._shape(span, attributes, span_class), flags=flags)

    def _shape(self, span: Span, attributes: Attributes, span_class: SpanClass) -> SpanShape:
        kind = span.kind
        if kind == KIND_SERVER:
            # An MCP server's span is a call of its tool, whether or not its client exports one.
            return (
                self._call(*span_class.node)
                if span_class.node and span_class.kind == "tool"
                else self._server
            )
        if self._is_ours:
            what, _, name = text_of(span.name).partition(" ")
            return self._call("agent" if what == "run" else "tool", name) if name else self._plain
        if kind == KIND_CLIENT and _NEW_DATABASE_SYSTEM in attributes:  # the commonest, so first
            return self._database(attributes)
        if span_class.node:
            return self._call(*span_class.node)
        if self._first(attributes, _DATABASE_SYSTEM):
            return self._database(attributes)
        if "messaging.system" in attributes or (kind >= KIND_PRODUCER and self._queue(attributes)):
            return self._messaging(span, attributes)
        if kind == KIND_CONSUMER:
            return SpanShape(self._service, CONSUMER)
        return self._client(attributes) if kind >= KIND_CLIENT else self._plain

    def _call(self, kind: str, name: str) -> SpanShape:
        return self._shapes.get((kind, name)) or self._names.shape(self._service, kind, name)

    def _first(self, attributes: Attributes, keys: tuple[str, ...]) -> str:
        for key in keys:
            if key in attributes and (value := self._read(attributes[key])) not in (None, ""):
                return str(value)
        return ""

    def _database(self, attributes: Attributes) -> SpanShape:
        system, name = self._first(attributes, _DATABASE_SYSTEM), self._first(attributes, _DATABASE)
        return self._call("database", f"{system}/{name}" if name else system)

    def _queue(self, attributes: Attributes) -> str:
        if self._first(attributes, _TEMPORARY).lower() == "true" and _QUEUE[0] not in attributes:
            return "(temporary)"
        return self._first(attributes, _QUEUE)

    def _messaging(self, span: Span, attributes: Attributes) -> SpanShape:
        """Classify a messaging span. Its operation gives the direction, or failing that its
        kind."""
        operation = self._first(attributes, _OPERATION).lower()
        name = self._queue(attributes)
        batch = self._first(attributes, ("messaging.batch.message_count",))
        size = min(int(batch), _MAX_MESSAGES) if batch.isdecimal() and len(batch) < 20 else None
        if operation in ("receive", "process", "deliver") or (
            not operation and span.kind == KIND_CONSUMER
        ):
            measure, weight = measures.CALL, size or len(span.links) or 1
            if operation == "receive":
                has_message = size or span.links or self._first(attributes, _MESSAGE_ID)
                measure = measures.RECEIVE if has_message else measures.POLL
                weight = 0 if size == 0 else weight
            queue = name and self._call("queue", name).node
            return SpanShape(self._service, CONSUMER, queue, measure, weight)
        if operation in ("create", "send", "publish") or (
            not operation and span.kind == KIND_PRODUCER
        ):
            queue = self._call("queue", name or self._first(attributes, ("messaging.system",))).node
            measure = measures.CREATE if operation == "create" else measures.CALL
            return SpanShape(self._service, PASSIVE, queue, measure, size or 1, is_sender=True)
        return self._plain

    def _client(self, attributes: Attributes) -> SpanShape:
        node = address = ""
        if peer := self._first(attributes, _PEER):
            node = self._call("service", peer).node
        else:
            host, port = self._first(attributes, _HOST), self._first(attributes, _PORT)
            if not host and (url := self._first(attributes, _URL)):
                host, port = _host_and_port(url)
            if host:
                host = host[:_LONGEST_HOST].lower()
                node, address = (
                    self._call("external", host).node,
                    _address(host, port[:_LONGEST_HOST] + self._network),
                )
        return SpanShape(self._service, CLIENT, node, is_sender=True, address=address)


def _links(span: Span, shape: SpanShape) -> Iterator[tuple[SpanShape, bytes]]:
    queue = shape.node if shape.role == CONSUMER else ""
    if queue or shape.measure == measures.CALL:
        tie = SpanShape(shape.service, LINK, queue, shape.measure, flags=shape.flags)
        for link in span.links:
            target = link.trace_id + link.span_id
            if len(target) == _IDS_BYTES and target != span.trace_id + span.parent_span_id:
                yield tie, target


@lru_cache(4096)
def _address(host: str, port: str) -> str:
    return address_id(f"{host}:{port}")


def _host_and_port(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url[:2000])
        return parts.hostname or "", str(parts.port or "")
    except ValueError:
        return "", ""
