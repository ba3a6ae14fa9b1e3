"""Matches the tool calls that each model turn requests to their spans and results.

Afterwards every executed call has exactly one observation: its own span's, or a synthetic one made
from the messages.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import Marker, Observation, Request, Response
from otelquorum.policy.core.tree import Tree

_MAX_REQUESTS_PER_ID = 64
_by_start = attrgetter("start", "end", "span_id")


class _Requested(Struct, eq=False):
    """One call that a model asked for."""

    turn: Observation
    request: Request
    spans: list[Observation] = []  # more than one if it was retried
    response: Response | None = None
    next_turn: Observation | None = None  # the turn whose input has, or should have, its result

    @property
    def rule_ids(self) -> tuple[str, ...]:
        return self.spans[0].rule_ids if self.spans else self.request.rule_ids


class _Conversation(Struct):
    """The model turns and calls directly inside one agent, tool or parent span."""

    owner: Observation | None
    turns: list[Observation] = []
    calls: list[Observation] = []
    # By a model span's id, the calls inside it: a client library may run the loop itself.
    inner_calls: dict[bytes, list[Observation]] = {}
    steps: int = 0
    answered: set[int] = set()  # the ids that an agent's own output answers


def join_turns(tree: Tree, policy: Policy) -> None:
    """Updates the tree with call results, sibling calls and stop reasons found in messages."""
    if not any(
        span.kind == "model" or span.max_steps or span.requests for span in tree.spans.values()
    ):
        return
    for conversation in _conversations(tree, policy):
        owner = conversation.owner
        if any(turn.requests != () or turn.responses for turn in conversation.turns):
            by_turn = _match_responses(conversation.turns)
            _record_calls(tree, list(_approved_calls(conversation)), conversation.turns[0])
            unrequested = _match_spans(conversation, by_turn)
            _fail_refused_calls(by_turn)
            for turn, requested in zip(conversation.turns, by_turn, strict=True):
                _record_calls(tree, requested, turn)
            _mark_calls_never_run(tree, conversation, by_turn, unrequested)
        elif owner and owner.requests and not conversation.turns:
            _mark_siblings(tree, owner, conversation.calls)
        if owner and owner.max_steps and _is_at_step_limit(owner, conversation):
            tree.update(owner.span_id, stop_reason="step_limit")


def _conversations(tree: Tree, policy: Policy) -> list[_Conversation]:
    children = tree.children()
    found: list[_Conversation] = []
    wrapped: defaultdict[bytes, list[Observation]] = defaultdict(list)
    # Siblings, with their conversation, and the nearest call and model span around them in that.
    pending: list[tuple[list[Observation], _Conversation, Observation | None, Observation | None]]
    pending = []
    for top in children.keys() - tree.spans.keys():
        found.append(_Conversation(None))
        pending.append((children[top], found[-1], None, None))
    while pending:
        siblings, around, outer_call, outer_model = pending.pop()
        for span in siblings:
            own, call, model, below = around, outer_call, outer_model, children.get(span.span_id)
            if span.rule_ids and _is_caller_with_model_attributes(span, below, policy):
                tree.update(span.span_id, kind="", stop_reason=None, requests=None, responses=None)
                span = tree.spans[span.span_id]
            if (kind := span.kind) == "model":
                if model:
                    wrapped[model.span_id].append(span)
                own.turns.append(model := span)
            else:
                is_owner = kind == "tool" or (kind == "agent" and "step" not in span.markers)
                if is_owner or span.rule_ids:
                    if not call or set(call.rule_ids).isdisjoint(span.rule_ids):
                        own.calls.append(call := span)
                        if model:
                            own.inner_calls.setdefault(model.span_id, []).append(span)
                    if is_owner or policy.workflow_of(span.rule_ids):
                        if not (below or span.markers):  # its conversation would be empty
                            continue
                        found.append(own := _Conversation(span))
                        call = model = None
                own.steps += "turn" in span.markers
                if span.responses:
                    own.answered.update(response.call_id for response in span.responses)
            if below:
                pending.append((below, own, call, model))

    found = [each for each in found if each.turns or each.calls or each.steps]
    for each in found:
        if len(each.turns) > 1:
            _find_duplicate_turns(each.turns, wrapped)
    _unwrap_turns(tree, wrapped)
    for each in found:
        if wrapped:
            each.turns = [tree.spans[t.span_id] for t in each.turns if t.span_id not in wrapped]
        each.turns = sorted([turn for turn in each.turns if not turn.is_open], key=_by_start)
        each.calls.sort(key=_by_start)
    return found


def _find_duplicate_turns(
    turns: list[Observation], wrapped: defaultdict[bytes, list[Observation]]
) -> None:
    """Adds to `wrapped` the sibling spans that are one model call, from two instrumentations."""
    in_order = sorted(turns, key=lambda turn: (turn.start, -turn.end, turn.span_id))
    for outer, inner in pairwise([turn for turn in in_order if turn.span_id not in wrapped]):
        if inner.end <= outer.end and _is_same_call(outer, inner):
            wrapped[outer.span_id].append(inner)


def _is_same_call(outer: Observation, inner: Observation) -> bool:
    if inner.parent_id != outer.parent_id:
        return False
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    return outer.responses is not None and inner.responses is None


def _is_caller_with_model_attributes(
    span: Observation, children: list[Observation] | None, policy: Policy
) -> bool:
    """Whether this is a parent span onto which an instrumentation copied model attributes."""
    has_turns = span.kind == "model" and any(child.kind == "model" for child in children or ())
    return has_turns and policy.workflow_of(span.rule_ids) is not None


def _unwrap_turns(tree: Tree, wrapped: dict[bytes, list[Observation]]) -> None:
    """Merges nested spans of one model call into the inner span, which inherits what it lacks.
    `wrapped` lists outer spans first."""
    for key, inside in wrapped.items():
        outer, inner = tree.spans[key], tree.spans[max(inside, key=_by_start).span_id]
        tree.update(key, kind="internal", stop_reason=None, requests=None, responses=None)
        inherited: dict[str, Any] = {"failed": inner.failed or outer.failed}
        if len(inside) == 1:
            inherited["stop_reason"] = inner.stop_reason or outer.stop_reason
            inherited["markers"] = (*inner.markers, *outer.markers)
            inherited["requests"] = _fuller(inner.requests, outer.requests)
            inherited["responses"] = _fuller(inner.responses, outer.responses)
        tree.update(inner.span_id, **inherited)


def _fuller(one: tuple[Any, ...] | None, other: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    return one or other or (None if one is None else one)


def _match_responses(turns: list[Observation]) -> list[list[_Requested]]:
    """Returns each turn's requests, paired with their results.

    A result counts only if this conversation requested it, because an input also repeats the
    results of earlier runs. Call ids may repeat, and some models send none.
    """
    by_turn: list[list[_Requested]] = []
    by_id: defaultdict[int, list[_Requested]] = defaultdict(list)
    by_name: defaultdict[int, list[_Requested]] = defaultdict(list)
    for at, turn in enumerate(turns):
        for response in turn.responses or ():
            is_known = response.call_id in by_id
            if is_known:
                found = _latest_unanswered(by_id[response.call_id], response)
            elif response.is_new or not response.call_id:
                found = _latest_unanswered(by_name[response.name], response)
            else:
                continue
            if (
                not (found or is_known)
                and response.is_new
                and at
                and turns[at - 1].requests is None
            ):
                # The earlier turn's output was not visible, but this input repeats it.
                found = _Requested(
                    turns[at - 1], Request(response.call_id, response.name, response.rule_ids)
                )
                by_turn[-1].append(found)
                if response.call_id:
                    by_id[response.call_id] = []
            if found:
                found.response, found.next_turn = response, turn
        for earlier in by_turn[-1] if at else ():
            earlier.next_turn = earlier.next_turn or turn

        by_turn.append([_Requested(turn, request) for request in turn.requests or ()])
        for requested in by_turn[-1]:
            if requested.request.response:
                requested.response, requested.next_turn = requested.request.response, turn
            by_name[requested.request.name].append(requested)
            if requested.request.call_id:
                by_id[requested.request.call_id].append(requested)
    return by_turn


def _approved_calls(conversation: _Conversation) -> Iterator[_Requested]:
    """Yields the approved calls that a resumed agent runs first, without spans. In any other
    position, a result without a span is a refusal."""
    agent, first, calls = conversation.owner, conversation.turns[0], conversation.calls
    if (
        agent
        and {"resumes", "untraced_approvals"} <= set(agent.markers)
        and not (calls and calls[0].start <= first.start)
    ):
        asked = replace(first, span_id=agent.span_id, end=agent.start)
        for each in first.responses or ():
            if each.is_new:
                yield _Requested(asked, Request(0, 0, each.rule_ids), [], each, first)


def _latest_unanswered(candidates: list[_Requested], response: Response) -> _Requested | None:
    """Returns the latest matching request that has no response yet."""
    while candidates and candidates[-1].response:
        candidates.pop()
    for each in candidates[: -_MAX_REQUESTS_PER_ID - 1 : -1]:
        if not each.response and response.name in (0, each.request.name):
            return each
    return None


def _match_spans(conversation: _Conversation, by_turn: list[list[_Requested]]) -> list[Observation]:
    """Attaches each call's span to its request, and returns the tool spans that have none."""
    turns, at, unrequested = conversation.turns, 0, []
    by_id: dict[int, _Requested] = {}
    # For the last two turns that requested anything, because times may be whole milliseconds.
    recent: deque[dict[object, deque[_Requested]]] = deque(maxlen=2)
    # Where a turn holds more calls than it requests, its requests came after them all.
    earlier = {
        call.span_id
        for turn in turns
        if len(inside := conversation.inner_calls.get(turn.span_id, []))
        > len(turn.requests or inside)
        for call in inside
    }
    for call in (each for each in conversation.calls if each.span_id not in earlier):
        while at < len(turns) and turns[at].start <= call.start:
            by_id |= {each.request.call_id: each for each in by_turn[at] if each.request.call_id}
            if by_turn[at]:
                recent.appendleft(_by_names(by_turn[at]))
            at += 1
        found = by_id.get(call.call_id) if call.call_id else None
        if not found or _was_answered_before(found, call):
            found = next(filter(None, (_next_named(each, call) for each in recent)), None)
        is_own_request = call.call_id or "never_retried" in call.markers
        if not found and at and is_own_request and turns[at - 1].requests is None:
            found = by_id[call.call_id] = _Requested(
                turns[at - 1], Request(call.call_id, call.name)
            )
            by_turn[at - 1].append(found)
        if found:
            found.spans.append(call)
        elif call.kind == "tool":
            unrequested.append(call)
    return unrequested


