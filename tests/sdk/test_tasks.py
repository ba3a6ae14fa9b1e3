"""Which run gets the receipt of a branch that an asyncio task entered."""

import asyncio
from itertools import product

import pytest

import otelquorum
from tests.support.helpers import ending

pytestmark = pytest.mark.usefixtures("judged")

SKIPPED, DOUBTED = ("false_complete", "missing_required"), ("uncertain", "shared_task")


def refund(**options):
    return otelquorum.run("refund", ["check"], timeout="1m", **options)


@otelquorum.branch("check", check=bool)
async def check(passes=True):
    await asyncio.sleep(0)
    return passes


async def in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(check())


WAYS = {
    "directly": check,
    "wait_for": lambda: asyncio.wait_for(check(), 60),
    "create_task": lambda: asyncio.create_task(check()),
    "gather": lambda: asyncio.gather(check()),
    "TaskGroup": in_a_group,
    "to_thread": lambda: asyncio.to_thread(otelquorum.branch("check", check=bool)(lambda: True)),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


class Worker:
    """It starts with its first use, and so inherits that run."""

    def __init__(self, way=check):
        self.way, self.jobs, self.task = way, asyncio.Queue(), None

    def start(self):
        self.task = self.task or asyncio.create_task(self.serve())

    async def do(self):
        self.start()
        self.jobs.put_nowait(done := asyncio.Event())
        await done.wait()

    async def serve(self):
        while True:
            done = await self.jobs.get()
            await self.handle(done)

    async def handle(self, done):
        await self.way()
        done.set()


class Dispatcher(Worker):
    async def handle(self, done):
        self.latest = asyncio.create_task(super().handle(done))


class Respawner(Worker):
    """Each task takes one job, and starts the next task through a helper."""

    async def serve(self):
        await self.handle(await self.jobs.get())
        self.again()

    def again(self):
        self.task = asyncio.create_task(self.serve())


class SlowRespawner(Worker):
    async def serve(self):
        await self.handle(await self.jobs.get())
        await asyncio.sleep(60)
        self.task = asyncio.create_task(self.serve())


class Relay(Respawner):
    """It starts the next task first, and leaves the job to a child."""

    async def serve(self):
        done = await self.jobs.get()
        self.again()
        self.latest = asyncio.create_task(self.handle(done))


class Restarted(Worker):
    def start(self):
        if not self.task:
            self.again()

    def again(self, ended=None):
        if not (ended and ended.cancelled()):
            self.task = asyncio.create_task(self.serve())
            self.task.add_done_callback(self.again)

    async def serve(self):
        await self.handle(await self.jobs.get())


def together(*parents):
    """Gives each parent a barrier, at which it can wait for the others."""

    async def main():
        barrier = asyncio.Barrier(len(parents))
        await asyncio.gather(*(parent(barrier) for parent in parents))

    asyncio.run(main())


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((kind, way) for kind in (Worker, Dispatcher) for way in WAYS),
        *product((Respawner, SlowRespawner, Relay, Restarted), ("directly", "create_task")),
    ],
)
@pytest.mark.parametrize("ends_first", ["skipper", "other"])
def test_a_shared_worker_does_not_vouch_for_the_run_that_started_it(
    judged, caplog, kind, way, ends_first
):
    worker, skipper, other = kind(WAYS[way]), refund(), refund()

    async def parent(run, name, barrier):
        async with run:
            worker.start() if run is skipper else await worker.do()
            await barrier.wait()
            if name != ends_first:
                await barrier.wait()
        if name == ends_first:
            await barrier.wait()

    together(lambda b: parent(skipper, "skipper", b), lambda b: parent(other, "other", b))
    assert (ending(judged(skipper)), judged(skipper)["receipts"]) == (SKIPPED, [])
    assert (ending(judged(other)), judged(other)["alarming"]) == (DOUBTED, False)
    assert "in a shared worker, use run.branch()" in caplog.text


