"""The schema of a framework table row, for both `builtin.yaml` and the `frameworks:` setting."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    model_validator,
)

from otelquorum.common.models import KeyProblem, Name, StrictModel, Word, as_text, at_most

MAX_FRAMEWORKS = 100
MAX_ENTRIES = 200
ANY_VALUE = ".*"

T = TypeVar("T")

Kind = Literal["agent", "tool", "step", "model", "embedding", "internal", "other"]
Meaning = Literal[
    # About the outcome of a call
    "failed",
    "not_failed",
    "execution",
    "never_retried",
    "rejected",
    "child_failed",
    "child_declined",
    # About how an agent stopped
    "step_limit",
    "finishes",
    "brief",
    "answers",
    "needs_final_tool",
    # About pauses
    "pauses",
    "may_pause",
    "holds",
    "may_hold",
    "resumes",
    "untraced_approvals",
    "restarts",
    "begins",
    "same_call",
    "step",
    # About handoffs and names
    "agent",
    "turn",
    "hands_off",
    "nameless",
    "names_parent",
    "kept",
]


def _compile(given: object) -> re.Pattern[str]:
    if not isinstance(given, str | int | float):
        raise ValueError("must be a regular expression")
    try:
        return re.compile(as_text(given), re.DOTALL)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None


def key_pattern(key: str) -> re.Pattern[str] | None:
    """Returns the regular expression of a key written as `/regex/`, or None for a literal key."""
    return _compile(key[1:-1]) if len(key) > 2 and key[0] == key[-1] == "/" else None


def _valid_key(key: str) -> str:
    key_pattern(key)
    return key


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


def _as_source(given: Any) -> Any:
    return {"attribute": given} if isinstance(given, str) else given


Regex = Annotated[re.Pattern[str], PlainValidator(_compile), PlainSerializer(lambda p: p.pattern)]
Key = Annotated[Name, AfterValidator(_valid_key)]
OneOrMore = Annotated[tuple[T, ...], at_most(MAX_ENTRIES), BeforeValidator(_as_list)]


class Source(StrictModel):
    """A place in a span that may hold a value. A bare string is an attribute key."""

    attribute: Key | None = None
    event: Regex | None = None  # with no attribute, each such event is one message
    flattened: Name | None = None  # the prefix of numbered attributes, such as `llm.input_messages`
    span: Regex | None = None  # the value is the first group, in the span's name
    pattern: Regex | None = None  # the value is the first group, wherever in the attribute

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if [bool(self.attribute or self.event), bool(self.flattened), bool(self.span)].count(
            True
        ) != 1:
            raise ValueError("give one of attribute or event, flattened, and span")
        if self.pattern and not self.attribute:
            raise ValueError("a pattern needs an attribute")
        if (regex := self.span or self.pattern) and not regex.groups:
            raise ValueError("its regular expression needs a group, in parentheses, for the value")
        return self


Sources = OneOrMore[Annotated[Source, BeforeValidator(_as_source)]]


class Condition(StrictModel):
    """A test on a span. Every given part must match."""

    span: Regex | None = None  # matches the whole span name
    attributes: dict[Key, Regex] = Field(default_factory=dict)  # each matches a whole value
    lacks: OneOrMore[Name] = ()


class KindRule(Condition):
    """Says what kind of call a span is, and where its name is."""

    kind: Kind
    name: Sources = ()  # with no value here: the group `name` in `span`, or else the span name

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.span or self.attributes):
            raise ValueError("give a span or attributes")
        if any(source.event or source.flattened for source in self.name):
            raise ValueError("a name is in an attribute or in the span name")
        return self


class Rule(Condition):
    """Gives matching spans a meaning, such as `failed`. A regex group called `name` captures the
    call that the meaning applies to."""

    means: Meaning
    contains: dict[Key, Regex] = Field(default_factory=dict)  # each is found anywhere in a value
    event: Name | None = None  # `attributes` and `contains` are then those of such an event
    status: Regex | None = None  # is found in the status message


class Envelope(StrictModel):
    """A JSON object that a framework wraps around a tool's result or arguments."""

    has: Annotated[dict[Name, Regex], Field(min_length=1)]
    only: StrictBool = False  # it has no other keys
    value: Name | None = None  # the key that holds what was wrapped
    failed: StrictBool = False


class Framework(StrictModel):
    """One row of the table. Among the rows for a span's scope, the first match wins."""

    name: Word
    scope: OneOrMore[Name] = ()  # a part of the instrumentation scope's name; by default, any
    kinds: OneOrMore[KindRule] = ()
    rules: OneOrMore[Rule] = ()

    # Where a span has each field of a call.
    result: Sources = ()
    arguments: Sources = ()
    call_id: Sources = ()
    caller: Sources = ()  # the name of the agent in which a tool or model call ran
    subagent: Sources = ()
    thread: Sources = ()
    first_call: Sources = ()  # a conversation's first call id, used if it has no thread id
    model: Sources = ()
    input_messages: Sources = ()
    output_messages: Sources = ()
    finish_reason: Sources = ()
    max_steps: Sources = ()
    steps_taken: Sources = ()

    # What names and values mean. Each pattern matches a whole one.
    name_wrappers: OneOrMore[Regex] = ()  # the first group is another name of the call
    internal_names: OneOrMore[Regex] = ()
    final_tools: OneOrMore[Regex] = ()
    delegating_tools: OneOrMore[Regex] = ()
    subagent_arguments: OneOrMore[Name] = ()
    cut_off_reasons: OneOrMore[Regex] = ()
    step_limit_reasons: OneOrMore[Regex] = ()
    tool_call_reasons: OneOrMore[Regex] = ()

    # Each of these matches the start of a result.
    error_texts: OneOrMore[Regex] = ()
    step_limit_texts: OneOrMore[Regex] = ()

    result_envelopes: OneOrMore[Envelope] = ()
    argument_envelopes: OneOrMore[Envelope] = ()

    @model_validator(mode="after")
    def _can_apply(self) -> Self:
        for index, rule in enumerate(self.rules):
            if not (
                self.scope
                or rule.span
                or rule.attributes
                or rule.contains
                or rule.event
                or rule.status
            ):
                raise KeyProblem(f"rules[{index}]", "give a condition, or give the row a scope")
        if not all(wrapper.groups for wrapper in self.name_wrappers):
            raise ValueError("each of name_wrappers needs a group, in parentheses, for the name")
        return self


Frameworks = Annotated[tuple[Framework, ...], at_most(MAX_FRAMEWORKS), BeforeValidator(_as_list)]
