"""When a run's time is up. A timeout stands still while the parent is paused."""

from bisect import bisect_left

from otelquorum.quorum.dossier import Dossier


def is_paused(dossier: Dossier) -> bool:
    if dossier.claim or not dossier.pauses:
        return False
    return max(dossier.pauses) > max(_goings_on(dossier))


def _goings_on(dossier: Dossier) -> list[int]:
    """A pause also ends when the parent freezes again, or starts the work that it waited for:
    a forgotten resume must not hide the rest of the run."""
    branches = dossier.manifest.branches if dossier.manifest else []
    gated = {branch.id for branch in branches if branch.approval}
    work = (r.started_at for r in dossier.receipts if not gated or r.branch_id in gated)
    return [0, *dossier.resumes, *(freeze.at for freeze in dossier.freezes), *work]


def deadline_of(dossier: Dossier, max_pause: int) -> int | None:
    """A pause that nobody has ended gets `max_pause`. One that did end counts in full, however
    long it was, so that a late approval leaves time for the work."""
    if dossier.manifest is None or dossier.frozen_at is None:
        return None
    if dossier.missed:
        return dossier.missed.at
    deadline = dossier.manifest.deadline_from(dossier.frozen_at)
    if not dossier.pauses or dossier.manifest.timeout is None:
        return deadline

    endings = sorted([*_goings_on(dossier), *([dossier.claim.at] if dossier.claim else [])])
    running_since = dossier.frozen_at
    for paused_at in sorted(set(dossier.pauses)):
        if running_since <= paused_at <= deadline:
            next_ending = bisect_left(endings, paused_at)
            if next_ending == len(endings):
                return deadline + max_pause
            running_since = endings[next_ending]
            deadline += running_since - paused_at
    return deadline
