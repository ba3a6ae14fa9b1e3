"""Every query of the dashboards, on a real Prometheus that two replicas push to."""

import time
from contextlib import ExitStack
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from deploy.grafana.generator import generate
from otelquorum.common.times import SECOND
from tests.deploy.grafana import BOARDS, FOLDER, PANELS, VARIABLES, Viewer
from tests.support import spans, world
from tests.support.daemon import Daemon
from tests.support.facts import at
from tests.support.helpers import eventually, manifest, unique
from tests.support.prometheus import Prometheus
from tests.support.sink import Sink

ODD = ["a.b", 'it\'s "x" \\d+ (y|z)/[ü]', "two\nlines"]
UNQUOTABLE = ["back`tick", "$__range"]
URL = "https://quorum.example"
SETTINGS = """
limits: {open_runs: 3}
workflows:
  - {name: idle, timeout: 15m, branches: [draft]}
"""


def finish(daemon, workflow, *receipts, **fields):
    """A run that owes `tests` and `security`, and claims success."""
    run_id = unique()
    daemon.post("manifests", run_id=run_id, manifest=manifest(workflow=workflow, **fields))
    for branch, status in receipts:
        daemon.receipt(run_id, branch, status=status)
    daemon.post("claims", run_id=run_id, status="success")
    return run_id


def calls(failed):
    """web calls cart, which asks a database. Each takes 150 ms."""
    start = (time.time_ns() - at(0)) / SECOND - 1
    client = world.span("web", world.CLIENT, start=start, took=0.15, failed=failed)
    server = world.span("cart", world.SERVER, None, client, start, 0.15, failed=failed)
    query = world.span("cart", world.CLIENT, {"db.system.name": "redis"}, server, start, 0.15)
    return [client, server, query]


def make_history(daemon):
    tests, security = ("tests", "succeeded"), ("security", "succeeded")
    runs = [
        *(finish(daemon, name, tests) for name in ["review", "axb", *ODD, *UNQUOTABLE]),
        *(finish(daemon, "review", tests, security) for _ in range(3)),
        finish(daemon, "review", tests, ("security", "failed")),
        finish(daemon, "trial", tests, mode="shadow"),
    ]
    daemon.post("manifests", run_id="late", manifest=manifest("load", workflow="etl", timeout="1s"))
    eventually(lambda: daemon.metric("missed_runs_total"))
    for run_id in runs:
        daemon.settled(run_id)
    daemon.export(*(spans.freeze(unique(), manifest(workflow="slow")) for _ in range(5)))
    daemon.send_grpc(world.encoded([*calls(False), *calls(False), *calls(True)]))


def wait_for_pushes(prometheus):
    since = time.time()
    eventually(lambda: len(prometheus.query(f"timestamp(otelquorum_build_info) > {since}")) == 3)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres):
    """Its history is older than any push, so those counters are born above 0. After `cut`, one
    more run ends falsely. Another deployment pushes to the same Prometheus."""
    folder = tmp_path_factory.mktemp("dashboards")
    (folder / "settings.yaml").write_text(SETTINGS)
    shared = {"database": postgres.new_database(), "config": folder / "settings.yaml"}
    with ExitStack() as running:
        prometheus = running.enter_context(Prometheus(folder))
        hook = {
            "OTELQUORUM_WEBHOOK_URL": running.enter_context(Sink(500)).url,
            "OTELQUORUM_WEBHOOK_SECRET": "whsec_" + "A" * 32,
        }

        def pushing(instance, job="otelquorum", url=URL, **flags):
            settings = {
                "OTELQUORUM_PUBLIC_URL": url,
                "OTELQUORUM_REMOTE_WRITE_URL": prometheus.write_url,
                "OTELQUORUM_REMOTE_WRITE_INTERVAL": "1s",
                "OTELQUORUM_REMOTE_WRITE_INSTANCE": instance,
                "OTELQUORUM_REMOTE_WRITE_JOB": job,
            }
            return running.enter_context(Daemon(folder, environment=settings | hook, **flags))

        with Daemon(folder, **shared) as earlier:
            make_history(earlier)
        one, two = pushing("one", **shared), pushing("two", **shared)
        other = pushing("elsewhere", job="staging", url="https://staging.example")
        for _ in range(4):
            other.settled(finish(other, "review"))
        wait_for_pushes(prometheus)
        cut = time.time()

        one.send_grpc(world.encoded(calls(False)))
        two.send_grpc(spans.to_protobuf([spans.receipt("nul\0", "tests")]))
        for daemon in (one, two):
            assert daemon.send_http(b"not protobuf").status == 400
        two.settled(finish(two, "review", ("tests", "succeeded")))
        to_cart = 'traces_service_graph_request_total{server="cart"} == 4'
        eventually(lambda: prometheus.query(to_cart))
        wait_for_pushes(prometheus)
        yield SimpleNamespace(prometheus=prometheus, cut=cut)