def _by_names(requests: list[_Requested]) -> dict[object, deque[_Requested]]:
    found: defaultdict[object, deque[_Requested]] = defaultdict(deque)
    for each in requests:
        for key in (*each.request.rule_ids, each.request.name):
            found[key].append(each)
    return found


def _was_answered_before(requested: _Requested, call: Observation) -> bool:
    """Whether the model already had the request's result when this span began."""
    answered_in = requested.next_turn if requested.response else None
    return answered_in is not None and answered_in.end < call.start


def _next_named(by_names: dict[object, deque[_Requested]], call: Observation) -> _Requested | None:
    """Returns the first request with the call's name that has no span. If all have one, the call is
    a retry of the last, unless its call id differs."""
    for key in (*call.rule_ids, call.name):
        if queue := by_names.get(key):
            while len(queue) > 1 and queue[0].spans:
                queue.popleft()
            found = queue[0]
            is_another = found.spans and found.spans[0].call_id != call.call_id
            return None if is_another or _was_answered_before(found, call) else found
    return None


def _fail_refused_calls(by_turn: list[list[_Requested]]) -> None:
    """Fails results that read like a refusal and have no span, if other calls do have spans."""
    requests = [each for of_one_turn in by_turn for each in of_one_turn]
    for each in requests if any(each.spans for each in requests) else ():
        if not each.spans and each.response and each.response.may_be_a_refusal:
            each.response = replace(each.response, result="error")


