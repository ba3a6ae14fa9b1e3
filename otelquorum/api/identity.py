"""The `whoami` route, which describes the caller's token."""

from fastapi import APIRouter
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller, needs
from otelquorum.common.auth import EVERY_SCOPE, Keyring, Scope


class Identity(TypedDict):
    """The caller's name and scopes, and whether the daemon requires a token."""

    name: str | None
    scopes: list[Scope]
    is_protected: bool


def router(keyring: Keyring) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/whoami", dependencies=[needs(*EVERY_SCOPE)])
    async def whoami(caller: CurrentCaller) -> Identity:
        """The name and scopes of the caller's token."""
        scopes = [scope for scope in EVERY_SCOPE if scope in caller.scopes]
        return {"name": caller.name, "scopes": scopes, "is_protected": keyring.is_protected}

    return routes
