"""A made-up day of runs, judged by the real run service, and a system with two faults."""

import random
import time
from contextlib import closing

import msgspec

from otelquorum.common.times import SECOND
from otelquorum.runs.config import RunConfig
from otelquorum.runs.service import RunService
from otelquorum.runs.sweeper import Sweeper
from otelquorum.store.batch import IngestBatch
from otelquorum.store.database import Database
from tests.support import facts, world
from tests.support.browser import MARKUP
from tests.support.helpers import manifest
from tests.support.world import CLIENT, CONSUMER, PRODUCER, SERVER, queue, span

_OWED = {
    "release_review": ["tests", "lint", "security_review", "changelog"],
    "support_bot": ["lookup_order", "fraud_check", "reply"],
    "invoice_sync": ["export", "reconcile"],
}


def _seconds_now():
    return (time.time_ns() - facts.at(0)) / SECOND


def _usual(chance, start):
    workflow = chance.choices(list(_OWED), [3, 5, 2])[0]
    found = [facts.freeze(manifest(*_OWED[workflow], workflow=workflow), start)]
    risk = {"release_review": 0.05, "support_bot": 0.012}.get(workflow, 0)
    for number, branch in enumerate(_OWED[workflow]):
        fate = chance.random() / (4 if branch in ("security_review", "fraud_check") else 0.7)
        said = {"status": "failed"} if fate < risk * 0.3 else {}
        if not risk * 0.4 < fate < risk:
            said = said or {"verified": not fate < risk * 0.4}
            found.append(facts.receipt(branch, start + 9 + number, started=start + 1, **said))
    return f"{workflow.split('_')[0]}-{chance.getrandbits(32):08x}", [
        *found,
        facts.claim(start + 20),
    ]


def _named(now):
    def receipt(branch, started, ended, **said):
        digest = f"sha256:{random.Random(branch).getrandbits(256):064x}"
        said = {"digest": digest, "verifier": "ci"} | said
        return facts.receipt(branch, now + ended, started=now + started, **said)

    failed = {"status": "failed", "digest": None, "verified": False, "verifier": None}
    review = manifest(*_OWED["release_review"], {"id": "docs", "required": False})
    review |= {"workflow": "release_review", "labels": {"team": "platform"}}
    research = manifest("plan", {"id": "fetch", "each": True}, "summarize", workflow="research")
    pages = [f"source-{number:03}" for number in range(200)]
    fates = {41: failed, 131: failed}
    yield MARKUP + "/a b?#%2F", [
        facts.freeze(manifest(MARKUP, "b", workflow=MARKUP), now - 9000),
        receipt("b", -8999, -8998, verifier=MARKUP),
        facts.claim(now - 8990),
    ]  # fmt: skip
    yield "no-manifest", [receipt("tests", -8000, -7990)]
    yield "two-answers", [
        facts.freeze(manifest("tests", workflow="release_review"), now - 700),
        receipt("tests", -698, -680, digest="sha256:aa"),
        receipt("tests", -695, -672, digest="sha256:bb"),
        facts.claim(now - 660),
    ]  # fmt: skip
    yield "research-200", [
        facts.freeze(research, now - 600),
        receipt("plan", -599, -585),
        facts.expansion("fetch", pages, now - 584),
        *(
            receipt("fetch", n / 4 - 583, n / 4 - 570, item=page, **fates.get(n, {}))
            for n, page in enumerate(pages)
            if n != 77
        ),
        receipt("summarize", -515, -490),
        facts.claim(now - 485),
    ]  # fmt: skip
    yield "release-4.12.0", [
        facts.freeze(review, now - 300),
        receipt("lint", -298, -281),
        receipt("tests", -298, -262, **failed),
        receipt("tests", -257, -214, attempt=2),
        receipt("changelog", -212, -196),
        facts.claim(now - 190),
    ]  # fmt: skip
    yield "under-way", [facts.freeze(review, now - 100), receipt("lint", -98, -80)]


def store_runs(url, usual=400):
    chance, now = random.Random(0), _seconds_now()
    starts = [now - 1000 - chance.triangular(0, 84_000, 20_000) for _ in range(usual)]
    runs = [*(_usual(chance, start) for start in starts), *_named(now)]
    clock = 0
    with closing(Database(url, durable=False)) as database:
        service = RunService(database, RunConfig(), lambda: clock)
        sweeper = Sweeper(service)
        for run_id, found in sorted(runs, key=lambda run: run[1][-1].at):
            clock, trace_id = found[-1].at, f"{chance.getrandbits(128):032x}"
            sweeper.sweep()
            traced = [msgspec.structs.replace(fact, trace_id=trace_id) for fact in found]
            service.record(IngestBatch({run_id: traced}))
        clock = time.time_ns()
        sweeper.sweep()


def _requests(at, is_faulty, chance):
    def call(caller, callee, took, failed=False):
        sent = span(caller[0], CLIENT, None, caller, at, took + 0.001, failed=failed)
        return sent, span(callee, SERVER, None, sent, at, took, failed=failed)

    def query(caller, system, name, took, failed=False):
        where = {"db.system.name": system, "db.namespace": name}
        return span(caller[0], CLIENT, where, caller, at, took, failed=failed)

    took = chance.uniform(0.01, 0.02)
    yield (front := span("storefront", SERVER, start=at, took=4 * took, failed=is_faulty))
    yield from (checkout := call(front, "checkout", 3 * took, is_faulty))
    yield from (payments := call(checkout[1], "payments", 2 * took, is_faulty))
    yield query(payments[1], "postgresql", "ledger", took, is_faulty)
    yield from (catalog := call(front, "catalog", took))
    yield query(catalog[1], "redis", "cache", took / 10)
    yield from call(catalog[1], MARKUP, took / 2)
    yield (sent := span("gateway", PRODUCER, queue("telemetry.raw"), start=at))
    if not is_faulty:
        yield (got := span("normalizer", CONSUMER, queue("telemetry.raw"), start=at, link=[sent]))
        yield from (store := call(got, "store", took))
        yield query(store[1], "mongodb", "telemetry", took / 2)


def send_traffic(daemon):
    """Gives the window in which the ledger's database fails and the normalizer stops."""
    chance, now = random.Random(0), _seconds_now()
    sent = [each for ago in range(500, 0, -1) for each in _requests(now - ago, ago < 100, chance)]
    assert not daemon.send_grpc(world.encoded(sent)).error_message
    return facts.at(now - 300), facts.at(now)
