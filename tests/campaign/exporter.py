"""An exporter that shuffles, delays, repeats and cuts its requests, but never gives one up."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc
from urllib3.exceptions import HTTPError

from tests.support.spans import to_protobuf

_RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Delivery(NamedTuple):
    seconds: float
    retries: int
    cuts: int


def deliver(target, sent, chance):
    """Each span comes with its service and environment."""
    started, retries, cuts = time.monotonic(), 0, 0
    chance.shuffle(sent)
    parts = chance.randint(1, 5)
    bodies = [_encode(sent[n::parts]) for n in range(parts)]
    bodies += [body for body in bodies if chance.random() < 0.2]
    for body in chance.sample(bodies, len(bodies)):
        time.sleep(chance.random() * 0.1)
        if chance.random() < 0.1:
            cuts += _cut(target.daemon, body, chance.choice([len(body), len(body) // 2]))
        send = chance.choice([_over_grpc, _over_http])
        while not send(target.daemon, body):
            retries += 1
            time.sleep(0.2)
    return Delivery(time.monotonic() - started, retries, cuts)


def _encode(sent):
    keys = "service.name", "deployment.environment.name"
    return b"".join(
        to_protobuf(
            [span for own, span in sent if own == origin], dict(zip(keys, origin, strict=True))
        )
        for origin in sorted({origin for origin, _ in sent})
    )


def _over_http(daemon, body):
    try:
        status = daemon.send_http(body).status
    except HTTPError:
        return False
    assert status in (200, 503), f"an exporter would drop a batch on HTTP {status}"
    return status == 200


def _over_grpc(daemon, body):
    try:
        assert not daemon.send_grpc(body).rejected_spans
    except grpc.RpcError as error:
        if error.code() not in _RETRYABLE:  # an exporter would drop the batch
            raise
        return False
    return True


def _cut(daemon, body, sent):
    head = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf"
    address = "127.0.0.1", urlsplit(daemon.url).port
    with suppress(OSError), socket.create_connection(address, timeout=10) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body[:sent])
        return 1
    return 0
