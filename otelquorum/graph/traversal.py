"""Breadth-first traversal of the dependency graph."""

from collections.abc import Container, Iterable, Iterator, Mapping


def walk(
    start: Iterable[str], neighbours: Mapping[str, Iterable[str]], stop_at: Container[str] = ()
) -> Iterator[str]:
    """Yield the start nodes, and then each node that can be reached from them, nearest first.
    A node in `stop_at` is yielded but not walked through, unless it is a start node."""
    order = list(dict.fromkeys(start))
    starts, visited = len(order), set(order)
    for position, node in enumerate(order):
        yield node
        if position < starts or node not in stop_at:
            for each in neighbours.get(node, ()):
                if each not in visited:
                    visited.add(each)
                    order.append(each)
