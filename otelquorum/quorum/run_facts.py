"""A run's facts, sorted by kind: the manifest in force, the claim, and the receipts that count."""

from collections.abc import Iterable
from operator import attrgetter

from otelquorum.common.models import item_name
from otelquorum.common.times import SECOND
from otelquorum.quorum.facts import (
    Acknowledgement,
    BadFact,
    Claim,
    DataLoss,
    Decline,
    Expansion,
    Fact,
    Freeze,
    ItemCount,
    Missed,
    ModelUse,
    Origin,
    Pause,
    Receipt,
    Relapse,
    Resolution,
    Resume,
    Revision,
    Sighting,
)
from otelquorum.quorum.manifest import Manifest, parse_manifest

PAUSE_FOLLOWS_WITHIN = 10 * SECOND
_NO_ORIGIN = Origin()
_FREEZE_ORDER = attrgetter("at", "manifest")


class RunFacts:
    """A run's facts, indexed for judging. Their order and duplicates make no difference."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self.facts = list(facts)
        self.freezes: list[Freeze] = []
        self.receipts: list[Receipt] = []
        self.claims: list[Claim] = []
        self.bad: list[BadFact] = []
        self.revisions: list[Revision] = []
        self.discarded: set[str] = set()
        self.pauses: list[int] = []
        self.resumes: list[int] = []
        self.declared: dict[str, set[str]] = {}
        self.started: dict[str, set[str]] = {}  # items that the policy saw, with no receipt yet
        self.counts: dict[str, list[int | None]] = {}
        self.losses: list[DataLoss] = []
        self.is_sampled = False
        self.declines: list[Decline] = []
        self.sightings: list[Sighting] = []
        self.models: set[str] = set()
        self.missed: Missed | None = None
        self.acknowledgements: list[Acknowledgement] = []
        self.lapsed: set[str] = set()  # ids of acknowledgements
        for fact in self.facts:
            if type(fact) is Receipt:
                self.receipts.append(fact)
            elif type(fact) is Freeze:
                self.freezes.append(fact)
            elif type(fact) is Claim:
                self.claims.append(fact)
            elif type(fact) is ModelUse:
                self.models.update(fact.models)
            elif isinstance(fact, Resolution):
                self.discarded.update(fact.discard)
            elif isinstance(fact, Revision):
                self.revisions.append(fact)
            elif isinstance(fact, BadFact):
                self.bad.append(fact)
            elif isinstance(fact, Sighting):
                self.sightings.append(fact)
            elif isinstance(fact, DataLoss):
                self.losses.append(fact)
                self.is_sampled |= fact.cause == "sampled"
            elif isinstance(fact, ItemCount):
                self.counts.setdefault(fact.branch_id, []).append(fact.count)
            else:
                self._add_other(fact)

        self.claim = self.claims[0] if self.claims else None
        if len(self.claims) > 1:
            self.claim = max(self.claims, key=_claim_order)
        if self.claim and self.pauses and self._is_voided_by_pause(self.claim.at):
            self.claim = None
        self.manifest: Manifest | None = None
        self.version: int | None = None
        self.frozen_at: int | None = None
        self.accepted: set[str] = set()  # digests of the manifests that are not conflicts
        self.conflicting_manifests: list[Manifest] = []
        if self.discarded:
            self.receipts = [r for r in self.receipts if r.id not in self.discarded]
            self.bad = [bad for bad in self.bad if bad.id not in self.discarded]
            self.declines = [each for each in self.declines if each.id not in self.discarded]
        if self.revisions:
            self._follow_revisions()
        elif self.freezes:
            first = min(self.freezes, key=_FREEZE_ORDER)
            manifest = parse_manifest(first.manifest)
            self._put_in_force(manifest, 1, first.at, {manifest.digest})

        self.origin = self.claim.origin if self.claim else None  # the parent's
        if self.origin is None:
            senders = ((f.at, f.origin) for f in self.freezes if f.origin)
            self.origin = max(senders, default=(0, None))[1]

    def _is_voided_by_pause(self, claimed_at: int) -> bool:
        """Whether a claim was really a pause: one was reported just after it, or the run was
        resumed. A pause long after the claim must not hide how the run ended."""
        if any(0 <= at - claimed_at <= PAUSE_FOLLOWS_WITHIN for at in self.pauses):
            return True
        return any(claimed_at < at <= max(self.pauses) for at in self.resumes)

    def _add_other(self, fact: Fact) -> None:
        if isinstance(fact, Pause | Resume):
            (self.pauses if isinstance(fact, Pause) else self.resumes).append(fact.at)
        elif isinstance(fact, Expansion):
            (self.started if fact.derived else self.declared).setdefault(
                fact.branch_id, set()
            ).update(map(item_name, fact.items))
        elif isinstance(fact, Decline):
            self.declines.append(fact)
        elif isinstance(fact, Missed):
            self.missed = fact
        elif isinstance(fact, Relapse):
            self.lapsed.update(fact.ends)
        elif isinstance(fact, Acknowledgement):
            self.acknowledgements.append(fact)

    def _put_in_force(self, manifest: Manifest, version: int, at: int, accepted: set[str]) -> None:
        self.manifest, self.version, self.accepted = manifest, version, accepted
        self.frozen_at = at
        if len(self.freezes) > 1 or self.revisions:
            self.conflicting_manifests = [m for m in self.frozen() if m.digest not in accepted]

    def _follow_revisions(self) -> None:
        latest = max(self.revisions, key=lambda revision: revision.version)
        manifest = parse_manifest(latest.manifest)
        revised = [parse_manifest(revision.manifest) for revision in self.revisions]
        accepted = {name for revision in self.revisions for name in revision.overrules}
        accepted.update(each.digest for each in revised)
        self._put_in_force(manifest, latest.version, self.first_freeze_time(), accepted)

        self.bad = [bad for bad in self.bad if bad.id not in accepted]
        once_owed = frozenset[str]().union(*(each.branch_ids for each in revised + self.frozen()))
        removed = once_owed - manifest.branch_ids
        self.receipts = [r for r in self.receipts if r.branch_id not in removed]

    def frozen(self) -> list[Manifest]:
        return [parse_manifest(text) for text in {freeze.manifest for freeze in self.freezes}]

    def first_freeze_time(self) -> int:
        """Returns the time of the first freeze, even of an invalid manifest, or else of the first
        fact."""
        bad = [f.at for f in self.facts if isinstance(f, BadFact) and f.about == "manifest"]
        starts = (f.started_at if isinstance(f, Receipt) else f.at for f in self.facts)
        return min([freeze.at for freeze in self.freezes] + bad or starts)

    @property
    def workflow(self) -> str | None:
        if self.manifest:
            return self.manifest.workflow
        return min((bad.workflow for bad in self.bad if bad.workflow), default=None)


def _claim_order(claim: Claim) -> tuple[int, bool, str, int, Origin]:
    key = claim.at, claim.status == "success", claim.stop_reason or ""
    return *key, -claim.received_at, claim.origin or _NO_ORIGIN
