"""Proposes a policy from past traces."""

import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from otelquorum.common.models import check_text
from otelquorum.common.times import LATEST, MILLISECOND, MINUTE, format_duration
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.ingest.extract import ExtractResult, extract
from otelquorum.offline.patterns import Patterns, Times
from otelquorum.otlp.spans import Attributes, Batch
from otelquorum.otlp.values import Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Policy, name_rule_id
from otelquorum.policy.core.observation import Observation, TraceFragment
from otelquorum.policy.core.segments import Segment, segments_of
from otelquorum.policy.core.stitch import chains_of
from otelquorum.policy.core.tree import Tree
from otelquorum.policy.core.turns import join_turns
from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.quorum.states import DEFAULT_TOLERANCES

_HEADROOM = 3
_MOST_WORKFLOWS, _MOST_BRANCHES = 200, 50
_TOLERANCE = DEFAULT_TOLERANCES.clock_tolerance
_PREBUILT = ("agent", "call_model", "model", "model_request", "should_continue", "tools")
_HEADER = """\
# A draft from past traces. They show what did happen; edit this to say what must.
# Then try it: otelquorum check TRACES --config THIS_FILE
workflows:"""


class Drafter:
    def __init__(self, frameworks: FrameworkTable) -> None:
        self._extracted, self._frameworks = ExtractResult(), frameworks
        self.policy = Policy()
        self.item_keys: dict[str, set[str]] = {}
        self._names: dict[tuple[str, ...], tuple[str, ...]] = {}

    def ingest(self, batch: Batch) -> None:
        extract(batch, time.time_ns(), self, self._extracted, frameworks=self._frameworks)

    def draft(self) -> str | None:
        heard = self._extracted.batch.traces
        traces = {trace_id: _without_model_labels(trace) for trace_id, trace in heard.items()}
        children: defaultdict[str, set[str]] = defaultdict(set)
        seen: Counter[str] = Counter()
        for trace in traces.values():
            for parent, branch in _pairs(trace):
                seen[parent] += 1
                children[parent].add(branch)
        # The real rules do the counting, so that pauses and handoffs are read as they will be.
        entries = [
            {"name": name, "timeout": 1, "branches": sorted(children[name])}
            for name, _ in seen.most_common(_MOST_WORKFLOWS)
        ]
        policy = Policy.model_validate({"workflows": entries})
        segments = [
            segment
            for trace_id, trace in traces.items()
            for segment in segments_of(trace_id.hex(), trace, policy, _TOLERANCE, LATEST).segments
            if not segment.presumed
        ]
        runs: defaultdict[str, list[list[Segment]]] = defaultdict(list)
        for chain in chains_of(segments, _TOLERANCE):
            runs[parse_manifest(chain[0].manifest).workflow].append(chain)
        lines = [line for name in sorted(runs) for line in _entry(name, runs[name])]
        return "\n".join([_HEADER, *lines, ""]) if lines else None

    def rule_ids(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        if names not in self._names:
            is_proposable = all(map(self._is_proposable, names))
            self._names[names] = (name_rule_id(names[0]),) if is_proposable else ()
        return self._names[names]

    def checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]:
        return ()

    def _is_proposable(self, name: str) -> bool:
        try:
            return "*" not in check_text(name) and not self._frameworks.is_internal(name)
        except ValueError:
            return False


def _without_model_labels(trace: TraceFragment) -> TraceFragment:
    """No draft requires a model call or a framework's own step. Were they named, they would also
    hide from their parent how it stopped."""
    spans = [
        replace(span, rule_ids=())
        if span.kind in ("model", "internal") and "names_parent" not in span.markers
        else span
        for span in trace.observations
    ]
    return TraceFragment(trace.parent_edges, spans)


def _pairs(trace: TraceFragment) -> Iterator[tuple[str, str]]:
    """Each outermost call, with the next calls inside it. In a trace that shows no framework's
    calls, every span counts as one. Where it shows tools but no agent, their nearest named
    ancestor is the parent, as with a hand-written loop."""
    tree = Tree(trace)
    join_turns(tree, Policy())
    children = tree.children()
    calls = {key for key, span in tree.spans.items() if span.rule_ids and _is_a_call(span)}
    if not calls:
        calls = set(tree.spans)
    elif all(tree.spans[key].kind == "tool" for key in calls):
        calls |= {_named_ancestor(tree, key) for key in calls}
    pending: list[tuple[Observation, str | None]] = [
        (span, None) for top in children if top not in tree.spans for span in children[top]
    ]
    while pending:
        span, parent = pending.pop()
        if span.rule_ids and span.span_id in calls:
            name = span.rule_ids[0].removeprefix(name_rule_id(""))
            if parent is not None and name != parent:
                yield parent, name
                continue
            parent = name
        pending += [(child, parent) for child in children.get(span.span_id, ())]


