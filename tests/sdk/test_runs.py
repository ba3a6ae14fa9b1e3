import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import otelquorum
from tests.support.helpers import ending, manifest, statuses, unique

pytestmark = pytest.mark.usefixtures("judged")


def review(*branches, **options):
    return otelquorum.run("review", branches or ["a"], timeout="1m", **options)


def deliver(run, name):
    with run.branch(name) as branch:
        branch.result(name, check=True)


def test_a_checked_result_covers_its_branch(judged):
    def no_failures(report):
        return report["failed"] == 0

    with review() as run, run.branch("a") as branch:
        assert branch.result({"failed": 0}, check=no_failures) == {"failed": 0}
    stored = judged(run)
    [receipt] = stored["receipts"]
    assert (stored["state"], len(stored["trace_ids"])) == ("complete", 1)
    assert receipt["digest"] == otelquorum.digest({"failed": 0})
    assert receipt["verifier"] == "no_failures"


@pytest.mark.parametrize(
    ("work", "status"),
    [
        (lambda branch: None, "no_digest"),
        (lambda branch: branch.result(1), "not_verified"),
        (lambda branch: branch.result(object(), check=True), "no_digest"),
        (lambda branch: branch.result(1, check=False), "failed"),
        (lambda branch: branch.result(1, check=lambda value: None), "failed"),
        (lambda branch: branch.result(1, check=lambda value: 1 / 0), "failed"),
        (lambda branch: (branch.fail(), branch.result(1, check=True)), "failed"),
        (lambda branch: (branch.result(1, check=True), branch.result(2)), "not_verified"),
    ],
)
def test_nothing_less_covers_it(judged, work, status):
    with review() as run, suppress(ZeroDivisionError), run.branch("a") as branch:
        work(branch)
    assert statuses(judged(run)) == {"a": status}


@pytest.mark.parametrize(
    "error", [ValueError(), SystemExit(1), KeyboardInterrupt(), GeneratorExit()], ids=repr
)
def test_an_error_fails_the_branch_and_the_parent_and_goes_on(judged, error):
    run = review()

    def work():
        with run, run.branch("a") as branch:
            branch.result(1, check=True)
            raise error

    with pytest.raises(type(error)):
        work()
    assert (statuses(judged(run)), judged(run)["claim"]) == ({"a": "failed"}, "error")


def test_a_cancelled_branch_is_a_failed_one(judged):
    @otelquorum.branch("a", check=bool)
    async def slow():
        await asyncio.sleep(60)

    async def parent():
        async with review() as run:
            with suppress(TimeoutError):
                await asyncio.wait_for(slow(), 0.01)
        return run

    assert ending(judged(asyncio.run(parent()))) == ("incomplete", "required_failed")


def test_a_cancelled_parent_claims_an_error(judged):
    run = review()

    async def parent():
        async with run:
            deliver(run, "a")
            await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(parent(), 0.01))
    assert ending(judged(run)) == ("incomplete", "parent_failed")


def test_a_retry_needs_no_attempt_number(judged):
    with review() as run:
        with suppress(OSError), run.branch("a"):
            raise OSError
        deliver(run, "a")
    assert judged(run)["state"] == "complete"


def test_concurrent_runs_keep_their_own_branches(judged):
    async def is_even(number):
        return number % 2 == 0

    @otelquorum.branch("a", check=is_even)
    async def work(number: int) -> int:
        await asyncio.sleep(0.001 * (10 - number))
        return number

    async def parent(number):
        async with review() as run:
            await asyncio.create_task(work(number))
        return run

    async def everything():
        return await asyncio.gather(*map(parent, range(10)))

    assert [judged(run)["state"] for run in asyncio.run(everything())] == [
        "complete",
        "incomplete",
    ] * 5
    assert inspect.iscoroutinefunction(work)
    assert list(inspect.signature(work).parameters) == ["number"]


def test_branches_in_threads(judged):
    names = [f"source-{n}" for n in range(200)]
    with review(*names) as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: run.branch(name, check=bool)(str)(name), names))
    assert (judged(run)["state"], len(judged(run)["trace_ids"])) == ("complete", 1)


def test_a_branch_outside_any_run_still_works_and_says_so(caplog):
    assert otelquorum.branch("a")(lambda: 7)() == 7
    assert "cannot tell its run" in caplog.text


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_work_that_has_not_happened_is_no_success(judged):
    async def later(*_):
        return False

    with pytest.raises(TypeError, match="generator"):
        otelquorum.branch("a")(lambda: (yield))
    with review("a", "b", evidence="span") as run:
        with pytest.raises(TypeError, match="await"):
            run.branch("a")(lambda: later())()
        with run.branch("b") as branch, pytest.raises(TypeError, match="await"):
            branch.result(1, check=later)
    assert statuses(judged(run)) == {"a": "failed", "b": "failed"}


