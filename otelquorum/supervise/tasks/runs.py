"""A task's run. The supervisor writes its manifest, receipts and claims; no agent does."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from otelquorum.checks.outcome import Outcome
from otelquorum.common.clock import clock
from otelquorum.common.errors import Gone, NotFound, OverCap
from otelquorum.common.times import SECOND, format_time
from otelquorum.quorum.facts import Acknowledgement, Claim, Fact, Freeze, Pause, Receipt, Resume
from otelquorum.quorum.manifest import Manifest, validate_manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BAD_STATES, Tolerances
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs import commands
from otelquorum.runs.commands import Command
from otelquorum.runs.queries import no_such_run
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.supervise.tasks.verify import Terms

_SENDER = "supervisor"
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 5.0


class TaskRuns:
    def __init__(self, reader: Reader, writer: Writer, workflow: str) -> None:
        self._reader, self._writer, self._workflow = reader, writer, workflow

    async def freeze(self, run_id: str, terms: Terms, deadline: int) -> None:
        """For a task that a person has sent back, this is a revision."""
        manifest, now = self._manifest(terms, deadline), clock.now()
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
        """A person's revision may have changed this since the freeze."""
        verdict = (await self._reader.run(run_id)).row.verdict
        return {branch.id for branch in verdict.branches if branch.required}

    async def report(
        self, run_id: str, found: Mapping[str, Outcome | None], *, claims: bool
    ) -> Verdict:
        """One attempt's receipts, and then the claim or a pause for a person, all at one time.
        None is for a branch of which nothing was found."""
        await self._let_settle(run_id)
        now = clock.now()

        def admit(stored: list[Fact], _: Tolerances) -> list[Fact]:
            if not (manifest := RunFacts(stored).manifest):
                raise no_such_run(run_id)
            earlier = [fact for fact in stored if isinstance(fact, Receipt)]
            attempt = 1 + max((receipt.attempt for receipt in earlier), default=0)
            # An earlier commit's receipt must not speak for this one.
            spoken_for = {receipt.branch_id for receipt in earlier}
            receipts = [
                _receipt(name, outcome, attempt, now)
                for name, outcome in found.items()
                if name in manifest.branch_ids and (outcome is not None or name in spoken_for)
            ]
            claim = Claim(at=now, received_at=now, status="success")
            return [*receipts, claim if claims else Pause(at=now, received_at=now)]

        return await self._amend(run_id, admit)

    async def give_up(self, run_id: str, cancelled_by: str | None = None) -> None:
        """A false claim stays the run's last word. What a person cancelled needs no person."""
        now = clock.now()

        def fail(stored: list[Fact], _: Tolerances) -> list[Fact]:
            if not stored:
                raise no_such_run(run_id)
            return (
                [] if RunFacts(stored).claim else [Claim(at=now, received_at=now, status="error")]
            )

        with suppress(NotFound, Gone, OverCap):
            state = (await self._amend(run_id, fail)).state
            if cancelled_by and state in BAD_STATES:
                acknowledgement = Acknowledgement(
                    at=now,
                    received_at=now,
                    state=state,
                    disposition="accepted",
                    reason="The task was cancelled.",
                    by=cancelled_by,
                )
                await self._amend(run_id, lambda *_: [acknowledgement])

    async def _let_settle(self, run_id: str) -> None:
        """Only a settled verdict is counted, so a quick repair would hide a false claim."""
        while (row := (await self._reader.run(run_id)).row).verdict.claim == "success":
            if row.settled or row.verdict.state not in BAD_STATES:
                return
            left = ((row.due_at or 0) - clock.now()) / SECOND
            await asyncio.sleep(min(max(left, _SHORTEST_WAIT), _LONGEST_WAIT))

    async def _amend(self, run_id: str, command: Command) -> Verdict:
        return (await self._writer.execute(run_id, command, _SENDER)).row.verdict

    def _manifest(self, terms: Terms, deadline: int) -> Manifest:
        branches = [{"id": name, "authority": "latest_attempt"} for name in terms.branches]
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
