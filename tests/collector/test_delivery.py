"""From the SDK through a real Collector to a real daemon."""

import gzip
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest
import trustme
import yaml

from otelquorum.otlp.request_body import MAX_REQUEST_BYTES
from tests.support import spans
from tests.support.collector import CONFIGS, Collector, otelcol
from tests.support.daemon import PROTOBUF
from tests.support.helpers import eventually, execute, free_port, manifest, unique
from tests.support.sink import Sink

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@contextmanager
def agent(address, at_once):
    """Works until the block ends. The mapping then holds each run's true state."""
    truths, command = {}, [sys.executable, Path(__file__).with_name("agent.py"), address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, str(at_once)], **pipes) as process:
        try:
            yield truths
        finally:
            printed, _ = process.communicate()
    truths |= json.loads(printed)


@contextmanager
def held(*addresses):
    """Refuses connections there, and keeps other tests from taking the ports."""
    with ExitStack() as stack:
        for address in addresses:
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", int(address.rpartition(":")[2])))
        yield


def state(daemon, run_id):
    return (daemon.run(run_id) or {}).get("state")


def whole_run(run_id, **fields):
    receipts = [spans.receipt(run_id, branch, **fields) for branch in ("tests", "security")]
    return [spans.freeze(run_id, manifest(), **fields), *receipts, spans.claim(run_id, **fields)]


def by_way_of(name, **settings):
    """Changes a config to send through this exporter."""
    pipelines = {"traces/quorum": {"exporters": [name]}}
    return {"exporters": {name: settings}, "service": {"pipelines": pipelines}}


def validate(names, **environment):
    files = [f"--config={CONFIGS / name}.yaml" for name in names.split()]
    return execute(otelcol(), "validate", *files, **environment)


@pytest.mark.parametrize("names", ["minimal", "production", "production no-backend"])
def test_a_config_is_valid_with_no_variable_set(names):
    result = validate(names)
    assert result.returncode == 0, result.stderr


def test_a_collector_that_asks_for_the_token_does_not_start_without_one():
    assert validate("production token", OTELQUORUM_INGEST_TOKEN="given").returncode == 0
    assert "no bearer token" in validate("production token").stderr
    assert "no bearer token" in validate("production token", OTELQUORUM_INGEST_TOKEN="").stderr


def test_the_balancers_settings_work_on_the_exporter_that_it_wraps(one_daemon, tmp_path):
    """This Collector has no load_balancing exporter, so its routing is not tested."""
    balancer = yaml.safe_load((CONFIGS / "replicas.yaml").read_text())["exporters"]
    balancer = balancer["load_balancing"]
    outer = {key: balancer[key] for key in ("timeout", "retry_on_failure", "sending_queue")}
    for number, settings in enumerate(
        [balancer["protocol"]["otlp"] | each for each in ({}, outer)]
    ):
        changes, run_id = by_way_of("otlp_grpc", endpoint=one_daemon.grpc, **settings), unique()
        with Collector(tmp_path / str(number), one_daemon.url, changes=changes) as collector:
            assert collector.send(spans.to_protobuf(whole_run(run_id))) == 200
            eventually(lambda run_id=run_id: state(one_daemon, run_id) == "complete")


@pytest.mark.parametrize(
    ("config", "protocol", "settings"),
    [
        ("minimal", "http", {}),
        ("production", "http", {}),
        ("minimal", "http", {"compression": "none"}),
        ("minimal", "http", {"compression": "deflate"}),
        ("minimal", "http", {"compression": "gzip", "encoding": "json"}),
        ("minimal", "grpc", {"compression": "gzip"}),
        ("minimal", "grpc", {"compression": "none"}),
    ],
    ids=str,
)
def test_the_sdks_facts_arrive(one_daemon, tmp_path, config, protocol, settings):
    if protocol == "http":
        changes = {"exporters": {"otlp_http/quorum": settings}}
    else:
        changes = by_way_of(
            "otlp_grpc", endpoint=one_daemon.grpc, tls={"insecure": True}, **settings
        )
    with Collector(tmp_path, one_daemon.url, config, changes) as collector:
        with agent(collector.url if protocol == "http" else collector.grpc, 2) as truths:
            pass
        assert set(truths.values()) == {"complete", "false_complete"}
        eventually(lambda: {run_id: state(one_daemon, run_id) for run_id in truths} == truths)


