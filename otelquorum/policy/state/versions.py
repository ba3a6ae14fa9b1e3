"""Stores and loads policy versions. Spans are also matched against earlier versions, so that
editing the policy never changes a run in progress."""

from itertools import pairwise
from typing import NamedTuple

from otelquorum.common.times import HOUR
from otelquorum.policy.core.model import Policy
from otelquorum.store.rows import PolicyRow
from otelquorum.store.traces import TraceTable

_VERSIONS_KEPT = 50


class Adopted(NamedTuple):
    """The policy version that a daemon has switched to."""

    version: int
    policy: Policy
    in_use: list[Policy]  # this version, and earlier ones whose runs may still be in progress


class PolicyVersions:
    """A cache of the parsed policy versions in the database."""

    def __init__(self, max_pause: int) -> None:
        self._max_pause = max_pause
        self._parsed: dict[int, Policy] = {0: Policy()}
        self._longest: dict[int, int] = {}

    def get(self, version: int, store: TraceTable) -> Policy:
        if version not in self._parsed:
            self._parsed[version] = Policy.model_validate_json(store.policy(version))
        return self._parsed[version]

    def horizon(self, version: int, store: TraceTable) -> int:
        """How long after a trace's last span its run may still go on."""
        return self._max_pause + self.longest_run(version, store) + HOUR

    def longest_run(self, version: int, store: TraceTable) -> int:
        """Returns how long a run may last without a pause: twice the longest timeout, because a
        late run may still succeed."""
        if version not in self._longest:
            timeouts = [workflow.timeout for workflow in self.get(version, store).workflows]
            self._longest[version] = 2 * max(timeouts, default=0)
        return self._longest[version]

    def adopt(self, policy: Policy | None, store: TraceTable, now: int) -> Adopted:
        """Stores `policy` as a new version if it changed. With None, loads the newest stored
        one."""
        self._parsed, self._longest = {0: Policy()}, {}
        rows = store.policies(_VERSIONS_KEPT) or [PolicyRow(0, 0, Policy().text)]
        if policy is None:
            policy = self.get(rows[0].id, store)
        elif rows[0].policy != policy.text:
            rows.insert(0, PolicyRow(rows[0].id + 1, now, policy.text))
            store.add_policy(rows[0])
        in_use = [policy]
        for successor, row in pairwise(rows):
            if now < successor.adopted_at + self.horizon(row.id, store):
                in_use.append(self.get(row.id, store))
        return Adopted(rows[0].id, policy, [each for each in in_use if each.workflows])
