"""Writes the first half of a verdict's explanation: what is wrong. `reasons.py` adds the cure."""

from collections.abc import Iterable

import msgspec

from otelquorum.common.times import format_duration
from otelquorum.quorum import integrity
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.deadline import is_paused
from otelquorum.quorum.facts import MAX_FACTS, MAX_ITEMS, Origin, Receipt
from otelquorum.quorum.gap_text import STOP_REASONS, covered_text, gaps_text, names, wanted_text
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchVerdict, Tolerances


class Judged(msgspec.Struct, frozen=True, gc=False):
    """The inputs from which a run's explanation is written."""

    run: RunFacts
    coverage: Coverage
    tolerances: Tolerances

    @property
    def branches(self) -> list[BranchVerdict]:
        return self.coverage.branches


def for_origin(explanation: str, origin: Origin, parents: int) -> str:
    where = " in ".join(repr(part) for part in (origin.service, origin.environment) if part)
    rest = explanation[0].lower() + explanation[1:]
    return f"This id is shared by {parents} parents, and for that of {where}, {rest}"


def quorum_met(judged: Judged) -> str:
    run, coverage = judged.run, judged.coverage
    covered = covered_text(coverage.branches)
    if not run.claim:
        return f"So far {covered}"
    text = f"The parent claimed success, and {covered}"
    if unseen := coverage.covered_without_result:
        text += f"; the results of {names(unseen)} were not visible in the spans"
    if run.is_sampled:
        text += "; the workflow's spans are sampled, so other runs go unjudged"
    return text


def awaiting_receipts(judged: Judged) -> str:
    return f"Still waiting for {wanted_text(judged.coverage)}"


def paused(judged: Judged) -> str:
    wanted = wanted_text(judged.coverage)
    return "The parent paused for a person" + (f", still owing {wanted}" if wanted else "")


def gaps(judged: Judged) -> str:
    return f"{_ending(judged.run, False)} {gaps_text(judged.run, judged.coverage)}"


def deadline_expired(judged: Judged) -> str:
    wrong = gaps_text(judged.run, judged.coverage) or (
        "the parent never ended (or its last span was lost or never flushed), "
        f"though {covered_text(judged.branches)}"
    )
    return f"{_ending(judged.run, True)} {wrong}"


def parent_failed(judged: Judged) -> str:
    wrong = gaps_text(judged.run, judged.coverage)
    rest = f"and {wrong}" if wrong else f"though {covered_text(judged.branches)}"
    return f"The parent ended in an error, {rest}"


def stopped_early(judged: Judged) -> str:
    stop_reason = judged.run.claim.stop_reason if judged.run.claim else None
    assert stop_reason is not None
    covered = covered_text(judged.branches)
    return f"The parent returned as usual, and {covered}, but {STOP_REASONS[stop_reason]}"


def never_started(judged: Judged) -> str:
    wanted = wanted_text(judged.coverage)
    return "No run started in the time expected" + (f", so {wanted} never ran" if wanted else "")


def declined(judged: Judged) -> str:
    last = max(judged.run.declines, key=lambda each: (each.at, each.by))
    return (
        f"{last.by!r} declined {names([b.id for b in judged.branches if b.status == 'declined'])}"
    )


def sampled(judged: Judged) -> str:
    return f"{_nothing_arrived(judged)}, but the spans are sampled, so that proves nothing"


def restored(judged: Judged) -> str:
    cause = "the database was restored from a backup, which may lack those facts"
    return f"{_nothing_arrived(judged)}, but {cause}"


def shared_task(judged: Judged) -> str:
    cause = "a task that may work for several runs did such work, and the SDK cannot tell for which"
    return f"{_nothing_arrived(judged)}, but {cause}"


def invalid_manifest(judged: Judged) -> str:
    problems = [bad.problem for bad in judged.run.bad if bad.about == "manifest"]
    problem = min(problems, default="its deadline is not after the freeze")
    return f"A manifest is invalid ({problem})"