def test_nor_for_a_job_whose_own_run_did_not_wait_for_it(judged):
    async def main():
        worker = Worker()
        async with skipper:
            worker.start()
            with refund():
                worker.jobs.put_nowait(done := asyncio.Event())
            await done.wait()
            with pytest.raises(otelquorum.QuorumNotMet):
                skipper.require("check")

    skipper = refund()
    asyncio.run(main())
    assert ending(judged(skipper)) == SKIPPED


@pytest.mark.parametrize("kind", [Respawner, Relay, Restarted])
def test_nor_does_a_worker_that_has_been_replaced_many_times(judged, kind):
    async def submit():
        async with refund():
            for _ in range(5):
                await worker.do()

    async def main():
        submitter = asyncio.create_task(submit())
        async with skipper:
            worker.start()
            await submitter

    worker, skipper = kind(), refund()
    asyncio.run(main())
    assert (ending(judged(skipper)), judged(skipper)["receipts"]) == (SKIPPED, [])


@pytest.mark.parametrize("kind", [Worker, Respawner])
@pytest.mark.parametrize(
    ("rival_ends", "rival_fails", "expected"),
    [
        ("before", True, ("complete", "quorum_met")),
        ("before", False, DOUBTED),
        ("after", True, DOUBTED),
        ("after", False, DOUBTED),
    ],
)
def test_a_run_that_cancels_its_worker_after_its_block_never_pages(
    judged, kind, rival_ends, rival_fails, expected
):
    async def unrelated():
        async with rival:
            if rival_fails:
                rival.fail()
            await may_end.wait()

    async def main():
        worker, task = kind(), asyncio.create_task(unrelated())
        async with good:
            worker.start()
            if rival_ends == "after":
                await worker.do()
            may_end.set()
            await task
            if rival_ends == "before":
                await worker.do()
        worker.task.cancel()

    good, rival, may_end = refund(), refund(), asyncio.Event()
    asyncio.run(main())
    assert (ending(judged(good)), judged(good)["alarming"]) == (expected, False)
    assert rival_fails or ending(judged(rival)) == SKIPPED


def test_a_doubt_excuses_only_its_own_item(judged):
    async def fetch():
        with otelquorum.branch("fetch", item="a") as branch:
            branch.result(1, check=True)

    async def main(run, items):
        async with fan_out() as rival, run:
            rival.fail()
            run.expand("fetch", items)
            await (worker := Worker(fetch)).do()
        worker.task.cancel()

    def fan_out():
        return otelquorum.run("crawl", [{"id": "fetch", "each": True}], timeout="1m")

    for items, expected in ((["a"], DOUBTED), (["a", "b"], SKIPPED)):
        asyncio.run(main(run := fan_out(), items))
        assert ending(judged(run)) == expected


def test_a_closed_run_takes_no_receipt(judged, caplog):
    async def main():
        worker = Worker()
        async with first:
            await worker.do()
        await worker.do()

    first = refund()
    asyncio.run(main())
    assert (judged(first)["state"], len(judged(first)["receipts"])) == ("complete", 1)
    assert f"the run {first.id!r} has ended" in caplog.text


def test_nor_does_a_joined_run_whose_block_started_the_worker(judged):
    async def main():
        worker = Worker()
        async with otelquorum.join(run.id).branch("check"):
            worker.start()
        await worker.do()

    with refund() as run:
        pass
    asyncio.run(main())
    assert [receipt["verified"] for receipt in judged(run)["receipts"]] == [False]


def test_a_branch_that_began_before_the_close_is_late(judged):
    async def slow():
        async with otelquorum.branch("check") as branch:
            await asyncio.sleep(0.3)  # past the tolerance for clocks
            branch.result(1, check=True)

    async def main():
        async with run:
            task = asyncio.create_task(slow())
            await asyncio.sleep(0)
        await task

    run = refund()
    asyncio.run(main())
    assert ending(judged(run)) == ("false_complete", "finished_after_claim")


def test_a_shared_workers_failure_is_sent(judged):
    worker, first = Worker(lambda: check(False)), refund()

    async def parent(run, barrier):
        async with run:
            worker.start() if run is first else await worker.do()
            await barrier.wait()

    together(lambda b: parent(first, b), lambda b: parent(refund(), b))
    assert ending(judged(first)) == ("incomplete", "required_failed")


