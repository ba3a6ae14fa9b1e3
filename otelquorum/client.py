"""The HTTP client through which the command and the SDK reach a daemon."""

import encodings.idna  # noqa: F401 (else the first request imports it, perhaps during a fork)
import json
import os
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from otelquorum.common import tls
from otelquorum.quorum.states import OPEN_STATES

DEFAULT_URL = "http://127.0.0.1:4318"
# A reply with none of these keys is from some other server.
_REPLY_KEYS = {"runs", "run_id", "run_ids", "nodes", "hypotheses", "investigations"}
_REPLY_KEYS |= {"tasks", "agents", "entries", "permissions", "workflows", "groups"}
_REPLY_KEYS |= {"incidents", "explains"}
_TLS_FILES = ("OTELQUORUM_CA_FILE", "OTELQUORUM_CERT_FILE", "OTELQUORUM_KEY_FILE")
_RETRY_PAUSE = 0.2
_FREEZE_RETRY_SECONDS = 5.0
_REPORT_RETRY_SECONDS = 30.0  # long enough for the daemon to restart
_WAIT_FOR_FIRST_FACT = 30.0
_LONGEST_POLL = 30.0  # proxies cut longer ones


class DaemonError(Exception):
    """The daemon was not reached, or it refused. The message says which, and why."""


class DaemonUnavailable(DaemonError):
    """The daemon did not answer, or is not ready. A retry may succeed."""


class Client:
    """Calls the daemon's API. The URL and token default to OTELQUORUM_URL and OTELQUORUM_TOKEN."""

    def __init__(
        self, url: str | None = None, token: str | None = None, timeout: float = 30.0
    ) -> None:
        url = (url or os.environ.get("OTELQUORUM_URL") or DEFAULT_URL).strip().rstrip("/")
        token = (token or os.environ.get("OTELQUORUM_TOKEN", "")).strip()
        self._url = url if "://" in url else f"http://{url}"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout = timeout

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        if not self._url.lower().startswith("https:"):
            return urllib3.PoolManager(retries=False, maxsize=4)
        try:
            context = tls.for_client(*(os.environ.get(name) or None for name in _TLS_FILES))
        except tls.BadTls as error:
            raise DaemonError(f"{', '.join(_TLS_FILES)}: {error}") from None
        return urllib3.PoolManager(retries=False, maxsize=4, ssl_context=context)

    def get_run(self, run_id: str, wait: float = 0) -> dict[str, Any]:
        # Dots are escaped too, or the ids "." and ".." would be read as steps in a path.
        name = quote(run_id, safe="", errors="surrogateescape").replace(".", "%2E")
        query = f"?wait={wait:f}" if wait else ""
        return self._json(self.send("GET", f"/api/v1/runs/{name}{query}", extra_time=wait))

    def await_run(self, run_id: str, seconds: float) -> dict[str, Any]:
        """Returns the run once it has ended and settled, or as it is after `seconds`. It retries
        through a restart of the daemon, but waits at most 30 s for the run to exist."""
        until = time.monotonic() + seconds
        first = min(seconds, _WAIT_FOR_FIRST_FACT)
        run = _retried(partial(self.get_run, run_id, first), first)
        while (left := until - time.monotonic()) > 0 and not _has_ended(run):
            time.sleep(_RETRY_PAUSE)
            run = _retried(partial(self.get_run, run_id, min(left, _LONGEST_POLL)), left)
        return run

    def deliver(self, collection: str, **fact: Any) -> dict[str, Any]:
        """Posts a fact, with retries. The fact carries its time, so a repeat is safe. A report of
        finished work is retried through a restart, since losing it would make a good run look
        bad."""
        seconds = _FREEZE_RETRY_SECONDS if collection == "manifests" else _REPORT_RETRY_SECONDS
        return _retried(lambda: self.post(collection, **fact), seconds)

    def list_runs(self, **filters: str | int | bool | None) -> dict[str, Any]:
        return self.get("runs", **filters)

    def get(self, collection: str, **query: str | int | bool | None) -> dict[str, Any]:
        return self._json(self._get(collection, query))

    def get_text(self, collection: str, **query: str | None) -> str:
        response = self._get(collection, query)
        if response.status != 200:
            self._json(response)
        return response.data.decode()

    def _get(self, collection: str, query: Mapping[str, object]) -> urllib3.BaseHTTPResponse:
        given = {key: value for key, value in query.items() if value is not None}
        return self.send(
            "GET", f"/api/v1/{collection}?{urlencode(given, errors='surrogateescape')}"
        )

    def post(self, collection: str, **fields: Any) -> dict[str, Any]:
        body = json.dumps(fields).encode()
        return self._json(self.send("POST", f"/api/v1/{collection}", body, "application/json"))

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        content_type: str | None = None,
        extra_time: float = 0,
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers | ({"Content-Type": content_type} if content_type else {})
        timeout = urllib3.Timeout(connect=min(self._timeout, 5), read=self._timeout + extra_time)
        try:
            return self._pool.request(
                method, self._url + path, body=body, headers=headers, timeout=timeout
            )
        except urllib3.exceptions.SSLError as error:
            raise DaemonUnavailable(
                f"TLS with {self.address} failed ({error}): check {', '.join(_TLS_FILES)}"
            ) from None
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise DaemonUnavailable(
                f"no daemon answers at {self.address} ({cause}): start one with "
                "`otelquorum serve`, or set OTELQUORUM_URL"
            ) from None
        except ValueError:
            raise DaemonError("OTELQUORUM_TOKEN must be printable ASCII with no spaces") from None

    @property
    def address(self) -> str:
        """The URL without any password."""
        scheme, _, rest = self._url.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2]}"

    @property
    def destination(self) -> str:
        """Identifies the daemon and the sender. It contains the token, so it is secret."""
        return f"{self._url} {self._headers}"

    def _json(self, response: urllib3.BaseHTTPResponse) -> dict[str, Any]:
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if response.status == 401:
            raise DaemonError(f"the daemon at {self.address} needs its token in OTELQUORUM_TOKEN")
        if response.status in (502, 503, 504):
            detail = reply.get("detail") if isinstance(reply, dict) else None
            raise DaemonUnavailable(f"{self.address} is unavailable: {detail or response.status}")
        if isinstance(reply, dict):
            if response.status == 200 and reply.keys() & _REPLY_KEYS:
                return reply
            if "detail" in reply:
                raise DaemonError(str(reply["detail"]))
        raise DaemonError(
            f"{self.address} answered with HTTP {response.status}, but not as otelquorum does: "
            "check OTELQUORUM_URL"
        )


def _has_ended(run: dict[str, Any]) -> bool:
    return run["settled"] and run["state"] not in OPEN_STATES


def _retried(request: Callable[[], dict[str, Any]], seconds: float) -> dict[str, Any]:
    until = time.monotonic() + seconds
    while True:
        try:
            return request()
        except DaemonUnavailable:
            if time.monotonic() >= until:
                raise
            time.sleep(_RETRY_PAUSE)