@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_another_compression_is_refused_with_its_cause(one_daemon, tmp_path, compression):
    changes = {"exporters": {"otlp_http/quorum": {"compression": compression}}}
    with Collector(tmp_path, one_daemon.url, "minimal", changes) as collector:
        collector.send(spans.to_protobuf(whole_run(unique())))
        eventually(lambda: re.search("Dropping data.*415.*gzip", collector.log))


@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_another_compression_is_refused_over_grpc_too(one_daemon, tmp_path, compression):
    changes = by_way_of(
        "otlp_grpc", endpoint=one_daemon.grpc, tls={"insecure": True}, compression=compression
    )
    with Collector(tmp_path, one_daemon.url, "minimal", changes) as collector:
        collector.send(spans.to_protobuf(whole_run(unique())))
        eventually(lambda: re.search("Dropping data.*Internal.*grpc-encoding", collector.log))


@pytest.mark.parametrize("config", ["minimal", "production"])
def test_the_token_comes_from_the_environment(start, tmp_path, config):
    token = "0123456789" * 4  # which YAML would read as a number
    daemon = start(environment={"OTELQUORUM_TOKEN": token})
    with Collector(tmp_path, daemon.url, config, OTELQUORUM_INGEST_TOKEN="wrong") as collector:
        collector.send(spans.to_protobuf(whole_run("refused")))
        eventually(lambda: "Dropping data" in collector.log and "401" in collector.log)
    with Collector(tmp_path, daemon.url, config, OTELQUORUM_INGEST_TOKEN=token) as collector:
        collector.send(spans.to_protobuf(whole_run("taken")))
        eventually(lambda: "complete" in daemon.cli("runs", OTELQUORUM_TOKEN=token).stdout)
        assert token not in collector.log


def test_a_daemon_with_a_private_ca_is_reached(start, tmp_path):
    authority, ca_file, both = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "both.pem")
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
    daemon = start(environment={"OTELQUORUM_TLS_CERT_FILE": both, "OTELQUORUM_TLS_KEY_FILE": both})
    changes = {"exporters::otlp_http/quorum::tls::ca_file": ca_file}
    with Collector(tmp_path, daemon.url, changes=changes) as collector:
        collector.send(spans.to_protobuf(whole_run("private")))
        eventually(lambda: "complete" in daemon.cli("runs", OTELQUORUM_CA_FILE=ca_file).stdout)


def test_senders_must_show_the_token_too(tmp_path):
    token, run_id = "0123456789" * 4, unique()
    request = spans.to_protobuf(whole_run(run_id))
    with (
        Sink() as sink,
        Collector(
            tmp_path, sink.url, "production token", OTELQUORUM_INGEST_TOKEN=token
        ) as collector,
        grpc.insecure_channel(collector.grpc) as channel,
    ):
        export = channel.unary_unary(EXPORT)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            export(request, timeout=60)
        assert collector.send(request) == 401
        assert collector.send(request, PROTOBUF | {"Authorization": "Bearer wrong"}) == 401
        assert collector.send(request, PROTOBUF | {"Authorization": f"Bearer {token}"}) == 200
        export(request, timeout=60, metadata=[("authorization", f"Bearer {token}")])
        eventually(lambda: collector.metric("sent_spans") == 2 * len(whole_run(run_id)))


@pytest.mark.parametrize("config", ["minimal", "production"])
def test_a_request_of_fifty_megabytes_arrives(one_daemon, tmp_path, config):
    bulk = [spans.span({"gen_ai.input.messages": "x" * 100_000}) for _ in range(512)]
    by_grpc, by_http = unique(), unique()
    with Collector(tmp_path, one_daemon.url, config) as collector:
        assert collector.send(spans.to_protobuf(bulk + whole_run(by_http))) == 200
        with grpc.insecure_channel(collector.grpc) as channel:
            export = channel.unary_unary(EXPORT)
            export(spans.to_protobuf(bulk + whole_run(by_grpc)), timeout=120)
        for run_id in (by_grpc, by_http):
            eventually(lambda run_id=run_id: state(one_daemon, run_id) == "complete", 120)


def test_batches_are_capped_in_bytes(tmp_path):
    bulk = [spans.span({"own": "x" * 100_000}) for _ in range(512)]
    with (
        Sink() as sink,
        Collector(tmp_path, sink.url, COLLECTOR_KEEP_ATTRIBUTES="own") as collector,
    ):
        assert collector.send(spans.to_protobuf(bulk)) == 200
        eventually(lambda: collector.metric("sent_spans") == len(bulk), 120)
    sizes = [len(gzip.decompress(post.body)) for post in sink.posts]
    assert max(sizes) <= MAX_REQUEST_BYTES // 2 < sum(sizes)