def _is_a_call(span: Observation) -> bool:
    """A prebuilt agent's graph has the same few nodes, whatever tools they run."""
    is_prebuilt = (
        "step" in span.markers and span.rule_ids[0].removeprefix(name_rule_id("")) in _PREBUILT
    )
    return bool(span.kind) and not is_prebuilt


def _named_ancestor(tree: Tree, span_id: bytes) -> bytes:
    at = tree.above[span_id]
    while at in tree.spans and not tree.spans[at].rule_ids:
        at = tree.above[at]
    return at


def _entry(name: str, runs: list[list[Segment]]) -> Iterator[str]:
    # A run that failed or is still paused was cut short, so it says nothing of what is usual.
    ended = [chain for chain in runs if chain[-1].ending == "success"] or runs
    times = [_times(chain) for chain in ended]
    seen = Counter(branch for run in times for branch in run)
    if not seen:
        return
    longest = max(sum(_end_of_work(each) - each.start for each in chain) for chain in runs)
    outlived = sum(_end_of_work(chain[-1]) > chain[-1].end + _TOLERANCE for chain in ended)
    timeout = max(1, math.ceil(longest * _HEADROOM / MINUTE)) * MINUTE
    took = format_duration(round(longest / MILLISECOND) * MILLISECOND)
    ranked = sorted(seen, key=lambda branch: (-seen[branch], branch))
    patterns = Patterns(times, ranked[:_MOST_BRANCHES])

    yield f"  - name: {_quoted(name)}  # from {len(ended)} of its {len(runs)} runs"
    yield "    mode: shadow  # judged and shown, but no alerts: delete this line to go live"
    yield f"    timeout: {format_duration(timeout)}  # the longest took {took}"
    if 2 * outlived > len(ended):
        yield f"    streams: true  # branches outlived the parent's span in {outlived} of the runs"
    if patterns.group:
        yield "    groups:"
        yield f"      - {{of: {_listed(patterns.group)}, at_least: 1}}  # every run had one"
    elif seen[ranked[0]] < len(ended):
        yield "    optional_quorum: 1  # no branch was in every run"
    yield "    branches:"
    yield from (_branch(branch, patterns, len(ended)) for branch in ranked[:_MOST_BRANCHES])
    if len(ranked) > _MOST_BRANCHES:
        yield f"      # and {len(ranked) - _MOST_BRANCHES} more names, none of them more common"


def _end_of_work(segment: Segment) -> int:
    return max([segment.end, *(fact.at for fact in segment.facts if isinstance(fact, Receipt))])


def _times(chain: list[Segment]) -> Times:
    times: dict[str, tuple[int, int]] = {}
    for fact in (fact for segment in chain for fact in segment.facts if isinstance(fact, Receipt)):
        start, end = times.get(fact.branch_id, (fact.started_at, fact.at))
        times[fact.branch_id] = min(start, fact.started_at), max(end, fact.at)
    return times


def _branch(branch: str, patterns: Patterns, runs: int) -> str:
    count, keys = len(patterns.seen[branch]), [f"id: {_quoted(branch)}"]
    if patterns.required_if[branch]:
        keys.append(f"required_if: {_listed(patterns.required_if[branch])}")
    elif count < runs:
        keys.append("required: false")
    if patterns.before[branch]:
        keys.append(f"before: {_listed(patterns.before[branch])}")
    share = "every run" if count == runs else f"{count} of {runs} runs ({count * 100 // runs}%)"
    return f"      - {keys[0] if len(keys) == 1 else '{' + ', '.join(keys) + '}'}  # in {share}"


def _listed(names: list[str]) -> str:
    return _quoted(names[0]) if len(names) == 1 else f"[{', '.join(map(_quoted, names))}]"


def _quoted(name: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII)
    if is_word and name.lower() not in ("true", "false", "null"):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())
