"""A verdict in one sentence: what is wrong, with which branches, and what would clear it."""

from collections.abc import Iterable

from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.deadline import is_paused
from otelquorum.quorum.dossier import Dossier
from otelquorum.quorum.facts import MAX_FACTS, MAX_ITEMS, Origin, Receipt, Sighting, StopReason
from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.states import (
    BranchStatus,
    BranchVerdict,
    ItemVerdict,
    Reason,
    State,
    Tolerances,
)
from otelquorum.quorum.times import format_duration
from otelquorum.quorum.trust import future_facts, overreach, unknown_branches

_NAMES_SHOWN = 5

_GAPS: dict[BranchStatus, str] = {
    "failed": "{} failed",
    "conflict": "the receipts of {} contradict each other",
    "stale": "the evidence for {} is from before the freeze or older than max_age",
    "no_digest": "{} reported success with no digest",
    "not_verified": "no check verified {}",
    "missing": "{} never reported",
    "late": "{} finished only after the claim",
    "out_of_order": "{} ran out of order",
    "declined": "{} was declined",
}
_STOPS: dict[StopReason, str] = {
    "cut_off": "its last model call was cut off",
    "model_failed": "its last model call failed",
    "step_limit": "it reached its step limit",
    "call_never_ran": "it requested a call that never ran",
}
_SIGHTINGS = {
    "outside_parent": "{branch} ran only outside the parent, as span {where}",
    "other_trace": "{branch} has no span in this trace, though one of its name began trace {where}",
    "other_environment": "{branch} reported only from the environment {where!r}",
    "requested": "{branch} was requested, but no span or message shows its result",
    "no_messages": "{branch} was not visible, as the model spans hold no messages",
}
_LOST = "the work never ran, or its spans were lost or never flushed"
_CURES: dict[Reason, str] = {
    "required_failed": "a successful retry, then a claim of success, would clear it",
    "stale": "a fresh receipt, then a claim of success, would clear it",
    "no_digest": "a receipt with a verified digest would clear it",
    "not_verified": "a verified receipt with the same digest would clear it",
    "missing_required": "doing that work and claiming again would clear it",
    "out_of_order": "what ran cannot be undone, so only a revision would clear it",
    "finished_after_claim": "a new claim of success would clear it",
    "optional_quorum_not_met": "covering more of them and claiming again would clear it",
    "deadline_expired": "doing that work and claiming success would clear it",
}


def explain(
    state: State, reason: Reason, dossier: Dossier, coverage: Coverage, tolerances: Tolerances
) -> str:
    branches = coverage.branches
    if reason in ("sampled", "restored"):
        return _data_loss(reason, coverage)
    if state == "uncertain":
        return _doubt(reason, dossier, branches, tolerances)
    if reason == "quorum_met":
        if state == "complete":
            caveats = _caveats(dossier, branches)
            return f"The parent claimed success, and {_covered(branches)}{caveats}."
        return f"So far {_covered(branches)}; the parent's claim of success would complete it."
    if reason == "stopped_early" and dossier.claim and dossier.claim.stop_reason:
        return (
            f"The parent returned as usual, and {_covered(branches)}, but "
            f"{_STOPS[dossier.claim.stop_reason]}; running it to its end would clear it."
        )
    if reason == "never_started":
        owed = _wanted(coverage)
        return (
            f"No run started in the time expected{f', so {owed} never ran' if owed else ''}; "
            "start the work, then acknowledge this run."
        )
    if reason == "declined":
        declines = sorted(dossier.declines, key=lambda each: (each.at, each.by))
        refused = names([b.id for b in branches if b.status == "declined"])
        return f"{declines[-1].by!r} declined {refused}; only asking again would complete the run."
    if state == "waiting":
        wanted = _wanted(coverage)
        if reason == "paused":
            owing = f", still owing {wanted}" if wanted else ""
            return f"The parent paused for a person{owing}; resuming to the end would complete it."
        return f"Still waiting for {wanted}; that evidence and a claim would complete the run."

    gaps = _gaps(dossier, coverage)
    if reason == "parent_failed":
        if gaps:
            return (
                f"The parent ended in an error, and {gaps}; "
                "doing that work and claiming success would clear it."
            )
        return (
            f"The parent ended in an error, though {_covered(branches)}; "
            "a new claim of success would clear it."
        )
    if not gaps:
        return (
            f"{_opening(reason, dossier)} the parent never ended (or its last span was lost or "
            f"never flushed), though {_covered(branches)}; a claim of success would clear it."
        )
    cure = _CURES["out_of_order" if coverage.is_breached and state != "unverified" else reason]
    return f"{_opening(reason, dossier)} {gaps}; {cure}."


