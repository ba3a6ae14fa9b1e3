"""Incidents, on simulated traffic and a clock that the test moves. Times are seconds."""

import random
from itertools import count

import pytest

from lab.replay import Replay
from lab.simulation import Simulation
from otelquorum.common.errors import Conflict
from otelquorum.common.times import DAY, SECOND
from otelquorum.graph.build.span_batch import SpanBatch
from otelquorum.graph.incidents import detection
from tests.support.facts import at

MINUTE, HOUR = 60, 3600
ORIGIN = at(0) // DAY * DAY
NORMALIZER, PAYMENTS = "service:normalizer", "service:payments"


def during(*faults):
    """Each fault is its start, its end or None, a name and a condition."""
    return lambda time: {
        name: how for start, end, name, how in faults if start <= time < (end or time + 1)
    }


def seconds(time):
    return time and (time - ORIGIN) // SECOND


class Scene:
    def __init__(self, url, conditions, **traffic):
        self.url, self.replay = url, Replay(url)
        self.traffic, self.now = Simulation(ORIGIN, conditions, **traffic), 0

    @property
    def clock(self):
        return ORIGIN + self.now * SECOND

    def send(self, spans):
        self.replay.aggregator.add(spans, self.clock)
        self.replay.detect(self.clock)

    def run(self, until, every=None):
        """Sends the traffic up to a time: as one backfill, or live."""
        while self.now < until:
            start, self.now = self.now, min(until, self.now + (every or until))
            self.send(self.traffic.spans(start, self.now))
        return self

    def incidents(self):
        with self.replay.stored(self.clock) as tables:
            found = self.replay.graph_queries.incidents(tables, ORIGIN, now=self.clock)
        return sorted(found, key=lambda each: each.started_at)

    def summary(self):
        return [
            (each.node, each.kind, seconds(each.started_at), seconds(each.ended_at))
            for each in self.incidents()
        ]

    def diagnose(self, last=5 * MINUTE, baseline=None):
        with self.replay.stored(self.clock) as tables:
            start = self.clock - last * SECOND
            return self.replay.graph_queries.diagnose(tables, start, None, baseline, now=self.clock)

    def causes(self, last=5 * MINUTE):
        return [each.node for each in self.diagnose(last).hypotheses]


@pytest.fixture
def scene(tmp_path):
    made, numbers = [], count()

    def make(conditions, url=None, **traffic):
        made.append(Scene(url or f"sqlite:///{tmp_path}/{next(numbers)}", conditions, **traffic))
        return made[-1]

    yield make
    for each in made:
        each.replay.close()


def near(time):
    return time and pytest.approx(time, abs=20)


def test_faults_older_than_the_baseline_are_still_the_causes(scene):
    faults = during((15 * MINUTE, None, "normalizer", "down"), (45 * MINUTE, None, "payments", 0.6))
    shop = scene(faults).run(90 * MINUTE)
    assert shop.summary() == [
        (NORMALIZER, "silent", near(15 * MINUTE), None),
        (PAYMENTS, "failing", near(45 * MINUTE), None),
    ]
    assert sorted(shop.causes()) == [NORMALIZER, PAYMENTS]
    assert [each.node for each in shop.diagnose().about("mongodb")] == [NORMALIZER]
    [cause] = shop.diagnose().about("web")
    assert (cause.node, cause.explains) == (PAYMENTS, ["service:checkout", "service:web"])
    assert len(shop.diagnose(baseline=600 * SECOND).hypotheses) == 2


@pytest.mark.parametrize(
    ("name", "how", "node", "kind"),
    [
        ("normalizer", "down", NORMALIZER, "silent"),
        ("payments", "down", PAYMENTS, "silent"),
        ("gateway", "down", "service:gateway", "silent"),
        ("checkout", 0.4, "service:checkout", "failing"),
        ("ledger", "down", "database:ledger", "failing"),
        ("mongodb", "slow", "database:mongodb", "slow"),
        ("payments", "slow", PAYMENTS, "slow"),
    ],
)
def test_a_short_outage_has_one_onset_and_one_end_in_any_window(scene, name, how, node, kind):
    shop = scene(during((903, 1083, name, how)), errors=0.002).run(1500)
    assert shop.summary() == [(node, kind, near(903), near(1083))]
    [incident] = shop.incidents()
    assert shop.causes(5 * MINUTE) == []
    for shop.now, last in [(1500, 15 * MINUTE), (1501, 6 * HOUR), (1502, 7 * 24 * HOUR)]:
        assert shop.diagnose(last).hypotheses == [incident.hypothesis()]


