"""Authenticates HTTP requests, and checks the scope that each route requires."""

import ipaddress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, Request

from otelquorum.common.auth import Caller, Keyring, Scope
from otelquorum.common.errors import Forbidden

_CALLER = "otelquorum.caller"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class Authenticator:
    """Identifies the caller of each HTTP request, or rejects the request."""

    keyring: Keyring

    def admit(self, request: Request) -> Caller:
        caller = self.keyring.identify(request.headers.get("authorization"))
        if caller.name is None:
            self._refuse_other_sites(request)
        request.scope[_CALLER] = caller
        return caller

    def _refuse_other_sites(self, request: Request) -> None:
        """Rejects cross-site requests that have no token. Such a request is trusted for its
        loopback address or client certificate, which any site open in the user's browser also has.
        The site shows in Origin or, after DNS rebinding, in Host."""
        host = request.headers.get("host", "localhost").lower()
        if not self.keyring.checks_certificates and not is_loopback(_hostname(host)):
            raise Forbidden("with no token set, the daemon answers only to a loopback host name")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host:
            raise Forbidden("requests from other sites' pages are refused")


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope[_CALLER]
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]


@dataclass(frozen=True)
class _RequiredScopes:
    any_of: tuple[Scope, ...]

    async def __call__(self, request: Request) -> None:
        request.scope[_CALLER].require_scope(*self.any_of)


def needs(*any_of: Scope) -> Any:
    """Returns a route dependency that requires any of these scopes, in place of `check_scope`."""
    return Depends(_RequiredScopes(any_of))


async def check_scope(request: Request) -> None:
    """The default scope check: `read` for a GET, and `operate` for other methods."""
    if not any(
        isinstance(each.dependency, _RequiredScopes) for each in request.scope["route"].dependencies
    ):
        request.scope[_CALLER].require_scope("read" if request.method == "GET" else "operate")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
