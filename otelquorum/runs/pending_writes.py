"""The rows that one transaction will write, collected so that each table gets one statement."""

from dataclasses import dataclass, field

from otelquorum.quorum.facts import Fact
from otelquorum.store.rows import BranchSource, RunRow, Transition
from otelquorum.store.transaction import Transaction


@dataclass
class PendingWrites:
    """The rows to insert, update and delete when the pipeline finishes."""

    opened: list[RunRow] = field(default_factory=list)
    updated: list[tuple[RunRow, RunRow]] = field(default_factory=list)  # before and after
    withdrawn: list[int] = field(default_factory=list)
    rewritten: list[int] = field(default_factory=list)  # runs whose stored facts are replaced
    # These two have a run's key, and the position of the first new entry.
    facts: list[tuple[int, int, list[Fact]]] = field(default_factory=list)
    history: list[tuple[int, int, Transition]] = field(default_factory=list)
    notifications: list[tuple[str, str, str]] = field(default_factory=list)
    sources: list[BranchSource] = field(default_factory=list)

    def write(self, transaction: Transaction, now: int) -> None:
        transaction.runs.delete(self.withdrawn)
        transaction.runs.delete_facts(self.rewritten)
        transaction.runs.insert(self.opened)
        transaction.runs.update(self.updated)
        transaction.runs.insert_facts(self.facts)
        transaction.runs.insert_history(self.history)
        transaction.notifications.add(self.notifications, now)
        transaction.sources.set(self.sources)