def beside_a_skipper(judged, work, **options):
    """The work's run must be complete, although another run lacks the same branch throughout."""
    good, skipper = refund(**options), refund()

    async def main():
        async with skipper, good:
            await work(good)

    asyncio.run(main())
    assert (judged(good)["state"], ending(judged(skipper))) == ("complete", SKIPPED)


@each_way
def test_a_fan_out_counts_at_once(judged, way):
    async def work(run):
        await way()
        run.require("check")

    beside_a_skipper(judged, work, enforce=True)


@each_way
def test_a_child_task_with_a_loop_can_require_its_own_work(judged, way):
    async def agent(run):
        for _ in range(2):
            await way()
            run.require("check")

    beside_a_skipper(judged, lambda run: asyncio.create_task(agent(run)), enforce=True)


def test_a_parent_can_require_the_work_of_a_group_that_is_still_running(judged):
    async def work(run):
        worker = Worker()
        async with asyncio.TaskGroup() as group:
            worker.task = group.create_task(worker.serve())
            await worker.do()
            run.require("check")
            worker.task.cancel()

    beside_a_skipper(judged, work, enforce=True)


def test_a_runs_own_worker_counts_if_it_is_cancelled_in_the_run(judged):
    async def work(_):
        await (worker := Worker()).do()
        worker.task.cancel()

    beside_a_skipper(judged, work, enforce=True)


def test_a_task_with_no_loop_may_outlive_its_run(judged):
    async def once(done):
        await check()
        done.set()
        await asyncio.sleep(60)

    async def work(_):
        tasks.append(asyncio.create_task(once(done := asyncio.Event())))
        await done.wait()

    tasks = []
    beside_a_skipper(judged, work, enforce=True)


@pytest.mark.parametrize("requires", [False, True])
def test_a_task_may_leave_a_background_task_behind(judged, requires):
    async def keep_alive():
        while True:
            await asyncio.sleep(60)

    async def once(done):
        tasks.append(asyncio.create_task(keep_alive()))
        await check()
        done.set()

    async def work(run):
        tasks.append(asyncio.create_task(once(done := asyncio.Event())))
        await done.wait()
        if requires:
            run.require("check")

    tasks = []
    beside_a_skipper(judged, work, enforce=True)


def test_tasks_of_one_wrapper_function_in_other_runs_are_no_successors(judged):
    async def wrapper(work):
        await work

    async def request(run):
        async with run:
            await asyncio.create_task(wrapper(check()))

    async def serve():
        await asyncio.gather(*(wrapper(request(run)) for run in runs))

    runs = refund(), refund()
    beside_a_skipper(judged, lambda _: asyncio.gather(check(), wrapper(serve())))
    assert [judged(run)["state"] for run in runs] == ["complete"] * 2


def test_a_shared_worker_that_names_the_run_may_nest_branches(judged):
    async def named():
        with run.branch("outer"):
            await check()

    async def main():
        async with refund(), run:
            await Worker(named).do()

    run = refund(optional=["outer"])
    asyncio.run(main())
    assert judged(run)["state"] == "complete"


def test_workers_that_outlive_their_runs_count_if_each_run_has_its_own(judged, caplog):
    async def quick(barrier):
        async with runs[0]:
            await barrier.wait()
            await Worker().do()
        await barrier.wait()

    async def slow(barrier):
        async with runs[1]:
            await barrier.wait()
            await barrier.wait()
            await Worker().do()

    runs = refund(), refund()
    together(quick, slow)
    assert [judged(run)["state"] for run in runs] == ["complete"] * 2
    assert "reports nothing" not in caplog.text


def test_the_applications_own_task_factory_still_makes_the_tasks():
    def factory(loop, coro, **options):
        made.append(asyncio.Task(coro, loop=loop, **options))
        return made[-1]

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        async with refund():
            await (task := asyncio.create_task(check(), name="ours"))
        assert (made, task.get_name()) == ([task], "ours")

    made = []
    asyncio.run(main())
