"""The kinds of node, and the measures that are recorded for nodes and edges."""

from typing import Literal, NamedTuple, get_args

Kind = Literal["service", "agent", "tool", "model", "queue", "database", "external"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# These emit no spans, so all that is known of them is what their callers saw.
PASSIVE_KINDS = ("model", "queue", "database", "external")

# Measures of an edge. One message may show in several spans, so only the first of these that an
# edge has is read.
CALL, CREATE, RECEIVE, POLL = EDGE_MEASURES = ("call", "create", "receive", "poll")
ANSWER = "answer"  # a call as its callee served it
GAP = "gap"  # a call's time outside its callee: the network, and queueing
LAG = "lag"  # a message's time in its queue
# Measures of a node.
SERVED = "served"  # a service's entry spans
OWN = "own"  # its time, less what it spent waiting on its calls
UNANSWERED = "unanswered"  # its outgoing calls that name no peer and that no span answers
MEASURES = (*EDGE_MEASURES, ANSWER, GAP, LAG, SERVED, OWN, UNANSWERED)

EXPORTED_EDGES = 1000  # the default number exported as metrics, at 26 series each

# A span's flags.
FAILED = 1
REJECTED = 2  # the callee said that the request was at fault


Edge = tuple[str, str]  # its source and its target


class Series(NamedTuple):
    """The identity of a time series: a measure of an edge, or of a node if `target` is empty."""

    measure: str
    source: str
    target: str = ""


def kind_of(node: str) -> str:
    return node.partition(":")[0]


def name_of(node: str) -> str:
    return node.partition(":")[2]


def bare_name(node: str) -> str:
    """Return a node's name as its spans give it, without the `@SCOPE` that a clash adds. A model's
    or host's `@` is part of its name."""
    name = name_of(node)
    return name if kind_of(node) in ("model", "external") else name.rpartition("@")[0] or name
