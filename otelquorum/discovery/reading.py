"""Reads spans with the policy's own reader, as if a policy named every call."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from otelquorum.common.hashing import span_hashes, trace_hashes
from otelquorum.common.models import check_text
from otelquorum.common.redaction import is_prose, without_home, without_ids, without_secrets
from otelquorum.frameworks.classify import CallName, MergedRows
from otelquorum.otlp.columns import Bools
from otelquorum.otlp.shapes import Group
from otelquorum.otlp.spans import KIND_CLIENT, KIND_PRODUCER, Attributes
from otelquorum.otlp.values import Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Policy, name_rule_id
from otelquorum.policy.core.observation import Observation, TraceFragment
from otelquorum.policy.core.span_block import PARENT_ID, SPAN_ID
from otelquorum.policy.reading.blocks import Purpose, read_block
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.policy.reading.content import short_digest
from otelquorum.policy.reading.extract import ObservationReader, SpanMatcher
from otelquorum.policy.reading.span_fields import SpanFields

COVERED = "covered"  # an extra rule id on a span that is a parent in the daemon's policy
GENERATED_ID = "{id}"  # stands for a generated id in a name

_NO_NAME = CallName("", ("",), is_internal=True, is_final=False, delegates=False)
_MAX_ITEM_KEYS = 8
_MAX_DEPTH = 16
_MIN_FIXED_CHARACTERS = 3  # a name with an id needs this many others, or it would match anything
# Attribute keys that may name a fan-out's item, and those that may count its items.
_ITEM_KEY = re.compile(r"(?:[a-z_.]{0,60}[._])?(?:id|item|key|name|index|url|uri|path|file|shard)")
_COUNT_KEY = re.compile(r"[a-z_.]{0,60}(?:count|total|size|num_[a-z]{1,30})")
# These describe the call and not its item. With one as `each`, a retry would be a new item.
_ABOUT_THE_CALL = re.compile(
    r"(?:^|[._])(?:gen_ai|ai|llm|otelquorum|agent|tool|call|span|trace|run|task|step|node|graph"
    r"|request|response|message|event|attempt|retry|invocation|execution|observation|metadata"
    r"|association|entity|thread|session|conversation|user|code|rpc|jsonrpc|mcp|token|model"
    r"|operation|executor|edge|workflow|crew|component|resource|parent)(?:[._]|$)"
)


def name_of(span: Observation) -> str | None:
    """Returns the name under which discovery knows a span, if it has one."""
    prefix = name_rule_id("")
    names = (each.removeprefix(prefix) for each in span.rule_ids if each.startswith(prefix))
    return next(names, None)


class NameMatcher:
    """A matcher that gives each call the rule id of its own name. `covering` is the matcher of the
    daemon's policy, if there is one."""

    def __init__(self, table: MergedRows, covering: SpanMatcher | None) -> None:
        self._table, self._covering = table, covering
        self.policy = Policy()
        self.item_keys: dict[str, set[str]] = {}
        self._own_rule_ids = lru_cache(8192)(self._find_own_rule_ids)

    def rule_ids(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        if covering := self._covering:
            matched = covering.rule_ids(names, span_name, attributes, resource)
            if matched and covering.policy.workflow_of(matched):
                return (*self._own_rule_ids(names), COVERED)
        return self._own_rule_ids(names)

    def checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]:
        return ()

    def _find_own_rule_ids(self, names: tuple[str, ...]) -> tuple[str, ...]:
        name = storable_name(names[0])
        is_own = name and not any(self._table.name(each).is_internal for each in names)
        return (name_rule_id(name),) if name and is_own else ()


_name_matcher: Callable[..., NameMatcher] = lru_cache(32)(NameMatcher)


def storable_name(name: str) -> str | None:
    """Returns the name without generated ids, or None if it may be content or a secret, or if no
    policy could match it."""
    if "*" in name or is_prose(name) or without_secrets(without_home(name)) != name:
        return None
    general = without_ids(name)
    if general != name and len(general.replace(GENERATED_ID, "")) < _MIN_FIXED_CHARACTERS:
        return None
    try:
        return check_text(general) if general.strip() else None
    except ValueError:
        return None


class _NameReader(ObservationReader):
    """Reads a span as a possible parent or step of a workflow."""

    def observe(self, fields: SpanFields) -> list[Observation] | None:
        span_class, shape = fields.span_class, fields.shape
        # A database query or an HTTP request is part of a step, and never a step itself.
        if not span_class.kind and shape.kind in (KIND_CLIENT, KIND_PRODUCER):
            return None
        # A model call is never a step, and an unnamed span is far cheaper to read. A trace's root
        # keeps its name, because it may be a parent that only looks like a model call.
        if span_class.kind == "model" and not shape.header.is_root:
            fields.span_class = span_class._replace(name=_NO_NAME)
        found = super().observe(fields)
        is_step = found and found[0].kind != "model" and found[0].rule_ids
        if found and is_step and (keys := _fan_out_keys(tuple(shape.attributes))):
            values = shape.group.resource.with_attributes(fields.attributes)
            found[0].items = {key: item_digest(values.match_text(key) or "") for key in keys}
        return found


def read_chunk(chunk: SpanChunk, wanted: Bools, into: dict[bytes, TraceFragment]) -> None:
    """Adds the wanted spans to their traces' fragments."""

    def reader(table: MergedRows, group: Group) -> _NameReader:
        return _NameReader(_name_matcher(table, chunk.matcher), table, group)

    purpose = Purpose("discovery", chunk.matcher, reader)
    block = read_block(chunk, purpose, wanted, chunk.is_fact_span | _in_covered_runs(chunk)).block
    for trace_id, fragment in block.fragments():
        if (known := into.setdefault(trace_id, fragment)) is not fragment:
            known.extend(fragment)


def _in_covered_runs(chunk: SpanChunk) -> Bools:
    """Returns the spans that came with a parent of the policy's above them. `without_covered_runs`
    would drop their observations, so their messages need not be parsed again."""
    ids, is_inside = chunk.columns.ids, np.zeros(len(chunk.columns), bool)
    if not chunk.matcher or not chunk.block:
        return is_inside
    policy = chunk.matcher.policy
    parents = chunk.block.matches(lambda span: policy.workflow_of(span.rule_ids))
    level, traces = span_hashes(trace_hashes(parents), parents[:, SPAN_ID]), trace_hashes(ids)
    own, above = span_hashes(traces, ids[:, SPAN_ID]), span_hashes(traces, ids[:, PARENT_ID])
    for _ in range(_MAX_DEPTH):
        if not len(level):
            break
        children = np.isin(above, level) & ~is_inside
        is_inside |= children
        level = own[children]
    names_parent = [any(r.rule.means == "names_parent" for r in c.rules) for c in chunk.classes]
    return is_inside & ~chunk.columns.where(names_parent)


def item_digest(value: str) -> str:
    """Hashes an attribute value that may identify a fan-out item. Only equality matters."""
    return f"{short_digest(value):x}"


def is_count_key(key: str) -> bool:
    return bool(_COUNT_KEY.fullmatch(key))


@lru_cache(1024)
def _fan_out_keys(keys: tuple[str, ...]) -> list[str]:
    fitting = (key for key in keys if _ITEM_KEY.fullmatch(key) or is_count_key(key))
    return sorted(key for key in fitting if not _ABOUT_THE_CALL.search(key))[:_MAX_ITEM_KEYS]
