"""Observations: what the daemon stores about each span until the rest of its trace arrives.

These classes are a stored format: add a new field last, with a default.
"""

import struct
from collections.abc import Iterator
from typing import Literal

import msgspec

from otelquorum.quorum.facts import Origin, StopReason

# Flags that the framework table or the reader sets on an observation.
Marker = Literal[
    "pauses",  # this call ended in a pause
    "may_pause",  # it ended in a pause if a call that it requested did not run
    "holds",  # this step was held for a person, which pauses all that encloses it
    "may_hold",  # it was held, unless its agent took another turn
    "resumes",  # its parent resumes a pause that an earlier span showed
    "restarts",  # its parent continues the thread's last run, however that ended
    "begins",  # its parent starts new work, so it resumes nothing
    "same_call",  # its thread is one invocation, so all of it is one run
    "agent",  # an agent that may hand off, or be handed to
    "turn",  # one step of an agent's loop
    "hands_off",  # to the agent named in `peer`
    "names_parent",  # its rule ids belong to the span above it
    "call",  # only in what was stored before observations had a `kind`
    "declined",  # a person refused the call
    "step",  # a graph's node; `peer` is its id, which it keeps when it is resumed
    "kept",  # stored even without a match, because a child may name it
    "execution",  # it is the part of the tool call above it that does the work
    "never_retried",  # its framework runs a tool once for each request
    "rejected",  # a person refused the tool call above it
    "wants_calls",  # this model call ended in order to call tools
    "continues",  # this model call's input ends in a tool's result
    "recalls",  # its input holds only older results
    "stops",  # this model call has a finish reason that asks for nothing more
    "brief",  # this model call asks for few tokens
    "answers",  # the calls that this model call requests are its answer, and need not run
    "final",  # a tool by which an agent ends on purpose
    "needs_final_tool",  # this agent has finished only if such a tool ran
    "untraced_approvals",  # on a resume, this agent runs the approved calls with no span
    "delegates",  # a tool that runs a sub-agent, which may outlive it
    "sampled",  # its W3C trace state shows probabilistic sampling
    "remote",  # its parent span is another process's, or it is a plain request to one
    # The rest are derived, and never stored.
    "from_messages",  # no span shows this call
    "inconclusive",  # it was requested, and its result could not be read
    "presumed",  # a placeholder for a parent whose span never arrived
]
Kind = Literal["", "agent", "tool", "step", "model", "internal"]
# What the built-in error detection found in a result. "unseen": there was no readable result.
ResultReading = Literal["unseen", "ok", "error"]

ROOT = bytes(8)
EDGE_BYTES = 16


class Response(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A tool call's result, as found in a model's input messages."""

    call_id: int
    name: int
    is_new: bool  # the model had not seen it before
    rule_ids: tuple[str, ...] = ()
    result: ResultReading = "unseen"
    failed: bool = False
    is_empty: bool = False  # its content was not recorded
    checks: dict[str, bool] | None = None
    may_be_a_refusal: bool = False


class Request(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A tool call that a model's output asks for. Ids and names are digests; 0 means absent."""

    call_id: int
    name: int
    rule_ids: tuple[str, ...] = ()
    needs_no_run: bool = False  # it ends the agent on purpose, or the provider ran it
    turn: int = 0  # in an agent's own transcript, the number of the turn that asked
    response: Response | None = None  # if the provider ran it
    is_class_name: bool = False  # as a structured answer has


class Observation(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One span in a framework-neutral form. A span is observed if it matches a policy rule, is an
    agent, tool or model call, or has a marker."""

    span_id: bytes
    parent_id: bytes
    start: int
    end: int
    received_at: int
    rule_ids: tuple[str, ...]
    failed: bool = False
    markers: tuple[Marker, ...] = ()
    is_open: bool = False  # it has started, and its end has not arrived
    thread: str | None = None  # a digest of its thread's or conversation's id
    run_id: str | None = None
    peer: str | None = None
    digest: str | None = None
    verified: bool = False
    verifier: str | None = None
    attempt: int = 1
    problem: str | None = None
    items: dict[str, str] | None = None  # the attributes that the policy's `each` names
    service: str = ""  # set only if the span, or a call that it requests, matches a rule
    kind: Kind = ""
    name: int = 0  # a digest, by which a request finds the span that ran it
    call_id: int = 0  # for a model call, the id of its response
    # None: the model's output was not recorded. For an agent's span, see `Request.turn`.
    requests: tuple[Request, ...] | None = None
    responses: tuple[Response, ...] | None = None  # None: its input was not recorded
    caller: tuple[str, ...] | None = None  # the rule ids of the agent that it says it ran in
    stop_reason: StopReason | None = None
    result: ResultReading = "unseen"
    checks: dict[str, bool] | None = None  # by each check's id; one that met an error is absent
    max_steps: int = 0
    steps_taken: int = 0
    turn: bytes | None = None  # derived: the model call that requested it beside other calls
    environment: str = ""  # set with `service`
    version: str = ""  # set with `service`
    model: str = ""  # for a model call, the model's name
    error_type: str | None = None
    conversation_id: str | None = None  # only where the sender or the policy chose to keep it

    @property
    def origin(self) -> Origin | None:
        return Origin(self.service, self.environment) if self.service else None

    @property
    def has_failed(self) -> bool:
        """Whether the span has an error status, or its result looks like an error."""
        return self.failed or self.result == "error"

    def branch_rule_ids(self) -> Iterator[str]:
        """Yields the rule ids of the span and of the tool calls in its messages."""
        yield from self.rule_ids
        for request in self.requests or () if self.kind == "model" else ():
            yield from request.rule_ids
        for response in self.responses or ():
            if response.is_new:
                yield from response.rule_ids


class TraceFragment(msgspec.Struct, array_like=True):
    """Part of one trace, from one or more exports."""

    # Packed (span id, parent id) pairs of the spans that are not observed.
    parent_edges: bytearray = msgspec.field(default_factory=bytearray)
    observations: list[Observation] = msgspec.field(default_factory=list)
    policy: int = 0  # the policy version that read these spans; 0: same as the trace's

    def __len__(self) -> int:
        return len(self.parent_edges) // EDGE_BYTES + len(self.observations)

    def extend(self, other: "TraceFragment") -> None:
        self.parent_edges += other.parent_edges
        self.observations += other.observations

    def each_edge(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields (span id, parent id) for each span that is not observed."""
        return struct.iter_unpack("8s8s", self.parent_edges)

    def parent_ids(self) -> dict[bytes, bytes]:
        return dict(self.each_edge()) | {s.span_id: s.parent_id for s in self.observations}
