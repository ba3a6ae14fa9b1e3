"""Turns a span into an observation, if it can matter to a run of the policy."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Protocol

from otelquorum.common import semconv as keys
from otelquorum.common.models import MAX_ATTEMPT, MAX_NAME, MAX_TEXT, item_name
from otelquorum.frameworks.classify import MergedRows
from otelquorum.frameworks.rows import Meaning
from otelquorum.otlp.shapes import Group
from otelquorum.otlp.spans import (
    BAD_STATUS,
    FLAG_PARENT_IS_REMOTE,
    KIND_CLIENT,
    KIND_CONSUMER,
    KIND_SERVER,
    SPAN_ID_BYTES,
    STATUS_ERROR,
    Attributes,
    has_failed,
    is_sampled,
)
from otelquorum.otlp.values import BadValue, Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import Kind, Marker, Observation
from otelquorum.policy.reading.calls import CallReader
from otelquorum.policy.reading.content import short_digest
from otelquorum.policy.reading.results import read_result
from otelquorum.policy.reading.span_fields import SpanFields


class SpanMatcher(Protocol):
    """Tells the reader which rules a span matches, and which checks and attributes those need."""

    def rule_ids(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]: ...

    def checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def item_keys(self) -> Mapping[str, set[str]]: ...


# Such spans are observed even if the policy does not name them.
_OBSERVED_KINDS: dict[object, Kind] = {
    kind: kind for kind in ("agent", "tool", "model", "internal")
}
# Meanings that are not, by themselves, a reason to observe a span.
_OUTCOMES: tuple[Meaning, ...] = (
    "failed",
    "not_failed",
    "finishes",
    "brief",
    "answers",
    "nameless",
)
# Meanings that apply only to a span that matches a rule.
_ABOUT_A_PARENT: tuple[Meaning, ...] = ("begins", "restarts", "same_call")
_UNPLACED = b"", b"", 0, 0, 0  # an observation's ids and times
_model_name = lru_cache(1024)(item_name)


class ObservationReader:
    """Builds observations from the spans of one resource and instrumentation scope."""

    def __init__(self, matcher: SpanMatcher, table: MergedRows, group: Group) -> None:
        self._matcher, self._resource = matcher, group.resource
        self._rule_ids_of = cache(lambda names: matcher.rule_ids(names, "", {}, group.resource))
        self._calls = CallReader(table, self._rule_ids_of, matcher.checks)

    def observe(self, fields: SpanFields) -> list[Observation] | None:
        """Returns the span's observation, and one for each call that it reports and that has no
        span. They have no ids or times yet. Returns None if the span is irrelevant."""
        span, span_class, attributes = fields.span, fields.span_class, fields.attributes
        span_name, resource = fields.shape.name, self._resource
        rule_ids = self._matcher.rule_ids(
            span_class.name.spellings, span_name, attributes, resource
        )
        kind = _OBSERVED_KINDS.get(span_class.kind)
        markers: list[Marker] = []
        if kind == "tool" and (subagent := self._calls.subagent(fields)):
            names = (subagent, *span_class.name.spellings)
            rule_ids = self._matcher.rule_ids(names, span_name, attributes, resource)
            markers.append("delegates")
        meanings = fields.meanings()
        if meanings and not rule_ids:
            meanings = [each for each in meanings if each[0] not in _ABOUT_A_PARENT]
        is_a_call = rule_ids or kind or fields.sources["call_id"]
        if not is_a_call and all(means in _OUTCOMES for means, _ in meanings):
            return None
        if ("nameless", None) in meanings:
            rule_ids = ()

        status = fields.shape.header.status_code
        observation = Observation(*_UNPLACED, rule_ids, has_failed(status, attributes))
        observation.is_open = keys.OPEN in attributes
        if rule_ids and not 0 <= status <= STATUS_ERROR:
            observation.problem = BAD_STATUS
        observation.kind = kind or ("step" if span_class.kind == "step" else "")
        if kind == "model" and span_class.node:
            observation.model = _model_name(span_class.node[1])
        if not observation.is_open:
            self._read_content(fields, observation, markers)
        synthetic = self._apply_meanings(meanings, observation, markers) if meanings else []
        if observation.failed:
            observation.error_type = self._resource.with_attributes(attributes).error_type(span)
        if fields.sources["caller"] and kind in ("tool", "model"):
            caller = fields.text("caller")
            observation.caller = self._rule_ids_of((caller,)) if caller else None
        is_named = rule_ids or "kept" in markers
        has_messages = observation.requests or observation.responses
        if is_named or observation.caller or (has_messages and any(observation.branch_rule_ids())):
            origin = self._resource.origin
            observation.service, observation.environment = origin.service, origin.environment
            observation.version = self._resource.version
            if fields.shape.header.has_trace_state and is_sampled(span):
                markers.append("sampled")
            is_served = span.kind in (KIND_SERVER, KIND_CONSUMER)
            is_plain_request = span.kind == KIND_CLIENT and not observation.kind
            if is_served or is_plain_request or span.flags & FLAG_PARENT_IS_REMOTE:
                markers.append("remote")
        if is_named:
            try:
                self._read_details(
                    fields, observation, markers, self._resource.with_attributes(attributes)
                )
            except BadValue as error:
                observation.problem = str(error)
        observation.markers = tuple(markers)
        return [observation, *synthetic]

    def _read_content(
        self, fields: SpanFields, observation: Observation, markers: list[Marker]
    ) -> None:
        if observation.kind == "model":
            self._calls.read_turn(fields, observation, markers)
            if fields.sources["first_call"] and (first := fields.text("first_call")):
                observation.thread = _digest(first)
            if observation.rule_ids:
                result = read_result(fields.content("result"), fields.span_class.table)
                self._calls.read_checks(fields, observation, result)
        elif observation.rule_ids or observation.kind in ("agent", "tool"):
            self._calls.read_call(fields, observation)
            if observation.kind == "tool" and fields.span_class.name.is_final:
                markers.append("final")
        else:
            observation.call_id = fields.digest("call_id")

    def _apply_meanings(
        self,
        meanings: list[tuple[Meaning, str | None]],
        observation: Observation,
        markers: list[Marker],
    ) -> list[Observation]:
        """Applies the framework rules that matched. Returns a synthetic observation for each call
        that the span reports and that has no span of its own."""
        synthetic = []
        # A user's rules come first in the table, so they are applied last.
        for means, subject in reversed(meanings):
            match means:
                case "failed" | "not_failed":
                    observation.failed = means == "failed"
                case "step_limit":
                    observation.stop_reason = means
                case "finishes":
                    observation.stop_reason = None
                case "nameless":
                    pass
                case "child_failed" | "child_declined":
                    synthetic.append(self._synthetic_call(subject or "", means))
                case "names_parent":
                    observation.rule_ids = self._rule_ids_of((subject or "",))
                    markers.append(means)
                case "begins" | "may_hold" if observation.is_open:
                    pass
                case _:
                    markers.append(means)
                    observation.peer = _digest(subject) if subject else observation.peer
        return synthetic

    def _read_details(
        self, fields: SpanFields, observation: Observation, markers: list[Marker], values: Values
    ) -> None:
        if thread := fields.text("thread") or fields.text("first_call"):
            observation.thread = _digest(thread)
        if workflow := self._matcher.policy.workflow_of(observation.rule_ids):
            keeps = thread and workflow.keep_conversation_id
            found = keeps and (values.match_text("gen_ai.conversation.id") or fields.text("thread"))
            given = values.item(keys.CONVERSATION_ID)
            observation.conversation_id = given or (item_name(found) if found else None)
        if item_keys := self._matcher.item_keys:
            wanted = {key for rule_id in observation.rule_ids for key in item_keys.get(rule_id, ())}
            observation.items = {key: item for key in wanted if (item := values.item(key))} or None
        holder = values if keys.RUN_ID in values.attributes else self._resource
        observation.run_id = holder.optional_text(keys.RUN_ID, MAX_NAME)
        if values.flag(keys.RESUME):
            markers.append("restarts")
        observation.attempt = values.count(keys.ATTEMPT, MAX_ATTEMPT)
        if keys.DIGEST in values.attributes:
            observation.digest = values.optional_text(keys.DIGEST, MAX_TEXT)
            observation.verified = values.flag(keys.VERIFIED)
            observation.verifier = values.optional_text(keys.VERIFIER, MAX_TEXT)

    def _synthetic_call(self, name: str, means: str) -> Observation:
        """Builds an observation for a failed or declined call that has no span."""
        failed = means == "child_failed"
        markers: tuple[Marker, ...] = () if failed else ("declined",)
        rule_ids, digest = self._rule_ids_of((name,)), short_digest(name)
        return Observation(*_UNPLACED, rule_ids, failed, markers, kind="step", name=digest)


def synthetic_span_id(parent_id: bytes, call: Observation) -> bytes:
    return bytes.fromhex(_digest(f"{parent_id.hex()} {call.name}"))[:SPAN_ID_BYTES]


def _digest(text: str) -> str:
    """Returns a digest long enough to compare thread ids across traces."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