def for_origin(explanation: str, origin: Origin, parents: int) -> str:
    where = " in ".join(repr(part) for part in (origin.service, origin.environment) if part)
    rest = explanation[0].lower() + explanation[1:]
    return f"This id is shared by {parents} parents, and for that of {where}, {rest}"


def names(ids: list[str], joint: str = "and") -> str:
    """Quotes each id, so that none can pass for a part of the sentence."""
    shown = [repr(name) for name in ids[:_NAMES_SHOWN]]
    if len(ids) > _NAMES_SHOWN:
        shown.append(f"{len(ids) - _NAMES_SHOWN} more")
    return f"{', '.join(shown[:-1])} {joint} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def _sorted_names(ids: Iterable[str]) -> str:
    return names(sorted(set(ids)))


def _opening(reason: Reason, dossier: Dossier) -> str:
    if dossier.claim is None:
        expired = reason == "deadline_expired"
        if expired and is_paused(dossier):
            return "Nobody resumed the pause in time, and"
        if all(freeze.presumed for freeze in dossier.freezes) and dossier.freezes:
            return "The parent's span never arrived, as when it is killed or hangs, and"
        return "The deadline passed, and" if expired else "The parent has not ended, and"
    if dossier.claim.status == "success":
        return "The parent claimed success, but"
    return "The parent ended in an error, and"


def _covered(branches: list[BranchVerdict]) -> str:
    covered = names([b.id for b in branches if b.status == "covered"])
    for branch in branches[:_NAMES_SHOWN]:
        if branch.status == "covered" and branch.items and not branch.items.declared:
            seen = f"the {branch.items.total:,} seen, as no total was declared"
            covered += f" (of the items of {branch.id!r}, {seen})"
    if unnamed := [b.id for b in branches if b.items and b.items.some_unnamed]:
        covered += f" (but for the reports of {names(unnamed)} that name no item)" * bool(covered)
    return f"the evidence covers {covered}" if covered else "nothing became due"


def _caveats(dossier: Dossier, branches: list[BranchVerdict]) -> str:
    unseen = [b.id for b in branches if b.status == "covered" and not b.result_visible]
    said = f"; the results of {names(unseen)} were not visible in the spans" if unseen else ""
    if any(loss.cause == "sampled" for loss in dossier.losses):
        said += "; the workflow's spans are sampled, so other runs go unjudged"
    return said


def _data_loss(reason: Reason, coverage: Coverage) -> str:
    lacking = _wanted(coverage) or "the parent's end"
    if reason == "sampled":
        return (
            f"Nothing was heard of {lacking}, but the spans are sampled, so that proves nothing; "
            "send the daemon this workflow's spans before any sampling."
        )
    return (
        f"Nothing was heard of {lacking}, but the database was restored from a backup, which may "
        "lack those facts; sending them again would clear it."
    )


def _wanted(coverage: Coverage) -> str:
    owed = coverage.owed
    parts = [names([b.id for b in owed if not (b.items and b.items.uncovered)])]
    parts += [
        f"the items {_items(b.items.uncovered)} of {b.id!r}"
        for b in owed[:_NAMES_SHOWN]
        if b.items and b.items.uncovered
    ]
    return " and ".join(filter(None, [*parts, *_shortfalls(coverage)]))


