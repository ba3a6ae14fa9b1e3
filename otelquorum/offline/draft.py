"""Proposes a policy from past traces."""

import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from otelquorum.ingest.frameworks import PLUMBING
from otelquorum.ingest.meaning import Read
from otelquorum.ingest.scan import Harvest, scan
from otelquorum.otlp.spans import Attributes, Batch
from otelquorum.policy.chains import chains_of
from otelquorum.policy.model import Policy, name_label
from otelquorum.policy.observation import Chunk, Observation
from otelquorum.policy.segments import Segment, segments_of
from otelquorum.policy.tree import Tree
from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.fields import check_text
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.quorum.states import DEFAULT_TOLERANCES
from otelquorum.quorum.times import MILLISECOND, MINUTE, format_duration

_HEADROOM = 3
_MOST_BRANCHES = 50
_TOLERANCE = DEFAULT_TOLERANCES.clock_tolerance
_HEADER = """\
# A draft from past traces. They show what did happen; edit this to say what must.
# Then try it: otelquorum check TRACES --config THIS_FILE
workflows:"""


class Drafter:
    def __init__(self) -> None:
        self._harvest = Harvest()
        self._names: dict[str, tuple[str, ...]] = {}

    def hear(self, batch: Batch) -> None:
        scan(batch, time.time_ns(), self._label_by_name, self._harvest)

    def draft(self) -> str | None:
        traces = self._harvest.arrivals.traces
        children: defaultdict[str, set[str]] = defaultdict(set)
        for trace in traces.values():
            for parent, branch in _pairs(trace):
                children[parent].add(branch)
        # The real rules do the counting, so that pauses and handoffs are read as they will be.
        entries = [
            {"name": name, "timeout": 1, "branches": sorted(children[name])}
            for name in sorted(children)
        ]
        policy = Policy.model_validate({"workflows": entries})
        segments = [
            segment
            for trace_id, trace in traces.items()
            for segment in segments_of(trace_id.hex(), trace, policy, _TOLERANCE)
        ]
        runs: defaultdict[str, list[list[Segment]]] = defaultdict(list)
        for chain in chains_of(segments, _TOLERANCE):
            runs[parse_manifest(chain[0].manifest).workflow].append(chain)
        lines = [line for name in sorted(runs) for line in _entry(name, runs[name])]
        return "\n".join([_HEADER, *lines, ""]) if lines else None

    def _label_by_name(self, name: str, _: str, __: Attributes, ___: Read) -> tuple[str, ...]:
        if name not in self._names:
            self._names[name] = (name_label(name),) if _is_proposable(name) else ()
        return self._names[name]


def _is_proposable(name: str) -> bool:
    try:
        return "*" not in check_text(name) and not re.fullmatch(PLUMBING, name)
    except ValueError:
        return False


def _pairs(trace: Chunk) -> Iterator[tuple[str, str]]:
    """Each outermost call, with the next calls inside it. In a trace that shows no framework's
    calls, every span counts as one."""
    tree = Tree(trace)
    children = tree.children()
    has_calls = any("call" in span.signs and span.labels for span in tree.spans.values())
    pending: list[tuple[Observation, str | None]] = [
        (span, None) for top in children if top not in tree.spans for span in children[top]
    ]
    while pending:
        span, parent = pending.pop()
        if span.labels and ("call" in span.signs or not has_calls):
            name = span.labels[0].removeprefix(name_label(""))
            if parent is not None and name != parent:
                yield parent, name
                continue
            parent = name
        pending += [(child, parent) for child in children.get(span.span_id, ())]


def _entry(name: str, runs: list[list[Segment]]) -> Iterator[str]:
    # A run that failed or is still paused was cut short, so it says nothing of what is usual.
    ended = [chain for chain in runs if chain[-1].ending == "success"] or runs
    seen = Counter(
        branch
        for chain in ended
        for branch in {f.branch_id for s in chain for f in s.facts if isinstance(f, Receipt)}
    )
    if not seen:
        return
    longest = max(sum(segment.end - segment.start for segment in chain) for chain in runs)
    timeout = max(1, math.ceil(longest * _HEADROOM / MINUTE)) * MINUTE
    took = format_duration(round(longest / MILLISECOND) * MILLISECOND)
    yield f"  - name: {_quoted(name)}  # from {len(ended)} of its {len(runs)} runs"
    yield f"    timeout: {format_duration(timeout)}  # the longest took {took}"
    ranked = sorted(seen, key=lambda branch: (-seen[branch], branch))
    if seen[ranked[0]] < len(ended):
        yield "    optional_quorum: 1  # no branch was in every run"
    yield "    branches:"
    for branch in ranked[:_MOST_BRANCHES]:
        if seen[branch] == len(ended):
            yield f"      - id: {_quoted(branch)}  # in every run"
        else:
            share = f"{seen[branch]} of {len(ended)} runs ({seen[branch] * 100 // len(ended)}%)"
            yield f"      - {{id: {_quoted(branch)}, required: false}}  # in {share}"
    if len(ranked) > _MOST_BRANCHES:
        yield f"      # and {len(ranked) - _MOST_BRANCHES} more names, none of them more common"


def _quoted(name: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII)
    if is_word and name.lower() not in ("true", "false", "null"):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())
