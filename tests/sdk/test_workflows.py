import pytest

import otelquorum
from tests.support.helpers import ending

pytestmark = pytest.mark.usefixtures("judged")

FETCH, SEND = {"id": "fetch", "each": True}, {"id": "send", "approval": True}


def work(*branches, **options):
    return otelquorum.run("work", branches, timeout="1m", **options)


def deliver(run, name, item=None):
    run.branch(name, item=item, check=bool)(lambda: [name, item])()


@pytest.mark.parametrize("keys", [[], [1, "b", "x" * 999]])
def test_every_declared_item_is_enough(judged, keys):
    with work(FETCH, enforce=True) as run:
        for key in run.expand("fetch", iter(keys)):
            deliver(run, "fetch", key)
    assert judged(run)["state"] == "complete"


def test_enforce_sees_items_that_were_declared_elsewhere(one_daemon):
    with (  # noqa: PT012
        pytest.raises(otelquorum.QuorumNotMet, match="lacking 'b'"),
        work(FETCH, enforce=True) as run,
    ):
        deliver(run, "fetch", *run.expand("fetch", ["a"]))
        one_daemon.post("expansions", run_id=run.id, branch_id="fetch", items=["b"])


def test_a_mistake_is_raised_where_it_is_made():
    with work("plain") as run:
        with pytest.raises(ValueError, match='"each": True'):
            run.expand("plain", [])
        with pytest.raises(ValueError, match='"approval": True'):
            run.decline("plain", by="lead")


def test_require_refuses_the_next_step(judged, one_daemon):
    guard = {"id": "fraud", "required_if": "refund", "before": "refund"}
    with work(
        "faq", "refund", guard, groups=[{"of": ["faq", "refund"]}], labels={"team": "a"}
    ) as run:
        for name, cause in [
            ("fraud", "'fraud', which is missing"),
            ("typo", "not in the manifest"),
        ]:
            with pytest.raises(otelquorum.QuorumNotMet, match=cause):
                run.require(name)
        one_daemon.receipt(run.id, "fraud")
        run.require("fraud")
        deliver(run, "refund")
    assert (judged(run)["state"], judged(run)["labels"]) == ("complete", {"team": "a"})


def test_a_pause_and_a_resume_in_one_block(judged):
    with work(SEND) as run:
        run.pause()
        assert judged(run)["reason"] == "paused"
        with run.resume():
            pass
        assert (judged(run)["reason"], judged(run)["claim"]) == ("awaiting_receipts", None)
        deliver(run, "send")
    assert judged(run)["state"] == "complete"


def test_a_pause_that_outlives_its_block_and_an_enforced_resume(judged):
    with work("draft", SEND, enforce=True) as run:
        deliver(run, "draft")
        run.pause()
    assert (*ending(judged(run)), judged(run)["claim"]) == ("waiting", "paused", None)
    with otelquorum.join(run.id).resume(enforce=True) as resumed:
        resumed.require("draft")
        resumed.decline("send", by="lead")
    assert ending(judged(run)) == ("incomplete", "declined")


def test_a_pause_after_the_end_takes_the_claim_back(judged):
    with work(SEND) as run:
        pass
    otelquorum.join(run.id).pause()
    assert ending(judged(run)) == ("waiting", "paused")


def test_an_error_during_a_pause_is_still_an_error(judged):
    with pytest.raises(OSError, match="lost"), work(SEND) as run:  # noqa: PT012
        run.pause()
        raise OSError("lost")
    assert judged(run)["reason"] == "parent_failed"
