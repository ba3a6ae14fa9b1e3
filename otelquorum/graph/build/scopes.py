"""Keeps nodes of the same name apart when they are in different namespaces or environments.

The first scope to use a name keeps the plain id, so ids change only where there is a clash. Any
other gets `NAME@SCOPE`. The choice is stored, so that restarts and replicas agree on it.
"""

import re
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from otelquorum.graph.series.measures import kind_of, name_of
from otelquorum.store.graph import GraphTables

_MAX_NODES = 100_000
_MAX_NAME = 130  # leaves room for the scope in an id
_MAX_PART = 32
_PRODUCTION = ("prod", "production", "prd")


class Scope(NamedTuple):
    """A `service.namespace` and a deployment environment. Either may be empty."""

    namespace: str = ""
    environment: str = ""

    def fits(self, other: "Scope") -> bool:
        """Whether the two may be the same. A service that starts to state its namespace, or that
        it is in production, stays the same node."""
        namespaces = {self.namespace, other.namespace} - {""}
        environments = {e if e not in _PRODUCTION else "" for e in (self[1], other[1])}
        return len(namespaces) <= 1 and len(environments) == 1

    def completed(self, other: "Scope") -> "Scope":
        return Scope(self.namespace or other.namespace, self.environment or other.environment)


class Scopes:
    """Assigns ids to scoped nodes. `version` changes whenever an earlier answer may be outdated."""

    def __init__(self, node_id: Callable[[str, str], str]) -> None:
        self._node_id = node_id
        self._variants: dict[str, dict[str, Scope]] = {}  # by plain id, and then by id
        self._by_id: dict[str, tuple[str, Scope]] = {}
        self._unsaved: set[str] = set()
        self.version = 0

    def scope_of(self, node: str) -> Scope:
        return self._by_id.get(node, ("", Scope()))[1]

    def find(self, plain: str, scope: Scope) -> str | None:
        """Return the known id that fits the scope, preferring an exact match."""
        fitting = [(s != scope, n) for n, s in self._variants_of(plain).items() if s.fits(scope)]
        return min(fitting)[1] if fitting else None

    def peer(self, plain: str, caller: str) -> str:
        """Return the id of a service that a caller names: the one beside it, if there is one."""
        scope = self.scope_of(caller)
        return self.find(plain, scope) or self.find(plain, Scope("", scope.environment)) or plain

    def dependency(self, plain: str, service: str) -> str:
        """Return the id of a service's agent, tool, queue or database. Namespaces share these."""
        bare, (_, environment) = self._by_id.get(service, (service, Scope()))
        first = self.scope_of(bare).environment
        # A service with no environment reserves no names, so its twin must keep off all of them.
        is_twin = bare != service and "" in (first, environment)
        is_twin = is_twin and not Scope("", first).fits(Scope("", environment))
        if not environment and not is_twin:
            return plain
        return self.resolve(plain, Scope("", environment), is_taken=is_twin)

    def resolve(self, plain: str, scope: Scope, is_taken: bool = False) -> str:
        """Return the id for a name in a scope, and reserve it."""
        if node := self.find(plain, scope):
            known = self.scope_of(node)
            if known.completed(scope) != known:
                self._add(node, plain, known.completed(scope))
                self.version += 1
            return node
        node, first = plain, self._variants_of(plain).get(plain)
        if first or is_taken:
            node = self._qualified(plain, scope, first or Scope())
            self.version += bool(first)
        if len(self._by_id) < _MAX_NODES and node not in self._by_id:
            self._add(node, plain, scope)
        return node

    def _qualified(self, plain: str, scope: Scope, first: Scope) -> str:
        parts = []
        if not Scope(scope.namespace).fits(Scope(first.namespace)):
            parts.append(scope.namespace)
        if not parts or not Scope("", scope.environment).fits(Scope("", first.environment)):
            parts.append(scope.environment or "default")
        for chosen in (parts, [part or "default" for part in scope]):
            # With a dot after it, NAME@SCOPE would be redacted as an email address.
            suffix = "/".join(re.sub(r"[.@/\s]", "-", part)[:_MAX_PART] for part in chosen)
            node = self._node_id(kind_of(plain), f"{name_of(plain)[:_MAX_NAME]}@{suffix}")
            if node not in self._by_id:
                break
        return node

    def _variants_of(self, plain: str) -> Mapping[str, Scope]:
        return dict(self._variants.get(plain, {}))  # a copy, as other threads may add to it

    def _add(self, node: str, plain: str, scope: Scope) -> None:
        self._variants.setdefault(plain, {})[node] = scope
        self._by_id[node] = plain, scope
        self._unsaved.add(node)

    def save(self, tables: GraphTables, stored_nodes: Container[str]) -> None:
        """Store the choices for the nodes that the graph has. Another replica's stand."""
        if unsaved := [node for node in list(self._unsaved) if node in stored_nodes]:
            stored = tables.scopes()
            ours = {node: self._by_id[node] for node in unsaved}
            tables.set_scopes(
                {
                    node: (plain, *scope)
                    for node, (plain, scope) in ours.items()
                    if node not in stored or scope.fits(Scope(*stored[node][1:]))
                }
            )
            self._unsaved.difference_update(unsaved)
            self._adopt(tables)

    def reload(self, tables: GraphTables, nodes_in_use: Container[str]) -> None:
        """Forget the names that never became nodes, or no longer are."""
        for node in [node for node in list(self._by_id) if node not in nodes_in_use]:
            plain, _ = self._by_id.pop(node)
            self._variants[plain].pop(node, None)
            if not self._variants[plain]:
                del self._variants[plain]
            self._unsaved.discard(node)
            self.version += 1
        self._unsaved.update(self._by_id.keys() - tables.scopes().keys())  # after a rollback
        self._adopt(tables)

    def _adopt(self, tables: GraphTables) -> None:
        for node, (plain, *parts) in tables.scopes().items():
            scope, ours = Scope(*parts), self._by_id.get(node)
            if ours is None or not ours[1].fits(scope):
                self._add(node, plain, scope)
                self._unsaved.discard(node)
                self.version += 1
