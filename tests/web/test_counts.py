"""Each count of the API against the list of runs behind it, on both databases."""

import time
from collections import Counter

import pytest

from otelquorum.common.times import HOUR, SECOND, format_time, parse_time
from otelquorum.runs.config import Retention
from tests.support import facts
from tests.support.daemon import Daemon
from tests.web import scene


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def counted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    url = f"sqlite:///{folder}/otelquorum.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    scene.store_runs(url, usual=150)
    with Daemon(folder, database=url) as daemon:
        yield daemon


def get(daemon, path, **query):
    response = daemon.request("GET", f"/api/v1/{path}", fields=query)
    assert response.status == 200, response.data
    return response.json()


def listed(daemon, **query):
    return get(daemon, "runs", limit=1000, **query)["runs"]


def states(runs):
    return Counter(run["state"] for run in runs)


@pytest.mark.parametrize("last", ["47m", "7h3m", "30d"])
def test_every_count_equals_its_list(counted, last):
    window = {"last": last, "end": format_time(time.time_ns() - 61 * SECOND)}
    overview, counts = get(counted, "overview", **window), get(counted, "counts", **window)
    assert overview["states"] == states(listed(counted, **window)) != {}
    assert counts["workflows"] == {w["workflow"]: w["states"] for w in overview["workflows"]}
    assert any(each["gaps"] for each in overview["workflows"])
    for each in overview["workflows"]:
        among = {"workflow": each["workflow"], **window}
        assert each["states"] == states(listed(counted, **among))
        for gap in each["gaps"]:
            runs = listed(counted, branch=gap["branch"], status=gap["status"], **among)
            assert len(runs) == gap["runs"]

    start, end = parse_time(overview["start"]), parse_time(overview["end"])
    step = overview["step_seconds"] * SECOND
    for at, bar in zip(range(start // step * step, end, step), overview["steps"], strict=True):
        bounds = {"start": format_time(max(at, start)), "end": format_time(min(at + step, end))}
        assert bar == states(listed(counted, **bounds))


def test_a_run_with_no_manifest_is_under_the_metrics_name_for_it(counted):
    assert get(counted, "counts")["workflows"]["unknown"] == {"uncertain": 1}
    assert [run["run_id"] for run in listed(counted, workflow="unknown")] == ["no-manifest"]


def test_counts_follow_a_run_that_heals(counted):
    def gaps():
        workflows = get(counted, "overview")["workflows"]
        [review] = [each for each in workflows if each["workflow"] == "release_review"]
        return {(gap["branch"], gap["status"]): gap["runs"] for gap in review["gaps"]}

    before = gaps()["security_review", "missing"]
    counted.receipt("release-4.12.0", "security_review")
    counted.post("claims", run_id="release-4.12.0", status="success")
    assert gaps().get(("security_review", "missing"), 0) == before - 1
    overview = get(counted, "overview", last="30d", limit=1)
    assert overview["unacknowledged"] == states(listed(counted, unacknowledged="true"))
    assert overview["states"] == states(listed(counted))
    assert (overview["stored"], overview["workflow_count"]) == (156, 6)
    assert [each["workflow"] for each in overview["workflows"]] == ["release_review"]


def test_search_takes_the_start_of_an_id_or_a_trace_id(counted):
    def found(text):
        return [run["run_id"] for run in listed(counted, search=text)]

    [trace_id] = counted.run("research-200")["trace_ids"]
    assert found("resea") == found(trace_id) == found(trace_id.upper()) == ["research-200"]
    assert found(trace_id[:12] + "0" * 20) == found("%") == found("search-200") == []


def test_a_page_stays_put_while_runs_arrive(counted):
    page = get(counted, "runs", limit=3)
    counted.receipt("newer", "tests")
    again = get(counted, "runs", limit=3, cursor=page["here"])
    assert [run["run_id"] for run in again["runs"]] == [run["run_id"] for run in page["runs"]]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("runs?branch=tests", "branch and status go together"),
        ("runs?start=2027-01-01T00:00:00Z&last=1h", "give start or last, not both"),
        ("overview?last=soon", "last: "),
        ("counts?start=2027-01-02T00:00:00Z&end=2027-01-01T00:00:00Z", "start must be before end"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(counted, query, cause):
    response = counted.request("GET", f"/api/v1/{query}")
    assert (response.status, cause in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    "window",
    [{"start": "2000-01-01T00:00:00Z", "end": "2100-01-01T00:00:00Z"}, {"last": "1ms"}],
)
def test_any_window_has_few_steps(counted, window):
    assert 1 <= len(get(counted, "overview", **window)["steps"]) <= 65


def test_a_purged_run_leaves_the_counts(timeline_with):
    timeline = timeline_with(retention=Retention(HOUR, HOUR))
    timeline.send(60, facts.freeze(), facts.receipt("tests"), facts.claim())

    def counts():
        window = facts.at(0), facts.at(7200)
        with timeline.database.read() as stored:
            return stored.run_counts.by_state(*window, HOUR), stored.run_counts.by_gap(*window)

    timeline.until(3000)
    in_its_state = [(facts.at(0), "review", "false_complete", 1)]
    assert counts() == (in_its_state, [("review", "security", "missing", 1)])
    timeline.until(9000)
    timeline.sweeper.sweep()
    assert counts() == ([], [])


def test_search_puts_an_exact_id_first_and_takes_a_shortened_trace_id(counted):
    for run_id in ("job-1", "job-10", "job-11", "job-12"):
        counted.receipt(run_id, "tests")
    for limit in (1, 2, 50):
        found, cursor = [], ""
        while cursor is not None:
            page = get(counted, "runs", search="job-1", limit=limit, cursor=cursor)
            found, cursor = [*found, *(run["run_id"] for run in page["runs"])], page["next"]
        assert found == ["job-1", "job-12", "job-11", "job-10"]
    assert listed(counted, search="job-1", state="complete") == []
    [trace_id] = counted.run("research-200")["trace_ids"]
    for digits in (8, 24):
        [run] = listed(counted, search=trace_id[:digits])
        assert run["run_id"] == "research-200"