def _gaps(dossier: Dossier, coverage: Coverage) -> str:
    assert dossier.manifest is not None
    rules = dossier.manifest.by_id
    owed = coverage.owed
    details = _details(dossier, coverage)
    special = [
        b
        for b in owed
        if b.items or rules[b.id].required_if or b.status == "out_of_order" or b.id in details
    ]
    told = {b.id for b in special[:_NAMES_SHOWN]}
    is_from_spans = any(fact.trace_id for fact in dossier.facts)
    clauses = [
        clause.format(names(ids)) + f" ({_LOST})" * (status == "missing" and is_from_spans)
        for status, clause in _GAPS.items()
        if (ids := [b.id for b in owed if b.status == status and b.id not in told])
    ]
    clauses += [_special_gap(b, rules[b.id], details.get(b.id)) for b in special[:_NAMES_SHOWN]]
    clauses += [f"the quorum needs {short}" for short in _shortfalls(coverage)]
    return ", and ".join(clauses)


def _details(dossier: Dossier, coverage: Coverage) -> dict[str, str]:
    """A clause for each gap of which more is known than its status says."""
    assert dossier.manifest is not None
    owed = {branch.id: branch for branch in coverage.owed}
    details = {}
    for name in coverage.outdated:
        others = names(list(dossier.manifest.by_id[name].after), "or")
        details[name] = f"{name!r} did not run again after the last {others}"
    for seen in sorted(dossier.sightings, key=Sighting.content):
        if (branch := owed.get(seen.branch_id)) and branch.status == "missing":
            details[branch.id] = _SIGHTINGS[seen.how].format(
                branch=repr(branch.id), where=seen.where
            )
    notable = (r for r in dossier.receipts if r.stop_reason or r.inconclusive or r.checked)
    for receipt in sorted(notable, key=lambda r: (r.at, repr(r.reading()), r.status)):
        if (branch := owed.get(receipt.branch_id)) and (clause := _detail(receipt, branch.status)):
            details[branch.id] = clause
    return details


def _detail(receipt: Receipt, status: BranchStatus) -> str | None:
    name = repr(receipt.branch_id)
    if status == "failed" and receipt.stop_reason:
        return f"{name} stopped early, as {_STOPS[receipt.stop_reason]}"
    if status == "failed" and receipt.status == "failed" and receipt.checked:
        return f"{name} failed its check"
    if status == "not_verified" and receipt.inconclusive:
        if receipt.result_visible:
            return f"the check of {name} met an error on its call"
        return f"the result of {name} was not visible in the spans"
    return None


def _special_gap(branch: BranchVerdict, rule: Branch, detail: str | None) -> str:
    items, clause = branch.items, detail or _GAPS[branch.status].format(repr(branch.id))
    if items and branch.status != "declined":
        covered = f"{items.covered:,} item{'s' * (items.covered != 1)}"
        clause = f"{branch.id!r} covered {covered} of the {items.needed:,} needed"
        if not items.total and not items.needed:
            clause = f"{branch.id!r} reported no item"
        if items.total and not items.declared:
            clause += " of those seen"
        if items.uncovered:
            to_blame_first = sorted(items.uncovered, key=lambda item: item.status != branch.status)
            clause += f", lacking {_items(to_blame_first)}"
        if items.some_unnamed:
            what = "an item" if rule.each is True else f"the attribute {rule.each!r}"
            clause += f" (a report without {what} covers nothing)"
        elif not items.declared and items.covered >= items.needed:
            if rule.each is True:
                clause = f"the items of {branch.id!r} were never declared"
            elif items.total:
                clause = f"the parent lacks the attribute that counts the items of {branch.id!r}"
    if branch.status == "out_of_order":
        return f"{branch.id!r} had not ended when {names(list(rule.before), 'or')} started"
    if rule.required_if:
        clause += f", though {names(list(rule.required_if), 'or')} ran"
    return clause


def _items(uncovered: list[ItemVerdict]) -> str:
    return names([item.id or "(unnamed)" for item in uncovered])


def _shortfalls(coverage: Coverage) -> list[str]:
    return [
        f"{short} more of {names([b.id for b in candidates])}"
        for short, candidates in coverage.shortfalls[:_NAMES_SHOWN]
    ]


