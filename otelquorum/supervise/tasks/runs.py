"""A task's run. The supervisor writes its manifest, receipts and claims; no agent does."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from otelquorum.checks.outcome import Outcome
from otelquorum.common.clock import clock
from otelquorum.common.errors import Gone, NotFound, OverCap
from otelquorum.common.times import SECOND, format_time
from otelquorum.quorum.facts import Claim, Fact, Freeze, Pause, Receipt, Resume
from otelquorum.quorum.manifest import Manifest, validate_manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BAD_STATES, Tolerances
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs import commands
from otelquorum.runs.commands import Command
from otelquorum.runs.queries import no_such_run
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.supervise.tasks.verify import AcceptanceCriteria

_SENDER = "supervisor"
_SHORTEST_WAIT = 0.1
_LONGEST_WAIT = 5.0


class TaskRuns:
    """Writes the facts of tasks' runs, and reads their verdicts."""

    def __init__(self, reader: Reader, writer: Writer, workflow: str) -> None:
        self._reader, self._writer, self._workflow = reader, writer, workflow

    async def freeze(self, run_id: str, criteria: AcceptanceCriteria, deadline: int) -> None:
        """Freezes the run's manifest, or revises it if a person has retried the task."""
        manifest, now = self._manifest(criteria, deadline), clock.now()
        first = commands.freeze(Freeze(at=now, received_at=now, manifest=manifest.text))
        again = commands.revise(run_id, manifest, "The task was started again.", _SENDER, now)

        def admit(stored: list[Fact], tolerances: Tolerances) -> list[Fact]:
            if not stored:
                return first(stored, tolerances)
            return [*again(stored, tolerances), Resume(at=now, received_at=now)]

        await self._amend(run_id, admit)

    async def is_stored(self, run_id: str) -> bool:
        return await self._reader.state_of(run_id) is not None

    async def owed(self, run_id: str) -> set[str]:
        """Returns the run's required branches, which a person may have revised since the freeze."""
        verdict = (await self._reader.run(run_id)).row.verdict
        return {branch.id for branch in verdict.branches if branch.required}

    async def report(
        self, run_id: str, found: Mapping[str, Outcome | None], *, claims: bool
    ) -> Verdict:
        """Stores one attempt's receipts together with a claim, or else a pause for a person. In
        `found`, None means that the branch's check had nothing to look at."""
        await self._wait_until_settled(run_id)
        now = clock.now()

        def admit(stored: list[Fact], _: Tolerances) -> list[Fact]:
            if not (manifest := RunFacts(stored).manifest):
                raise no_such_run(run_id)
            earlier = [fact for fact in stored if isinstance(fact, Receipt)]
            attempt = 1 + max((receipt.attempt for receipt in earlier), default=0)
            # An earlier commit's receipt must not cover this commit, so it is overridden.
            already_reported = {receipt.branch_id for receipt in earlier}
            receipts = [
                _receipt(name, outcome, attempt, now)
                for name, outcome in found.items()
                if name in manifest.branch_ids and (outcome is not None or name in already_reported)
            ]
            claim = Claim(at=now, received_at=now, status="success")
            return [*receipts, claim if claims else Pause(at=now, received_at=now)]

        return await self._amend(run_id, admit)

    async def give_up(self, run_id: str, cancelled_by: str | None = None) -> None:
        """Ends the run with an error, unless it has a claim: a false claim stays on record. A run
        that a person cancelled is acknowledged, so that it pages nobody."""
        now = clock.now()

        def fail(stored: list[Fact], _: Tolerances) -> list[Fact]:
            if not stored:
                raise no_such_run(run_id)
            return (
                [] if RunFacts(stored).claim else [Claim(at=now, received_at=now, status="error")]
            )

        with suppress(NotFound, Gone, OverCap):
            verdict = await self._amend(run_id, fail)
            if cancelled_by and verdict.state in BAD_STATES:
                reason = "The task was cancelled."
                acknowledgement = commands.acknowledgement(
                    verdict, "accepted", reason, cancelled_by, now
                )
                await self._amend(run_id, lambda *_: [acknowledgement])

    async def _wait_until_settled(self, run_id: str) -> None:
        """Waits for a bad verdict to settle. Only settled verdicts are counted, so a quick repair
        would otherwise hide a false claim."""
        while (row := (await self._reader.run(run_id)).row).verdict.claim == "success":
            if row.settled or row.verdict.state not in BAD_STATES:
                return
            left = ((row.due_at or 0) - clock.now()) / SECOND
            await asyncio.sleep(min(max(left, _SHORTEST_WAIT), _LONGEST_WAIT))

    async def _amend(self, run_id: str, command: Command) -> Verdict:
        return (await self._writer.execute(run_id, command, _SENDER)).row.verdict

    def _manifest(self, criteria: AcceptanceCriteria, deadline: int) -> Manifest:
        branches = [{"id": name, "authority": "latest_attempt"} for name in criteria.branches]
        return validate_manifest(
            {"workflow": self._workflow, "deadline": format_time(deadline), "branches": branches}
        )


def _receipt(branch: str, outcome: Outcome | None, attempt: int, now: int) -> Receipt:
    return Receipt(
        at=now,
        received_at=now,
        started_at=now,
        branch_id=branch,
        attempt=attempt,
        status="succeeded" if outcome else "failed",
        digest=outcome.digest if outcome else None,
        verified=bool(outcome),
        verifier=None if outcome is None else outcome.verifier,
    )
