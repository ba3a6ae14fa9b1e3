"""Who may call the HTTP listener."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request

from otelquorum.refusals import Forbidden
from otelquorum.transport import check_token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class Guard:
    token: str | None

    def admit(self, request: Request) -> None:
        if self.token is not None:
            check_token(self.token, request.headers.get("authorization"))
            return
        # With no token, being on this machine is the proof. A web page in the user's browser is
        # on this machine too: it shows in Origin or, after rebinding its name to us, in Host.
        host = request.headers.get("host", "localhost").lower()
        if not is_loopback(_hostname(host)):
            raise Forbidden("with no token set, the daemon answers only to a loopback host name")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host:
            raise Forbidden("requests from other sites' pages are refused")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