def test_optional_branches_and_a_parent_that_gives_up(judged):
    with review(optional=["b", {"id": "c", "max_age": "1h"}], optional_quorum=1) as run:
        deliver(run, "a")
        deliver(run, "c")
        run.fail()
    assert ending(judged(run)) == ("incomplete", "parent_failed")
    assert [branch["required"] for branch in judged(run)["branches"]] == [True, False, False]


@pytest.mark.parametrize(
    ("branches", "options", "cause"),
    [
        ([], {"timeout": 5}, "nothing is owed"),
        ("tests", {"timeout": 5}, "must be a list"),
        (["a"], {}, "exactly one of timeout and deadline"),
        ([{"id": "a", "requried": False}], {"timeout": 5}, "'required'"),
        (["a"], {"timeout": 5, "run_id": ""}, "run_id must have"),
    ],
)
def test_a_mistake_in_the_manifest_raises_before_any_work(branches, options, cause):
    with pytest.raises(ValueError, match=cause):
        otelquorum.run("review", branches, **options)


def test_enforce_raises_so_that_the_false_claim_is_never_made(judged):
    run = review("a", "b", enforce=True)
    with pytest.raises(otelquorum.QuorumNotMet, match="'b' never reported") as raised, run:
        deliver(run, "a")
    assert (raised.value.state, raised.value.uncovered) == ("false_complete", {"b": "missing"})
    assert judged(run)["claim"] == "error"
    assert "false_complete" not in [change["state"] for change in judged(run)["history"]]


def test_enforce_in_async_code(judged):
    async def parent(run, *names):
        async with run:
            for name in names:
                deliver(run, name)

    asyncio.run(parent(covered := review(enforce=True), "a"))
    with pytest.raises(otelquorum.QuorumNotMet):
        asyncio.run(parent(uncovered := review(enforce=True)))
    assert (judged(covered)["claim"], judged(uncovered)["claim"]) == ("success", "error")


def test_enforce_does_not_hide_the_agents_own_exception():
    with pytest.raises(KeyError), review(enforce=True):
        raise KeyError


def test_enforce_sees_what_the_daemon_knows(judged, one_daemon):
    run_id = unique()
    with pytest.raises(otelquorum.QuorumNotMet), review(*"abc", run_id=run_id, enforce=True) as run:
        deliver(run, "a")
    with review(*"abc", run_id=run_id, enforce=True) as run:
        one_daemon.receipt(run_id, "b")
        assert otelquorum.flush()
        decided = {"reason": "c is retired", "approved_by": "lead"}
        one_daemon.post("revisions", run_id=run_id, manifest=manifest("a", "b"), **decided)
    assert judged(run)["state"] == "complete"

    with pytest.raises(otelquorum.QuorumNotMet) as raised, review(enforce=True) as run:  # noqa: PT012
        deliver(run, "a")
        one_daemon.receipt(run.id, "a", digest="another result")
    assert raised.value.reason == "conflicting_receipts"


def test_a_check_that_raises_fails_the_branch_even_if_caught(judged):
    with review("a", "b", evidence="span") as run:
        with run.branch("a") as branch, suppress(KeyError):
            branch.result({}, check=lambda result: result["ok"])
        with run.branch("b") as branch:
            branch.result("no match", check=None)
    assert statuses(judged(run)) == {"a": "failed", "b": "failed"}


def test_a_result_outside_its_block_is_an_error():
    with review() as run, pytest.raises(RuntimeError, match="inside the branch"):
        run.branch("a").result(1, check=True)


def test_doing_the_work_and_claiming_again_clears_a_run(judged):
    with review() as run:
        pass
    assert judged(run)["state"] == "false_complete"
    deliver(later := otelquorum.join(run.id), "a")
    later.claim()
    assert judged(run)["state"] == "complete"


scan = otelquorum.branch("a", check=bool)(lambda: 1)


def test_generators_that_take_turns_keep_their_own_runs(judged):
    def stream(run, works):
        with run:
            yield
            if works:
                scan()
            yield

    runs = review(), review()
    list(zip(stream(runs[0], True), stream(runs[1], False), strict=True))
    assert [judged(run)["state"] for run in runs] == ["complete", "false_complete"]


def test_a_generator_that_other_tasks_step_keeps_its_run(judged, caplog):
    async def stream(run):
        async with run:
            yield
            scan()

    async def consume(generator):
        while await asyncio.ensure_future(anext(generator, "end")) != "end":
            pass

    asyncio.run(consume(stream(run := review())))
    assert (judged(run)["state"], caplog.text) == ("complete", "")


def test_a_generators_consumer_works_for_its_own_run(judged):
    def stream(run):
        with run:
            yield

    with review() as outer:
        for _ in stream(inner := review()):
            scan()
    assert (judged(outer)["state"], judged(inner)["state"]) == ("complete", "false_complete")
