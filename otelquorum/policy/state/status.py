"""The policy in force, and which of its entries spans have matched. A typo must not be silent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from otelquorum.policy.core.model import Policy
from otelquorum.store.marks import LAST_MATCH


class EntryStatus(NamedTuple):
    workflow: str
    branch: str | None  # None: the workflow's parent
    last_matched_at: int | None


@dataclass
class PolicyStatus:
    policy: Policy
    error: str | None = None  # why the file, as it is now, is not in force

    def entries(self, marks: Mapping[str, int]) -> list[EntryStatus]:
        return [
            EntryStatus(
                workflow.name,
                branch_id,
                max(marks.get(LAST_MATCH + t.rule_id, 0) for t in rules) or None,
            )
            for workflow, branch_id, rules in self.policy.entries()
        ]
