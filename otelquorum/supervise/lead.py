"""The conversation between the person and the lead agent."""

import asyncio
import time

from otelquorum.checks.safe_git import GitError
from otelquorum.common.errors import RETRY_AFTER_SECONDS, Unavailable
from otelquorum.store.agents import Among, Entry, Session
from otelquorum.store.snapshot import Snapshot
from otelquorum.supervise import prompts
from otelquorum.supervise.acp.session import Failed, House, Resident

_MESSAGES_PER_TURN = 20


class LeadAgent:
    def __init__(self, agent: Resident, house: House) -> None:
        self.agent = agent
        self._board, self._transcript = house.board, house.transcript
        self._has_mail = asyncio.Event()

    async def say(self, text: str) -> None:
        await self._transcript.store()  # so that it follows what the person has seen
        message = Entry(0, self.agent.name, None, time.time_ns(), "person", text)
        await self._board.write(lambda transaction: transaction.agents.append([message]))
        self._has_mail.set()

    async def is_busy(self) -> bool:
        return await self._board.read(
            lambda stored: self._session(stored).is_answering or bool(self._unheard(stored))
        )

    async def run(self) -> None:
        if (await self._board.read(self._session)).is_answering:
            self._give_up("The supervisor broke off.")
            await self._finish()
        while True:
            self._has_mail.clear()
            while messages := await self._board.read(self._unheard):
                # Marked first: a message that was given twice could file its tasks twice.
                await self._remember(heard=messages[-1].id, is_answering=True)
                await self._answer(messages)
                await self._finish()
            await self._has_mail.wait()

    def _session(self, stored: Snapshot) -> Session:
        return stored.agents.session(self.agent.name)

    def _unheard(self, stored: Snapshot) -> list[Entry]:
        heard = self._session(stored).heard
        return stored.agents.entries(Among(kind="person"), heard, _MESSAGES_PER_TURN)

    async def _answer(self, messages: list[Entry]) -> None:
        agent = self.agent
        try:
            await asyncio.to_thread(agent.desk.seat_copy)
            await agent.wake()
            role = [] if agent.is_briefed else [f"\n{prompts.LEAD}"]
            turn = await agent.turn([*(message.text for message in messages), *role], None, None)
            agent.is_briefed = turn.stop_reason != "refusal"  # which drops the prompt
        except (Failed, GitError, OSError) as failure:
            self._give_up(f"The lead agent {failure}")

    def _give_up(self, why: str) -> None:
        text = f"Your message has no answer. {why}"
        self._transcript.tell(self.agent.name, None, text, kind="no_answer")

    async def _finish(self) -> None:
        """It waits out an outage: a fresh `run` would take the turn for broken off."""
        while True:
            try:
                await self._transcript.store()
                return await self._remember(is_answering=False)
            except Unavailable:
                await asyncio.sleep(RETRY_AFTER_SECONDS)

    async def _remember(self, **values: int) -> None:
        await self._board.write(lambda tx: tx.agents.remember(self.agent.name, **values))
