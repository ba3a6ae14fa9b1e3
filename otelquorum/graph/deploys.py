"""Finds changes of `service.version` near the onset of a fault."""

from collections.abc import Sequence

from otelquorum.common.times import HOUR, MINUTE, SECOND
from otelquorum.graph.series.measures import kind_of
from otelquorum.store.graph import GraphTables

_BEFORE = 15 * MINUTE
_AFTER = 2 * MINUTE  # a restart's gap comes before the new version's first span
_MAX_SERVICES = 5


def deploys_near(tables: GraphTables, node: str, callers: Sequence[str], onset: int) -> list[str]:
    """Return a sentence for each version change of the node or, if it is no service, of the
    services that call it."""
    services = [each for each in callers if kind_of(each) == "service"][:_MAX_SERVICES]
    sentences = []
    for service in [node] if kind_of(node) == "service" else services:
        # Each version's first span in each hour, in order.
        sightings = tables.versions(service, onset - _BEFORE - 2 * HOUR, onset + _AFTER)
        changes = [
            (at, sightings[position - 1][1], version)
            for position, (at, version) in enumerate(sightings)
            if position
            and at >= onset - _BEFORE
            and version != sightings[position - 1][1]
            and not any(v == version and t // HOUR == at // HOUR - 1 for t, v in sightings)
        ]
        if changes:
            at, old, new = min(changes, key=lambda change: abs(change[0] - onset))
            when = _relative(at - onset)
            sentences.append(f"{service} changed from version {old} to {new} {when} the onset.")
    return sentences


def _relative(offset: int) -> str:
    if abs(offset) <= 20 * SECOND:
        return "at"
    amount = (
        f"{abs(offset) // MINUTE} min"
        if abs(offset) >= 2 * MINUTE
        else f"{abs(offset) // SECOND} s"
    )
    return f"{amount} {'before' if offset < 0 else 'after'}"
