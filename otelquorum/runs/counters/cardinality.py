"""Limits metric cardinality, so that names which change with every run cannot flood Prometheus."""

import hashlib
from collections.abc import Iterable

from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import BranchVerdict
from otelquorum.runs.config import ServiceCaps
from otelquorum.runs.counters import rules
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.runs.counters.rules import FIRST_LABEL_SET, OTHER
from otelquorum.store.rows import CounterKey
from otelquorum.store.transaction import Transaction

MAX_BRANCH_LABELS = 200  # for each workflow
MAX_LABEL_SETS = 20  # for each workflow
MAX_SERVICES = 1000
_GLOBAL_CAP_FACTOR = 3  # all services together get this many times the cap of one


class SeriesLimiter:
    """Gives the first names their own series, and puts the rest under `(other)`.

    The stored series are the source of truth. This caches them to avoid a query for each run.
    """

    def __init__(self, caps: ServiceCaps) -> None:
        self._caps = caps
        self._branches: dict[str, set[str]] = {}  # of each workflow that has series
        self._services: set[str] = set()
        self.in_policy: set[str] = set()  # these workflows are exempt from the caps
        self._label_sets: dict[str, dict[str, dict[str, str]]] = {}  # by workflow, then by key

    def key_for(
        self,
        workflow: str,
        labels: dict[str, str],
        transaction: Transaction,
        counters: CounterBuffer,
    ) -> tuple[str, bool]:
        """Returns the counters' key for a workflow with these labels, and whether the labels are
        new. Each label set has its own key, so staging cannot relabel production."""
        if key := _key_with(labels, self._label_sets.get(workflow, {})):
            return key, False
        stored = {key: each.labels for key, each in transaction.label_sets(workflow).items()}
        known = self._label_sets.setdefault(workflow, {workflow: {}})
        known |= stored
        if key := _key_with(labels, known):
            return key, False
        if len(known) <= MAX_LABEL_SETS:
            digest = hashlib.sha256(repr(sorted(labels.items())).encode()).hexdigest()
            # The number gives the order of creation. The digest keeps replicas' keys apart.
            is_first = len(known) == 1 and not counters.has(rules.RUNS, workflow)
            key = f"{workflow}{FIRST_LABEL_SET if is_first else f' #{len(known):02}-'}{digest[:8]}"
        else:  # a label changes with every run, so the most similar set is replaced
            others = sorted(known.keys() - {workflow})
            key = max(others, key=lambda each: len(known[each].items() & labels.items()))
        known[key] = labels
        return key, True

    def forget_label_sets(self, workflow: str) -> None:
        self._label_sets.pop(workflow, None)

    def service(self, name: str, counters: CounterBuffer) -> str:
        if name not in self._services:
            if not counters.has(rules.OPEN_RUNS, name):
                if counters.total(rules.SERVICES, "") >= MAX_SERVICES:
                    return OTHER
                counters.add_to_total(rules.SERVICES, "", 1)
                counters.add_to_total(rules.OPEN_RUNS, name, 0)
            self._services.add(name)
        return name

    def admits(self, workflow: str, service: str, counters: CounterBuffer) -> bool:
        """Whether the workflow has series of its own, or now gets them."""
        if workflow in self._branches:
            return True
        if not (
            workflow in self.in_policy
            or counters.has(rules.RUNS, workflow)
            or _reserve_label(rules.WORKFLOW_LABELS, service, self._caps.workflows, counters)
        ):
            return False
        self._branch_labels(workflow, counters)
        return True

    def initialize(
        self,
        workflow: str,
        branches: Iterable[Branch | BranchVerdict],
        service: str,
        counters: CounterBuffer,
    ) -> None:
        """Starts the branches' series at 0, so that Prometheus sees their first increase."""
        known = self._branch_labels(workflow, counters)
        for branch in branches:
            if branch.id in known or not _is_owed(branch):
                continue
            has_room = (workflow != OTHER and len(known) < MAX_BRANCH_LABELS) and (
                workflow in self.in_policy
                or _reserve_label(rules.BRANCH_LABELS, service, self._caps.branches, counters)
            )
            label = branch.id if has_room else OTHER
            if label not in known:
                known.add(label)
                counters.add(CounterKey(rules.UNCOVERED_BRANCHES, workflow, label, "missing"), 0)
            if not has_room:
                return

    def branch(self, workflow: str, name: str, counters: CounterBuffer) -> str:
        if name in self._branches.get(workflow, ()):
            return name
        # Another replica may have introduced it, or this one before a restart.
        return name if name in counters.branches(rules.UNCOVERED_BRANCHES, workflow) else OTHER

    def forget(self) -> None:
        """Clears the cache. After a rollback, it may hold series that were never stored."""
        self._branches.clear()
        self._services.clear()
        self._label_sets.clear()

    def _branch_labels(self, workflow: str, counters: CounterBuffer) -> set[str]:
        if workflow not in self._branches:
            self._branches[workflow] = set(counters.branches(rules.UNCOVERED_BRANCHES, workflow))
        return self._branches[workflow]


def _key_with(labels: dict[str, str], known: dict[str, dict[str, str]]) -> str | None:
    for key, each in known.items():
        if each == labels:
            return key
    return None


def _reserve_label(metric: str, service: str, cap: int, counters: CounterBuffer) -> bool:
    if (
        counters.total(metric, service) >= cap
        or counters.total(metric, "") >= _GLOBAL_CAP_FACTOR * cap
    ):
        return False
    for owner in {service, ""}:
        counters.add_to_total(metric, owner, 1)
    return True


def _is_owed(branch: Branch | BranchVerdict) -> bool:
    return branch.required or (isinstance(branch, Branch) and bool(branch.required_if))
