"""The order in which series are pushed: a receiver that limits its rate takes only the first."""

from collections.abc import Mapping

from otelquorum.metrics.graph import EDGE_PREFIX
from otelquorum.outbound.write_request import Labels

Samples = dict[Labels, float]

# What says that a run ended badly, the most urgent first.
_ALARMS = (
    "otelquorum_last_alarm_timestamp_seconds",
    "otelquorum_false_complete_total",
    "otelquorum_unsupported_claims_total",
    "otelquorum_missed_runs_total",
)
_MANY_VALUED = frozenset({"workflow", "service"})  # health has neither label, so it is small


def prioritised(samples: Mapping[Labels, float]) -> tuple[Samples, Samples]:
    """The daemon's own series, with its health first and its alarms next; and the graph's edges,
    each with its series together."""
    own, edges = [], []
    for labels in samples:
        named = dict(labels)
        name = named["__name__"]
        if name.startswith(EDGE_PREFIX):
            edges.append(((named.get("client", ""), named.get("server", "")), labels))
        elif name in _ALARMS:
            own.append((1 + _ALARMS.index(name), labels))
        else:
            own.append((0 if _MANY_VALUED.isdisjoint(named) else 1 + len(_ALARMS), labels))
    return (
        {labels: samples[labels] for _, labels in sorted(own)},
        {labels: samples[labels] for _, labels in sorted(edges)},
    )
