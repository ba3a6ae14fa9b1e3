"""Binds, starts and drains the gRPC and HTTP listeners, with their TLS and authentication."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import uvicorn
from starlette.types import ASGIApp

from otelquorum.api.auth import Authenticator, is_loopback
from otelquorum.common import tls
from otelquorum.common.errors import StartupError
from otelquorum.otlp.grpc_receiver import GrpcReceiver
from otelquorum.otlp.handler import ExportHandler
from otelquorum.settings import Settings
from otelquorum.settings.access import Tls
from otelquorum.settings.values import Address

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 10


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them, because it has two listeners to drain


class Listeners:
    """Binds both ports when created, and serves after `start`. Create it inside the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.authenticator = Authenticator(settings.keyring())
        self._ssl_context = _server_ssl_context(settings.tls) if settings.tls else None
        self._grpc = GrpcReceiver(self.authenticator.keyring)
        self._socket = self._listen("http", settings.http)
        try:
            self._grpc_address = self._bind_grpc(settings.grpc, settings.tls)
        except StartupError:
            self.close()
            raise
        scheme = "https" if settings.tls else "http"
        self.url = f"{scheme}://{settings.http._replace(port=self._socket.getsockname()[1])}"

    async def start(self, handler: ExportHandler, app: ASGIApp) -> None:
        await self._grpc.start(handler)
        self._http = _http_server(app, self._ssl_context)
        self._serving = asyncio.create_task(self._http.serve([self._socket]))
        log.info("ready: OTLP/gRPC on %s, HTTP on %s", self._grpc_address, self.url)

    async def set_ready(self, ready: bool) -> None:
        await self._grpc.set_ready(ready)

    async def drain(self) -> None:
        self._http.should_exit = True
        await asyncio.gather(self._serving, self._grpc.stop(_DRAIN_SECONDS))

    def close(self) -> None:
        self._socket.close()

    def _listen(self, name: str, address: Address) -> socket.socket:
        try:
            candidates = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
            family, _, _, _, resolved = min(candidates)  # IPv4 first, as most clients expect
            if not is_loopback(str(resolved[0])):
                self._check_exposure(name, address)
            listener = socket.create_server(resolved, family=family, backlog=2048)
            # Connections inherit this. Without it, each reply's body waits 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
        except UnicodeError:
            raise StartupError(f"{name}: {address.host!r} is not a host name") from None
        except OSError as error:
            raise _cannot_listen(name, address, str(error.strerror).partition(" (")[0]) from None

    def _check_exposure(self, name: str, address: Address) -> None:
        """Refuses to listen beyond loopback without authentication, and warns if there is no
        TLS."""
        if not self.authenticator.keyring.is_protected:
            raise StartupError(
                f"{name} would listen on {address}, where other machines could read and revise "
                "runs: set OTELQUORUM_TOKEN to a secret, for the daemon and its clients, or ask "
                "for client certificates with tls.client_ca_file (see docs/security.md)"
            )
        if not self._ssl_context:
            log.warning("%s on %s has no TLS, so tokens cross the network as text", name, address)

    def _bind_grpc(self, address: Address, files: Tls | None) -> Address:
        # gRPC gives no cause when it fails, so a plain socket tries the address first.
        with self._listen("grpc", address) as probe:
            resolved = Address(probe.getsockname()[0], address.port)
        try:
            port = self._grpc.bind(str(resolved), _credentials(files) if files else None)
        except RuntimeError:
            raise _cannot_listen("grpc", address, "Address already in use") from None
        return resolved._replace(port=port)


def _server_ssl_context(files: Tls) -> ssl.SSLContext:
    try:
        return tls.for_server(files.client_ca_file, files.cert_file, files.key_file)
    except tls.BadTls as error:
        raise StartupError(f"tls: {error}") from None


def _credentials(files: Tls) -> grpc.ServerCredentials:
    pair = files.key_file.read_bytes(), files.cert_file.read_bytes()
    authority = files.client_ca_file.read_bytes() if files.client_ca_file else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))


def _cannot_listen(name: str, address: Address, cause: str) -> StartupError:
    return StartupError(
        f"cannot listen for {name} on {address}: {cause.lower()}. If a Collector or another "
        f"daemon has that port, choose a free one with --{name} HOST:PORT"
    )


def _http_server(app: ASGIApp, context: ssl.SSLContext | None) -> _HttpServer:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=120,  # above the 90 s for which a Collector keeps an idle connection
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    config.load()
    config.ssl = context
    return _HttpServer(config)
