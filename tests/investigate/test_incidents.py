"""Questions during long faults, and after one has healed, on simulated traffic."""

import re
import time
from contextlib import closing

import pytest

from lab.replay import Replay
from lab.simulation import Simulation
from otelquorum.common.times import MINUTE, SECOND, format_time, parse_time
from tests.investigate.recorded_lab import ask
from tests.support.daemon import Daemon

OUTAGE, STALL, FAILURES, END = (15, 18), 45, 75, 120  # in minutes


def conditions(second):
    minute = second / 60
    return {
        "normalizer": "down" if OUTAGE[0] <= minute < OUTAGE[1] or minute >= STALL else 0,
        "payments": 0.6 if minute >= FAILURES else 0,
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Returns a function that asks at a minute of the scene, and the time of its minute 0."""
    folder, now = tmp_path_factory.mktemp("scene"), time.time_ns()
    origin, url = now // MINUTE * MINUTE - END * MINUTE, f"sqlite:///{folder}/scene.db"
    with closing(Replay(url)) as replay:
        replay.aggregator.add(Simulation(origin, conditions).spans(0, END * 60), now)
        replay.detect(origin + END * MINUTE)
    with Daemon(folder, database=url) as daemon:

        def ask_at(minute, question, **more):
            return ask(daemon, question=question, end=format_time(origin + minute * MINUTE), **more)

        yield ask_at, origin


def minutes(answer, origin):
    """Returns the times in an answer, as minutes of the scene."""
    found = re.findall(r"(\d\d:\d\d:\d\d) UTC", answer)
    times = (parse_time(f"{format_time(origin)[:10]}T{each}Z") - origin for each in found)
    return [round(each % (24 * 60 * MINUTE) / MINUTE) for each in times]


def test_a_fault_older_than_the_baseline_has_one_onset_in_any_window(scene):
    ask_at, origin = scene
    for window in ({}, {"last": "20m"}, {"last": "6h"}):
        report = ask_at(END, "Why is checkout failing?", **window)
        assert report["answer"].startswith("Likely cause: service:payments has been failing since")
        assert minutes(report["answer"], origin) == [FAILURES]
    assert "/incidents/" in report["facts"][report["evidence"][0] - 1]["link"]


def test_a_kind_leads_to_the_fault_on_its_own_path(scene):
    report = scene[0](END, "Why is nothing reaching the store's database?")
    assert report["cause"] == "service:normalizer"
    assert "payments" not in report["answer"]
    assert scene[0](END, "Why is nothing reaching the database?")["cause"] == "service:normalizer"


@pytest.mark.parametrize(("minute", "window"), [(20, {}), (40, {}), (40, {"last": "30m"})])
def test_a_healed_outage_is_told_with_its_end(scene, minute, window):
    ask_at, origin = scene
    report = ask_at(minute, "What happened to the store?", **window)
    assert report["cause"] == "service:normalizer"
    assert "service:normalizer was silent from about" in report["answer"]
    assert minutes(report["answer"], origin) == list(OUTAGE)
    assert report["next_step"].startswith("The fault has ended")


def test_a_moment_in_the_past_gets_the_fault_of_that_time(scene):
    report = scene[0](END, "What went wrong about 100 minutes ago?")
    assert report["answer"].startswith("This is about ")
    assert "service:normalizer was silent" in report["answer"]
    assert scene[0](END, "Was payments failing an hour ago?")["cause"] is None


def test_a_fault_that_is_not_the_one_asked_about_is_told_as_another(scene):
    assert "is of another kind" in scene[0](END, "Why is checkout slow?")["answer"]
    report = scene[0](END, "Is the gateway healthy?")
    assert (report["cause"], len(report["hypotheses"])) == (None, 1)
    assert "Downstream, service:normalizer has been silent" in report["answer"]


def test_a_healed_outage_is_no_cause_of_the_present(scene):
    report = scene[0](40, "Is the store healthy?")
    assert report["cause"] is None
    assert "Earlier, service:normalizer was silent" in report["answer"]
    assert "Earlier" not in scene[0](40, "Is checkout healthy?")["answer"]


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("What is the weather in Paris?", "I cannot answer that"),
        ("Why is shipping failing?", 'no such service or node as "shipping"'),
        ("What is the p95 of paymnts?", "nearest known names are service:payments"),
    ],
)
def test_an_open_incident_is_no_answer_to_another_question(scene, question, words):
    report = scene[0](END, question)
    assert (report["refused"], report["cause"], report["confidence"], report["facts"]) == (
        True,
        None,
        None,
        [],
    )
    assert words in report["answer"]


def test_a_node_that_has_always_failed_is_not_cleared(start, tmp_path):
    now, url = time.time_ns(), f"sqlite:///{tmp_path}/always.db"
    traffic = Simulation(now - 5400 * SECOND, lambda _: {"checkout": 0.2, "mongodb": 0.02})
    with closing(Replay(url)) as replay:
        replay.aggregator.add(traffic.spans(0, 5400), now)
        replay.detect(now)
    daemon = start(database=url)
    report = ask(daemon, question="Why is web failing?", end=format_time(now))
    assert re.match(r"Possible cause: service:checkout has been failing \(\d+ of", report["answer"])
    report = ask(daemon, node="mongodb", end=format_time(now))
    assert re.search(r"database:mongodb \(\d+ of \d+ requests failed\)", report["answer"])
    assert report["cause"] is None
