"""Merges incoming facts into a run's stored ones."""

from collections.abc import Mapping, Sequence

from otelquorum.common.times import LATEST
from otelquorum.quorum.facts import MAX_FACTS, BadFact, Fact, Freeze
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.store.rows import RunRow


def unseen_facts(stored: list[Fact], incoming: Sequence[Fact]) -> list[Fact]:
    """Returns the incoming facts that are not duplicates, up to the run's limit of facts."""
    # Duplicates have the same time, which is far quicker to compare than an identity.
    times, room = [fact.dated and fact.at for fact in (*stored, *incoming)], MAX_FACTS - len(stored)
    if len(set(times)) == len(times):
        return list(incoming[: max(0, room)])
    seen: set[int] = set()
    shared: set[int] = set()
    for at in times:
        (shared if at in seen else seen).add(at)
    known = {fact.identity() for fact in stored if (fact.dated and fact.at) in shared}
    new = []
    for fact in incoming:
        if (fact.dated and fact.at) in shared:
            if (identity := fact.identity()) in known:
                continue
            known.add(identity)
        new.append(fact)
    return new[: max(0, room)]


def without_retracted(
    run: RunRow, stored: list[Fact], derived: list[Fact], spans_kept_since: Mapping[str, int]
) -> list[Fact]:
    """Returns the stored facts without those that the policy derived before and no longer does.

    A run that has settled keeps the facts whose spans have expired, so that a partial replay
    cannot undo them.
    """
    wanted = {fact.identity() for fact in derived}
    # An inner workflow may have held an id that it only inherited from this one.
    keeps_expired_facts = (
        run.has_ever_settled
        and not _is_of_other_workflow(run, derived)
        and not _is_presumed(stored)
    )

    def stays(fact: Fact) -> bool:
        if not fact.derived or fact.identity() in wanted:
            return True
        is_expired = fact.received_at < spans_kept_since.get(fact.trace_id or "", LATEST)
        return keeps_expired_facts and (
            not derived or (is_expired and not _is_ancestry_error(fact))
        )

    return list(filter(stays, stored))


def without_new_doubts(run: RunRow, stored: list[Fact], derived: list[Fact]) -> list[Fact]:
    """Drops new ancestry errors once a run has paged. An orphan that arrives so late, such as a
    background job's, must not withdraw the alarm; a receipt still heals it."""
    if not (run.settled and run.verdict.alarming):
        return derived
    known = {fact.identity() for fact in stored}
    gaps = {branch.id for branch in run.verdict.gaps}
    return [
        fact
        for fact in derived
        if not (isinstance(fact, BadFact) and _is_ancestry_error(fact) and fact.branch_id in gaps)
        or fact.identity() in known
    ]


def _is_of_other_workflow(run: RunRow, derived: list[Fact]) -> bool:
    workflows = {parse_manifest(f.manifest).workflow for f in derived if isinstance(f, Freeze)}
    return bool(workflows) and run.verdict.workflow not in workflows


def _is_presumed(facts: list[Fact]) -> bool:
    return {fact.presumed for fact in facts if isinstance(fact, Freeze)} == {True}


def _is_ancestry_error(fact: Fact) -> bool:
    return isinstance(fact, BadFact) and fact.about == "ancestry"
