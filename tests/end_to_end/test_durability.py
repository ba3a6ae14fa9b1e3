"""What is acknowledged is kept, and what cannot be kept is refused so that it is sent again."""

import json
import resource
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import count
from multiprocessing.connection import wait as readable
from urllib.parse import urlsplit

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.helpers import COMMAND, eventually, execute, manifest, outside_engine
from tests.support.postgres import Postgres
from tests.support.spans import claim, freeze, receipt, span, to_protobuf


def skipping(run_id):
    return [freeze(run_id, manifest()), receipt(run_id, "tests"), claim(run_id)]


def assert_both_listeners_ask_for_a_retry(daemon, body):
    response = daemon.send_http(body)
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert Status.FromString(response.data).message

    with pytest.raises(grpc.RpcError) as refusal:
        daemon.send_grpc(body)
    trailers, delay = dict(refusal.value.trailing_metadata()), RetryInfo()
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    assert Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(delay)
    assert delay == RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"])
    assert delay.retry_delay.seconds == 1


def is_serving(daemon):
    with grpc.insecure_channel(daemon.grpc) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def upload(daemon, length, first_part):
    """Starts an export over HTTP, and leaves it unfinished."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port), timeout=60)
    head = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf"
    connection.sendall(f"{head}\r\nContent-Length: {length}\r\n\r\n".encode() + first_part)
    return connection


@contextmanager
def memory_budget_used_up(daemon):
    """Holds all 80 MiB of the budget for requests in progress, with two unfinished uploads."""
    size, uploads = 40 * 2**20, set()
    with ExitStack() as connections:

        def is_used_up():
            # The probe holds a byte briefly, which can get an upload refused. That one is replaced.
            uploads.difference_update(readable(uploads, timeout=0))
            while len(uploads) < 2:
                uploads.add(connections.enter_context(upload(daemon, size + 1, bytes(size))))
            return daemon.send_http(b"\0").status == 503

        eventually(is_used_up)
        yield


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda s: s.name)
def test_no_acknowledged_fact_is_lost_when_the_daemon_ends_under_load(start, database_url, how):
    daemon, numbers, acknowledged = start(database=database_url), count(), []

    def send_until_it_ends():
        with suppress(grpc.RpcError):
            for number in numbers:
                daemon.export(*skipping(f"run-{number}"))
                acknowledged.append(f"run-{number}")

    senders = [threading.Thread(target=send_until_it_ends) for _ in range(4)]
    for sender in senders:
        sender.start()
    eventually(lambda: len(acknowledged) > 100 and daemon.metric("false_complete_total"))
    daemon.process.send_signal(how)
    assert daemon.process.wait(30) == (0 if how == signal.SIGTERM else -how)
    for sender in senders:
        sender.join()

    daemon = start(database=database_url)
    assert {daemon.settled(run_id)["state"] for run_id in acknowledged} == {"false_complete"}
    stored = daemon.metric("runs")
    eventually(lambda: daemon.metric("false_complete_total") == stored)


def test_sigterm_answers_the_requests_in_hand(start):
    daemon, body = start(), to_protobuf(skipping("in hand"))
    daemon.export(freeze("open", manifest()))
    held = HTTPConnection(daemon.url.removeprefix("http://"), timeout=30)
    with upload(daemon, len(body), body[:10]) as connection, closing(held):
        held.request("GET", "/api/v1/runs/open?wait=10m")
        assert daemon.run("open", wait="500ms")["state"] == "waiting"
        daemon.process.terminate()
        assert json.load(held.getresponse())["state"] == "waiting"
        connection.sendall(body[10:])
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    assert daemon.process.wait(30) == 0
    assert start().run("in hand")["state"] == "false_complete"


def test_a_deadline_that_passed_while_it_was_down_fires_at_start(start, database_url):
    daemon = start(database=database_url)
    daemon.post("manifests", run_id="r", manifest=manifest(timeout="1s"))
    daemon.kill()
    assert start(database=database_url).settled("r")["reason"] == "deadline_expired"


def test_a_postgresql_outage_gets_retryable_replies_and_then_heals(start):
    with Postgres() as postgres:
        daemon = start(database=postgres.new_database())
        daemon.export(*skipping("before"))
        daemon.settled("before")
        postgres.crash()

        body = to_protobuf(skipping("during"))
        assert_both_listeners_ask_for_a_retry(daemon, body)
        daemon.post("claims", 503, run_id="during", status="success")
        assert [daemon.request("GET", p).status for p in ("/healthz", "/readyz")] == [200, 503]
        assert (daemon.metric("database_up"), daemon.metric("false_complete_total")) == (0, None)
        assert daemon.metric("exports_refused_total", cause="database") == 2
        eventually(lambda: not is_serving(daemon))

        postgres.start()
        eventually(lambda: is_serving(daemon))
        assert daemon.send_http(body).status == 200
        daemon.settled("during")
        assert daemon.metric("false_complete_total") == 2
        assert "Traceback" not in daemon.log


def test_a_locked_database_gets_retryable_replies_and_then_heals(start, database_url):
    daemon, body = start(database=database_url), to_protobuf(skipping("r"))
    with outside_engine(database_url).connect() as connection:
        lock = "BEGIN IMMEDIATE" if "sqlite" in database_url else "LOCK TABLE inbox, facts"
        connection.exec_driver_sql(lock)
        assert_both_listeners_ask_for_a_retry(daemon, body)
    eventually(lambda: daemon.send_http(body).status == 200)
    assert daemon.settled("r")["state"] == "false_complete"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gets_retryable_replies_and_then_heals(start):
    daemon, unlimited = start(), resource.RLIM_INFINITY
    body = to_protobuf([each for n in range(500) for each in skipping(f"run-{n}")])
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000, unlimited))
    assert_both_listeners_ask_for_a_retry(daemon, body)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert daemon.send_http(body).status == 200
    eventually(lambda: daemon.metric("false_complete_total") == 500)


def test_overload_gets_retryable_replies_and_then_heals(start):
    daemon = start()
    body = to_protobuf([*skipping("r"), span({"prompt": "x" * 2**20})])
    with memory_budget_used_up(daemon):
        assert_both_listeners_ask_for_a_retry(daemon, body)
        assert daemon.run("r") is None
    eventually(lambda: daemon.send_http(body).status == 200)
    assert daemon.run("r")["state"] == "false_complete"


@pytest.mark.parametrize("listener", ["grpc", "http"])
def test_a_taken_port_is_a_clear_error_and_no_database_is_made(one_daemon, tmp_path, listener):
    taken = {"grpc": one_daemon.grpc, "http": urlsplit(one_daemon.url).netloc}[listener]
    flags = {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", listener: taken}
    result = execute(*COMMAND, "serve", *(f"--{k}={v}" for k, v in flags.items()), cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(
        f"Error: cannot listen for {listener} on {taken}: address already"
    )
    assert list(tmp_path.iterdir()) == []


def test_a_daemon_that_was_paused_reads_its_backlog_before_it_alerts(start):
    daemon, work = start(settle="2s"), receipt("r", "security")
    daemon.export(*skipping("r"))
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    daemon.process.send_signal(signal.SIGCONT)
    time.sleep(0.3)
    daemon.export(work)
    assert daemon.settled("r")["state"] == "complete"
    assert daemon.metric("false_complete_total") == 0
