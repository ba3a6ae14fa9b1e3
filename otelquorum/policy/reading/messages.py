"""Finds tool calls and their results in a model's messages.

Every provider and framework nests the same few shapes in its own way, so one walk reads them all.
It never looks inside a call's arguments, a result or a text.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import Struct

from otelquorum.policy.reading.content import UNKNOWN, parse_again
from otelquorum.policy.reading.results import says_failed

# A loop may append each call of one turn with its result, so a turn can span several messages.
MAX_EARLIER_RESULTS = 16
_MAX_DEPTH = 12
_NESTED = (dict, list)

_CONTAINERS = frozenset(
    """
    messages message input output contents content parts items choices candidates replies
    generations kwargs data meta generation_info response_metadata incomplete_details
    message_content
    """.split()  # noqa: SIM905
)
# A request or a response is known by its `type`, or by the key that holds it.
_REQUESTS = frozenset(
    """
    tool_call tool_calls toolCall toolCalls tool-call tool_use toolUse function_call functionCall
    toolRequest custom_tool_call
    """.split()  # noqa: SIM905
)
_RESPONSES = frozenset(
    """
    tool_call_response tool_call_result tool_result toolResult tool-result tool-error tool_response
    toolResponse function_result function_call_output function_response functionResponse
    custom_tool_call_output
    """.split()  # noqa: SIM905
)
_WALKED = _CONTAINERS | _REQUESTS | _RESPONSES
_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id", "ref")
_NAMES = ("name", "tool_name", "toolName")
_ARGUMENTS = ("arguments", "args", "input")
_VALUES = ("response", "result", "output", "content", "contents")
FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_TOOL_ROLES = ("tool", "function")
_MODEL_ROLES = ("assistant", "model", "ai")


class Request(Struct, gc=False):
    """A tool call found in messages."""

    call_id: str
    name: str
    arguments: Any


class Response(Struct, gc=False):
    """A tool result found in messages. `is_flagged` means that the message marks it as an error."""

    call_id: str
    name: str
    content: Any
    is_flagged: bool


class Speaker(Struct, gc=False):
    """The start of a message that holds no tool call and no result."""

    is_model: bool


class Finish(Struct, gc=False):
    """A finish reason found in messages."""

    reason: str


Part = Request | Response | Speaker | Finish


class Answer(Struct, gc=False):
    """A result, with its request if the messages hold that too."""

    response: Response
    request: Request | None
    is_new: bool  # the model had not seen it before


def read_reply(output: Any) -> tuple[list[Request], dict[str, Response], str | None]:
    """Returns the tool calls that a model's output requests, the results (by id) of those that the
    provider ran itself, and its finish reason."""
    requests, answered, reason = [], {}, None
    for part in _parts(output, "", 0):
        if isinstance(part, Request):
            requests.append(part)
        elif isinstance(part, Response):
            answered[part.call_id] = part
        elif isinstance(part, Finish):
            reason = reason or part.reason
    return _distinct(requests) if len(requests) > 1 else requests, answered, reason


def final_text(transcript: Any) -> Any:
    """Returns the final assistant text of a transcript in the GenAI conventions, or UNKNOWN."""
    match transcript:
        case [*_, {"role": "assistant", "parts": [*_, {"type": "text", "content": str(text)}]}]:
            return text
    return UNKNOWN


def requests_by_turn(transcript: Any) -> list[list[Request]]:
    """Returns a conversation's tool calls grouped by turn. Adjacent requests are one turn."""
    runs = groupby(_parts(transcript, "", 0), key=lambda part: isinstance(part, Request))
    turns = [_distinct(parts) for is_request, parts in runs if is_request]
    return turns[::-1]


def _distinct(parts: Iterable[Part]) -> list[Request]:
    """Returns the requests in order without duplicates, given parts in reverse order. LangChain
    lists a call in both `content` and `tool_calls`."""
    requests = [part for part in parts if isinstance(part, Request)][::-1]
    return list(
        {(r.call_id, r.name) if r.call_id else at: r for at, r in enumerate(requests)}.values()
    )


