import math
import ssl
import time
from collections import Counter
from itertools import pairwise

import cramjam
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.common.errors import StartupError
from otelquorum.outbound.priority import prioritised
from otelquorum.outbound.remote_write import next_timestamp
from otelquorum.outbound.write_request import WriteRequest
from otelquorum.settings import load_settings
from tests.support import spans
from tests.support.facts import at
from tests.support.helpers import eventually, manifest
from tests.support.prometheus import Prometheus
from tests.support.sink import Sink
from tests.support.world import CLIENT, encoded, span


def pushing(url, interval="200ms", **more):
    given = {"url": url, "interval": interval, **more}
    return {f"OTELQUORUM_REMOTE_WRITE_{key.upper()}": str(value) for key, value in given.items()}


def skip_security(daemon, run_id, **fields):
    owed = manifest(**fields)
    daemon.export(spans.freeze(run_id, owed), spans.receipt(run_id, "tests"), spans.claim(run_id))
    daemon.settled(run_id)


def series_in(post):
    return decoded(post.body)


def decoded(body):
    return WriteRequest.FromString(bytes(cramjam.snappy.decompress_raw(body))).timeseries


def label_of(series, name):
    return next((label.value for label in series.labels if label.name == name), None)


def test_prometheus_gets_what_a_scrape_would(start, tmp_path):
    with Prometheus(tmp_path) as prometheus:
        daemon = start(environment=pushing(f"{prometheus.url}/api/v1/write", instance="a"))
        skip_security(daemon, "r", workflow='re"view\nü', labels={"team": "release"})
        eventually(lambda: prometheus.query("otelquorum_false_complete_total == 1"))
        text = daemon.request("GET", "/metrics").data.decode()
        scraped = {
            frozenset({**s.labels, "__name__": s.name}.items()): s.value
            for family in text_string_to_metric_families(text)
            for s in family.samples
            if "workflow" in s.labels
        }
        pushed = prometheus.query('{workflow!="", job="otelquorum", instance="a"}')
        common = {("job", "otelquorum"), ("instance", "a")}
        assert {frozenset(labels.items() - common): value for labels, value in pushed} == scraped
        assert daemon.metric("remote_write_failures_total") == 0


def policy_with(branch, folder):
    """Its `otelquorum_policy_unmatched` series ends when the branch is renamed."""
    new = folder / "new"
    new.write_text(f"workflows: [{{name: w, timeout: 1h, branches: [{branch}]}}]")
    return new.replace(folder / "settings")


def test_prometheus_drops_a_series_that_ends(start, tmp_path):
    with Prometheus(tmp_path) as prometheus:
        environment = pushing(f"{prometheus.url}/api/v1/write")
        start(config=policy_with("old", tmp_path), environment=environment)
        eventually(lambda: prometheus.query('otelquorum_policy_unmatched{branch="old"}'))
        policy_with("new", tmp_path)
        eventually(lambda: prometheus.query('otelquorum_policy_unmatched{branch="new"}'), 60)
        assert not prometheus.query('otelquorum_policy_unmatched{branch="old"}')


def test_what_happens_in_an_outage_arrives_after_it(start, tmp_path):
    with Prometheus(tmp_path) as prometheus:
        daemon = start(environment=pushing(f"{prometheus.url}/api/v1/write"))
        prometheus.stop()
        skip_security(daemon, "r")
        eventually(lambda: daemon.metric("remote_write_failures_total"))
        prometheus.start()
        eventually(lambda: prometheus.query("otelquorum_false_complete_total == 1"), 60)
        eventually(lambda: "remote write works again" in daemon.log)
        assert daemon.log.count("remote write failed") == 1


@pytest.mark.parametrize(
    ("given", "header"),
    [
        ({"token": "s3cret"}, "Bearer s3cret"),
        ({"username": "1234", "password": "s3cret €"}, "Basic MTIzNDpzM2NyZXQg4oKs"),
    ],
)
def test_the_request_is_as_mimir_wants_it(start, given, header):
    with Sink() as sink:
        start(environment=pushing(f"{sink.url}/api/v1/push", tenant="team-a", **given))
        post = eventually(lambda: sink.posts)[0]
    assert post.path == "/api/v1/push"
    assert post.headers["user-agent"].startswith("otelquorum/")
    assert post.headers.items() >= {
        ("authorization", header),
        ("x-scope-orgid", "team-a"),
        ("content-encoding", "snappy"),
        ("content-type", "application/x-protobuf"),
        ("x-prometheus-remote-write-version", "0.1.0"),
    }
    for series in series_in(post):
        names = [label.name for label in series.labels]
        assert names == sorted(set(names))
        assert all(label.value for label in series.labels)


