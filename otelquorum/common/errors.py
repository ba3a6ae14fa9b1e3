"""Why a request is refused. Each listener words these in its own protocol."""

from http import HTTPStatus
from typing import ClassVar

RETRY_AFTER_SECONDS = 1


class RequestError(Exception):
    status: ClassVar[HTTPStatus]
    cause: ClassVar[str] = "malformed"  # the label of the metric that counts refusals
    headers: ClassVar[dict[str, str]] = {}


class Malformed(RequestError):
    status = HTTPStatus.BAD_REQUEST


class Unauthorized(RequestError):
    status = HTTPStatus.UNAUTHORIZED
    cause = "unauthorized"
    headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class Forbidden(RequestError):
    status = HTTPStatus.FORBIDDEN
    cause = "unauthorized"


class NotFound(RequestError):
    status = HTTPStatus.NOT_FOUND


class NotAllowed(RequestError):
    status = HTTPStatus.METHOD_NOT_ALLOWED
    headers: ClassVar = {"Allow": "POST"}


class Conflict(RequestError):
    status = HTTPStatus.CONFLICT


class Gone(RequestError):
    status = HTTPStatus.GONE


class OverCap(RequestError):
    status = HTTPStatus.TOO_MANY_REQUESTS


class TooLarge(RequestError):
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    cause = "too_large"


class Unsupported(RequestError):
    status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class Invalid(RequestError):
    status = HTTPStatus.UNPROCESSABLE_ENTITY


class Unavailable(RequestError):
    """The only refusal that an exporter retries, so every fault of our own becomes one."""

    status = HTTPStatus.SERVICE_UNAVAILABLE
    headers: ClassVar = {"Retry-After": str(RETRY_AFTER_SECONDS)}
    cause = "error"


class Overloaded(Unavailable):
    cause = "overload"


class UnreadableMessage(Unavailable):
    """Its sender may retry or drop it, and we cannot tell which: both are reckoned with."""

    cause = "malformed"


class DatabaseDown(Unavailable):
    cause = "database"


class Stopping(Unavailable):
    cause = "shutdown"


class StartupError(Exception):
    """A fault that the person who starts the daemon can fix. The message says how."""
