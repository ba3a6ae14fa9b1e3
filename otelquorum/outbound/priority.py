"""Orders series for remote write, so that a rate-limited receiver gets the important ones first."""

from collections.abc import Mapping

from otelquorum.metrics.graph import EDGE_PREFIX
from otelquorum.outbound.write_request import Labels

Samples = dict[Labels, float]

# The metrics that report a bad run, most urgent first.
_ALARMS = (
    "otelquorum_last_alarm_timestamp_seconds",
    "otelquorum_false_complete_total",
    "otelquorum_unsupported_claims_total",
    "otelquorum_missed_runs_total",
)
_HIGH_CARDINALITY_LABELS = frozenset({"workflow", "service"})  # health metrics have neither


def prioritised(samples: Mapping[Labels, float]) -> tuple[Samples, Samples]:
    """Splits samples into the daemon's own series (health first, then alarms, then the rest) and
    the graph's edge series (grouped by edge)."""
    own, edges = [], []
    for labels in samples:
        named = dict(labels)
        name = named["__name__"]
        if name.startswith(EDGE_PREFIX):
            edges.append(((named.get("client", ""), named.get("server", "")), labels))
        elif name in _ALARMS:
            own.append((1 + _ALARMS.index(name), labels))
        else:
            own.append(
                (0 if _HIGH_CARDINALITY_LABELS.isdisjoint(named) else 1 + len(_ALARMS), labels)
            )
    return (
        {labels: samples[labels] for _, labels in sorted(own)},
        {labels: samples[labels] for _, labels in sorted(edges)},
    )
