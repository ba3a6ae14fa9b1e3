"""The stored record of what agents said and did, and of the supervisor's events."""

import asyncio
import logging
import re
import time
from collections import Counter

from otelquorum.common.errors import Unavailable
from otelquorum.store.agents import STREAMED, Entry, EntryKind
from otelquorum.store.transaction import Transaction
from otelquorum.supervise.tasks.store import TaskStore
from otelquorum.supervise.text import storable

log = logging.getLogger(__name__)

MAX_ENTRY_LENGTH = 16_000

_KEPT_PER_AGENT = 5000
_KEPT_AS_CHUNKS = 1000
_FLUSH_DELAY_SECONDS = 0.5
_MAX_BUFFERED = 500
_ENTRIES_BETWEEN_TRIMS = 100


class Transcript:
    """Buffers entries briefly before it writes them, because agents stream a word at a time."""

    def __init__(self, store: TaskStore) -> None:
        self._store = store
        self._buffer: list[Entry] = []
        self._wakeup, self._flushing = asyncio.Event(), asyncio.Lock()
        self._untrimmed: Counter[str] = Counter()

    def add(self, agent: str, task: int | None, kind: EntryKind, text: str) -> None:
        entries = self._buffer
        last = next((i for i in reversed(range(len(entries))) if entries[i].agent == agent), None)
        if last is not None and kind in STREAMED and (before := entries[last]).kind == kind:
            fits = len(before.text) + len(text) <= MAX_ENTRY_LENGTH
            if fits and before.task == task:
                entries[last] = before._replace(text=before.text + storable(text, MAX_ENTRY_LENGTH))
                return
        # When the buffer fills, the supervisor's own entries are the last to be dropped.
        if len(entries) < _MAX_BUFFERED * (2 if kind in ("event", "no_answer", "prompt") else 1):
            entries.append(
                Entry(0, agent, task, time.time_ns(), kind, storable(text, MAX_ENTRY_LENGTH))
            )
            self._wakeup.set()

    def add_event(
        self,
        agent: str | None,
        task: int | None,
        text: str,
        level: int = logging.INFO,
        kind: EntryKind = "event",
    ) -> None:
        """Adds a supervisor event for the person to read, and logs its first clause. The rest may
        quote an agent, so it stays out of the log."""
        whose = ", ".join(filter(None, [f"task {task}" if task else None, agent]))
        log.log(level, "%s: %r", whose, re.split(": |\n", text)[0][:300])
        self.add(agent or "", task, kind, text)

    async def run(self) -> None:
        while await self._wakeup.wait():
            await asyncio.sleep(_FLUSH_DELAY_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        async with self._flushing:
            self._wakeup.clear()
            entries, self._buffer = self._buffer, []
            try:
                if entries:
                    await self._store.write(lambda transaction: self._write(transaction, entries))
            except Unavailable:
                self._buffer = [*entries, *self._buffer][: 2 * _MAX_BUFFERED]
                self._wakeup.set()
                raise

    def _write(self, transaction: Transaction, entries: list[Entry]) -> None:
        transaction.agents.append(entries)
        self._untrimmed.update(entry.agent for entry in entries)
        for agent, count in list(self._untrimmed.items()):
            if count >= _ENTRIES_BETWEEN_TRIMS:
                recent = count + 2 * _ENTRIES_BETWEEN_TRIMS  # overlaps the last pass
                transaction.agents.compact(agent, _KEPT_AS_CHUNKS, recent, MAX_ENTRY_LENGTH)
                transaction.agents.trim(agent, _KEPT_PER_AGENT)
                del self._untrimmed[agent]
