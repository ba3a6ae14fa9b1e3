"""What agents said and did. It is gathered for a moment, since they speak a word at a time."""

import asyncio
import logging
import re
import time
from collections import Counter

from otelquorum.common.errors import Unavailable
from otelquorum.store.agents import Entry, EntryKind
from otelquorum.store.transaction import Transaction
from otelquorum.supervise.tasks.store import Board
from otelquorum.supervise.text import storable

log = logging.getLogger(__name__)

LONGEST_ENTRY = 16_000

_KEPT_PER_AGENT = 5000
_STREAMED = ("message", "thought")
_SECONDS_GATHERED = 0.5
_MOST_GATHERED = 500
_ENTRIES_BETWEEN_TRIMS = 100


class Transcript:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._gathered: list[Entry] = []
        self._has_news, self._storing = asyncio.Event(), asyncio.Lock()
        self._untrimmed: Counter[str] = Counter()

    def add(self, agent: str, task: int | None, kind: EntryKind, text: str) -> None:
        entries = self._gathered
        last = next((i for i in reversed(range(len(entries))) if entries[i].agent == agent), None)
        if last is not None and kind in _STREAMED and (before := entries[last]).kind == kind:
            fits = len(before.text) + len(text) <= LONGEST_ENTRY
            if fits and before.task == task:
                entries[last] = before._replace(text=before.text + storable(text, LONGEST_ENTRY))
                return
        # In a flood or an outage, the supervisor's own few words are the last to be dropped.
        if len(entries) < _MOST_GATHERED * (2 if kind in ("event", "no_answer", "prompt") else 1):
            entries.append(
                Entry(0, agent, task, time.time_ns(), kind, storable(text, LONGEST_ENTRY))
            )
            self._has_news.set()

    def tell(
        self,
        agent: str | None,
        task: int | None,
        text: str,
        level: int = logging.INFO,
        kind: EntryKind = "event",
    ) -> None:
        """An event, for the person. The log has only its start, and not what an agent wrote."""
        whose = ", ".join(filter(None, [f"task {task}" if task else None, agent]))
        log.log(level, "%s: %r", whose, re.split(": |\n", text)[0][:300])
        self.add(agent or "", task, kind, text)

    async def run(self) -> None:
        while await self._has_news.wait():
            await asyncio.sleep(_SECONDS_GATHERED)
            await self.store()

    async def store(self) -> None:
        async with self._storing:
            self._has_news.clear()
            entries, self._gathered = self._gathered, []
            try:
                if entries:
                    await self._board.write(lambda transaction: self._write(transaction, entries))
            except Unavailable:
                self._gathered = [*entries, *self._gathered][: 2 * _MOST_GATHERED]
                self._has_news.set()
                raise

    def _write(self, transaction: Transaction, entries: list[Entry]) -> None:
        transaction.agents.append(entries)
        self._untrimmed.update(entry.agent for entry in entries)
        for agent, count in list(self._untrimmed.items()):
            if count >= _ENTRIES_BETWEEN_TRIMS:
                transaction.agents.trim(agent, _KEPT_PER_AGENT)
                del self._untrimmed[agent]