def test_the_backend_gets_a_sample_with_no_prompt_and_the_daemon_gets_all(start, tmp_path):
    daemon, prompt = start(), {"gen_ai.input.messages": "SECRET"}
    good = [spans.span(prompt, name="good", trace_id=os.urandom(16)) for _ in range(300)]
    failed = spans.span(prompt, name="failed", trace_id=os.urandom(16), failed=True)
    changes = {"processors": {"tail_sampling": {"decision_wait": "1s"}}}
    with (
        Sink() as sink,
        Collector(tmp_path / "backend", sink.url, "minimal") as backend,
        Collector(tmp_path, daemon.url, changes=changes, TRACES_ENDPOINT=backend.grpc) as collector,
    ):

        def sampled():
            return b"".join(gzip.decompress(post.body) for post in list(sink.posts))

        assert collector.send(spans.to_protobuf([*good, failed])) == 200
        eventually(lambda: b"failed" in sampled() and b"good" in sampled())
        assert sampled().count(b"good") < 100
        assert b"SECRET" not in sampled()
        eventually(lambda: daemon.metric("spans_received_total") == 301)

        backend.kill()
        with held(backend.grpc):
            run = whole_run("alone", trace_id=os.urandom(16))
            assert collector.send(spans.to_protobuf(run)) == 200
            eventually(lambda: state(daemon, "alone") == "complete")


def test_a_full_queue_refuses_and_outlives_the_collector(start, tmp_path):
    address, taken = f"127.0.0.1:{free_port()}", []
    small = {"sending_queue": {"queue_size": 100_000, "batch": {"min_size": 10_000}}}
    changes = {"exporters": {"otlp_http/quorum": small}}
    with Collector(tmp_path, f"http://{address}", changes=changes) as collector:
        with held(address):
            for run_id in map(str, range(1000)):
                request = spans.to_protobuf(whole_run(run_id))
                if (status := collector.send(request)) != 200:
                    break
                taken.append(run_id)
            assert (status, len(taken) > 50) == (503, True)
            collector.kill()
            collector.start()
        daemon = start(http=address)
        eventually(lambda: daemon.metric("runs", state="complete") == len(taken), 90)
        assert daemon.run(run_id) is None
        eventually(lambda: collector.send(request) == 200)
        eventually(lambda: state(daemon, run_id) == "complete")


@pytest.mark.timeout(600)
def test_a_minute_without_the_daemon_loses_no_fact_and_raises_no_false_alarm(start, tmp_path):
    daemon = start(settle="15s")
    addresses = {"grpc": daemon.grpc, "http": daemon.url.removeprefix("http://")}
    with Collector(tmp_path, daemon.url) as collector:
        with agent(collector.url, 6) as truths:
            eventually(lambda: (daemon.metric("runs") or 0) > 30, 60)
            daemon.kill()
            with held(*addresses.values()):
                time.sleep(60)
            assert collector.metric("queue_size") > 0
            daemon = start(settle="15s", **addresses)
            eventually(lambda: daemon.metric("spans_received_total"), 60)

        def counted():
            time.sleep(1)
            return (daemon.metric("verdicts_total") or 0) >= len(truths)

        eventually(counted, 400)
        assert collector.metric("queue_size") == 0

    runs = [daemon.run(run_id) for run_id in truths]
    assert {run["run_id"]: run["state"] for run in runs if run["settled"]} == truths
    true = Counter(truths.values())
    assert sum(len(run["receipts"]) for run in runs) == 2 * len(truths) - true["false_complete"]
    assert daemon.metric("verdicts_total") == len(truths)
    assert daemon.metric("verdicts_total", state="complete") == true["complete"]
    assert daemon.metric("unsupported_claims_total") == true["false_complete"] > 0
    assert daemon.metric("false_complete_total") == true["false_complete"]
    alarms = re.findall(r'alarm="(\w+)"', daemon.request("GET", "/metrics").data.decode())
    assert alarms == ["false_complete"]
    # The queue did deliver out of order, so good runs looked bad for a while.
    earlier = {
        each["state"] for run in runs if run["state"] == "complete" for each in run["history"]
    }
    assert earlier - {"waiting", "ready_to_finalize", "complete"}
