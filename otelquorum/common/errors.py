"""The errors that refuse a request. Each listener translates them into its own protocol."""

from http import HTTPStatus
from typing import ClassVar

RETRY_AFTER_SECONDS = 1


class RequestError(Exception):
    """The base of errors whose message is returned to the caller."""

    status: ClassVar[HTTPStatus]
    cause: ClassVar[str] = "malformed"  # the label of the metric that counts refusals
    headers: ClassVar[dict[str, str]] = {}


class Malformed(RequestError):
    """The request cannot be decoded."""

    status = HTTPStatus.BAD_REQUEST


class Unauthorized(RequestError):
    """The request has no valid credentials."""

    status = HTTPStatus.UNAUTHORIZED
    cause = "unauthorized"
    headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class Forbidden(RequestError):
    """The caller lacks the required scope."""

    status = HTTPStatus.FORBIDDEN
    cause = "unauthorized"


class NotFound(RequestError):
    """The path or the resource does not exist."""

    status = HTTPStatus.NOT_FOUND


class MethodNotAllowed(RequestError):
    """The path does not accept this HTTP method."""

    status = HTTPStatus.METHOD_NOT_ALLOWED
    headers: ClassVar = {"Allow": "POST"}


class Conflict(RequestError):
    """The request contradicts what is stored."""

    status = HTTPStatus.CONFLICT


def changed(what: str, now: str) -> Conflict:
    """The error for a request whose `if_match` is not the fingerprint of what it acts on."""
    return Conflict(f"{what} changed after you read it, so nothing was done. Now {now}")


class Gone(RequestError):
    """The resource existed, but was purged."""

    status = HTTPStatus.GONE


class OverCap(RequestError):
    """The request would exceed a configured limit."""

    status = HTTPStatus.TOO_MANY_REQUESTS


class TooLarge(RequestError):
    """The request exceeds a size limit."""

    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    cause = "too_large"


class Unsupported(RequestError):
    """The content type or compression is not supported."""

    status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class Invalid(RequestError):
    """The request was decoded, but a value in it is not valid."""

    status = HTTPStatus.UNPROCESSABLE_ENTITY


class Unavailable(RequestError):
    """A temporary failure. Exporters retry only this error, so every internal error becomes it."""

    status = HTTPStatus.SERVICE_UNAVAILABLE
    headers: ClassVar = {"Retry-After": str(RETRY_AFTER_SECONDS)}
    cause = "error"


class Overloaded(Unavailable):
    """The daemon has no capacity for the request now."""

    cause = "overload"


class UnreadableMessage(Unavailable):
    """A gRPC message could not be read. The sender may retry or drop it, so assume either."""

    cause = "malformed"


class DatabaseDown(Unavailable):
    """The database cannot be reached."""

    cause = "database"


class Stopping(Unavailable):
    """The daemon is shutting down."""

    cause = "shutdown"


class StartupError(Exception):
    """The daemon cannot start, for a reason that its operator can fix. The message says how."""
