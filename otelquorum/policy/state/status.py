"""Reports the active policy and when each entry last matched a span, so that typos show up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from otelquorum.policy.core.model import Policy
from otelquorum.store.marks import LAST_MATCH


class EntryStatus(NamedTuple):
    """When one parent or branch of the policy last matched a span."""

    workflow: str
    branch: str | None  # None: the workflow's parent
    last_matched_at: int | None


@dataclass
class PolicyStatus:
    """The active policy, and the error from the last failed reload."""

    policy: Policy
    error: str | None = None  # why the current file could not be loaded

    def entries(self, marks: Mapping[str, int]) -> list[EntryStatus]:
        return [
            EntryStatus(
                workflow.name,
                branch_id,
                max(marks.get(LAST_MATCH + t.rule_id, 0) for t in rules) or None,
            )
            for workflow, branch_id, rules in self.policy.entries()
        ]
