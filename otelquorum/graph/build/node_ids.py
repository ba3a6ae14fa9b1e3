"""Builds node ids. Private data in names is redacted."""

import hashlib
import re
from collections.abc import Container
from functools import partial

from otelquorum.common import redaction
from otelquorum.common.models import MAX_NAME
from otelquorum.graph.build.scopes import Scope, Scopes
from otelquorum.graph.build.span_batch import INNER, PASSIVE, GraphShape
from otelquorum.graph.series.measures import kind_of, name_of

_MAX_NAME_READ = 5 * MAX_NAME  # a name can be megabytes
_REMEMBERED = 50_000
_DIGEST = re.compile(r"#[0-9a-f]{16}$")  # as `item_name` ends a service's name
# The values of `db.system` that `db.system.name` spells differently.
_RENAMED_SYSTEMS = {
    "adabas": "softwareag.adabas",
    "cache": "intersystems.cache",
    "cosmosdb": "azure.cosmosdb",
    "db2": "ibm.db2",
    "dynamodb": "aws.dynamodb",
    "firebird": "firebirdsql",
    "h2": "h2database",
    "hanadb": "sap.hana",
    "informix": "ibm.informix",
    "ingres": "actian.ingres",
    "intersystems_cache": "intersystems.cache",
    "maxdb": "sap.maxdb",
    "mssql": "microsoft.sql_server",
    "netezza": "ibm.netezza",
    "oracle": "oracle.db",
    "redshift": "aws.redshift",
    "spanner": "gcp.spanner",
}


def database_spellings(name: str) -> list[str]:
    """Return `SYSTEM/NAMESPACE` with the system's current name, and then with its older ones."""
    system, slash, rest = name.partition("/")
    current = _RENAMED_SYSTEMS.get(system, system)
    older = (old for old, new in _RENAMED_SYSTEMS.items() if new == current)
    return [f"{each}{slash}{rest}" for each in (current, *older)]


def node_id(kind: str, name: str) -> str:
    """Return the id `KIND:NAME`, with the name redacted. Redacting twice changes nothing."""
    text = name[:_MAX_NAME_READ].encode(errors="backslashreplace").decode().replace("\0", "")
    redacted = redaction.redact_until_stable(partial(_redacted, kind), text, MAX_NAME)
    return f"{kind}:{redacted or 'unknown'}"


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
    """Caches graph shapes, so that a name is redacted once and not for each span."""

    def __init__(self, known_nodes: Container[str] = ()) -> None:
        self.scopes, self._known_nodes = Scopes(node_id), known_nodes
        self._by_service: dict[str, dict[tuple[str, object], GraphShape]] = {}
        self._databases: dict[str, str] = {}  # the id in use, by its current spelling
        self._remembered = self._scopes_version = 0

    def epoch(self) -> object:
        """Return an object that stays the same for as long as the ids given so far hold."""
        if self._scopes_version != self.scopes.version:
            self._forget()
        return self._by_service

    def service(self, name: str, namespace: str = "", environment: str = "") -> str:
        self.epoch()
        key = ("service", (name, namespace[:MAX_NAME], environment))
        if not (shape := self.shapes_of("").get(key)):
            parts = (
                part and name_of(node_id("service", part)) for part in (namespace, environment)
            )
            scope = Scope(*(part.lower() for part in parts))
            shape = GraphShape("", PASSIVE, self.scopes.resolve(node_id("service", name), scope))
            self._remember("", key, shape, len(name))
        return shape.node

    def shapes_of(self, service: str) -> dict[tuple[str, object], GraphShape]:
        """Return the cached shapes of a service's calls, by kind and name."""
        return self._by_service.setdefault(service, {})

    def shape(self, service: str, kind: str, name: str) -> GraphShape:
        node = self._database_id(name) if kind == "database" else node_id(kind, name)
        if kind == "service":
            node = self.scopes.peer(node, service)
        elif kind not in ("model", "external"):  # every environment calls the same ones
            node = self.scopes.dependency(node, service)
        shape = GraphShape(service, INNER if kind in ("agent", "tool") else PASSIVE, node)
        self._remember(service, (kind, name), shape, len(name))
        return shape

    def _database_id(self, name: str) -> str:
        """Return one id for the old and the new name of a database system: the one in use."""
        new, *old = (node_id("database", each) for each in database_spellings(name))
        if not old:
            return new
        in_use = [node for node in (new, *old) if node in self._known_nodes]
        if len(self._databases) >= _REMEMBERED:
            self._databases.clear()
        return self._databases.setdefault(new, in_use[0] if in_use else node_id("database", name))

    def _remember(
        self, service: str, key: tuple[str, object], shape: GraphShape, size: int
    ) -> None:
        if size <= _MAX_NAME_READ:
            if self._remembered >= _REMEMBERED:
                self._forget()
            self.shapes_of(service)[key] = shape
            self._remembered += 1 + size // MAX_NAME

    def _forget(self) -> None:
        self._scopes_version = self.scopes.version
        for shapes in list(self._by_service.values()):
            shapes.clear()  # a reader may still hold it
        self._by_service, self._remembered = {}, 0
