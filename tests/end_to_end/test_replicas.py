"""Three replicas on one PostgreSQL, against one daemon that gets the same facts in order."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.common.times import SECOND
from tests.support import spans
from tests.support.helpers import eventually, manifest, outside_engine

RUNS = 240
POLICY = "workflows: [{name: derived, timeout: 15m, branches: [{id: tests}, {id: security}]}]"
# No verdict settles while the test is still sending, however slow the machine.
PATIENT, PROMPT = "10m", "100ms"


def facts():
    now, made = time.time_ns(), []
    for number in range(RUNS):
        run_id, kind, trace = f"r{number}", number % 6, {"trace_id": (number + 1).to_bytes(16)}
        branches = ["tests"] + ["security"] * (kind not in (1, 5))
        if kind >= 4:
            parent = spans.span(name="derived", start=now - SECOND, end=now, **trace)
            inside = {"parent_span_id": parent.span_id, "end": now, **trace}
            made += [parent, *(spans.span(name=branch, **inside) for branch in branches)]
            continue
        made.append(spans.freeze(run_id, manifest(workflow=f"w{number % 5}"), end=now - SECOND))
        made += [spans.receipt(run_id, b, end=now, failed=kind == 2) for b in branches]
        made.append(spans.claim(run_id, end=now, failed=kind == 3))
    return made


def outcome(daemon):
    def settled_runs():
        runs = daemon.request("GET", "/api/v1/runs?limit=1000").json()["runs"]
        return len(runs) == RUNS and all(run["settled"] for run in runs) and runs

    keys = ("workflow", "state", "reason", "claim", "branches", "trace_ids")
    verdicts = {run["run_id"]: [run[key] for key in keys] for run in eventually(settled_runs, 90)}
    samples = (
        sample
        for family in text_string_to_metric_families(
            daemon.request("GET", "/metrics").data.decode()
        )
        for sample in family.samples
    )
    counters = {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in samples
        if sample.value and {"workflow", "service"} & sample.labels.keys()
        if not sample.name.endswith(("_seconds", "_unmatched"))
    }
    return verdicts, counters


def test_shuffled_and_repeated_facts_and_a_kill_change_nothing(start, postgres, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    made, chance, url = facts(), random.Random(6), postgres.new_database()
    hasty = {"OTELQUORUM_MAX_HOLD": "1s"}
    single = start(config="policy.yaml", environment=hasty)
    single.export(*made)

    def replicas(settle, environment):
        options = {"database": url, "config": "policy.yaml", "environment": environment}
        with ThreadPoolExecutor(3) as pool:  # together, on a database that is not yet migrated
            return list(pool.map(lambda _: start(settle=settle, **options), range(3)))

    running = replicas(PATIENT, {})
    repeated = chance.sample(made * 2, 2 * len(made))
    exports = [spans.to_protobuf(repeated[i : i + 7]) for i in range(0, len(repeated), 7)]

    def deliver(number):
        if number == len(exports) // 2:
            running[0].kill()
        for attempt in range(number, number + 30):
            try:
                if running[attempt % 3].send_http(exports[number]).status == 200:
                    return
            except urllib3.exceptions.HTTPError:
                pass
        raise AssertionError("no replica took the export")

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(deliver, range(len(exports))))
    for each in running:
        each.stop()
        assert "Traceback" not in each.log

    with outside_engine(url).begin() as connection:
        connection.exec_driver_sql("UPDATE runs SET due_at = created_at")  # in place of waiting
    expected = outcome(single)
    assert len({verdict[2] for verdict in expected[0].values()}) == 4
    for each in replicas(PROMPT, hasty):
        assert outcome(each) == expected
