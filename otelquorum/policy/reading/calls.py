"""Fills in an observation from span content: a call's result, or a model turn's messages."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otelquorum.frameworks.classify import CallName, MergedRows
from otelquorum.otlp.spans import LONGEST_NAME
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.observation import Marker, Observation, Request, Response, ResultReading
from otelquorum.policy.reading import messages
from otelquorum.policy.reading.content import UNKNOWN, parse, short_digest
from otelquorum.policy.reading.results import (
    Result,
    is_step_limit_text,
    read_arguments,
    read_result,
)
from otelquorum.policy.reading.span_fields import SpanFields

# RuleIdsOf: the ids of the rules that match a call with these names. ChecksOf: the checks on calls
# that match these rules, or every check for None.
RuleIdsOf = Callable[[tuple[str, ...]], tuple[str, ...]]
ChecksOf = Callable[[tuple[str, ...] | None], Sequence[Check]]

_STOP_KEYS = (*messages.FINISH_KEYS, "exit_reason", "termination_reason", "subtype")
_CLASS_NAME = re.compile(r"[A-Z]+[a-z][A-Za-z0-9]*")
_BACKGROUND = "run_in_background"


class CallReader:
    """Reads call content for the spans of one instrumentation scope."""

    def __init__(self, table: MergedRows, rule_ids_of: RuleIdsOf, checks_of: ChecksOf) -> None:
        self._table, self._rule_ids_of, self._checks_of = table, rule_ids_of, checks_of

    def subagent(self, fields: SpanFields) -> str:
        """Returns the name of the sub-agent that a tool span ran, if any."""
        if name := fields.text("subagent"):
            return name
        if not fields.span_class.name.delegates:
            return ""
        return self._subagent_in(fields.content("arguments"))

    def read_call(self, fields: SpanFields, observation: Observation) -> None:
        """Reads the result of a tool, an agent, or any other span that the policy matches."""
        observation.name = _digest_of(fields.span_class.name)
        observation.call_id = fields.digest("call_id")
        is_tool = observation.kind == "tool"
        if is_tool and not observation.rule_ids:
            return
        content = fields.content("result")
        if content is UNKNOWN and not is_tool:
            content = messages.final_text(parse(fields.content("output_messages")))
        result = read_result(content, self._table)
        if observation.rule_ids:
            observation.result = _reading(result)
            observation.failed = observation.failed or result.is_flagged
            self.read_checks(fields, observation, result)
        if not is_tool:
            self._read_ending(fields, observation, result.value)

    def read_checks(self, fields: SpanFields, observation: Observation, result: Result) -> None:
        if checks := self._checks_of(observation.rule_ids):
            given = {
                "result": lambda: result.value,
                "arguments": lambda: read_arguments(fields.content("arguments"), self._table),
                "attributes": fields.all_attributes,
            }
            observation.checks = _evaluate(checks, given)

    def read_turn(
        self, fields: SpanFields, observation: Observation, markers: list[Marker]
    ) -> None:
        """Reads a model span's requested calls, tool results and finish reason. If several
        attributes hold messages, the first that shows a call is used."""
        observation.call_id = fields.digest("call_id")
        reason = fields.text("finish_reason")
        for source in fields.sources["output_messages"]:
            if (output := fields.messages(source, or_a_reason=not reason)) is not None:
                observation.requests = ()
            if output:
                requests, answered, given = messages.read_reply(output)
                observation.requests = tuple(
                    self._request(r, answered.get(r.call_id)) for r in requests
                )
                reason = reason or given or ""
                if requests:
                    break
        finish = self._table.finish(reason[:LONGEST_NAME]) if reason else None
        if reason and not finish:
            markers.append("stops")
        if finish == "tool_calls":
            markers.append("wants_calls")
            observation.requests = observation.requests or None
        else:
            observation.stop_reason = finish

        for source in fields.sources["input_messages"]:
            if (history := fields.messages(source)) is not None:
                observation.responses = ()
            if history and (answers := messages.latest_answers(history)):
                self._read_answers(answers, observation)
                markers.append("continues" if answers[0].is_new else "recalls")
                break

    def _read_answers(self, answers: list[messages.Answer], observation: Observation) -> None:
        responses = []
        for answer in answers:
            if not is_step_limit_text(answer.response.content, self._table):
                responses.append(self._response(answer))
            elif answer.is_new:
                observation.stop_reason = "step_limit"
        observation.responses = tuple(filter(None, responses))

    def _read_ending(self, fields: SpanFields, observation: Observation, output: Any) -> None:
        """Reads the stop reason and step counts from an agent's own span."""
        reasons = [fields.text("finish_reason")]
        if isinstance(output, dict):
            reasons += [reason for key in _STOP_KEYS if isinstance(reason := output.get(key), str)]
        for reason in filter(None, reasons):
            finish = self._table.finish(reason[:LONGEST_NAME])
            if finish == "cut_off" or finish == "step_limit":
                observation.stop_reason = finish
        if is_step_limit_text(output, self._table):
            observation.stop_reason = "step_limit"
        observation.max_steps, observation.steps_taken = (
            fields.number("max_steps"),
            fields.number("steps_taken"),
        )
        # A framework answers a structured-output call itself, and only its agent's output shows it.
        outputs = (fields.messages(source) for source in fields.sources["output_messages"])
        if history := next(filter(None, outputs), None):
            answers = (each for each in messages.latest_answers(history) if each.is_new)
            ids = (short_digest(each.response.call_id) for each in answers)
            observation.responses = tuple(Response(call_id, 0, True) for call_id in ids) or None
            if observation.kind == "agent":
                observation.requests = self._repeated_requests(messages.requests_by_turn(history))

    def _repeated_requests(self, turns: list[list[messages.Request]]) -> tuple[Request, ...] | None:
        """Returns every request for a branch that some turn asked for twice. With no model spans,
        only the agent's transcript distinguishes such sibling calls from retries."""
        requests = [
            replace(self._request(request, None), turn=number)
            for number, turn in enumerate(turns if any(len(turn) > 1 for turn in turns) else ())
            for request in turn
        ]
        counts = Counter((each.turn, each.rule_ids) for each in requests if each.rule_ids)
        repeated = {rule_ids for (_, rule_ids), count in counts.items() if count > 1}
        return tuple(each for each in requests if each.rule_ids in repeated) or None

    def _request(self, request: messages.Request, answer: messages.Response | None) -> Request:
        name = self._table.name(request.name[:LONGEST_NAME])
        rule_ids = self._rule_ids(name, request.arguments)
        return Request(
            short_digest(request.call_id),
            _digest_of(name),
            rule_ids,
            needs_no_run=name.is_final or answer is not None,
            response=self._response(messages.Answer(answer, request, True)) if answer else None,
            is_class_name=bool(_CLASS_NAME.fullmatch(name.text)),
        )

    def _response(self, answer: messages.Answer) -> Response | None:
        """Reduces a result message to a Response, or returns None if no rule matches its tool."""
        response, request, is_new = answer.response, answer.request, answer.is_new
        name = self._table.name((request.name if request else response.name)[:LONGEST_NAME])
        arguments = request.arguments if request else UNKNOWN
        rule_ids = self._rule_ids(name, arguments) if name.text else ()
        if name.text and not rule_ids:
            return None
        result = read_result(response.content, self._table)
        outcomes = None
        if checks := self._checks_of(rule_ids or None):
            given = {
                "result": lambda: result.value,
                "arguments": lambda: read_arguments(arguments, self._table),
            }
            outcomes = _evaluate(checks, given)
        return Response(
            short_digest(response.call_id),
            _digest_of(name),
            is_new,
            rule_ids,
            _reading(result),
            failed=response.is_flagged or result.is_flagged,
            is_empty=response.content is UNKNOWN,
            checks=outcomes,
            may_be_a_refusal=result.may_be_a_refusal,
        )

    def _rule_ids(self, name: CallName, arguments: Any) -> tuple[str, ...]:
        subagent = self._subagent_in(arguments) if name.delegates else ""
        return self._rule_ids_of((subagent, *name.spellings) if subagent else name.spellings)

    def _subagent_in(self, content: Any) -> str:
        arguments = read_arguments(content, self._table)
        # Such a call returns at once, so its success says nothing of the sub-agent's work.
        if not isinstance(arguments, dict) or arguments.get(_BACKGROUND) is True:
            return ""
        names = map(arguments.get, self._table.subagent_arguments)
        return next((name[:LONGEST_NAME] for name in names if name and isinstance(name, str)), "")


@lru_cache(4096)
def _digest_of(name: CallName) -> int:
    return short_digest(name.spellings[0])


def _reading(result: Result) -> ResultReading:
    return "unseen" if result.value is UNKNOWN else "error" if result.is_error else "ok"


def _evaluate(checks: Sequence[Check], given: dict[str, Callable[[], Any]]) -> dict[str, bool]:
    wanted = frozenset[str]().union(*(check.variables for check in checks))
    values = {
        name: value for name in wanted & given.keys() if (value := given[name]()) is not UNKNOWN
    }
    outcomes = ((check.id, check.evaluate(values)) for check in checks)
    return {key: outcome for key, outcome in outcomes if outcome is not None}
