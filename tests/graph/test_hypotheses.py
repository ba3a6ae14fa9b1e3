"""A shop runs for twenty minutes. Its faults begin a minute or two before now."""

import random

import pytest

from otelquorum.common.times import SECOND
from otelquorum.graph.rca.hypotheses import TELEMETRY
from tests.support.facts import at
from tests.support.world import CLIENT, CONSUMER, PRODUCER, SERVER, Graph, queue, shop, span

NOW = 3600
HISTORY = (NOW - 1200, NOW)
DB, BANK, ORDERS = "database:db", "external:bank", "queue:orders"


@pytest.fixture
def diagnose(tmp_path):
    def run(sent, declared=(), end=None):
        graph = Graph(f"sqlite:///{tmp_path}/{random.random()}", declared)
        with graph.closing():
            return graph.send(sent).diagnose(end)

    return run


def causes(diagnosis):
    return [(each.node, each.kind) for each in diagnosis.hypotheses]


def since(seconds, **wrong):
    return lambda time: wrong if time > NOW - seconds else {}


@pytest.mark.parametrize(
    ("wrong", "node", "kind", "explains"),
    [
        ({"billing": "down"}, "service:billing", "silent", {BANK}),
        (
            {"cart": "down"},
            "service:cart",
            "silent",
            {"service:web", DB, ORDERS, "service:billing"},
        ),
        ({"db": "failing"}, DB, "failing", {"service:cart", "service:web", "service:billing"}),
        ({"bank": "failing"}, BANK, "failing", {"service:billing"}),
        ({"search": "failing"}, "service:search", "failing", {"service:web"}),
        ({"db": "slow"}, DB, "slow", {"service:cart", "service:web"}),
        ({"cart": "slow"}, "service:cart", "slow", {"service:web"}),
        ({"search": "far"}, "service:search", "slow", {"service:web"}),
        ({"cart": "far", "search": "far"}, "service:web", "slow", set()),
        ({"billing": "behind"}, "service:billing", "lagging", {ORDERS}),
        ({"cart": "dropping"}, "service:cart", "dropping", {ORDERS}),
        ({"web": "invalid"}, "service:web", "bad_requests", {"service:cart"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("seed", range(2))
def test_one_fault_is_one_hypothesis_with_its_onset(diagnose, seed, wrong, node, kind, explains):
    diagnosis = diagnose(shop(HISTORY, since(62, **wrong), seed, per_second=2))
    assert causes(diagnosis) == [(node, kind)]
    [found] = diagnosis.hypotheses
    assert explains <= set(found.explains)
    assert abs(found.onset - at(NOW - 62)) <= 15 * SECOND
    assert any(character.isdigit() for character in found.evidence[0])


def test_two_faults_are_two_hypotheses_and_a_symptom_picks_its_own(diagnose):
    diagnosis = diagnose(shop(HISTORY, since(120, billing="down", search="slow")))
    assert causes(diagnosis) == [("service:billing", "silent"), ("service:search", "slow")]
    assert [each.node for each in diagnosis.about("Bank")] == ["service:billing"]
    assert [each.node for each in diagnosis.downstream_of("search")] == ["service:search"]


def test_when_everything_is_silent_it_suspects_the_telemetry(diagnose):
    assert causes(diagnose(shop(HISTORY, since(60, web="down")))) == [(TELEMETRY, "telemetry")]


@pytest.mark.parametrize("per_second", [0.01, 0.05, 0.3, 3])
@pytest.mark.parametrize("seed", range(4))
def test_healthy_traffic_of_any_density_raises_nothing(diagnose, seed, per_second):
    seconds = (0, NOW) if per_second < 1 else HISTORY
    assert causes(diagnose(shop(seconds, since(0), seed, per_second))) == []


@pytest.mark.parametrize("period", [45, 100, 300, 900])
@pytest.mark.parametrize("phase", [0.1, 0.95])
def test_bursts_raise_nothing(diagnose, period, phase):
    def between_bursts(time):
        return {} if (NOW - time - phase * period) % period < 5 else {"web": "down"}

    assert causes(diagnose(shop((0, NOW), between_bursts, per_second=3))) == []


@pytest.mark.parametrize("service", ["billing", "cart", "web", None])
def test_late_spans_and_a_window_that_ends_in_the_future_raise_nothing(diagnose, service):
    sent = shop(HISTORY, since(0), per_second=2)
    late = at(NOW - 30)
    arrived = [
        (s, each) for s, each in sent if service not in (s, None) or each.end_time_unix_nano < late
    ]
    assert causes(diagnose(arrived, end=NOW + 600)) == []


def test_a_declared_edge_tells_a_service_with_no_work_from_one_that_is_down(diagnose):
    sent = [span("clock", SERVER, start=t) for t in range(*HISTORY)]
    for time in range(HISTORY[0], NOW - 90):
        sent += [span("feeder", PRODUCER, queue("q"), start=time), span("store", start=time)]
    assert len(causes(diagnose(sent))) == 2
    assert causes(diagnose(sent, [("queue:q", "service:store")])) == [("service:feeder", "silent")]


def test_a_cycle_is_healthy_until_one_of_its_nodes_fails(diagnose):
    def ring(fails_from):
        for time in range(*HISTORY):
            above = None
            for depth, service in enumerate("abca"):
                failed = time > fails_from and depth <= 2
                yield (server := span(service, SERVER, None, above, time, failed=failed))
                if depth < 3:
                    yield (
                        above := span(
                            service, CLIENT, None, server, time, failed=failed and depth < 2
                        )
                    )

    assert causes(diagnose(ring(NOW))) == []
    assert causes(diagnose(ring(NOW - 60))) == [("service:c", "failing")]


def test_a_consumer_whose_messages_wait_longer_and_longer(diagnose):
    sent = []
    for time in range(*HISTORY):
        sent.append(message := span("shop", PRODUCER, queue("q"), start=time))
        start = time + 0.02 + max(0, time - NOW + 200) / 10
        sent += [span("billing", CONSUMER, queue("q"), start=start, link=[message])] * (start < NOW)
    assert causes(diagnose(sent)) == [("service:billing", "lagging")]


def jobs(is_sent=lambda time: True, is_taken=lambda time: True, took=0.03, how=lambda time: {}):
    """api sends a job each second to a worker, which calls a database. A clock ticks apart."""
    sent = [span("clock", SERVER, start=time) for time in range(0, NOW, 5)]
    for time in filter(is_sent, range(NOW)):
        sent.append(message := span("api", PRODUCER, queue("orders"), start=time))
        if is_taken(time):
            work = span("worker", CONSUMER, queue("orders") | how(time), message, time + 0.1, took)
            sent += [work, span("worker", CLIENT, {"db.system": "db"}, work, time + 0.1)]
    return [each for each in sent if each[1].end_time_unix_nano < at(NOW)]


def health_checks():
    return [span("worker", SERVER, start=time) for time in range(0, NOW, 10)]


@pytest.mark.parametrize("ago", [90, 240, 900])
def test_a_stuck_consumer_is_found_though_it_answers_health_checks(diagnose, ago):
    sent = jobs(is_taken=lambda time: time < NOW - ago) + health_checks()
    assert causes(diagnose(sent)) == [("service:worker", "lagging")]


def test_an_idle_consumer_that_answers_health_checks_is_not_blamed(diagnose):
    sent = jobs(is_sent=lambda time: time < NOW - 200) + health_checks()
    assert causes(diagnose(sent)) == [("service:api", "silent")]


@pytest.mark.parametrize("took", [45, 120, 400])
def test_jobs_that_are_still_running_are_not_a_backlog(diagnose, took):
    assert causes(diagnose(jobs(took=took) + health_checks())) == []


@pytest.mark.parametrize("outages", [[900], [900, 2400], [2700, 3100]])
def test_earlier_outages_do_not_hide_this_one(diagnose, outages):
    def is_up(time):
        return time < NOW - 100 and not any(0 <= time - start < 300 for start in outages)

    assert causes(diagnose(jobs(is_taken=is_up))) == [("service:worker", "silent")]


@pytest.mark.parametrize(("period", "pause"), [(300, 90), (300, 200), (900, 300), (1800, 1200)])
def test_regular_pauses_raise_nothing(diagnose, period, pause):
    sent = jobs(is_sent=lambda time: (NOW - time + 10) % period > pause)
    assert causes(diagnose(sent)) == []


def test_a_consumer_in_the_oldest_conventions_is_blamed_and_not_its_queue(diagnose):
    old = {"messaging.operation": "receive", "messaging.message_id": "1"}
    sent = jobs(is_taken=lambda time: time < NOW - 200, how=lambda time: old)
    assert causes(diagnose(sent)) == [("service:worker", "silent")]


def test_a_change_of_instrumentation_raises_nothing(diagnose):
    new = {"messaging.operation.type": "receive", "messaging.message.id": "1"}
    assert causes(diagnose(jobs(how=lambda time: new if time > NOW - 1000 else {}))) == []


@pytest.mark.parametrize(
    ("later", "expected"),
    [("bank", {(DB, "slow"), (BANK, "slow")}), ("bug", {(DB, "slow"), ("service:api", "failing")})],
)
def test_faults_that_begin_minutes_apart_are_not_folded(diagnose, later, expected):
    sent = []
    for time in range(*HISTORY):
        wrong = later if time > NOW - 80 else None
        query, call = 0.1 if time > NOW - 250 else 0.01, 0.4 if wrong == "bank" else 0.02
        root = span("api", SERVER, start=time, took=query + call + 0.01, failed=wrong == "bug")
        sent += [
            root,
            span("api", CLIENT, {"db.system": "db"}, root, time, query),
            span("api", CLIENT, {"server.address": "bank"}, root, time + query, call),
        ]
    assert set(causes(diagnose(sent))) == expected


def test_long_polls_of_an_empty_queue_are_not_slow_work(diagnose):
    polls = [
        span("worker", CLIENT, queue("orders", "receive"), start=time, took=0.9)
        for time in range(NOW - 150, NOW - 1)
    ]
    sent = jobs(is_sent=lambda time: time < NOW - 150) + polls
    assert causes(diagnose(sent)) == [("service:api", "silent")]


@pytest.mark.parametrize(("is_down", "expected"), [(True, [("service:a", "silent")]), (False, [])])
def test_a_service_behind_a_shared_address_is_down_or_only_late(diagnose, is_down, expected):
    sent = []
    for time in range(*HISTORY):
        sent.append(root := span("web", SERVER, start=time))
        for service in "ab":
            is_unheard = service == "a" and time > NOW - 70
            address, failed = {"server.address": "gateway"}, is_unheard and is_down
            sent.append(call := span("web", CLIENT, address, root, time, failed=failed))
            sent += [span(service, SERVER, None, call, time)] * (not is_unheard)
    assert causes(diagnose(sent)) == expected
