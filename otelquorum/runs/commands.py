"""Commands of the HTTP API: each checks a request against a run's facts, and returns facts to add.

An invalid request gets an error, and nothing is stored. An invalid span is stored as a bad fact
instead, because its sender cannot be told.
"""

from collections.abc import Callable

from otelquorum.common.errors import Conflict, Invalid, changed
from otelquorum.common.times import format_time
from otelquorum.quorum.acknowledgement import problems_of
from otelquorum.quorum.facts import (
    Acknowledgement,
    BadFact,
    Decline,
    Disposition,
    Expansion,
    Fact,
    Freeze,
    Receipt,
    Resolution,
    Revision,
    Stated,
)
from otelquorum.quorum.gap_text import names
from otelquorum.quorum.integrity import deadline_precedes_freeze, is_reused
from otelquorum.quorum.manifest import Manifest, parse_manifest
from otelquorum.quorum.origins import facts_for
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BAD_STATES, Tolerances
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs.queries import no_such_run
from otelquorum.store.rows import RunRow

# Gets a run's stored facts under its lock, and returns the facts to add or raises a RequestError.
Command = Callable[[list[Fact], Tolerances], list[Fact]]


def report(fact: Stated) -> Command:
    """Adds a fact that an agent sent. An expansion or a decline must be allowed by the manifest."""

    def admit(stored: list[Fact], _: Tolerances) -> list[Fact]:
        if isinstance(fact, Expansion | Decline) and (manifest := RunFacts(stored).manifest):
            key = "each" if isinstance(fact, Expansion) else "approval"
            if not manifest.allows(fact.branch_id, key):
                raise Invalid(f"branch_id: the manifest has no {fact.branch_id!r} with `{key}`")
        return [fact]

    return admit


def freeze(fact: Freeze) -> Command:
    """Adds a freeze, unless it conflicts with the frozen manifest or reuses a finished run's id."""

    def admit(stored: list[Fact], tolerances: Tolerances) -> list[Fact]:
        if any(fact.identity() == known.identity() for known in stored):
            return []
        own = facts_for(fact.origin, [*stored, fact])
        before, after = RunFacts(each for each in own if each is not fact), RunFacts(own)
        digest = parse_manifest(fact.manifest).digest
        if before.manifest and digest not in before.accepted:
            raise Conflict(
                "a different manifest is frozen for this run; a revision can change what it owes"
            )
        if is_reused(RunFacts([*before.claims, fact]), tolerances):
            raise Conflict("this run has already claimed success; use a new run id")
        _check_deadline(after)
        return [fact]

    return admit


def revise(run_id: str, manifest: Manifest, reason: str, approved_by: str, now: int) -> Command:
    """Puts a new version of the manifest in force."""

    def admit(stored: list[Fact], _: Tolerances) -> list[Fact]:
        if not stored:
            raise no_such_run(run_id)
        run_facts = RunFacts(stored)
        bad = [fact.id for fact in run_facts.bad if fact.about == "manifest"]
        is_repeat = any(
            (parse_manifest(known.manifest).digest, known.reason, known.approved_by)
            == (manifest.digest, reason, approved_by)
            for known in run_facts.revisions
            if known.version == run_facts.version
        )
        if is_repeat and not bad and not run_facts.conflicting_manifests:
            return []
        revision = Revision(
            at=now,
            received_at=now,
            version=len(run_facts.revisions) + 2,
            manifest=manifest.text,
            reason=reason,
            approved_by=approved_by,
            overrules=tuple(sorted({*bad, *(frozen.digest for frozen in run_facts.frozen())})),
        )
        _check_deadline(RunFacts([*stored, revision]))
        return [revision]

    return admit


def resolve(run_id: str, discard: list[str], reason: str, approved_by: str, now: int) -> Command:
    """Discards the receipts, declines or bad facts with these ids."""

    def admit(stored: list[Fact], _: Tolerances) -> list[Fact]:
        if not stored:
            raise no_such_run(run_id)
        discardable = {
            fact.id
            for fact in stored
            if isinstance(fact, Receipt | Decline)
            or (isinstance(fact, BadFact) and fact.about != "manifest")
        }
        if unknown := sorted(set(discard) - discardable):
            raise Invalid(f"discard: this run has no receipt with the id {names(unknown)}")
        resolution = Resolution(
            at=now,
            received_at=now,
            dated=False,
            discard=tuple(sorted(set(discard))),
            reason=reason,
            approved_by=approved_by,
        )
        return [resolution]

    return admit


def must_be_bad(run: RunRow) -> RunRow:
    if run.verdict.state not in BAD_STATES:
        raise Conflict(f"the run is {run.verdict.state}, so there is nothing to acknowledge")
    return run


def check_unchanged(run: RunRow, if_match: str | None) -> None:
    """Refuses an action whose sender saw another version of the run."""
    verdict = run.verdict
    if if_match not in (None, verdict.fingerprint):
        number = verdict.manifest_version
        version = f" under manifest version {number}" if number else ""
        raise changed("the run", f"it is {verdict.state}{version}. {verdict.explanation}")


def acknowledgement(
    verdict: Verdict, disposition: Disposition, reason: str, by: str | None, now: int
) -> Acknowledgement:
    """Builds an acknowledgement of a verdict's problems. Any later ones still need a person."""
    return Acknowledgement(
        at=now,
        received_at=now,
        origin=verdict.origin,  # another parent with this run id needs its own
        state=verdict.state,
        disposition=disposition,
        reason=reason,
        by=by,
        problems=tuple(sorted(problems_of(verdict.state, verdict.reason, verdict.branches))),
    )


def _check_deadline(run_facts: RunFacts) -> None:
    if deadline_precedes_freeze(run_facts):
        frozen_at = format_time(run_facts.frozen_at or 0)
        raise Invalid(f"manifest.deadline: must be after the freeze, {frozen_at}")
