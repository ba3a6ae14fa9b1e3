"""Limits the graph's cardinality: decides which new names become nodes.

A flood of names must neither grow the graph nor shut out a real dependency. A name is admitted if
its service's token bucket for that kind has a token, or else once the name is called often enough.
The bucket refills, so no name holds a place against another.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from otelquorum.common.times import DAY, MINUTE
from otelquorum.graph.build.span_batch import GraphShape
from otelquorum.graph.series.measures import Series, kind_of
from otelquorum.runs.counters.rules import OTHER

MAX_NODES = 20_000
MAX_NEW_PER_SERVICE = 250  # of each kind; a node that is known already is free
_REFILLED_IN = DAY
_MIN_ALLOWANCE_AT_START = 10
_FEWEST_CALLS = 2  # to be admitted without a token
_HALF_LIFE = 30 * MINUTE  # of `_Allowance.busy`
_CANDIDATES = 50_000

Group = tuple[str, str]  # a service and a kind. The services themselves are in `_SERVICES`.
_SERVICES: Group = ("", "service")


@dataclass
class _Allowance:
    """A token bucket for new names."""

    size: int
    left: float
    at: int = 0
    busy: float = 0  # names lately admitted without a token; each raises the threshold by a call

    def advance(self, to: int) -> None:
        if self.at and to > self.at:
            self.left = min(self.size, self.left + self.size * (to - self.at) / _REFILLED_IN)
            self.busy /= 2 ** min((to - self.at) / _HALF_LIFE, 64)
        self.at = max(self.at, to)


class Admission:
    """Admits new node names. It runs on span time, so a backlog is treated as live traffic would
    be."""

    def __init__(self) -> None:
        self.overflowed = 0  # spans that were counted under (other)
        self._known: set[str] = set()
        self._used: set[str] = set()  # since `start_from`
        self._stored: Counter[Group] = Counter()
        self._allowances: dict[Group, _Allowance] = {}
        self._overall = _Allowance(MAX_NODES, MAX_NODES)
        self._candidates: Counter[str] = Counter()  # the calls of names that were refused

    def start_from(self, stored: Iterable[Series]) -> None:
        """Forget every node except those that are still stored or in use."""
        owners: dict[str, str] = {}  # the service that brought each node in
        for _, source, target in stored:
            for node, other in ((source, target), (target, source)):
                if kind_of(node) == "service":
                    owners[node] = ""
                elif node and not owners.get(node):
                    owners[node] = other if kind_of(other) == "service" else owners.get(other, "")
        self._known, self._used = owners.keys() | self._used, set()
        self._stored = Counter((owner, kind_of(node)) for node, owner in owners.items())
        self._allowances = {
            group: allowance
            for group, allowance in list(self._allowances.items())
            if not group[0] or group[0] in self._known
        }

    def __contains__(self, node: object) -> bool:
        return node in self._known

    def learn(self, nodes: Iterable[str]) -> None:
        """Mark stored nodes as known; another replica may have admitted them."""
        self._known.update(nodes)

    def admit(
        self,
        shapes: list[GraphShape],
        counts: list[int],
        ends: list[int],
        resolved: Container[str],
        now: int,
    ) -> list[GraphShape]:
        """Return the shapes with each refused name replaced by `(other)`. `counts` and `ends` give
        each shape's number of spans and latest end. A call to a `resolved` address needs no
        node."""
        services = ((_SERVICES, shape.service) for shape in shapes)
        self._consider(zip(services, counts, ends, strict=True), now)
        calls = (
            (((self._id(shape.service), kind_of(shape.node)), shape.node), count, end)
            for shape, count, end in zip(shapes, counts, ends, strict=True)
            if shape.node and shape.address not in resolved
        )
        self._consider(calls, now)

        admitted = []
        for shape, count in zip(shapes, counts, strict=True):
            service, node = self._id(shape.service), self._id(shape.node)
            if (service, node) == (shape.service, shape.node):
                admitted.append(shape)
            else:
                admitted.append(replace(shape, service=service, node=node))
                self.overflowed += count * (
                    service != shape.service or shape.address not in resolved
                )
        return admitted

    def _id(self, node: str) -> str:
        return node if not node or node in self._known else f"{kind_of(node)}:{OTHER}"

    def _consider(self, uses: Iterable[tuple[tuple[Group, str], int, int]], now: int) -> None:
        new: defaultdict[tuple[Group, str], int] = defaultdict(int)
        latest: dict[tuple[Group, str], int] = {}
        for use, count, end in uses:
            if use[1] in self._known:
                self._used.add(use[1])
            else:
                new[use] += count
                latest[use] = max(min(end, now), latest.get(use, 0))
        for use in sorted(new, key=lambda use: (-new[use], latest[use])):
            group, node = use
            calls = new[use] + self._candidates.pop(node, 0)
            if node in self._known or self._try_admit(group, calls, latest[use], now):
                self._known.add(node)
                self._used.add(node)
            else:
                self._candidates[node] = calls
        while len(self._candidates) > _CANDIDATES:
            self._candidates = Counter({n: c // 2 for n, c in self._candidates.items() if c > 1})

    def _try_admit(self, group: Group, calls: int, at: int, now: int) -> bool:
        if group not in self._allowances:
            size = MAX_NODES if group == _SERVICES else MAX_NEW_PER_SERVICE
            left = max(size - self._stored[group], _MIN_ALLOWANCE_AT_START)
            self._allowances[group] = _Allowance(size, left)
        own, overall = self._allowances[group], self._overall
        for allowance in (own, overall):
            allowance.at = min(allowance.at, now)  # the daemon's clock may have been set back
            allowance.advance(at)
        if len(self._known) >= 3 * MAX_NODES:  # the database is down, or eviction is behind
            return False
        if min(own.left, overall.left) >= 1:
            own.left, overall.left = own.left - 1, overall.left - 1
            return True
        if calls >= _FEWEST_CALLS + own.busy:
            own.busy += 1
            return True
        return False