def test_live_traffic_a_backfill_and_a_shuffled_queue_give_the_same_incidents(scene):
    faults = during((700, 1000, "normalizer", "down"), (900, None, "payments", 0.5))
    live, backfilled, shuffled = (scene(faults) for _ in range(3))
    live.run(1400, every=20)
    backfilled.run(1400)
    batches = [shuffled.traffic.spans(start, start + 100) for start in range(0, 1400, 100)]
    random.Random(0).shuffle(batches)
    shuffled.now = 1400
    for batch in batches:
        shuffled.send(batch)
    assert [each[0] for each in live.summary()] == [NORMALIZER, PAYMENTS]
    assert live.summary() == backfilled.summary() == shuffled.summary()
    assert [each.id for each in live.incidents()] == [each.id for each in backfilled.incidents()]


def test_silence_that_late_spans_fill_is_withdrawn_and_keeps_its_link(scene):
    shop = scene(during()).run(900)
    held = shop.traffic.spans(900, 1200)
    shop.now = 1200
    shop.send(SpanBatch())
    [incident] = shop.incidents()
    assert (incident.kind, incident.ended_at) == ("telemetry", None)
    shop.send(held)
    assert shop.incidents() == shop.causes() == []
    with shop.replay.stored(shop.clock) as tables:
        assert detection.find(tables, incident.id).status == "withdrawn"


def test_a_stray_old_span_changes_nothing(scene):
    shop = scene(during((700, 900, "payments", 0.5), (1300, None, "store", "down"))).run(1600)
    before = [each.hypothesis() for each in shop.incidents()]
    for time in (100, 720, 1320):
        stray = Simulation(ORIGIN, lambda _: {"gateway": "down"}, lambda _: 3, seed=time)
        stray._ids = count(time * 10**6)
        shop.send(stray.spans(time, time + 1))
        assert [(each.id, each.ended_at) for each in shop.incidents()] == [
            (each.incident_id, each.ended_at) for each in before
        ]


def test_a_service_whose_spans_are_steadily_late_is_not_silent(scene):
    shop, delay = scene(during((0, None, "gateway", "down"))), 3 * MINUTE
    late = Simulation(ORIGIN, lambda _: {"job": 1}, lambda _: 0)
    late._ids = count(10**9)
    shop.run(900).send(late.spans(0, 900 - delay))
    while shop.now < 1300:
        shop.run(shop.now + 20).send(late.spans(shop.now - delay - 20, shop.now - delay))
    assert shop.incidents() == []


def test_a_relapse_after_a_long_fault_is_a_second_incident(scene):
    faults = during(
        *((600, 3600, name, how) for name, how in [("payments", 0.6), ("normalizer", "down")]),
        *((4200, None, name, how) for name, how in [("payments", 0.6), ("normalizer", "down")]),
    )
    found = sorted(scene(faults).run(4500).summary())
    assert found == [
        (node, kind, near(start), near(end))
        for node, kind in [(NORMALIZER, "silent"), (PAYMENTS, "failing")]
        for start, end in [(600, 3600), (4200, None)]
    ]


def test_a_source_stays_silent_while_its_onset_ages_into_wide_slices(scene):
    assert scene(during((994, 1594, "gateway", "down"))).run(1800).summary() == [
        ("service:gateway", "silent", near(994), near(1594))
    ]


def test_a_fault_that_eases_or_flaps_stays_one_incident(scene):
    faults = [(600, 900, "payments", 0.8), (900, 1500, "payments", 0.35)]
    flaps = [(start, start + 100, "payments", 0.8) for start in (1620, 1840)]
    assert scene(during(*faults, *flaps)).run(2300).summary() == [
        (PAYMENTS, "failing", near(600), near(1940))
    ]


def test_a_new_fault_on_a_node_with_symptoms_is_its_own_incident(scene):
    faults = during((600, None, "payments", 0.2), (1500, None, "web", "slow"))
    assert [each[:2] for each in scene(faults).run(1800).summary()] == [
        (PAYMENTS, "failing"),
        ("service:web", "slow"),
    ]


def test_a_symptom_that_outlasts_its_cause_becomes_an_incident(scene):
    faults = during((700, 1200, "normalizer", "down"), (900, None, "store", "down"))
    assert [each[:2] + each[3:] for each in scene(faults).run(1600).summary()] == [
        (NORMALIZER, "silent", near(1200)),
        ("service:store", "silent", None),
    ]


