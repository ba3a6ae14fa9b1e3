"""Traces for the policy, written as paths. Times are seconds."""

import hashlib

from tests.support import spans
from tests.support.facts import at


def span(path, start=1, end=2, attributes=None, trace="t", **fields):
    """`path` names its ancestors and itself, as in "review/turn/tests". "#" tells twins apart."""
    above, _, name = path.rpartition("/")

    def digest(text):
        return hashlib.sha256(text.encode()).digest()

    return spans.span(
        attributes,
        name=name.partition("#")[0],
        trace_id=digest(trace)[:16],
        span_id=digest(path)[:8],
        parent_span_id=digest(above)[:8] if above else b"",
        start=at(start),
        end=at(end),
        **fields,
    )


def whole(path="review", start=0, end=10, attributes=None, trace="t", ran=("tests", "security")):
    work = [span(f"{path}/{name}", start + 1, start + 2, trace=trace) for name in ran]
    return [*work, span(path, start, end, attributes, trace)]
