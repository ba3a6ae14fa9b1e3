"""Classifies spans for the graph, by both the old and the new semantic conventions."""

import re
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec.structs import replace

from otelquorum.frameworks.classify import SpanClass
from otelquorum.graph.build.node_ids import NodeNames, address_id
from otelquorum.graph.build.span_batch import CLIENT, CONSUMER, LINK, PASSIVE, SERVER, GraphShape
from otelquorum.graph.series import measures
from otelquorum.otlp.shapes import Group
from otelquorum.otlp.spans import (
    KIND_CLIENT,
    KIND_CONSUMER,
    KIND_PRODUCER,
    KIND_SERVER,
    Attributes,
    SpanBody,
    has_failed,
    text_of,
)

_MAX_MESSAGES = 100_000
_LONGEST_HOST = 1000
_LONGEST_URL = 2000
_ORIGIN = re.compile(r"[^/?#]*//[^/?#]*")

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
URL_KEYS = ("url.full", "http.url")
_STATUS = (
    "http.response.status_code",
    "http.status_code",
    "rpc.status_code",
    "rpc.response.status_code",
    "rpc.grpc.status_code",
)
_BATCH_SIZE = ("messaging.batch.message_count",)
_MESSAGING = ("messaging.system", *_QUEUE, *_TEMPORARY, *_OPERATION, *_BATCH_SIZE)
_OF_ANY_CALL = (*_DATABASE_SYSTEM, *_DATABASE, *_MESSAGING)
_OF_A_REQUEST = (*_PEER, *_HOST, *_PORT, *_STATUS)
# Statuses that blame the request. A timeout or a rate limit does not.
_REJECTION = re.compile(r"4(?!08|29|99)\d\d|3|INVALID_ARGUMENT")


def shape_keys(kind: int, keys: Collection[str]) -> list[str]:
    """Return the keys whose values the graph reads in most spans of this kind that have them."""
    if kind == KIND_SERVER:
        return []
    wanted = _OF_ANY_CALL + _OF_A_REQUEST if kind >= KIND_CLIENT else _OF_ANY_CALL
    return [key for key in wanted if key in keys]


class NodeClassifier:
    """Finds the role and node of the spans of one resource and instrumentation scope."""

    def __init__(self, names: NodeNames, group: Group) -> None:
        self._names, self._read, resource = names, group.read, group.resource
        scoped = resource.match_text("service.namespace") or "", resource.origin.environment
        self._service = service = names.service(resource.service, *scoped)
        # One address may be a different service in each namespace and environment.
        self._network = "@" + "/".join(scoped)[:_LONGEST_HOST] if any(scoped) else ""
        self._shapes = names.shapes_of(service)
        self._plain, self._server = GraphShape(service), GraphShape(service, SERVER)
        version = resource.match_text("service.version")
        self.version = (service, version) if version else None
        self._is_ours = group.scope == "otelquorum"

    def classify(self, span: SpanBody, span_class: SpanClass) -> GraphShape:
        attributes = span.attributes
        shape = self._shape(span, attributes, span_class)
        if not has_failed(span.status.code, attributes):
            return shape
        status = self._first(attributes, _STATUS) if span.kind == KIND_CLIENT else ""
        flags = measures.FAILED | (measures.REJECTED if _REJECTION.fullmatch(status) else 0)
        return replace(shape, flags=flags)

    def _shape(self, span: SpanBody, attributes: Attributes, span_class: SpanClass) -> GraphShape:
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
            return GraphShape(self._service, CONSUMER)
        return self._client(attributes) if kind >= KIND_CLIENT else self._plain

    def _call(self, kind: str, name: str) -> GraphShape:
        return self._shapes.get((kind, name)) or self._names.shape(self._service, kind, name)

    def _first(self, attributes: Attributes, keys: tuple[str, ...]) -> str:
        for key in keys:
            if key in attributes and (value := self._read(attributes[key])) not in (None, ""):
                return str(value)
        return ""

    def _database(self, attributes: Attributes) -> GraphShape:
        system, name = self._first(attributes, _DATABASE_SYSTEM), self._first(attributes, _DATABASE)
        return self._call("database", f"{system}/{name}" if name else system)

    def _queue(self, attributes: Attributes) -> str:
        if self._first(attributes, _TEMPORARY).lower() == "true" and _QUEUE[0] not in attributes:
            return "(temporary)"
        return self._first(attributes, _QUEUE)

    def _messaging(self, span: SpanBody, attributes: Attributes) -> GraphShape:
        """Classify a messaging span. Its operation gives the direction, or failing that its
        kind."""
        operation = self._first(attributes, _OPERATION).lower()
        name = self._queue(attributes)
        batch = self._first(attributes, _BATCH_SIZE)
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
            return GraphShape(self._service, CONSUMER, queue, measure, weight)
        if operation in ("create", "send", "publish") or (
            not operation and span.kind == KIND_PRODUCER
        ):
            queue = self._call("queue", name or self._first(attributes, ("messaging.system",))).node
            measure = measures.CREATE if operation == "create" else measures.CALL
            return GraphShape(self._service, PASSIVE, queue, measure, size or 1, is_sender=True)
        return self._plain

    def _client(self, attributes: Attributes) -> GraphShape:
        node = address = ""
        if peer := self._first(attributes, _PEER):
            node = self._call("service", peer).node
        else:
            host, port = self._first(attributes, _HOST), self._first(attributes, _PORT)
            if not host and (url := self._first(attributes, URL_KEYS)):
                host, port = _host_and_port(url)
            if host:
                host = host[:_LONGEST_HOST].lower()
                node, address = (
                    self._call("external", host).node,
                    _address(host, port[:_LONGEST_HOST] + self._network),
                )
        return GraphShape(self._service, CLIENT, node, is_sender=True, address=address)


def link_shape(shape: GraphShape, is_root: int) -> GraphShape | None:
    """Return the shape of such a span's links, or None if they do not say where its work came from.
    A send's links name the messages that it carries."""
    queue = shape.node if shape.role == CONSUMER else ""
    has_source = shape.role != PASSIVE if is_root else shape.role == CONSUMER
    if has_source and (queue or shape.measure == measures.CALL):
        return GraphShape(shape.service, LINK, queue, shape.measure, flags=shape.flags)
    return None


@lru_cache(4096)
def _address(host: str, port: str) -> str:
    return address_id(f"{host}:{port}")


def url_origin(url: object) -> str:
    """Return all of a URL that decides its node: the text before its path."""
    text = str(url)[:_LONGEST_URL]
    found = _ORIGIN.match(text)
    return found[0] if found else text


def _host_and_port(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url_origin(url))
        return parts.hostname or "", str(parts.port or "")
    except ValueError:
        return "", ""