def _doubt(
    reason: Reason, dossier: Dossier, branches: list[BranchVerdict], tolerances: Tolerances
) -> str:
    owed = f" of {names([b.id for b in branches])}" if branches else ""
    match reason:
        case "invalid_manifest":
            problems = [bad.problem for bad in dossier.bad if bad.about == "manifest"]
            problem = min(problems, default="its deadline is not after the freeze")
            return f"A manifest is invalid ({problem}); a revision would clear it."
        case "conflicting_manifests":
            return (
                f"Different manifests were frozen, which disagree on {_disputed(dossier)}; "
                "a revision that says what is owed would clear it."
            )
        case "no_manifest":
            heard = _sorted_names(r.branch_id for r in dossier.receipts)
            despite = f", though {heard} reported" if heard else ""
            return f"No manifest says what is owed{despite}; a freeze or a revision would clear it."
        case "run_id_reused":
            return (
                f"The run was frozen again after it claimed success, so old receipts{owed} "
                "could cover for new work; run that work under a new run id."
            )
        case "clock_untrusted":
            return _future(dossier, branches, tolerances)
        case "unknown_branch":
            return (
                f"The manifest does not list {_sorted_names(unknown_branches(dossier))}; "
                "a revision, or a resolution that discards those receipts, would clear it."
            )
        case "conflicting_receipts":
            disputed = names([b.id for b in branches if b.status == "conflict"])
            return (
                f"The receipts of {disputed} contradict each other; "
                "a resolution that discards the wrong ones would clear it."
            )
        case "unknown_ancestry":
            unplaced = [bad for bad in dossier.bad if bad.about == "ancestry"]
            whose = _sorted_names(bad.branch_id for bad in unplaced if bad.branch_id)
            return (
                f"The spans cannot tell what became of {whose or 'the branches'}, because "
                f"{min(bad.problem for bad in unplaced)}; the missing spans, or a resolution, "
                "would clear it."
            )
        case "shed":
            shed = min(bad.id for bad in dossier.bad if bad.about == "shed")
            return (
                "Some of its facts were dropped while its service was over a cap; "
                f"a resolution that discards {shed} would have it judged on the rest."
            )
        case "invalid_fact" if not dossier.bad:
            name, key = overreach(dossier) or ("", "")
            did = "expanded" if key == "each" else "declined"
            return (
                f"{name!r} was {did}, but the manifest does not give it `{key}`; "
                "a revision would clear it."
            )
        case "invalid_fact":
            bad = min(dossier.bad, key=lambda each: each.id)
            whose = f" of {bad.branch_id!r}" if bad.branch_id else ""
            return (
                f"A {bad.about}{whose} could not be read ({bad.problem}); "
                f"a resolution that discards {bad.id} would clear it."
            )
    return (
        f"The run reached the limit of {MAX_FACTS:,} facts or {MAX_ITEMS:,} items, so the "
        f"receipts{owed} may not all be stored; split that work over several run ids."
    )


def _disputed(dossier: Dossier) -> str:
    assert dossier.manifest is not None
    in_force = set(dossier.manifest.branches)
    differing = {b.id for rival in dossier.rivals for b in in_force ^ set(rival.branches)}
    return _sorted_names(differing) or "the workflow, the time allowed, a quorum or the labels"


def _future(dossier: Dossier, branches: list[BranchVerdict], tolerances: Tolerances) -> str:
    facts = future_facts(dossier, branches, tolerances)
    ahead = f"more than {format_duration(tolerances.max_clock_ahead)} in the future"
    if others := {type(fact).__name__.lower() for fact in facts if not isinstance(fact, Receipt)}:
        return (
            f"The {' and the '.join(sorted(others))} arrived dated {ahead}; "
            "set the sender's clock, and run the work under a new run id."
        )
    senders = _sorted_names(fact.branch_id for fact in facts if isinstance(fact, Receipt))
    return (
        f"Receipts of {senders} arrived dated {ahead}; "
        "setting the sender's clock, and a resolution that discards them, would clear it."
    )
