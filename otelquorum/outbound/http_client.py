"""The HTTP client for servers named in the settings. Its errors never contain a secret."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from importlib.metadata import version
from urllib.parse import urlsplit

import httpx
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from otelquorum.common import tls
from otelquorum.common.errors import StartupError
from otelquorum.settings.outbound import Target

TIMEOUT_SECONDS = 15  # the minimum that Standard Webhooks recommends
_MAX_ERROR_CHARACTERS = 300
_ERROR_BYTES_READ = 2**16  # more than is shown, so that secrets are redacted before truncation


class RequestFailed(Exception):
    """A request got no 2xx response. `status` is None if there was no response at all."""

    def __init__(self, cause: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.status, self.retry_after = status, retry_after


class HttpClient:
    """Sends requests to one configured server, with its credentials and TLS settings."""

    def __init__(
        self, setting: str, target: Target, connections: int = 1, timeout: float | None = None
    ) -> None:
        self._url, self._timeout = target.url.get_secret_value(), timeout or TIMEOUT_SECONDS
        headers = {
            "User-Agent": f"otelquorum/{version('otelquorum')}",
            "Accept-Encoding": "identity",
        }
        if authorization := _authorization(target):
            headers["Authorization"] = authorization
        self._secrets = _secrets(target, authorization)
        # No redirects, which would forward the credentials, and no proxy from the environment.
        self._client = httpx.AsyncClient(
            headers=headers,
            verify=_tls(setting, target),
            timeout=self._timeout,
            limits=httpx.Limits(max_keepalive_connections=connections),
            trust_env=False,
        )

    async def post(self, body: bytes, headers: Mapping[str, str]) -> None:
        await self._request("POST", "", body, headers, _ERROR_BYTES_READ)

    async def get(self, path: str, headers: Mapping[str, str], max_bytes: int) -> bytes:
        """Returns the response body for `path`, which is appended to the server's URL."""
        body = await self._request("GET", path, None, headers, max_bytes)
        if len(body) >= max_bytes:
            raise RequestFailed(f"its reply is over {max_bytes // 2**20} MiB", 200)
        return body

    async def _request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], limit: int
    ) -> bytes:
        received = bytearray()
        try:
            async with (
                asyncio.timeout(2 * self._timeout),  # an overall limit, for very slow responses
                self._client.stream(
                    method, self._url + path, content=body, headers=headers
                ) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    received += chunk
                    if len(received) >= limit:
                        break
        except (TimeoutError, httpx.TimeoutException):
            raise RequestFailed("it did not answer in time") from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise RequestFailed(self._redacted(_root_cause(error))) from None
        if not reply.is_success:
            status, text = reply.status_code, received[:_ERROR_BYTES_READ].decode(errors="replace")
            # The body of a 401 or 403 may quote the credentials in a form that we cannot redact.
            shown = (
                ""
                if status in (401, 403)
                else f": {self._redacted(text)[:_MAX_ERROR_CHARACTERS]!r}"
            )
            raise RequestFailed(f"it answered {status}{shown}", status, _retry_after(reply))
        return bytes(received)

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _authorization(target: Target) -> str:
    if target.token:
        return f"Bearer {target.token.get_secret_value()}"
    if target.username or target.password:
        password = target.password.get_secret_value() if target.password else ""
        return "Basic " + base64.b64encode(f"{target.username or ''}:{password}".encode()).decode()
    return ""


def _secrets(target: Target, authorization: str) -> list[str]:
    """Returns the strings to redact from errors, longest first. A server's error may quote one, as
    `Cannot POST /hook/KEY` does."""
    url = urlsplit(target.url.get_secret_value())
    password = target.password.get_secret_value() if target.password else ""
    parts = (url.geturl(), url.path, url.query, password, authorization.partition(" ")[2])
    return sorted((part for part in parts if len(part) > 1), key=len, reverse=True)


def _root_cause(error: BaseException) -> str:
    """Describes the innermost exception, because httpx's own message is often empty or generic."""
    while inner := error.__cause__ or error.__context__:
        error = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else inner
    return f"{type(error).__name__}: {error}"


def _retry_after(reply: httpx.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _tls(setting: str, target: Target) -> ssl.SSLContext:
    try:
        return tls.for_client(target.ca_file, target.cert_file, target.key_file)
    except tls.BadTls as error:
        raise StartupError(f"{setting}: ca_file, cert_file and key_file: {error}") from None
