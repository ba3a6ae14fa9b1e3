"""Which branch names become metric labels. Names made for one run must not flood Prometheus."""

from collections.abc import Iterable

from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import BranchVerdict
from otelquorum.runs.counting import UNCOVERED_BRANCHES
from otelquorum.store.rows import Series
from otelquorum.store.writes import Transaction

MAX_BRANCH_LABELS = 200
OTHER_BRANCH = "(other)"


class BranchLabels:
    """A workflow's first required branches get series of their own, and the rest share one.

    The stored series are the truth. This remembers them only to spare a query for each run.
    """

    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}
        self.in_policy: set[str] = set()  # workflows whose labels no manifest may change
        self.of_workflows: dict[str, dict[str, str]] = {}  # as last stored

    def introduce(
        self, workflow: str, branches: Iterable[Branch | BranchVerdict], transaction: Transaction
    ) -> list[Series]:
        """Gives the series that must now exist at 0, so that their first rise is seen."""
        known = self._known.get(workflow)
        if known is None:
            known = self._known[workflow] = transaction.branch_labels(UNCOVERED_BRANCHES, workflow)
        new = []
        for branch in branches:
            if branch.id not in known and _is_owed(branch) and len(known) <= MAX_BRANCH_LABELS:
                label = branch.id if len(known) < MAX_BRANCH_LABELS else OTHER_BRANCH
                known.add(label)
                new.append(Series(UNCOVERED_BRANCHES, workflow, label, "missing"))
        return new

    def label(self, workflow: str, branch: str) -> str:
        return branch if branch in self._known.get(workflow, ()) else OTHER_BRANCH

    def forget(self) -> None:
        """After a rollback, what was introduced may not be stored."""
        self._known.clear()
        self.of_workflows.clear()


def _is_owed(branch: Branch | BranchVerdict) -> bool:
    return branch.required or (isinstance(branch, Branch) and bool(branch.required_if))