def conflicting_manifests(judged: Judged) -> str:
    run = judged.run
    in_force = set(run.manifest.branches if run.manifest else ())
    differing = {
        b.id for other in run.conflicting_manifests for b in in_force ^ set(other.branches)
    }
    disputed = _sorted_names(differing) or "the workflow, the time allowed, a quorum or the labels"
    return f"Different manifests were frozen, which disagree on {disputed}"


def no_manifest(judged: Judged) -> str:
    reported = _sorted_names(receipt.branch_id for receipt in judged.run.receipts)
    return "No manifest says what is owed" + (f", though {reported} reported" if reported else "")


def run_id_reused(judged: Judged) -> str:
    return (
        "The run was frozen again after it claimed success, so old "
        f"{_receipts(judged)} could cover for new work"
    )


def future_facts(judged: Judged) -> str:
    facts = integrity.future_facts(judged.run, judged.branches, judged.tolerances)
    ahead = f"more than {format_duration(judged.tolerances.max_clock_ahead)} in the future"
    if others := {type(fact).__name__.lower() for fact in facts if not isinstance(fact, Receipt)}:
        return f"The {' and the '.join(sorted(others))} arrived dated {ahead}"
    senders = _sorted_names(fact.branch_id for fact in facts if isinstance(fact, Receipt))
    return f"Receipts of {senders} arrived dated {ahead}"


def unknown_branch(judged: Judged) -> str:
    return f"The manifest does not list {_sorted_names(integrity.unknown_branches(judged.run))}"


def conflicting_receipts(judged: Judged) -> str:
    disputed = names([branch.id for branch in judged.branches if branch.status == "conflict"])
    return f"The receipts of {disputed} contradict each other"


def unknown_ancestry(judged: Judged) -> str:
    unplaced = [bad for bad in judged.run.bad if bad.about == "ancestry"]
    whose = _sorted_names(bad.branch_id for bad in unplaced if bad.branch_id) or "the branches"
    cause = min(bad.problem for bad in unplaced)
    return f"The spans cannot tell what became of {whose}, because {cause}"


def shed_cure(judged: Judged) -> str:
    shed = min(bad.id for bad in judged.run.bad if bad.about == "shed")
    return f"a resolution that discards {shed} would have it judged on the rest"


def invalid_fact(judged: Judged) -> str:
    if judged.run.bad:
        bad = min(judged.run.bad, key=lambda each: each.id)
        whose = f" of {bad.branch_id!r}" if bad.branch_id else ""
        return f"A {bad.about}{whose} could not be read ({bad.problem})"
    name, key = integrity.undeclared_action(judged.run) or ("", "")
    action = "expanded" if key == "each" else "declined"
    return f"{name!r} was {action}, but the manifest does not give it `{key}`"


def too_many_facts(judged: Judged) -> str:
    return (
        f"The run reached the limit of {MAX_FACTS:,} facts or {MAX_ITEMS:,} items, so the "
        f"{_receipts(judged)} may not all be stored"
    )


def _ending(run: RunFacts, is_expired: bool) -> str:
    """Says how the parent ended, as the start of a sentence."""
    if run.claim:
        is_success = run.claim.status == "success"
        return (
            "The parent claimed success, but" if is_success else "The parent ended in an error, and"
        )
    if is_expired and is_paused(run):
        return "Nobody resumed the pause in time, and"
    if run.freezes and all(freeze.presumed for freeze in run.freezes):
        return "The parent's span never arrived, as when it is killed or hangs, and"
    return "The deadline passed, and" if is_expired else "The parent has not ended, and"


def _nothing_arrived(judged: Judged) -> str:
    return "Nothing was heard of " + (wanted_text(judged.coverage) or "the parent's end")


def _receipts(judged: Judged) -> str:
    return (
        f"receipts of {names([b.id for b in judged.branches])}" if judged.branches else "receipts"
    )


def _sorted_names(ids: Iterable[str]) -> str:
    return names(sorted(set(ids)))
