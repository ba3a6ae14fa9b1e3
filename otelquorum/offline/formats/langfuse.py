"""Reads Langfuse's JSON: a downloaded trace, its API's replies, and exported observations.

Each observation becomes the span that the Langfuse SDK would have sent.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from otelquorum.common.errors import Malformed
from otelquorum.common.semconv import ENVIRONMENT_KEYS
from otelquorum.offline.formats.span import (
    Event,
    FileSpan,
    Status,
    json_text,
    parsed_json,
    restore_lists,
    snake_case_keys,
    timestamp,
    validated,
)
from otelquorum.otlp.decode_json import decode_id
from otelquorum.otlp.spans import SPAN_ID_BYTES, STATUS_ERROR, TRACE_ID_BYTES

_PREFIX = "langfuse.observation."
_ORIGINALS = ("attributes", "resourceAttributes", "scope")  # what metadata keeps of an OTLP span


class _Record(msgspec.Struct, kw_only=True):
    """The fields that a trace and an observation share."""

    id: str
    name: str | None
    input: Any = None
    output: Any = None
    metadata: Any = None
    environment: str | None = None
    release: str | None = None
    session_id: str | None = None


class _Observation(_Record, kw_only=True):
    trace_id: str
    type: str
    level: str | None  # required, because a failure cannot be seen without it
    start_time: str | int | float
    end_time: str | int | float | None = None
    parent_observation_id: str | None = None
    status_message: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    model_parameters: Any = None


def matches(record: dict[str, Any]) -> bool:
    keys = snake_case_keys(record).keys()
    return keys >= {"id", "type", "trace_id", "start_time"} and "span_id" not in keys


def spans(record: dict[str, Any]) -> Iterator[FileSpan]:
    yield _span(_observation(record), None)


def trace_spans(record: dict[str, Any]) -> Iterator[FileSpan]:
    """Reads a trace that has `observations`, or a download that has the trace beside them."""
    listed = validated(record["observations"], list[Any], "list of Langfuse observations")
    if any(isinstance(each, str) for each in listed):
        raise Malformed("it lists Langfuse traces with only their observations' ids: export those")
    observations = list(map(_observation, listed))
    given = record.get("trace", record)
    trace = None
    if isinstance(given, dict) and "id" in given:
        trace = validated({"name": None} | snake_case_keys(given), _Record, "Langfuse trace")
        observations += _root_for(trace, observations)
    yield from (_span(each, trace) for each in observations)


def _observation(record: Any) -> _Observation:
    fields = snake_case_keys(record) if isinstance(record, dict) else record
    return validated(fields, _Observation, "Langfuse observation")


def _root_for(trace: _Record, observations: list[_Observation]) -> list[_Observation]:
    """Adds a root for a trace from before Langfuse used OpenTelemetry, when the trace itself was
    the parent and had no observation."""
    tops = [each for each in observations if not each.parent_observation_id]
    is_otel = any(len(each.id) == 2 * SPAN_ID_BYTES for each in tops)
    if is_otel or not tops or [each.name for each in tops] == [trace.name]:
        return []
    root = _Observation(
        **msgspec.structs.asdict(trace) | {"id": f"trace {trace.id}"},
        trace_id=trace.id,
        type="AGENT",
        level=None,
        start_time=min(timestamp(each.start_time) for each in observations),
        end_time=max(timestamp(each.end_time or each.start_time) for each in observations),
    )
    for each in tops:
        each.parent_observation_id = root.id
    return [root]


def _span(given: _Observation, trace: _Record | None) -> FileSpan:
    metadata = parsed_json(given.metadata)
    metadata = metadata if isinstance(metadata, dict) else {}
    original, resource, scope = (_section(metadata, name) for name in _ORIGINALS)
    trace = trace or given
    if (environment := given.environment or trace.environment) not in (None, "", "default"):
        resource.setdefault(ENVIRONMENT_KEYS[0], environment)
    if release := given.release or trace.release:
        resource.setdefault("service.version", release)

    attributes = _attributes(given, metadata, bool(original))
    if session := given.session_id or trace.session_id:
        attributes["session.id"] = session
    attributes |= original
    restore_lists(attributes)
    is_error = (given.level or "").upper() == "ERROR"
    span = FileSpan(
        trace_id=_id(given.trace_id, TRACE_ID_BYTES),
        span_id=_id(given.id, SPAN_ID_BYTES),
        parent_span_id=_id(given.parent_observation_id, SPAN_ID_BYTES),
        name=given.name or "",
        start_time_unix_nano=timestamp(given.start_time),
        end_time_unix_nano=timestamp(given.end_time or given.start_time),
        attributes=attributes,
        events=_events(given) if original else [],
        resource=resource,
        scope=str(scope.get("name", "")),
        status=Status(STATUS_ERROR, given.status_message or "") if is_error else Status(),
    )
    if not given.end_time and given.type.upper() != "EVENT" and not is_error:
        span.mark_unfinished()
    return span


def _attributes(given: _Observation, metadata: dict[str, Any], is_foreign: bool) -> dict[str, Any]:
    """`is_foreign` means that an instrumentation other than Langfuse's made the span."""
    kind = given.type.lower()
    fields = {
        "type": None if is_foreign and kind == "span" else kind,  # the type of all unknown spans
        "input": _content(given.input),
        "output": _content(given.output),
        "model.name": given.model or given.provided_model_name,
        "model.parameters": given.model_parameters or None,
    }
    for key, value in metadata.items():
        if key.partition(".")[0] not in _ORIGINALS:
            fields[f"metadata.{key}"] = value
    return {_PREFIX + key: json_text(value) for key, value in fields.items() if value is not None}


def _events(given: _Observation) -> list[Event]:
    """Restores the GenAI message events that Langfuse turns into input and output."""
    output = parsed_json(_content(given.output))
    if not isinstance(output, dict) or "message" not in output or "role" in output:
        return []
    messages = parsed_json(_content(given.input))
    return [
        Event(f"gen_ai.{each['role']}.message", each)
        for each in (messages if isinstance(messages, list) else ())
        if isinstance(each, dict) and "role" in each
    ] + [Event("gen_ai.choice", output)]


def _content(given: Any) -> Any:
    """Removes the extra layer of JSON quoting that some exports put around text."""
    return parsed_json(given) if isinstance(given, str) and given.startswith('"') else given


def _section(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns one mapping of the metadata, which may be nested, JSON text, or flattened."""
    nested, prefix = parsed_json(metadata.get(name)), f"{name}."
    flat = {key.removeprefix(prefix): v for key, v in metadata.items() if key.startswith(prefix)}
    return flat | (nested if isinstance(nested, dict) else {})


def _id(given: str | None, size: int) -> bytes:
    """Langfuse allows any text as an id. One that is not hex of the right length is hashed."""
    if not given:
        return b""
    digits = given.replace("-", "")
    decoded = decode_id(digits, size) if len(digits) == 2 * size else b""
    return decoded or hashlib.sha256(given.encode(errors="replace")).digest()[:size]
