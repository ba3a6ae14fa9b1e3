"""The route that tells a caller who it is."""

from fastapi import APIRouter
from typing_extensions import TypedDict

from otelquorum.api.auth import CallerOf, needs
from otelquorum.common.auth import EVERY_SCOPE, Keyring, Scope


class Identity(TypedDict):
    name: str | None
    scopes: list[Scope]
    is_protected: bool


def router(keyring: Keyring) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/whoami", dependencies=[needs(*EVERY_SCOPE)])
    async def whoami(caller: CallerOf) -> Identity:
        """The name and scopes of the caller's token."""
        scopes = [scope for scope in EVERY_SCOPE if scope in caller.scopes]
        return {"name": caller.name, "scopes": scopes, "is_protected": keyring.is_protected}

    return routes
