from contextlib import closing
from itertools import product

from otelquorum.store.rows import RunFilter
from tests.support.facts import freeze
from tests.support.timeline import Timeline


def test_a_page_is_the_same_whether_or_not_recent_runs_fill_it(database_url, monkeypatch):
    monkeypatch.setattr("otelquorum.store.snapshot._RECENT_RUNS", 5)
    run_ids = [f"{prefix}{n}" for n, prefix in enumerate(["é-", "run-", "Run-", "run-"] * 4)]
    timeline = Timeline(database_url)
    with closing(timeline.database):
        keys = {run_id: timeline.send(0, freeze(), run_id=run_id).id for run_id in run_ids}
        cursors = [None, *keys.values()]
        with timeline.database.read() as snapshot:
            for search, before, limit in product(["run", "R", "é-", "run-1"], cursors, [1, 2, 9]):
                earlier = [each for each in run_ids if before is None or keys[each] < before]
                expected = [each for each in reversed(earlier) if each.startswith(search)]
                found = snapshot.newest_runs(RunFilter(search=search), before, limit)
                assert [run.run_id for run in found] == expected[:limit]
