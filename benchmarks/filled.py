"""Fills a database as months of use would. The run service judges a few hundred runs, and
the rest are copies of those, with ids and times of their own."""

import random
import time
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from otelquorum.common.times import DAY, HOUR, SECOND
from otelquorum.quorum.facts import Claim, Fact, Freeze, ModelUse, Receipt
from otelquorum.quorum.manifest import validate_manifest
from otelquorum.runs.config import RunConfig
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.runs.queries import RunRecord, read_run
from otelquorum.runs.service import RunService
from otelquorum.runs.sweeper import Sweeper
from otelquorum.store.batch import IngestBatch
from otelquorum.store.database import Database

WORKFLOWS, BRANCHES = 20, ("plan", "tests", "security_review", "report")
VERSIONS = 7
_ENDED, _OPEN, _BATCH = 400, 100, 10_000
_DAYS = 29  # inside the retention


def fill(url: str, runs: int, still_open: int = 0) -> None:
    """Fills an empty database with runs over 29 days. A tenth of the ended runs are bad. The open
    ones are the newest, and are due in a week. Their ids are run-1 and so on."""
    chance, now = random.Random(0), time.time_ns()
    began = now - _DAYS * DAY
    with closing(Database(url, durable=False)) as database:
        models = _judged(database, began, chance)
        for first in range(0, runs, _BATCH):
            numbers = range(first, min(runs, first + _BATCH))
            with database.write() as transaction:
                copies, tally = [], CounterBuffer(transaction)
                for number, key in zip(
                    numbers, transaction.runs.new_keys(len(numbers)), strict=True
                ):
                    among = models[_ENDED:] if number >= runs - still_open else models[:_ENDED]
                    later = (now - began - 60 * SECOND) * number // runs
                    copies.append(_copy(chance.choice(among), key, number + 1, later, chance))
                    tally.move(copies[-1].row, 1)
                transaction.runs.insert(each.row for each in copies)
                transaction.runs.insert_facts((each.row.id, 0, each.facts) for each in copies)
                transaction.runs.insert_history(
                    (each.row.id, *change) for each in copies for change in enumerate(each.history)
                )
                tally.write()


def _facts(number: int, at: int, chance: random.Random) -> Iterator[Fact]:
    is_open = number >= _ENDED
    owed = {
        "workflow": f"workflow_{number % WORKFLOWS:02}",
        "timeout": "7d" if is_open else "15m",
        "branches": [{"id": branch} for branch in BRANCHES],
    }
    manifest, version = validate_manifest(owed).text, f"1.{number % VERSIONS}"
    yield Freeze(at=at, received_at=at, manifest=manifest, service_version=version)
    yield ModelUse(at=at, received_at=at, models=(chance.choice(["large", "small"]),))
    fault = chance.choice(["missing", "failed", "unverified"]) if chance.random() < 0.1 else None
    faulty = chance.choice(BRANCHES)
    for branch in BRANCHES[:2] if is_open else BRANCHES:
        started, at = at, at + chance.randrange(SECOND, 9 * SECOND)
        if (branch, fault) != (faulty, "missing"):
            yield Receipt(
                at=at,
                received_at=at,
                started_at=started,
                branch_id=branch,
                status="failed"
                if (branch, fault) == (faulty, "failed") and not is_open
                else "succeeded",
                digest=f"sha256:{chance.getrandbits(256):064x}",
                verified=is_open or (branch, fault) != (faulty, "unverified"),
            )
    if not is_open:
        yield Claim(at=at + SECOND, received_at=at + SECOND, status="success")


def _judged(database: Database, began: int, chance: random.Random) -> list[RunRecord]:
    """Returns the judged runs that serve as templates, and deletes them from the database."""
    found = {f"model-{n}": list(_facts(n, began, chance)) for n in range(_ENDED + _OPEN)}
    RunService(database, RunConfig(), lambda: began + 40 * SECOND).record(IngestBatch(dict(found)))
    Sweeper(RunService(database, RunConfig(), lambda: began + HOUR)).sweep()
    with database.write() as transaction:
        models, tally = (
            [read_run(transaction, run_id) for run_id in found],
            CounterBuffer(transaction),
        )
        for model in models:
            tally.move(model.row, -1)
        transaction.runs.delete([model.row.id for model in models])
        tally.write()
    if not all(model.row.settled for model in models[:_ENDED]):
        raise RuntimeError("the models did not settle")
    return models


def _copy(model: RunRecord, key: int, number: int, later: int, chance: random.Random) -> RunRecord:
    def moved(of: object, *times: str) -> dict[str, int]:
        return {name: at + later for name in times if (at := getattr(of, name, None))}

    trace_id, row = f"{chance.getrandbits(128):032x}", model.row
    times = moved(
        row.verdict, "claimed_at", "claim_received_at", "frozen_at", "deadline", "valid_until"
    )
    verdict = replace(row.verdict, trace_ids=[trace_id], **times)
    times = moved(row, "created_at", "settling_since", "due_at", "kept_from")
    return RunRecord(
        replace(row, id=key, run_id=f"run-{number}", verdict=verdict, **times),
        [
            replace(fact, trace_id=trace_id, **moved(fact, "at", "received_at", "started_at"))
            for fact in model.facts
        ],
        [replace(change, at=change.at + later) for change in model.history],
    )
