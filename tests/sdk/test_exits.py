"""Ways to leave a run by an exception that is no failure."""

import asyncio
import signal
import sys
from contextlib import asynccontextmanager, contextmanager

import click
import pytest

import otelquorum
from tests.support.helpers import ending

pytestmark = pytest.mark.usefixtures("judged")

COMPLETE, SKIPPED = ("complete", "quorum_met"), ("false_complete", "missing_required")
FAILED = ("incomplete", "parent_failed")


def review(**options):
    return otelquorum.run("review", ["a"], timeout="1m", **options)


def deliver(run, works=True):
    if works:
        run.branch("a", check=bool)(lambda: 1)()


@pytest.mark.parametrize(
    ("error", "skipped", "worked"),
    [
        (SystemExit(), SKIPPED, COMPLETE),
        (SystemExit(0), SKIPPED, COMPLETE),
        (click.exceptions.Exit(0), SKIPPED, COMPLETE),
        (SystemExit("0"), FAILED, FAILED),
        (click.exceptions.Exit(2), FAILED, FAILED),
    ],
    ids=repr,
)
def test_the_status_0_claims_success(judged, error, skipped, worked):
    for works, expected in ((False, skipped), (True, worked)):
        with pytest.raises(type(error)), review() as run:  # noqa: PT012
            deliver(run, works)
            raise error
        assert ending(judged(run)) == expected


def test_enforce_refuses_that_claim(judged):
    with pytest.raises(otelquorum.QuorumNotMet), review(enforce=True) as run:
        sys.exit(0)
    assert judged(run)["claim"] == "error"


def test_a_branch_may_exit_with_the_status_0(judged):
    with pytest.raises(SystemExit), review() as run, run.branch("a") as branch:
        sys.exit(branch.result(0, check=True))
    assert ending(judged(run)) == COMPLETE


def test_a_signal_handler_that_exits_0_claims_nothing(judged):
    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit), review() as run:
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert ending(judged(run)) == FAILED


# Each body is closed at its "here". It has two endings: with the branch skipped, and with it done.
ENDED, CUT, RAISING = (SKIPPED, COMPLETE), (FAILED, COMPLETE), (FAILED, FAILED)
BODIES = {
    "yield 'here'": ENDED,
    "for n in range(3): yield n\nyield 'here'\nprint(end='')": ENDED,
    "try: yield 'here'\nexcept Exception: yield 'error'": ENDED,
    "if run: yield 'here'\nelse: yield 'other'": ENDED,
    "if run:\n yield 'here'\n return\nyield 'other'": ENDED,
    "try: yield 1\nfinally: yield 'here'": ENDED,
    "yield 'here'\nyield 2": CUT,
    "for chunk in ['here', 2]: yield chunk": CUT,
    "while run: yield 'here'": CUT,
    "yield 'here'\nif not run: yield 2": CUT,
    "try: 1 / 0\nfinally: yield 'here'": RAISING,
    "try: 1 / 0\nexcept Exception:\n yield 'here'\n raise": RAISING,
}
PLAIN = {"yield from ['here', 2]": CUT, "yield 'here'\nyield from [2]": CUT}
ASYNC = {
    "await asyncio.sleep(0)\nyield 'here'\nawait asyncio.sleep(0)": ENDED,
    "async for n in numbers(): yield n\nyield 'here'": ENDED,
    "yield 'here'\nasync for n in numbers(): pass": ENDED,
    "async with asyncio.TaskGroup(): yield 'here'": ENDED,
    "async for n in numbers(): yield 'here'": CUT,
    "yield 'here'\nasync for n in numbers(): pass\nyield 2": CUT,
    "yield 'here'\nawait asyncio.sleep(0)\nyield 2": CUT,
}


async def numbers():
    yield 1


def stream_of(body, kind=""):
    lines = "".join(f"\n  {line}" for line in body.splitlines())
    names = dict(globals())
    exec(f"{kind}def stream(run, works):\n {kind}with run:\n  deliver(run, works){lines}", names)
    return names["stream"]


@pytest.mark.parametrize(("body", "expected"), (BODIES | PLAIN).items())
def test_a_consumer_that_stops_reading(judged, body, expected):
    runs = review(enforce=True), review(enforce=True)
    for works, run in enumerate(runs):
        stream = stream_of(body)(run, works)
        assert "here" in stream
        stream.close()
    assert tuple(ending(judged(run)) for run in runs) == expected


@pytest.mark.parametrize(("body", "expected"), (BODIES | ASYNC).items())
def test_an_async_consumer_that_stops_reading(judged, body, expected):
    async def consume(stream):
        async for chunk in stream:
            if chunk == "here":
                break
        await asyncio.gather(stream.aclose(), return_exceptions=True)

    runs = review(enforce=True), review(enforce=True)
    for works, run in enumerate(runs):
        asyncio.run(consume(stream_of(body, "async ")(run, works)))
    assert tuple(ending(judged(run)) for run in runs) == expected


def test_a_stream_that_is_abandoned_as_the_loop_ends(judged):
    async def consume():
        async for _ in stream_of("yield 'here'", "async ")(run, False):
            break

    run = review()
    asyncio.run(consume())
    assert ending(judged(run)) == SKIPPED


def test_the_yield_of_a_context_manager_is_no_last_chunk(judged):
    @contextmanager
    def opened(run):
        with run:
            yield

    def stream(run):
        with opened(run):
            yield 1
            yield 2

    for chunks, expected in ((1, FAILED), (2, SKIPPED)):
        list(zip(range(chunks), stream(run := review()), strict=False))
        assert ending(judged(run)) == expected
    opened(abandoned := review()).__enter__()
    assert ending(judged(abandoned)) == FAILED


def test_nor_is_a_cancellation_that_passes_through_one(judged):
    @asynccontextmanager
    async def opened():
        async with run:
            yield

    async def parent():
        async with asyncio.timeout(0), opened():
            deliver(run)
            await asyncio.sleep(60)

    run = review()
    with pytest.raises(TimeoutError):
        asyncio.run(parent())
    assert ending(judged(run)) == FAILED


@pytest.mark.parametrize(("attaches", "state"), [(True, "complete"), (False, "incomplete")])
def test_a_branch_around_the_last_chunk_needs_its_result(judged, attaches, state):
    def stream():
        with run, run.branch("a") as branch:
            yield branch.result(1, check=True) if attaches else 1

    run = review(evidence="span")
    next(stream())
    assert judged(run)["state"] == state


def test_a_consumer_may_leave_a_paused_stream(judged):
    next(stream_of("run.pause()\nyield 'here'\nyield 2")(run := review(), False))
    assert ending(judged(run)) == ("waiting", "paused")


def test_a_stream_that_is_still_open_when_the_program_ends(play):
    run, result = play("""
        def stream():
            with review() as run:
                deliver(run, "a")
                yield "[DONE]"

        next(chunks := stream())
    """)
    assert (ending(run), result.stderr) == (SKIPPED, "")
