"""`enforce=True` and `run.require`: judges a run in this process by the daemon's rules, so that a
false claim is never made."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from otelquorum.client import DaemonError, DaemonUnavailable
from otelquorum.common.times import LATEST, parse_time
from otelquorum.quorum.facts import Claim, Fact, Freeze, Origin, Receipt, Resolution, Revision
from otelquorum.quorum.origins import facts_for
from otelquorum.quorum.verdict import Verdict, judge
from otelquorum.sdk.delivery import SHORT_WAIT, delivery
from otelquorum.sdk.fact_spans import own_origin

# Behind a Collector, another process's receipt may still be in a batch.
_RELAY_WAIT = 2.0
_RELAY_POLL = 0.1


class QuorumNotMet(Exception):
    """A claim of success would not be `complete`, or a required step is not covered."""

    def __init__(
        self, run_id: str, state: str, reason: str, uncovered: dict[str, str], explanation: str
    ) -> None:
        super().__init__(run_id, state, reason, uncovered, explanation)
        self.run_id, self.state, self.reason = run_id, state, reason
        self.uncovered = uncovered  # each branch that is not covered, with its status
        self.explanation = explanation

    def __str__(self) -> str:
        return f"run {self.run_id!r}: {self.explanation}"


def is_covered(own_facts: Sequence[Fact]) -> bool:
    """Whether these facts alone make a claim of success `complete`."""
    now = time.time_ns()
    return (
        judge([*own_facts, Claim(at=now, received_at=now, status="success")], now).state
        == "complete"
    )


def require_quorum(run_id: str, own_facts: Sequence[Fact], restart_wait: float) -> None:
    """Raises QuorumNotMet unless a claim of success would be `complete` or declined."""

    def refusal(facts: list[Fact]) -> QuorumNotMet | None:
        now = time.time_ns()
        claim = Claim(at=now, received_at=now, status="success", origin=own_origin())
        verdict = judge(facts_for(claim.origin, [*facts, claim]), now)
        if verdict.state == "complete" or verdict.reason == "declined":
            return None
        explanation = verdict.explanation.replace("The parent claimed", "The parent would claim", 1)
        return QuorumNotMet(run_id, verdict.state, verdict.reason, _uncovered(verdict), explanation)

    _require(run_id, own_facts, refusal, restart_wait)


def require_branch(
    run_id: str, branch_id: str, own_facts: Sequence[Fact], restart_wait: float
) -> None:
    def refusal(facts: list[Fact]) -> QuorumNotMet | None:
        verdict = judge(facts_for(own_origin(), facts), time.time_ns())
        status = next((b.status for b in verdict.branches if b.id == branch_id), None)
        if status == "covered":
            return None
        is_it = status or ("not in the manifest" if verdict.branches else "not known to be covered")
        explanation = f"The next step needs {branch_id!r}, which is {is_it}."
        return QuorumNotMet(run_id, verdict.state, verdict.reason, _uncovered(verdict), explanation)

    _require(run_id, own_facts, refusal, restart_wait)


def _require(
    run_id: str,
    own_facts: Sequence[Fact],
    find_refusal: Callable[[list[Fact]], QuorumNotMet | None],
    restart_wait: float,
) -> None:
    """Judges our facts together with the daemon's, such as other processes' receipts, and raises
    any refusal. If the daemon is unavailable, it retries for `restart_wait` seconds first."""
    started = time.monotonic()
    relay_wait = _RELAY_WAIT if delivery.destination.custom_exporter else 0
    while True:
        try:
            known = _ask_daemon(run_id)
            wait = relay_wait if known else 0
        except DaemonUnavailable:
            known, wait = None, restart_wait
        refusal = _refusal_if_uncertain(known) or find_refusal(
            _merge(own_facts, known) if known else list(own_facts)
        )
        if refusal is None:
            return
        if time.monotonic() - started >= wait:
            raise refusal
        time.sleep(_RELAY_POLL)


def with_daemons_facts(run_id: str, own_facts: Sequence[Fact]) -> list[Fact]:
    """Returns our facts of a run together with the daemon's, or alone if it does not answer."""
    try:
        known = _ask_daemon(run_id)
    except DaemonUnavailable:
        known = None
    return _merge(own_facts, known) if known else list(own_facts)


def _ask_daemon(run_id: str) -> dict[str, Any] | None:
    if not delivery.destination.has_daemon:
        return None
    if not delivery.outbox.flush(SHORT_WAIT, through_failures=False):
        raise DaemonUnavailable("it has not confirmed the facts")
    try:
        return delivery.destination.client.get_run(run_id)
    except DaemonUnavailable:
        raise
    except DaemonError:
        return None


def _uncovered(verdict: Verdict) -> dict[str, str]:
    return {b.id: b.status for b in verdict.branches if b.status != "covered"}


def _refusal_if_uncertain(known: dict[str, Any] | None) -> QuorumNotMet | None:
    if not known or known["state"] != "uncertain" or known["reason"] == "no_manifest":
        return None
    uncovered = {b["id"]: b["status"] for b in known["branches"] if b["status"] != "covered"}
    return QuorumNotMet(
        known["run_id"], known["state"], known["reason"], uncovered, known["explanation"]
    )


def _merge(own_facts: Sequence[Fact], known: dict[str, Any]) -> list[Fact]:
    """Combines our facts with those in the daemon's reply. An earlier process may have frozen the
    run first, and an operator may have revised it."""
    discard = tuple(name for each in known["resolutions"] for name in each["discard"])
    origin = own_origin()
    return [
        *(msgspec.structs.replace(fact, origin=origin) for fact in own_facts),
        *map(_manifest, known["manifests"]),
        *map(_receipt, known["receipts"]),
        *map(_event, known["events"]),
        Resolution(at=LATEST, received_at=LATEST, discard=discard, reason="", approved_by=""),
    ]


def _sender(view: dict[str, Any]) -> dict[str, Any]:
    origin = view.get("origin")
    return {"origin": origin and Origin(**origin), "trace_id": view.get("trace_id")}


def _event(view: dict[str, Any]) -> Fact:
    at = parse_time(view["at"])
    own = {key: view[key] for key in ("kind", "branch_id", "items", "by") if key in view}
    fact: Fact = msgspec.convert(own | {"at": at, "received_at": at}, Fact)
    return msgspec.structs.replace(fact, **_sender(view))


def _manifest(view: dict[str, Any]) -> Freeze | Revision:
    at, text = parse_time(view["at"]), msgspec.json.encode(view["manifest"]).decode()
    if view["version"] == 1:
        return Freeze(at=at, received_at=at, manifest=text, **_sender(view))
    same = {key: view[key] for key in ("version", "reason", "approved_by")}
    return Revision(
        at=at, received_at=at, manifest=text, overrules=tuple(view["overrules"]), **same
    )


def _receipt(view: dict[str, Any]) -> Receipt:
    same = ("branch_id", "item", "status", "attempt", "digest", "verified", "verifier")
    return Receipt(
        at=parse_time(view["observed_at"]),
        received_at=parse_time(view["received_at"]),
        started_at=parse_time(view["started_at"]),
        **{key: view[key] for key in same},
        **_sender(view),
    )
