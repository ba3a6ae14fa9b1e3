"""An agent's spans in the GenAI conventions, and their verdicts. Times are seconds."""

import json

from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.policy.core.segments import segments_of
from otelquorum.policy.core.stitch import facts_of
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.quorum.states import DEFAULT_TOLERANCES
from otelquorum.quorum.verdict import judge
from otelquorum.settings import Settings
from tests.support import spans
from tests.support.facts import at
from tests.support.traces import span

COMPLETE, SKIPPED = ("complete", "quorum_met"), ("false_complete", "missing_required")
FAILED, STOPPED = ("incomplete", "required_failed"), ("incomplete", "stopped_early")
UNVERIFIED, EXPIRED = ("unverified", "not_verified"), ("incomplete", "deadline_expired")


def workflow(*branches, **keys):
    return {"name": "review", "timeout": 900, "branches": list(branches or ["tests"])} | keys


def _own_name(path):
    return path.rpartition("/")[2].partition("#")[0]


def _text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def agent(path="review", start=0, end=100, more=None, **fields):
    said = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": _own_name(path)}
    return span(path, start, end, said | (more or {}), **fields)


def tool(path, start=1, end=2, result=None, call_id=None, arguments=None, more=None, **fields):
    said = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": _own_name(path),
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.result": _text(result),
        "gen_ai.tool.call.arguments": _text(arguments),
    }
    return span(path, start, end, said | (more or {}), **fields)


def chat(path, start, history=None, reply=None, finish=None, more=None, **fields):
    """Lasts a second. `history` and `reply` are lists of messages, or their text."""
    said = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.input.messages": _text(history),
        "gen_ai.output.messages": _text(reply),
        "gen_ai.response.finish_reasons": finish and [finish],
    }
    return span(path, start, start + 1, said | (more or {}), **fields)


def says(text, role="assistant"):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks(*calls):
    """Each call is an id, a name and perhaps arguments."""
    parts = [
        {"type": "tool_call", "id": call_id, "name": name, "arguments": next(iter(rest), {})}
        for call_id, name, *rest in calls
    ]
    return {"role": "assistant", "parts": parts}


def answers(call_id, result):
    part = {"type": "tool_call_response", "id": call_id, "response": _text(result)}
    return {"role": "tool", "parts": [part]}


def loop(*turns, parent="review", history=(), **fields):
    """A hand-written loop's model spans. Each turn lists its calls, as a name and a result. The
    model is called every ten seconds, and last with no request."""
    history, sent = [*history, says("Review it.", "user")], []
    for number, calls in enumerate(turns):
        ids = [f"call-{number}-{n}" for n in range(len(calls))]
        request = asks(*((key, call[0], *call[2:]) for key, call in zip(ids, calls, strict=True)))
        path = f"{parent}/chat#{number}"
        sent.append(chat(path, 10 * number, history, [request], "tool_calls", **fields))
        history += [request, *map(answers, ids, (call[1] for call in calls))]
    last = chat(f"{parent}/chat#last", 10 * len(turns), history, [says("Done.")], "stop", **fields)
    return [*sent, last]


def verdicts(sent, *workflows, now=200, scope="", frameworks=(), as_json=False):
    """The earliest frozen first."""
    given = {"workflows": list(workflows or [workflow()]), "frameworks": frameworks}
    settings = Settings.model_validate(given)
    if as_json:
        batch = decode_json.decode(spans.to_json(sent))
    else:
        batch = decode_protobuf.decode(spans.to_protobuf(sent, scope=scope))
    policy, tolerance = settings.policy, DEFAULT_TOLERANCES.clock_tolerance
    extracted = extract(batch, at(now), Matcher([policy]), frameworks=settings.framework_table)
    assert not extracted.problems
    segments = [
        segment
        for key, trace in extracted.batch.fragments()
        for segment in segments_of(key.hex(), trace, policy, tolerance, at(now)).segments
    ]
    segments.sort(key=lambda segment: (segment.start, segment.own_id))
    return [judge(facts_of([each], None, tolerance), at(now)) for each in segments]


def endings(sent, *workflows, **options):
    return [(each.state, each.reason) for each in verdicts(sent, *workflows, **options)]


def explanation(sent, *workflows, **options):
    [verdict] = verdicts(sent, *workflows, **options)
    return verdict.explanation