def _record_calls(tree: Tree, of_one_turn: list[_Requested], beside: Observation) -> None:
    shared: dict[str, int] = defaultdict(int)
    for each in of_one_turn:
        for rule_id in each.rule_ids:
            shared[rule_id] += 1
    for number, requested in enumerate(of_one_turn):
        if not requested.rule_ids:
            continue
        has_sibling = any(shared[rule_id] > 1 for rule_id in requested.rule_ids)
        turn = requested.turn.span_id if has_sibling else None
        if not requested.spans:
            if call := _call_from_messages(requested, number):
                tree.add(replace(call, turn=turn), beside=beside)
            continue
        *retried, last = (tree.spans[span.span_id] for span in requested.spans)
        for span in (last, *(each for each in retried if not each.has_failed)) if turn else ():
            tree.update(span.span_id, turn=turn)
        if response := requested.response:
            tree.update(last.span_id, **_outcome(last, response))


def _mark_siblings(tree: Tree, agent: Observation, calls: list[Observation]) -> None:
    """Marks calls requested in one turn, using the agent's transcript when there are no model
    spans. It matches from the end, because the transcript may begin with earlier runs."""
    requested: defaultdict[tuple[str, ...], list[Request]] = defaultdict(list)
    for request in agent.requests or ():
        requested[request.rule_ids].append(request)
    for rule_ids, requests in requested.items():
        spans = [call for call in calls if not set(rule_ids).isdisjoint(call.rule_ids)]
        for span, request in zip(reversed(spans), reversed(requests), strict=False):
            tree.update(span.span_id, turn=agent.span_id + request.turn.to_bytes(4))


def _outcome(span: Observation, response: Response) -> dict[str, Any]:
    """Combines a call's span with its result message. A failure in either counts; for a check's
    result, the span takes precedence."""
    prefer_message = span.result == "unseen" or response.result == "error"
    return {
        "failed": span.failed or response.failed,
        "result": response.result if prefer_message else span.result,
        "checks": (response.checks or {}) | (span.checks or {}),
    }


