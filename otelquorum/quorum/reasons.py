"""The table of verdict reasons: each one's state, explanation and cure, and whether it alerts.

`verdict.py` chooses the reason. A reason with no row here fails type checking.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, assert_never

from otelquorum.quorum import explanation as say
from otelquorum.quorum.explanation import Judged
from otelquorum.quorum.states import Reason, State

Text = str | Callable[[Judged], str]


class ReasonRow(NamedTuple):
    """What one verdict reason means for a run."""

    state: State
    finding: Text  # what is wrong
    cure: Text  # what would clear it
    alerts: bool = True
    rests_on_absence: bool = False  # it infers from absent spans, so a known loss voids it


@cache
def row_of(reason: Reason) -> ReasonRow:
    match reason:
        case "shed":
            finding = "Some of its facts were dropped while its service was over a cap"
            return ReasonRow("uncertain", finding, say.shed_cure)
        case "invalid_manifest":
            return ReasonRow("uncertain", say.invalid_manifest, "a revision would clear it")
        case "conflicting_manifests":
            cure = "a revision that says what is owed would clear it"
            return ReasonRow("uncertain", say.conflicting_manifests, cure)
        case "no_manifest":
            return ReasonRow("uncertain", say.no_manifest, "a freeze or a revision would clear it")
        case "run_id_reused":
            cure = (
                "run new work under a new run id, and mark a turn that repairs a run with "
                "`otelquorum.resume`"
            )
            return ReasonRow("uncertain", say.run_id_reused, cure)
        case "clock_untrusted":
            return ReasonRow("uncertain", say.future_facts, say.future_facts_cure)
        case "unknown_branch":
            cure = "a revision, or a resolution that discards those receipts, would clear it"
            return ReasonRow("uncertain", say.unknown_branch, cure)
        case "conflicting_receipts":
            cure = "a resolution that discards the wrong ones would clear it"
            return ReasonRow("uncertain", say.conflicting_receipts, cure)
        case "unknown_ancestry":
            cure = "the missing spans, or a resolution, would clear it"
            return ReasonRow("uncertain", say.unknown_ancestry, cure)
        case "invalid_fact":
            return ReasonRow("uncertain", say.invalid_fact, say.invalid_fact_cure)
        case "too_many_facts":
            return ReasonRow(
                "uncertain", say.too_many_facts, "split that work over several run ids"
            )
        case "sampled":
            cure = "send the daemon this workflow's spans before any sampling"
            return ReasonRow("uncertain", say.sampled, cure, alerts=False)
        case "restored":
            cure = "sending them again would clear it"
            return ReasonRow("uncertain", say.restored, cure, alerts=False)
        case "shared_task":
            cure = "reporting it with run.branch() would clear it"
            return ReasonRow("uncertain", say.shared_task, cure, alerts=False)
        case "never_started":
            cure = "start the work, then acknowledge this run"
            return ReasonRow("incomplete", say.never_started, cure, rests_on_absence=True)
        case "required_failed":
            cure = "a successful retry, then a claim of success, would clear it"
            return ReasonRow("incomplete", say.gaps, _unless_out_of_order(cure))
        case "declined":
            cure = "only asking again would complete the run"
            return ReasonRow("incomplete", say.declined, cure, alerts=False)
        case "stale":
            cure = "a fresh receipt, then a claim of success, would clear it"
            return ReasonRow("unverified", say.gaps, cure)
        case "no_digest":
            return ReasonRow(
                "unverified", say.gaps, "a receipt with a verified digest would clear it"
            )
        case "not_verified":
            cure = "a verified receipt with the same digest would clear it"
            return ReasonRow("unverified", say.gaps, cure)
        case "parent_failed":
            return ReasonRow("incomplete", say.parent_failed, _parent_failed_cure)
        case "stopped_early":
            return ReasonRow(
                "incomplete", say.stopped_early, "running it to its end would clear it"
            )
        case "quorum_met":  # with no claim yet, the state is ready_to_finalize
            return ReasonRow("complete", say.quorum_met, _quorum_met_cure, alerts=False)
        case "missing_required":
            cure = "doing that work and claiming again would clear it"
            return ReasonRow(
                "false_complete", say.gaps, _unless_out_of_order(cure), rests_on_absence=True
            )
        case "out_of_order":
            return ReasonRow("false_complete", say.gaps, _ONLY_A_REVISION)
        case "finished_after_claim":
            return ReasonRow("false_complete", say.gaps, _unless_out_of_order(_CLAIM_AGAIN))
        case "optional_quorum_not_met":
            cure = "covering more of them and claiming again would clear it"
            return ReasonRow(
                "false_complete", say.gaps, _unless_out_of_order(cure), rests_on_absence=True
            )
        case "deadline_expired":
            return ReasonRow(
                "incomplete", say.deadline_expired, _deadline_cure, rests_on_absence=True
            )
        case "paused":
            cure = "resuming to the end would complete it"
            return ReasonRow("waiting", say.paused, cure, alerts=False)
        case "awaiting_receipts":
            cure = "that evidence and a claim would complete the run"
            return ReasonRow("waiting", say.awaiting_receipts, cure, alerts=False)
        case _:
            assert_never(reason)


def explain(reason: Reason, judged: Judged) -> str:
    """Returns one sentence: what is wrong, and what would clear it."""
    row = row_of(reason)
    parts = (text if isinstance(text, str) else text(judged) for text in (row.finding, row.cure))
    return "; ".join(filter(None, parts)) + "."


_ONLY_A_REVISION = "what ran cannot be undone, so only a revision would clear it"
_CLAIM_AGAIN = "a new claim of success would clear it"
_WORK_AND_CLAIM = "doing that work and claiming success would clear it"


def _unless_out_of_order(cure: str) -> Callable[[Judged], str]:
    return lambda judged: _ONLY_A_REVISION if judged.coverage.is_order_broken else cure


def _parent_failed_cure(judged: Judged) -> str:
    return _WORK_AND_CLAIM if judged.coverage.gaps else _CLAIM_AGAIN


def _deadline_cure(judged: Judged) -> str:
    if not judged.coverage.gaps:
        return "a claim of success would clear it"
    return _unless_out_of_order(_WORK_AND_CLAIM)(judged)


def _quorum_met_cure(judged: Judged) -> str:
    return "" if judged.run.claim else "the parent's claim of success would complete it"