class Between:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low < value < self.high

    def __repr__(self):
        return f"between {self.low} and {self.high}"


def each_replica(value):
    return {"A": {"one": value, "two": value}}


ONCE = ["axb", *ODD, *UNQUOTABLE]
BAD_RUNS = {
    "false_complete | review": 2,
    "incomplete | review": 1,
    "incomplete | etl": 1,
    **{f"false_complete | {name}": 1 for name in ONCE},
}
LATELY = Between(time.time() * 1000, (time.time() + 7200) * 1000)
TO_CART, TO_REDIS = "web->cart | web | cart", "cart->database:redis | cart | database:redis"
NONE_REFUSED = ("too_large", "unauthorized", "overload", "database", "shutdown", "error")
EXPECTED = {
    "False completions": {"A": {"": 8}},
    "Unsupported claims": {"A": {"": 9}},
    "Missed runs": {"A": {"": 1}},
    "Unacknowledged now": {"A": {"": 10}},
    "Verdicts": {
        "A": {"complete": 3, "false_complete": 8, "incomplete": 2, "unverified": 0, "uncertain": 0}
    },
    "Open runs": {"A": {"waiting": 3, "ready_to_finalize": 0}},
    "Verdicts by workflow": {"runs": BAD_RUNS | {"complete | review": 3}},
    "Unacknowledged by workflow": {"runs": BAD_RUNS},
    "Shadow verdicts": {"runs": {"false_complete | trial": 1}},
    "Uncovered branches": {
        "runs": {
            "security | missing | review": 2,
            "security | failed | review": 1,
            "load | missing | etl": 1,
            **{f"security | missing | {name}": 1 for name in ONCE},
        }
    },
    "Uncovered over time": {
        "A": {"review / security": 3, "etl / load": 1, **{f"{n} / security": 1 for n in ONCE}}
    },
    "Latest alarms": {
        "last": {
            "incomplete | security | review": LATELY,
            "deadline_expired | load | etl": LATELY,
            **{f"false_complete | security | {name}": LATELY for name in ["review", *ONCE]},
        }
    },
    "Policy entries never matched": {"unmatched": {"(parent) | idle": 1, "draft | idle": 1}},
    "Dependency graph": {"edges": {TO_CART: 4, TO_REDIS: 4}, "failed": {TO_CART: 1, TO_REDIS: 0}},
    "Edges": {
        "failed": {"web | cart": 1, "cart | database:redis": 0},
        "requests": {"web | cart": 4, "cart | database:redis": 4},
        "p95 (ms)": pytest.approx({"web | cart": 195, "cart | database:redis": 195}),
    },
    "Replicas": {"A": {"": 2}},
    "Database up": {"A": {"": 1}},
    "Settings file good": {"A": {"": 1}},
    "Since the last span": {"A": {"": Between(0, 600)}},
    "Spans a second": each_replica(Between(0, 1)),
    "Ingest lag": each_replica(Between(-0.001, 60)),
    "Exports refused": {"A": {"malformed": 2, **dict.fromkeys(NONE_REFUSED, 0)}},
    "Spans rejected": {"A": {"one": 0, "two": 1}},
    "Open runs by service": {"A": {"agent": 3, "(api)": 0}},
    "Facts dropped": {"A": {"agent: open_runs": 2}},
    "Webhook queue": {"A": {"notices": 1}},
    "Webhook delay": {"A": {"oldest": Between(0, 600)}},
    "Remote write failures": each_replica(0),
    "Left out of the graph": {"A": {"names": 0, "joins": 0, "figures": 0}},
    "CPU": each_replica(Between(0, 2)),
    "Memory": each_replica(Between(20e6, 2e9)),
    "Releases": {
        "reporting": {f"{name} | {URL} | {version('otelquorum')}": 1 for name in ("one", "two")}
    },
}