@pytest.mark.parametrize(("name", "how"), [("store", "down"), ("payments", 0.5)])
def test_an_incident_closed_as_the_new_normal_stays_closed(scene, name, how):
    shop = scene(during((600, None, name, how))).run(800)
    [incident] = shop.incidents()
    with shop.replay.stored(shop.clock) as tables:
        detection.close_as_normal(tables, incident.id, "ann", "retired", shop.clock)
        with pytest.raises(Conflict):
            detection.close_as_normal(tables, incident.id, "ann", "again", shop.clock)
    for time in (1200, 2800):
        assert [each[3] for each in shop.run(time).summary()] == [800]
        assert shop.causes() == []


def test_replicas_and_restarts_continue_one_incident(scene, database_url):
    faults = during((600, 1100, "payments", 0.6))
    replicas = [scene(faults, database_url) for _ in range(2)]
    replicas[1].traffic = replicas[0].traffic
    for turn, time in enumerate(range(0, 1400, 200)):
        replicas[turn % 2].now = time
        replicas[turn % 2].run(time + 200)
    assert replicas[0].summary() == [(PAYMENTS, "failing", near(600), near(1100))]


def deployed(at, fault):
    return lambda time: {"version:payments": "1.5" if time >= at else "1.4"} | fault(time)


def test_a_deploy_near_the_onset_is_evidence(scene):
    shop = scene(deployed(840, during((900, None, "payments", 0.5))))
    for time in (950, 1100):  # before and after it is confirmed
        [cause] = shop.run(time).diagnose().hypotheses
        assert "payments changed from version 1.4 to 1.5" in cause.evidence[-1]
    assert cause.incident_id


def test_a_restart_and_a_warm_up_open_no_incident(scene):
    restart = during((900, 940, "payments", "down"), (940, 1060, "payments", "slow"))
    assert scene(deployed(900, restart)).run(1500).incidents() == []


def test_a_restart_that_opened_an_incident_is_withdrawn_when_the_new_version_shows(scene):
    shop = scene(deployed(980, during((900, 980, "payments", "down")))).run(980)
    assert [each.node for each in shop.incidents()] == [PAYMENTS]
    assert shop.run(1200).incidents() == []


def test_a_service_that_has_been_down_for_days_is_still_a_cause_and_a_node(scene):
    shop = scene(during((600, None, "store", "down"))).run(900)
    shop.now = 50 * HOUR
    assert shop.run(50 * HOUR + 300).causes()[0] == "service:store"
    with shop.replay.stored(shop.clock) as tables:
        nodes = shop.replay.graph_queries.snapshot(tables, now=shop.clock).nodes
    assert "service:store" in [node.id for node in nodes]


@pytest.mark.parametrize("start", [600, 1500])
def test_the_end_of_a_job_opens_no_incident(scene, start):
    assert scene(during((start, 2400, "job", 1))).run(2800).incidents() == []


def test_a_steady_share_of_errors_is_no_incident(scene):
    assert scene(during(), errors=0.08).run(1200).incidents() == []


def test_a_fall_in_traffic_is_no_incident(scene):
    night = scene(during(), per_second=lambda time: 1 if time < 1200 else 0.01)
    assert night.run(3000).incidents() == []


def test_silence_at_the_same_time_as_yesterday_is_no_incident(scene):
    def office_hours(time):
        return 0.2 * (time % (24 * HOUR) < 70 * MINUTE)

    shop = scene(during(), per_second=office_hours).run(2 * HOUR)
    shop.now = 24 * HOUR
    assert [each[1] for each in shop.run(26 * HOUR).summary()] == ["telemetry"]  # the first night


@pytest.mark.parametrize(("began", "incidents"), [(20 * MINUTE, 2), (50 * MINUTE, 1)])
def test_yesterdays_outage_hides_todays_only_if_it_began_at_the_same_time(scene, began, incidents):
    today = 24 * HOUR + 65 * MINUTE
    faults = during((began, 2 * HOUR, "store", "down"), (today, None, "store", "down"))
    shop = scene(faults, per_second=lambda _: 0.3).run(130 * MINUTE)
    shop.now = today - HOUR
    found = [each for each in shop.run(today + 10 * MINUTE).summary() if each[1] == "silent"]
    assert [each[0] for each in found] == ["service:store"] * incidents
