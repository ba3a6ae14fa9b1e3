"""The supervisor's side of the Agent Client Protocol: handles an agent's updates and requests."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from otelquorum.store.agents import EntryKind, Permission
from otelquorum.supervise.acp.permissions import Permissions
from otelquorum.supervise.acp.tool_call import describe
from otelquorum.supervise.acp.transcript import Transcript

_REPLY_TAIL_LENGTH = 4000
_MAX_PENDING_REQUESTS = 20
_MAX_TRACKED_CALLS = 100
_CALL_FIELDS = ("kind", "title", "raw_input", "locations", "content")
_WITHDRAWN = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


@dataclass
class Turn:
    """The state of one prompt and the agent's response to it."""

    task: int | None
    last_message_at: float = field(default_factory=time.monotonic)
    reply: str = ""  # the end of the agent's text since its last tool call
    stop_reason: str = ""
    asking: set[asyncio.Task[bool]] = field(default_factory=set)
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)

    def update_call(self, call: schema.ToolCallStart | schema.ToolCallUpdate) -> dict[str, Any]:
        """Merges an update into what is known about a tool call, and returns the result. Each ACP
        message carries only the fields that changed."""
        known = self.calls.setdefault(call.tool_call_id, {})
        known |= {name: said for name in _CALL_FIELDS if (said := getattr(call, name))}
        if len(self.calls) > _MAX_TRACKED_CALLS:
            del self.calls[next(iter(self.calls))]
        return known


class AcpClient:
    """Writes an agent's updates to the transcript, and passes on its permission requests. It
    ignores updates between turns, which is when a loaded session replays its history."""

    def __init__(self, agent: str, transcript: Transcript, permissions: Permissions) -> None:
        self._agent, self._transcript, self._permissions = agent, transcript, permissions
        self.turn: Turn | None = None

    async def end_turn(self) -> None:
        turn, self.turn = self.turn, None
        if turn and turn.asking:
            for asking in turn.asking:
                asking.cancel()
            await self._permissions.withdraw_all(self._agent)

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not (turn := self.turn):
            return
        turn.last_message_at = time.monotonic()
        if isinstance(update, schema.AgentMessageChunk):
            turn.reply = (turn.reply + _text(update.content))[-_REPLY_TAIL_LENGTH:]
        elif isinstance(update, schema.ToolCallStart):
            turn.reply = ""
            turn.update_call(update)
        elif isinstance(update, schema.ToolCallProgress):
            turn.update_call(update)
        kind, text = _entry_for(update)
        if text:
            self._transcript.add(self._agent, turn.task, kind, text)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        turn = self.turn
        if not turn or len(turn.asking) >= _MAX_PENDING_REQUESTS:
            return _WITHDRAWN
        by_kind: dict[str, str] = {option.kind: option.option_id for option in reversed(options)}
        request = Permission(
            0,
            self._agent,
            turn.task,
            time.time_ns(),
            *describe(turn.update_call(tool_call)),
            allows_always="allow_once" not in by_kind and "allow_always" in by_kind,
            denies_always="reject_once" not in by_kind and "reject_always" in by_kind,
        )
        asking = asyncio.create_task(self._permissions.ask(request))
        turn.asking.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
            turn.asking.discard(asking)
            turn.last_message_at = time.monotonic()
        if asking.cancelled() or asking.exception():
            return _WITHDRAWN
        word = "allow" if asking.result() else "reject"
        if (chosen := by_kind.get(f"{word}_once", by_kind.get(f"{word}_always"))) is None:
            return _WITHDRAWN
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )


def _text(content: object) -> str:
    return content.text if isinstance(content, schema.TextContentBlock) else ""


def _entry_for(update: object) -> tuple[EntryKind, str]:
    match update:
        case schema.AgentMessageChunk():
            return "message", _text(update.content)
        case schema.AgentThoughtChunk():
            return "thought", _text(update.content)
        case schema.AgentPlanUpdate():
            return "plan", "\n".join(f"[{e.status}] {e.content}" for e in update.entries)
        case schema.ToolCallStart():
            return "tool", update.title
        case schema.ToolCallProgress(status="completed" | "failed"):
            output = (_text(getattr(part, "content", None)) for part in update.content or [])
            return (
                "tool",
                f"{update.status}: {update.title or ''}\n{''.join(output)[-2000:]}".strip(),
            )
    return "tool", ""
