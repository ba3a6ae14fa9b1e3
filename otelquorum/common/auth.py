"""Authenticates callers by token or client certificate, and defines their scopes."""

import hashlib
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeVar, get_args

from otelquorum.common.errors import Forbidden, Unauthorized

Scope = Literal["ingest", "read", "investigate", "operate"]
EVERY_SCOPE: tuple[Scope, ...] = get_args(Scope)
_IMPLIED: dict[Scope, set[Scope]] = {"investigate": {"read"}, "operate": {"read", "investigate"}}
_Person = TypeVar("_Person", bound=str | None)


class Caller(NamedTuple):
    """An authenticated caller and its scopes."""

    name: str | None  # the token's name, if it presented one
    scopes: frozenset[Scope]

    def require_scope(self, *any_of: Scope) -> None:
        if self.scopes.isdisjoint(any_of):
            who = f"the token {self.name!r}" if self.name else "a client certificate alone"
            raise Forbidden(f"{who} lacks the scope {any_of[0]!r}")

    def recorded_name(self, person: _Person) -> _Person | str:
        """Returns the name to record for an action: the name that the person typed, plus the
        token's name, which is the only one that the daemon verified."""
        if self.name is None:
            return person
        return f"{person} (token {self.name})" if person else f"token {self.name}"


class Keyring:
    """Maps credentials to callers. With no token and no client certificates it admits everyone, so
    the daemon must then listen only on loopback."""

    def __init__(self, certificate_scopes: Iterable[Scope] | None = None) -> None:
        self._callers: dict[bytes, Caller] = {}
        self.checks_certificates = self.is_protected = certificate_scopes is not None
        self._certificate_caller = Caller(None, _with_implied(certificate_scopes or ()))

    def add(self, name: str, secret: str, scopes: Iterable[Scope]) -> None:
        self.is_protected = True  # and stays so when the last token is removed
        self._callers[_digest(secret)] = Caller(name, _with_implied(scopes))

    def remove(self, name: str) -> None:
        self._callers = {key: each for key, each in self._callers.items() if each.name != name}

    def identify(self, authorization: str | bytes | None) -> Caller:
        if not self.is_protected:
            return _ANYONE
        scheme, _, secret = str(authorization or "").strip().partition(" ")
        # A Collector whose token is not set sends just "Bearer".
        if scheme.lower() in ("", "bearer") and not secret and self._certificate_caller.scopes:
            return self._certificate_caller
        if scheme.lower() == "bearer" and (caller := self._callers.get(_digest(secret.strip()))):
            return caller
        raise Unauthorized("send a valid token in the header 'Authorization: Bearer TOKEN'")


_ANYONE = Caller(None, frozenset(EVERY_SCOPE))


def _with_implied(scopes: Iterable[Scope]) -> frozenset[Scope]:
    given = frozenset(scopes)
    return given.union(*(_IMPLIED.get(scope, ()) for scope in given))


def _digest(secret: str) -> bytes:
    """Hashes a token for lookup, so that timing reveals nothing about it."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