def latest_answers(history: Any) -> list[Answer]:
    """Returns the results of a conversation's latest tool calls, newest first. Each input repeats
    the whole history, so reading all of it would take quadratic time."""
    responses: list[tuple[Response, bool]] = []
    requests: dict[str, Request] = {}
    is_new, earlier = True, 0
    for part in _parts(history, "", 0):
        if isinstance(part, Response):
            earlier += bool(requests)
            if earlier > MAX_EARLIER_RESULTS:
                break
            if part.call_id not in requests:  # else an older call had the same id
                responses.append((part, is_new and not requests))
        elif isinstance(part, Request):
            requests.setdefault(part.call_id or part.name, part)
            requests.setdefault(part.name, part)
        elif isinstance(part, Speaker):
            if requests:
                break
            is_new = is_new and not part.is_model
    return [
        Answer(response, requests.get(response.call_id or response.name), was_new)
        for response, was_new in responses
    ]


def unflatten(attributes: Mapping[str, Any]) -> Any:
    """Turns `0.message.role` and the like back into lists and mappings."""
    root: dict[str, Any] = {}
    for key, value in attributes.items():
        *path, last = key.split(".", _MAX_DEPTH)
        node = root
        for step in path:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node.setdefault(last, with_blocks(value) if last == "content" else value)
    return _with_lists(root)


def with_blocks(content: Any) -> Any:
    """Parses a list of content blocks that was JSON-encoded to fit a text attribute."""
    if isinstance(content, str) and content.startswith("[{"):
        blocks = parse_again(content)
        return content if blocks is UNKNOWN else blocks
    return content


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() and len(key) < 10 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def _parts(node: Any, parent_key: str, depth: int) -> Iterator[Part]:
    """Yields the parts of messages from last to first. `parent_key` is the node's key."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(node, list):
        for item in reversed(node):
            yield from _parts(item, parent_key, depth + 1)
        return
    if not isinstance(node, dict):
        return
    kind, role = node.get("type"), node.get("role")
    kind, role = kind if type(kind) is str else "", role if type(role) is str else ""
    if not role and (request := _as_request(node, kind in _REQUESTS or parent_key in _REQUESTS)):
        yield request
        return
    if (kind in _RESPONSES or parent_key in _RESPONSES) and kind not in node:
        yield _as_response(node)
        return
    if reason := _text(node, ("reason",) if parent_key == "incomplete_details" else FINISH_KEYS):
        yield Finish(reason)
    is_from_tool = role in _TOOL_ROLES or (not role and "tool_call_id" in node)
    has_calls = False
    for key in reversed(node):
        if key in _WALKED and isinstance(child := node[key], _NESTED):
            for part in _parts(child, key, depth + 1):
                if isinstance(part, Response) or not is_from_tool:
                    has_calls = has_calls or type(part) in (Request, Response)
                    yield part
    if not has_calls:
        if is_from_tool:
            yield _as_response(node)
        elif role or (kind in ("ai", "human") and "content" in node):
            yield Speaker((role or kind) in _MODEL_ROLES)


def _as_request(node: dict[str, Any], is_marked: bool) -> Request | None:
    function = node.get("function")
    if not isinstance(function, dict):
        function = node
    elif "arguments" in function:  # a tool's definition has `parameters`
        is_marked = True
    if not (is_marked or "toolCallId" in node) or not (name := _text(function, _NAMES)):
        return None
    if not is_marked and "type" in node:
        return None
    return Request(_text(node, _IDS), name, _first(function, _ARGUMENTS))


def _as_response(node: dict[str, Any]) -> Response:
    origin = node.get("origin")  # Haystack repeats the request here
    named = origin if isinstance(origin, dict) else node
    content = _first(node, _VALUES)
    is_geminis = content is node.get("response") and "type" not in node
    if is_geminis and isinstance(content, dict) and len(content) == 1:
        content = _first(content, ("result", "output"), content)  # Gemini's must be an object
    is_flagged = says_failed(node) or node.get("type") == "tool-error"
    return Response(_text(named, _IDS), _text(named, _NAMES), content, is_flagged)


def _first(node: dict[str, Any], keys: tuple[str, ...], otherwise: Any = UNKNOWN) -> Any:
    for key in keys:
        if key in node:
            return node[key]
    return otherwise


def _text(node: dict[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        if key in node and (value := node[key]) and isinstance(value, str):
            return value
    return ""
