"""The conversation between the person and the lead agent."""

import asyncio
import time

from otelquorum.checks.safe_git import GitError
from otelquorum.common.errors import RETRY_AFTER_SECONDS, Conflict, Unavailable
from otelquorum.store.agents import Entry, EntryFilter, Session
from otelquorum.store.snapshot import Snapshot
from otelquorum.supervise import prompts
from otelquorum.supervise.acp.session import AgentContext, AgentError, AgentSession

_MESSAGES_PER_TURN = 20
_STOP_REASONS = {
    "refusal": "refused it.",
    "max_tokens": "was cut off at its token limit.",
    "max_turn_requests": "was cut off at its limit of model requests.",
}


class LeadAgent:
    """Stores the person's chat messages, and sends each one to the lead agent once."""

    def __init__(self, agent: AgentSession, shared: AgentContext) -> None:
        self.agent = agent
        self._store, self._transcript = shared.store, shared.transcript
        self._new_message = asyncio.Event()

    async def say(self, text: str, idempotency_key: str | None) -> Entry:
        # so that the message is stored after what the person has seen
        await self._transcript.flush()
        message = Entry(0, self.agent.name, None, time.time_ns(), "person", text, idempotency_key)
        stored = await self._store.write(lambda tx: tx.agents.add_message(message))
        if stored.text != text:
            raise Conflict("this request already sent a message, with other text")
        self._new_message.set()
        return stored

    async def is_busy(self) -> bool:
        return await self._store.read(
            lambda stored: self._session(stored).is_answering or bool(self._undelivered(stored))
        )

    async def run(self) -> None:
        if (await self._store.read(self._session)).is_answering:
            self._report_no_answer("The supervisor broke off.")
            await self._finish()
        while True:
            self._new_message.clear()
            while messages := await self._store.read(self._undelivered):
                await self._end_paragraph()
                # Marked as sent first: a message that was sent twice could file its tasks twice.
                await self._update_session(heard=messages[-1].id, is_answering=True)
                await self._answer(messages)
                await self._finish()
            await self._new_message.wait()

    def _session(self, stored: Snapshot) -> Session:
        return stored.agents.session(self.agent.name)

    def _undelivered(self, stored: Snapshot) -> list[Entry]:
        heard = self._session(stored).heard
        return stored.agents.entries_after(EntryFilter(kind="person"), heard, _MESSAGES_PER_TURN)

    async def _end_paragraph(self) -> None:
        """If a message came while the lead was answering, nothing lies between that answer and the
        next, and readers would join them as chunks of one sentence."""
        own = EntryFilter(self.agent.name)
        last, _ = await self._store.read(lambda stored: stored.agents.messages_before(own, None, 1))
        if last and last[0].kind == "message":
            self._transcript.add(self.agent.name, None, "message", "\n\n")

    async def _answer(self, messages: list[Entry]) -> None:
        agent = self.agent
        try:
            await asyncio.to_thread(agent.workspace.attach_base)
            await agent.ensure_started()
            role = [] if agent.is_briefed else [f"\n{prompts.LEAD}"]
            turn = await agent.turn([*(message.text for message in messages), *role], None, None)
            agent.is_briefed = turn.stop_reason != "refusal"  # a refusal drops the prompt
            if turn.stop_reason != "end_turn":
                why = _STOP_REASONS.get(turn.stop_reason, "was interrupted.")
                self._report_no_answer(f"The lead agent {why}", is_partial=bool(turn.reply))
            elif not turn.reply.strip() and not turn.calls:
                self._report_no_answer("The lead agent ended its turn and said nothing.")
        except (AgentError, GitError, OSError) as failure:
            self._report_no_answer(f"The lead agent {failure}")

    def _report_no_answer(self, why: str, is_partial: bool = False) -> None:
        text = f"Your message has no {'full answer' if is_partial else 'answer'}. {why}"
        self._transcript.add_event(self.agent.name, None, text, kind="no_answer")

    async def _finish(self) -> None:
        """Records that the turn is over, retrying through a database outage. If this raised, the
        restarted `run` would report the turn as interrupted."""
        while True:
            try:
                await self._transcript.flush()
                return await self._update_session(is_answering=False)
            except Unavailable:
                await asyncio.sleep(RETRY_AFTER_SECONDS)

    async def _update_session(self, **values: int) -> None:
        await self._store.write(lambda tx: tx.agents.update_session(self.agent.name, **values))
