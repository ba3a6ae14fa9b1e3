"""The rules that tell a cause from a symptom, shared by the graph and the investigator.

Silence travels downstream: a node gets no work when the node that feeds it is silent. Errors and
latency travel upstream, back to callers.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeVar, get_args

K = TypeVar("K", bound=Hashable)

# A node with several faults is reported under the first. `waiting` is never a cause.
FaultKind = Literal["silent", "bad_requests", "failing", "slow", "lagging", "dropping", "waiting"]
PRECEDENCE: tuple[FaultKind, ...] = get_args(FaultKind)


def is_caused_upstream(symptom: str | None) -> bool:
    """Whether to look for the cause of this kind of symptom upstream, or else among callees."""
    return symptom == "silent"


def can_explain(cause: str | None, symptom: str | None) -> bool:
    """Whether a fault of the kind `cause`, on the side that `is_caused_upstream` gives, accounts
    for the symptom. Only silence explains silence, but a callee's silence also explains errors."""
    return cause == "silent" or not is_caused_upstream(symptom)


def root_causes(explained_by: Mapping[K, K | None], earliest: Callable[[K], Any]) -> dict[K, K]:
    """Follow each fault's chain of explanations to its end. A cycle must not explain itself away,
    so its root cause is the member that sorts first by `earliest`."""
    causes: dict[K, K] = {}
    for start in explained_by:
        at, path = start, dict[K, None]()
        while at not in causes:
            path[at] = None
            because = explained_by[at]
            if because is None:
                causes[at] = at
            elif because in path:
                first = min(list(path)[list(path).index(because) :], key=earliest)
                causes[at] = causes[first] = first
            else:
                at = because
        causes |= dict.fromkeys(path, causes[at])
    return causes
