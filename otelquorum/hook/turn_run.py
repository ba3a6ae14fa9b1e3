"""Turns a coding agent's turn into a run: its facts, its verdict, and their export to a daemon.

Run as a program, it exports the turn that is on its standard input.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from otelquorum.checks.outcome import digest_of
from otelquorum.client import Client, DaemonUnavailable
from otelquorum.hook.messages import PLAN
from otelquorum.hook.state import Turn
from otelquorum.quorum.facts import Claim, Freeze, Receipt, Stated
from otelquorum.quorum.manifest import validate_manifest
from otelquorum.quorum.verdict import judge
from otelquorum.sdk.exporter import DaemonExporter
from otelquorum.sdk.fact_spans import PendingFact

_EDITS = "agent:edits"  # an optional branch, which makes the checks required
_EXPORT_SECONDS = 2


def gaps(turn: Turn) -> list[str]:
    """Returns the branches that the turn still owed at its latest stop."""
    return [branch.id for branch in judge(facts(turn), turn.stops[-1].at).gaps]


def facts(turn: Turn) -> Iterator[Stated]:
    """Each stop is one attempt at every branch, followed by a claim of success."""
    checks = turn.options.checks
    branches: list[dict[str, Any]] = [
        {"id": PLAN},
        {"id": _EDITS, "required": False},
        *({"id": name, "required_if": _EDITS} for name in checks),
    ]
    manifest = validate_manifest(
        {
            "workflow": turn.options.workflow,
            "timeout": "24h",
            "branches": [branch | {"authority": "latest_attempt"} for branch in branches],
        }
    )
    yield Freeze(at=turn.started_at, received_at=turn.started_at, manifest=manifest.text)
    has_edited = False
    for attempt, stop in enumerate(turn.stops, 1):
        found = [(PLAN, stop.is_plan_done, "plan")]
        if stop.tree:
            has_edited = True
            found += [(_EDITS, True, "git")]
            found += [(name, passed, "command") for name, passed in stop.passed.items()]
        elif has_edited:  # the agent undid its changes, which ends what it owed for them
            found += [(name, True, "tree_unchanged") for name in checks]
        for name, passed, verifier in found:
            yield Receipt(
                at=stop.at,
                received_at=stop.at,
                started_at=stop.at,
                branch_id=name,
                attempt=attempt,
                status="succeeded" if passed else "failed",
                digest=digest_of(name, stop.tree),
                verified=passed,
                verifier=verifier,
            )
        yield Claim(at=stop.at, received_at=stop.at, status="success")


def export(turn: Turn, service: str) -> None:
    """Sends all of the turn's facts so far, if a daemon answers. Repeats are harmless.

    Claims are held back during a repair. A run with no claim does not settle, so nobody is paged
    for what the agent may yet finish.
    """
    resource = Resource({"service.name": service}).merge(OTELResourceDetector().detect())
    trace_id = int(hashlib.sha256(turn.run_id.encode()).hexdigest()[:32], 16)
    spans = [
        PendingFact(turn.run_id, fact, trace_id, None, resource).to_span()
        for fact in facts(turn)
        if turn.phase == "ended" or not isinstance(fact, Claim)
    ]
    try:
        with suppress(DaemonUnavailable):
            DaemonExporter(Client(timeout=_EXPORT_SECONDS)).export(spans)
    except Exception as error:  # a failed report must not change the reply to the agent
        print(f"otelquorum did not report this turn: {error}", file=sys.stderr)


if __name__ == "__main__":
    export(pickle.load(sys.stdin.buffer), sys.argv[1])
