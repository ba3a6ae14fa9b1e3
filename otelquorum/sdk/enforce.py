"""Judges a run before its claim, by the daemon's own rules, so that a false one is never made."""

import time
from typing import Any

import msgspec

from otelquorum.client import DaemonError
from otelquorum.quorum.facts import Claim, Fact, Freeze, Receipt, Revision
from otelquorum.quorum.times import parse_time
from otelquorum.quorum.verdict import judge
from otelquorum.sdk.delivery import SHORT_WAIT, delivery

# Behind a Collector, another process's receipt may still be in a batch.
_RELAY_WAIT, _RELAY_POLL = 2.0, 0.1


class QuorumNotMet(Exception):
    """A claim of success would not be `complete`. `state` and `reason` are what it would be."""

    def __init__(
        self, run_id: str, state: str, reason: str, uncovered: dict[str, str], explanation: str
    ) -> None:
        super().__init__(run_id, state, reason, uncovered, explanation)
        self.run_id, self.state, self.reason = run_id, state, reason
        self.uncovered = uncovered  # each branch that is not covered, with its status
        self.explanation = explanation

    def __str__(self) -> str:
        return f"run {self.run_id!r} would end {self.state}: {self.explanation}"


def require_quorum(run_id: str, freeze: Freeze, receipts: list[Receipt]) -> None:
    """Adds what the daemon knows, such as other processes' receipts, if it answers in time."""
    give_up_at = time.monotonic() + (_RELAY_WAIT if delivery.route.custom_exporter else 0)
    while True:
        known = _ask_daemon(run_id)
        objection = _objection(run_id, freeze, list(receipts), known)
        if objection is None:
            return
        if known is None or time.monotonic() >= give_up_at:
            raise objection
        time.sleep(_RELAY_POLL)


def _ask_daemon(run_id: str) -> dict[str, Any] | None:
    if not delivery.route.asks or not delivery.outbox.flush(SHORT_WAIT, patient=False):
        return None
    try:
        return delivery.route.client.get_run(run_id)
    except DaemonError:
        return None


def _objection(
    run_id: str, freeze: Freeze, receipts: list[Receipt], known: dict[str, Any] | None
) -> QuorumNotMet | None:
    if known and known["state"] == "uncertain" and known["reason"] != "no_manifest":
        gaps = {b["id"]: b["status"] for b in known["branches"] if b["status"] != "covered"}
        return QuorumNotMet(run_id, known["state"], known["reason"], gaps, known["explanation"])
    facts = _merge(freeze, receipts, known) if known else [freeze, *receipts]
    now = time.time_ns()
    verdict = judge([*facts, Claim(at=now, received_at=now, status="success")], now)
    if verdict.state == "complete":
        return None
    gaps = {b.id: b.status for b in verdict.branches if b.status != "covered"}
    explanation = verdict.explanation.replace("The parent claimed", "The parent would claim", 1)
    return QuorumNotMet(run_id, verdict.state, verdict.reason, gaps, explanation)


def _merge(freeze: Freeze, receipts: list[Receipt], known: dict[str, Any]) -> list[Fact]:
    """An earlier process may have frozen the run first, and an operator may have revised it."""
    stored = {view["id"] for view in known["receipts"]}
    return [
        freeze,
        *map(_manifest, known["manifests"]),
        *(receipt for receipt in receipts if receipt.id not in stored),
        *(_receipt(view) for view in known["receipts"] if not view["discarded"]),
    ]


def _manifest(view: dict[str, Any]) -> Freeze | Revision:
    at, text = parse_time(view["at"]), msgspec.json.encode(view["manifest"]).decode()
    if view["version"] == 1:
        return Freeze(at=at, received_at=at, manifest=text)
    same = {key: view[key] for key in ("version", "reason", "approved_by")}
    return Revision(
        at=at, received_at=at, manifest=text, overrules=tuple(view["overrules"]), **same
    )


def _receipt(view: dict[str, Any]) -> Receipt:
    same = ("branch_id", "status", "attempt", "digest", "verified", "verifier")
    return Receipt(
        at=parse_time(view["observed_at"]),
        received_at=parse_time(view["received_at"]),
        started_at=parse_time(view["started_at"]),
        **{key: view[key] for key in same},
    )