def test_the_committed_files_are_what_the_generator_gives():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == generate(), "run ./dev python -m deploy.grafana.generator"


def test_every_panel_has_an_expectation():
    titles = [panel["title"] for board in BOARDS.values() for panel in board["panels"]]
    assert sorted(titles) == sorted(EXPECTED)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_dashboard_can_be_provisioned(board):
    assert "id" not in board
    assert len(board["uid"]) <= 40
    assert all(VARIABLES[each["name"]] == each for each in board["templating"]["list"])
    defined = {each["name"] for each in board["templating"]["list"]}
    assert defined == {name for name in VARIABLES if f"${{{name}" in str(board)}
    places = [
        (x, y)
        for grid in (panel["gridPos"] for panel in board["panels"])
        for x in range(grid["x"], grid["x"] + grid["w"])
        for y in range(grid["y"], grid["y"] + grid["h"])
    ]
    assert len(places) == len(set(places))
    assert max(places)[0] < 24


def test_every_panel_shows_what_happened(stack):
    viewer = Viewer(stack.prometheus)
    shown = {title: viewer.panel(title) for title in PANELS}
    wrong = [title for title in PANELS if shown[title] != EXPECTED[title]]
    assert {title: shown[title] for title in wrong} == {title: EXPECTED[title] for title in wrong}


def test_a_counter_that_is_born_at_1_shows(stack):
    increase = 'increase(otelquorum_false_complete_total{workflow="axb"}[10m])'
    assert [value for _, value in stack.prometheus.query(increase)] == [0, 0]
    assert Viewer(stack.prometheus, workflows=["axb"]).panel("False completions") == {"A": {"": 1}}


def test_only_the_time_range_counts(stack):
    since_the_cut = Viewer(stack.prometheus, since=stack.cut).panel
    assert since_the_cut("Verdicts by workflow") == {"runs": {"false_complete | review": 1}}
    assert since_the_cut("Dependency graph")["edges"] == {TO_CART: 1, TO_REDIS: 1}


def test_the_variables_offer_what_there_is(stack):
    viewer = Viewer(stack.prometheus)
    queried = [name for name, each in VARIABLES.items() if each["type"] == "query"]
    assert {name: viewer.options(name) for name in queried} == {
        "job": {"otelquorum", "staging"},
        "workflow": {"review", "axb", "trial", "etl", "slow", "idle", *ODD},
        "url": {URL},
    }
    staging = Viewer(stack.prometheus, job="staging")
    assert staging.panel("False completions") == {"A": {"": 4}}
    assert staging.panel("Dependency graph") == {"edges": {}, "failed": {}}
    assert Viewer(stack.prometheus, job="gone").panel("Replicas") == {"A": {"": 0}}


@pytest.mark.parametrize("chosen", [*([name] for name in ODD), ODD])
def test_a_chosen_name_selects_itself_alone(stack, chosen):
    viewer = Viewer(stack.prometheus, workflows=chosen)
    shown = {title: viewer.panel(title) for title in PANELS}
    assert shown["Verdicts by workflow"]["runs"] == {f"false_complete | {n}": 1 for n in chosen}
    assert "review" not in str(shown)


def test_the_node_graph_gets_one_frame_of_edges_with_real_stat_fields(stack):
    """With no nodes frame, Grafana makes the nodes from the edges, so none can be missing."""
    panel = PANELS["Dependency graph"]
    for target in panel["targets"]:
        assert (target["format"], target["instant"]) == ("table", True)
        found = Viewer(stack.prometheus).series(target)
        assert [set(labels) for labels, _ in found] == [{"id", "source", "target"}] * 2
    merge, *added = panel["transformations"]
    assert (merge["id"], {each["id"] for each in added}) == ("merge", {"calculateField"})
    fields = {each["options"]["alias"]: each["options"]["reduce"]["include"] for each in added}
    assert fields == {"mainstat": ["Value #edges"], "secondarystat": ["Value #failed"]}
    assert [target["refId"] for target in panel["targets"]] == ["edges", "failed"]
