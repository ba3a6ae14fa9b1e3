"""`otelquorum health`: a container's health check. It reads no settings file, because a running
daemon survives a bad edit of that file."""

import os
import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import click

from otelquorum.cli.terminal import Failure

_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
_TIMEOUT = 3


@click.command()
@click.option(
    "--http",
    envvar="OTELQUORUM_HTTP",
    default="127.0.0.1:4318",
    metavar="HOST:PORT",
    show_default=True,
    help="Where the daemon listens, as for `serve`.",
)
def health(http: str) -> None:
    """Exit 0 only if the daemon on this machine passes /healthz, with or without TLS.

    It needs no token. If the daemon asks for a client certificate, it sends OTELQUORUM_CERT_FILE
    and OTELQUORUM_KEY_FILE.
    """
    host, _, port = http.strip().rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise click.BadParameter("must be HOST:PORT", param_hint="--http")
    address = f"{_OWN_ADDRESS.get(host, host)}:{port}"
    try:
        try:
            status = _probe(HTTPConnection(address, timeout=_TIMEOUT))
        except (ConnectionResetError, HTTPException):  # how a TLS listener answers plain HTTP
            status = _probe(HTTPSConnection(address, timeout=_TIMEOUT, context=_tls()))
    except (OSError, HTTPException, UnicodeError) as error:
        raise Failure(f"no daemon answers at {address}: {error}") from None
    if status != 200:
        raise Failure(f"{address} answered /healthz with HTTP {status}")
    click.echo("ok")


def _probe(connection: HTTPConnection) -> int:
    with closing(connection):
        connection.request("GET", "/healthz")
        return connection.getresponse().status


def _tls() -> ssl.SSLContext:
    # A certificate rarely names the loopback address, and the probe sends nothing secret.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate := os.environ.get("OTELQUORUM_CERT_FILE"):
        try:
            context.load_cert_chain(certificate, os.environ.get("OTELQUORUM_KEY_FILE") or None)
        except OSError as error:
            raise Failure(f"cannot load OTELQUORUM_CERT_FILE and its key: {error}") from None
    return context