def _call_from_messages(requested: _Requested, number: int) -> Observation | None:
    """Builds an observation for a call that has no span. Returns None if the call never ran, and an
    inconclusive observation if the next turn's input is unreadable."""
    turn, response, next_turn = requested.turn, requested.response, requested.next_turn
    if next_turn is None or (response is None and next_turn.responses is not None):
        return None
    is_shown = response is not None and (response.failed or not response.is_empty)
    markers: tuple[Marker, ...] = (
        ("from_messages",) if is_shown else ("from_messages", "inconclusive")
    )
    start = turn.end + (next_turn is not turn)  # after any call whose result this turn had
    call = Observation(
        hashlib.sha256(turn.span_id + number.to_bytes(4)).digest()[: len(turn.span_id)],
        turn.parent_id,
        start,
        max(start, next_turn.start),
        max(turn.received_at, next_turn.received_at),
        requested.request.rule_ids,
        markers=markers,
        service=turn.service,
        environment=turn.environment,
        version=turn.version,
        kind="tool",
    )
    return replace(call, **_outcome(call, response)) if response else call


def _mark_calls_never_run(
    tree: Tree,
    conversation: _Conversation,
    by_turn: list[list[_Requested]],
    unrequested: list[Observation],
) -> None:
    """Sets `call_never_ran` on each turn of an agent loop whose requested call did not run."""
    owner, turns = conversation.owner, conversation.turns
    if owner and "pauses" in owner.markers:
        return
    last_call = max((call.start for call in conversation.calls), default=0)
    places_with_calls: set[bytes] = set()
    # A structured answer is requested by its class's name, but so are some frameworks' tools.
    has_such_tools = any(
        each.request.is_class_name and (each.spans or each.response or each.request.rule_ids)
        for requested in by_turn
        for each in requested
    )
    for turn, requested in zip(turns, by_turn, strict=True):
        place, is_last = tree.above[turn.span_id], turn is turns[-1]
        if turn.requests is None:
            never_ran = is_last and "wants_calls" in turn.markers and last_call < turn.start
        else:
            # A tool's span may spell its name otherwise than the model does.
            misspelt = sum(call.start >= turn.start for call in unrequested) if is_last else 0
            never_ran = len(list(_not_run(requested, conversation))) > misspelt
        # One request outside any loop is the usual way to get a structured answer.
        is_in_loop = (
            "continues" in turn.markers
            or turn.span_id in conversation.inner_calls
            or place in places_with_calls
            or (turn.responses is None and bool(places_with_calls))
            or _is_an_agents_own(turn, owner, tree)
        )
        is_answer = "answers" in turn.markers or (
            len(requested) == 1 and requested[0].request.is_class_name and not has_such_tools
        )
        if never_ran and is_in_loop and not turn.stop_reason and not is_answer:
            tree.update(turn.span_id, stop_reason="call_never_ran")
        if requested or "wants_calls" in turn.markers:
            places_with_calls.add(place)


def _is_an_agents_own(turn: Observation, owner: Observation | None, tree: Tree) -> bool:
    """Whether the agent itself made this model call, and not a graph node or branch inside it."""
    if owner is None or owner.kind != "agent" or "step" in turn.markers:
        return False
    above = tree.spans[tree.above[turn.span_id]]
    return above.span_id == owner.span_id or not above.rule_ids


def _not_run(of_one_turn: list[_Requested], conversation: _Conversation) -> Iterator[_Requested]:
    """Yields the requests that have no span and after which the model was not called again."""
    for each in of_one_turn:
        is_answered = each.request.call_id in conversation.answered
        if not (each.spans or _loop_continued(each) or each.request.needs_no_run or is_answered):
            yield each


def _loop_continued(requested: _Requested) -> bool:
    """Whether the model was called again. A call with a fresh prompt, as for a title, does not
    count."""
    later = requested.next_turn
    if later is None or requested.response or "continues" not in requested.turn.markers:
        return later is not None
    return later.responses is None or not {"continues", "recalls"}.isdisjoint(later.markers)


def _is_at_step_limit(agent: Observation, conversation: _Conversation) -> bool:
    """Whether the agent used all its steps without answering in the last one."""
    turns, calls = conversation.turns, conversation.calls
    steps = agent.steps_taken or conversation.steps or len(turns)
    if not 1 < agent.max_steps <= steps or any("final" in call.markers for call in calls):
        return False
    if "needs_final_tool" in agent.markers:
        return True
    return bool(turns and calls) and calls[-1].start > turns[-1].start