def test_tls_checks_the_server_and_shows_a_certificate(start, tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("daemon").private_key_and_cert_chain_pem.write_to_path(tmp_path / "us.pem")
    with Sink(tls=context) as sink:
        untrusting = start(environment=pushing(sink.url, cert_file=tmp_path / "us.pem"))
        eventually(lambda: "certificate verify failed" in untrusting.log)
        untrusting.stop()
        assert not sink.posts
        start(environment=pushing(sink.url, ca_file="ca.pem", cert_file="us.pem"))
        eventually(lambda: sink.accepted)


@pytest.mark.parametrize(("status", "is_retried"), [(500, True), (429, True), (400, False)])
def test_only_what_may_pass_later_is_retried_with_backoff(start, status, is_retried):
    with Sink(status) as sink:
        start(environment=pushing(sink.url, interval="2m" if is_retried else "500ms"))
        eventually(lambda: len(sink.posts) >= 4)
        posts = sink.posts[:4]
    assert len({post.body for post in posts}) == (1 if is_retried else 4)
    if is_retried:
        waits = [later.at - earlier.at for earlier, later in pairwise(posts)]
        assert all(wait >= 0.18 * 2**number for number, wait in enumerate(waits))


def test_a_series_that_ends_in_an_outage_is_marked_stale_after_it(start, tmp_path):
    def values(posts, branch):
        return [
            series.samples[0].value
            for post in posts
            for series in series_in(post)
            if label_of(series, "__name__") == "otelquorum_policy_unmatched"
            and label_of(series, "branch") == branch
        ]

    with Sink() as sink:
        start(config=policy_with("old", tmp_path), environment=pushing(sink.url))
        eventually(lambda: values(sink.accepted[-1:], "old"))
        sink.status = 503
        policy_with("new", tmp_path)
        eventually(lambda: values(sink.posts[-1:], "new"), 60)
        sink.status = 204
        eventually(lambda: values(sink.accepted[-1:], "new"), 60)
        assert math.isnan(values(sink.accepted, "old")[-1])


def test_under_a_rate_limit_health_and_alarms_arrive_and_every_edge_has_its_turn(start):
    requests = Counter()

    def two_requests_a_reading(body):
        stamp = decoded(body)[0].samples[0].timestamp
        requests[stamp] += 1
        return 204 if requests[stamp] <= 2 else 429

    def arrived(name, label="__name__"):
        every = (series for post in sink.accepted for series in series_in(post))
        return {label_of(each, label) for each in every if label_of(each, "__name__") == name}

    with Sink(400) as sink:
        daemon, now = start(environment=pushing(sink.url)), (time.time_ns() - at(0)) / 1e9
        daemon.send_grpc(
            encoded([span("a", CLIENT, {"db.system": f"d{n}"}, start=now) for n in range(200)])
        )
        eventually(lambda: b"database:d199" in daemon.request("GET", "/metrics").data)
        skip_security(daemon, "r")
        sink.status = two_requests_a_reading
        eventually(lambda: arrived("otelquorum_last_alarm_timestamp_seconds"), 60)
        assert arrived("otelquorum_build_info")
        assert arrived("otelquorum_remote_write_failures_total")
        eventually(lambda: len(arrived("traces_service_graph_request_total", "server")) == 200, 180)


def test_health_goes_before_alarms_and_alarms_before_a_workflow_s_other_series():
    def series(name, **labels):
        return tuple({"__name__": name, **labels}.items())

    edge = series("traces_service_graph_request_total", client="a", server="b")
    wanted = [
        series("otelquorum_remote_write_failures_total"),
        series("otelquorum_last_alarm_timestamp_seconds", workflow="w"),
        series("otelquorum_false_complete_total", workflow="w"),
        series("otelquorum_facts_dropped_total", service="s"),
    ]
    own, edges = prioritised(dict.fromkeys([edge, *reversed(wanted)], 1))
    assert (list(own), list(edges)) == (wanted, [edge])


def test_stamps_wait_out_a_small_step_back_of_the_clock_and_follow_a_large_one():
    now = 10**12
    lasts = (now - 15_000, now, now + 6000, now + 3_600_000)
    assert [next_timestamp(last, now) - now for last in lasts] == [0, 1, 6001, 0]


def test_a_target_that_hangs_holds_up_neither_ingest_nor_the_stop(start):
    with Sink(status=None) as sink:
        daemon = start(environment=pushing(sink.url))
        eventually(lambda: sink.posts)
        skip_security(daemon, "r")
        assert daemon.metric("false_complete_total") == 1
        assert daemon.stop() == 0


def test_the_environment_completes_a_section_of_the_file(tmp_path):
    (tmp_path / "s").write_text("remote_write:\n  url: http://localhost:9009/push\n  tenant: 42\n")
    given = load_settings(tmp_path / "s", {"OTELQUORUM_REMOTE_WRITE_TOKEN": "t"}, {}).remote_write
    assert (given.tenant, given.token.get_secret_value()) == ("42", "t")


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"REMOTE_WRITE_TENANT": "a"}, "remote_write.url: Field required"),
        ({"REMOTE_WRITE_URL": "mimir:9009"}, "OTELQUORUM_REMOTE_WRITE_URL: must be a URL"),
        ({"REMOTE_WRITE_URL": "http://u:s3cret@mimir"}, "must not hold a user name or password"),
        ({"REMOTE_WRITE_INTERVAL": "10m"}, "only 5 minutes"),
        ({"REMOTE_WRITE_KEY_FILE": "s3cret"}, "cannot read that file"),
        ({"WEBHOOK_URL": "http://localhost"}, "webhook.secret: Field required"),
        ({"WEBHOOK_SECRET": "s3cret"}, "OTELQUORUM_WEBHOOK_SECRET: must be the base64 of 24"),
        ({"WEBHOOK_SECRET": "whsec_" + "s3cret-_" * 8}, "must be the base64"),
        ({"RETENTION": "0"}, "must be more than 0"),
        ({"LIMITS_OPEN_RUNS": "many"}, "OTELQUORUM_LIMITS_OPEN_RUNS: Input should be"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(environment, message):
    with pytest.raises(StartupError) as refusal:
        load_settings(None, {f"OTELQUORUM_{key}": v for key, v in environment.items()}, {})
    assert message in str(refusal.value)
    assert "s3cret" not in str(refusal.value)
