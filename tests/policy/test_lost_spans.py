"""Spans that a sampler or a full queue drops."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.runs.delivery.sampling import RatioEstimate, fraction_of
from tests.support import spans
from tests.support.agents import COMPLETE, FAILED, SKIPPED, endings, verdicts, workflow
from tests.support.facts import at
from tests.support.helpers import manifest
from tests.support.traces import span, whole

TWO, SAMPLED = workflow("tests", "security"), ("uncertain", "sampled")
COUNTED = workflow({"id": "fetch", "each": "source", "count": "sources"})


def fan_out(items, said):
    fetched = [span(f"review/fetch#{n}", 1, 2, {"source": n}) for n in range(items)]
    return [*fetched, span("review", 0, 10, {"sources": said})]


@pytest.mark.parametrize(
    ("items", "said", "ending", "words"),
    [
        (3, 3, COMPLETE, "covers 'fetch';"),
        (0, 0, COMPLETE, ""),
        (3, "10000", SKIPPED, "covered 3 items of the 10,000 needed"),
        (3, 4.0, SKIPPED, "of the 4 needed"),
        (3, None, SKIPPED, "lacks the attribute that counts"),
        (3, "many", SKIPPED, "lacks the attribute that counts"),
    ],
)
def test_a_fan_out_takes_its_total_from_the_parent(items, said, ending, words):
    [verdict] = verdicts(fan_out(items, said), COUNTED)
    assert ((verdict.state, verdict.reason), words in verdict.explanation) == (ending, True)


def test_an_undeclared_count_is_not_given_as_the_whole():
    [verdict] = verdicts(fan_out(3, None), workflow({"id": "fetch", "each": "source"}))
    assert verdict.branches[0].items.declared is False
    assert "the 3 seen, as no total was declared" in verdict.explanation


def with_state(sent, state):
    for each in sent:
        each.trace_state = state
    return sent


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("state", "ending"),
    [
        ("ot=th:e666", SAMPLED),
        ("congo=t61, ot=rv:1a2b3c4d5e6f70;th:08", SAMPLED),
        ("ot=p:3;r:5", SAMPLED),
        ("ot=th:0", SKIPPED),
        ("ot=rv:1a2b3c4d5e6f70,robot=th:8", SKIPPED),
    ],
)
def test_a_trace_state_that_shows_sampling(state, ending, as_json):
    assert endings(with_state(whole(ran=["tests"]), state), TWO, as_json=as_json) == [ending]


def test_sampling_gives_one_count_and_no_page_but_hides_no_failure(timeline):
    timeline.adopt(TWO)
    failing = [*whole(ran=["tests"], trace="f"), span("review/security", failed=True, trace="f")]
    stated = [spans.freeze("z", manifest(), end=at(9)), spans.claim("z", end=at(10))]
    sent = [*whole(), *whole(start=1, ran=["tests"], trace="s"), *stated]
    timeline.export(*with_state(sent, "ot=th:8"), seconds=10)
    timeline.until(100)
    assert timeline.endings() == [COMPLETE, SAMPLED, SAMPLED]
    assert all(row.verdict.sampled and not row.needs_person for row in timeline.rows())
    assert timeline.count("blind_runs", "sampled") == 3
    assert not [key for key in timeline.counters() if key.metric.startswith("last_alarm")]
    assert endings(with_state(failing, "ot=th:8"), TWO) == [FAILED]


def test_a_branch_that_its_own_service_samples_is_learnt(timeline):
    timeline.adopt(TWO)
    tests, security, parent = whole()
    timeline.export(*with_state([security], "ot=th:8"), seconds=10, service="scanner")
    timeline.export(tests, parent, *whole(start=1, ran=["tests"], trace="u"))
    timeline.export(*whole(start=2, ran=["security"], trace="v"))
    timeline.until(200)
    assert timeline.endings() == [COMPLETE, SAMPLED, SKIPPED]


def keeps(sent, ratio):
    return int.from_bytes(sent[0].trace_id[8:]) < ratio * 2**64


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_ratio_sampler_on_one_branch_shows_in_its_trace_ids(timeline):
    timeline.adopt(TWO)
    runs = [whole(trace=str(number)) for number in range(200)]
    timeline.export(
        *(s for run in runs for s in run if s.name != "security" or keeps(run, 0.1)), seconds=10
    )
    timeline.restart(11)
    timeline.until(200)
    assert set(timeline.endings()) == {COMPLETE, SAMPLED}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("ratio", [0.1, 1])
def test_head_sampling_warns_and_what_is_seen_still_pages(timeline, ratio):
    timeline.adopt(TWO)
    runs = [whole(trace=str(n), ran=["tests", "security"][: 1 + n % 2]) for n in range(400)]
    timeline.export(*(each for run in runs if keeps(run, ratio) for each in run), seconds=10)
    timeline.until(200)
    assert set(timeline.endings()) == {COMPLETE, SKIPPED}
    assert bool(timeline.count("blind_runs", "sampled")) == (ratio < 1)


@given(st.integers(), st.sampled_from([0.01, 0.1, 0.5]))
def test_the_estimate_follows_sampling_on_and_off(seed, ratio):
    chance, estimate = random.Random(seed), RatioEstimate()
    for highest, is_found in ((1, False), (ratio, True), (1, False)):
        for _ in range(60):
            estimate.add(chance.random() * highest)
        assert (estimate.ratio is not None) == is_found


def test_ids_that_are_counted_up_say_nothing():
    assert fraction_of(f"{12345:032x}") is None


def test_a_failed_branch_pages_although_the_span_above_it_is_lost(timeline):
    timeline.adopt(TWO)
    orphan = span("review/lost/security", 3, 4, failed=True)
    timeline.export(span("review/tests", 1, 2), orphan, span("review", 0, 10), seconds=10)
    timeline.until(900)
    [run] = timeline.rows()
    assert (run.verdict.reason, run.needs_person) == ("unknown_ancestry", True)


def test_a_later_orphan_withdraws_no_page(timeline):
    timeline.adopt(TWO)
    timeline.export(*whole(ran=["tests"]), seconds=10)
    assert timeline.export(span("review/job/smtp", 600, 601), seconds=602) == [SKIPPED]
    assert timeline.export(span("review/security", 3, 4), seconds=610) == [COMPLETE]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_end_of_sampling_excuses_no_branch_that_stopped_with_it(timeline):
    timeline.adopt(TWO)
    kept = (name for name in map(str, range(999)) if span("x", trace=name).trace_id[8] < 26)
    for start, name in zip(range(0, 600, 20), kept, strict=False):
        timeline.export(*whole(start=start, end=start + 10, trace=name), seconds=start + 10)
    for start in range(1000, 3000, 100):
        skipped = whole(start=start, end=start + 10, trace=f"bad {start}", ran=["tests"])
        timeline.export(*skipped, seconds=start + 10)
    timeline.until(4000)
    assert timeline.endings()[-15:] == [SKIPPED] * 15
