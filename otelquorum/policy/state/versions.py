"""Stores and loads policy versions. Spans are also matched against earlier versions, so that
editing the policy never changes a run in progress."""

from itertools import pairwise
from typing import NamedTuple

from otelquorum.common.times import HOUR
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import Observation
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
        self._adoptions: dict[int, int] = {0: 0}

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

    def at_start(self, span: Observation, reader: int, store: TraceTable) -> int:
        """Returns the version that was in force when the span began. If the span was not matched
        against that version, returns `reader`, the version in force when it arrived."""
        version = reader
        # An adoption that is dated after the span's arrival was dated by a wrong clock.
        while version and span.start < self._adopted_at(version, store) <= span.received_at:
            version -= 1
            if reader - version >= _VERSIONS_KEPT:
                return reader
        if version in (0, reader):
            return reader
        matched_until = self._adopted_at(version + 1, store) + self.horizon(version, store)
        return version if span.received_at < matched_until else reader

    def _adopted_at(self, version: int, store: TraceTable) -> int:
        if version not in self._adoptions:
            self._adoptions[version] = store.policy_adopted_at(version)
        return self._adoptions[version]

    def adopt(self, policy: Policy | None, store: TraceTable, now: int) -> Adopted:
        """Stores `policy` as a new version if it changed. With None, loads the newest stored
        one."""
        self._parsed, self._longest, self._adoptions = {0: Policy()}, {}, {0: 0}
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


class StoredHistory:
    """The policy's versions, as one transaction sees them."""

    def __init__(self, versions: PolicyVersions, store: TraceTable) -> None:
        self._versions, self._store = versions, store

    def policy(self, version: int) -> Policy:
        return self._versions.get(version, self._store)

    def version_at_start(self, span: Observation, reader: int) -> int:
        return self._versions.at_start(span, reader, self._store)
